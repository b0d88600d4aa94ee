"""Starts workers by forking a *template*: a process that has imported the runtime, and never runs a task.

A fork takes milliseconds, where Python and numpy take a third of a second to start. Libraries read their
variables as they load, so there is a template for each environment and number of threads.
Tasks that tasks submit have their own, which has imported the client too: a recursion needs a worker for each call.
"""

import contextlib
import errno
import json
import math
import os
import socket
import subprocess
import sys
from collections.abc import Mapping

import trio

from ... import ulimits
from ...concurrency import Background
from ...errors import ConfigError
from ...net.transports.tcp_stream import close_socket
from ...store.memory.segment import Segment
from .process import OutputPipe, Process, Variables, WorkerProcess, socket_pair

# The template finds trionode wherever the node did, and then its tasks import just as the node would.
_BOOT = (
    "import json, sys; paths = json.loads(sys.argv[1]); sys.path[:] = paths['boot']; "
    "from trionode.tasks.worker.template import main; list(map(__import__, paths['modules'])); "
    "sys.path[:] = paths['tasks']; main()"
)
_CLIENT_MODULES = ["trionode.blocking", "trionode.values.programs.encoder"]
_HASH_SEED = "1"  # The same everywhere, so that tasks can partition by hash() and sets iterate alike.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_UNUSED_S = 5.0  # A template with no workers waits this long for the next session like the last.
_REAPING_S = 5.0  # Then a template that is stuck no longer holds up the end of its node.
_OUTPUT_CHARACTERS = 2000

_Key = tuple[Variables, int, bool]  # With the number of threads, and whether it is for nested tasks.


def boot_path() -> list[str]:
    """Where a process that we start imports from: as we do, but from the standard library first.

    Otherwise a ``types.py`` or a ``random.py`` in the user's folder would take the place of Python's own.
    """
    library = os.path.dirname(os.__file__)
    return [library, os.path.join(library, "lib-dynload"), *map(str, sys.path)]


class Templates:
    """A ``Launcher`` that owns a node's templates. The one for plain tasks stays for as long as the node."""

    def __init__(self, segment: Segment, environment: Mapping[str, str], background: Background) -> None:
        self._segment = segment
        self._background = background
        self._environment = {
            **os.environ,
            "PYTHONHASHSEED": _HASH_SEED,
            "PYTHONIOENCODING": "utf-8:replace",
            **environment,
        }
        # Every template begins where the first did, even if the node's program has since changed its folder.
        self._folder: str | None = None
        with contextlib.suppress(OSError):
            self._folder = os.getcwd()
        self._templates: dict[_Key, Template] = {}

    def start(
        self, env: Variables, threads: int, devices: tuple[str, ...] | None, is_nested: bool
    ) -> Process:
        key = (env, threads, is_nested)
        template = self._templates.get(key)
        if template is None or template.ending:
            folder = self._folder if self._folder and os.access(self._folder, os.X_OK) else None
            modules = _CLIENT_MODULES if is_nested else []
            template = Template(
                self._segment, self._variables(env, threads), _task_path(env), modules, folder
            )
            self._templates[key] = template
            self._background.start_soon(self._run, key, template)
        return WorkerProcess(template, devices)

    def _variables(self, env: Variables, threads: int) -> dict[str, str]:
        variables = self._environment | dict(env)
        # The BLAS libraries fall back on OpenMP's variable, so a user who sets that has chosen for them too.
        if not variables.get("OMP_NUM_THREADS"):
            for name in _THREAD_VARIABLES:
                variables[name] = variables.get(name) or str(threads)
        return variables

    async def _run(self, key: _Key, template: "Template") -> None:
        is_plain = key == ((), 1, False)
        try:
            await template.run(unused_s=math.inf if is_plain else _UNUSED_S)
        finally:
            if self._templates.get(key) is template:
                del self._templates[key]


class Template:
    """Owns one template process. ``run`` must be called, and returns when that is gone.

    The kernel kills a template when its node ends, and then tells the keepers, which kill their workers.
    To the kernel, the parent is the thread that started a process. So this is made in the event loop's own
    thread, and not by ``trio.lowlevel.open_process``, whose thread ends when it is idle.
    """

    def __init__(
        self,
        segment: Segment,
        environment: dict[str, str],
        task_path: list[str],
        modules: list[str],
        folder: str | None,
    ) -> None:
        if os.name != "posix" or segment.fd is None:
            raise _no_shared_memory()
        with contextlib.ExitStack() as childs_ends, contextlib.ExitStack() as our_ends:
            self._socket, request_fd = socket_pair(our_ends, childs_ends, socket.SOCK_SEQPACKET)
            self._output = OutputPipe()
            our_ends.callback(self._output.close)
            childs_ends.callback(os.close, self._output.childs_fd)
            paths = {"boot": boot_path(), "tasks": task_path, "modules": modules}
            # In the order that the template's ``main`` reads them.
            numbers = [request_fd, segment.fd, segment.size, os.getpid()]
            try:
                self._popen = subprocess.Popen(
                    [sys.executable, "-P", "-c", _BOOT, json.dumps(paths), *map(str, numbers)],
                    stdin=subprocess.DEVNULL,
                    stdout=self._output.childs_fd,
                    stderr=self._output.childs_fd,
                    pass_fds=[request_fd, segment.fd],
                    env=environment,
                    cwd=folder,
                    start_new_session=True,  # Ctrl-C is for the node.
                )
            except ValueError as error:
                raise ConfigError(f"env cannot be given to a process: {error}") from None
            our_ends.pop_all()
        self._finishing = False
        self._children = 0
        self._child_gone = trio.lowlevel.ParkingLot()
        self._in_use = trio.CancelScope()  # It has a deadline while there are no children.
        self._unused_s = math.inf
        self._printed = ""
        self._ended = trio.Event()

    @property
    def ending(self) -> bool:
        """Whether it is too late to ask it for a worker."""
        return self._finishing or self._in_use.cancel_called

    async def run(self, unused_s: float) -> None:
        self._unused_s = unused_s
        self._set_deadline()
        has_died = False
        try:
            with self._in_use:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._read_output)
                    await trio.lowlevel.wait_readable(self._socket)  # It writes nothing, so this is its end.
                    has_died = True
                    nursery.cancel_scope.cancel()
        finally:
            self._finishing = True
            with trio.CancelScope(shield=True):
                await self._finish(has_died)

    async def _finish(self, has_died: bool) -> None:
        # It has to reap its workers, which are ending too. If it has died, they wait for us instead.
        with trio.move_on_after(0 if has_died else _REAPING_S):
            while self._children:
                await self._child_gone.park()
        close_socket(self._socket)
        self._printed += self._output.read()
        self._output.close()  # First, so that there is a descriptor for the wait even at the limit of open files.
        self._popen.kill()
        await _wait_for_exit(self._popen)
        self._popen.wait()
        self._ended.set()

    async def _read_output(self) -> None:
        while True:
            await self._output.wait()
            self._printed = (self._printed + self._output.read())[-_OUTPUT_CHARACTERS:]

    def _set_deadline(self) -> None:
        self._in_use.deadline = math.inf if self._children else trio.current_time() + self._unused_s

    # ``Parent``.

    def fork(self, fds: list[int], devices: tuple[str, ...] | None) -> None:
        # If it has died already, the worker's life socket just closes, and ``wait_ended`` then says why.
        with contextlib.suppress(ConnectionError):
            socket.send_fds(self._socket, [json.dumps(devices).encode()], fds)
        self._children += 1
        self._set_deadline()

    async def wait_ended(self) -> tuple[int, str]:
        await self._ended.wait()
        return self._popen.returncode, self._printed

    def on_child_gone(self) -> None:
        self._children -= 1
        self._set_deadline()
        self._child_gone.unpark_all()


def _task_path(env: Variables) -> list[str]:
    """Where tasks import from: as the node does, after any folders that their session names."""
    first = dict(env).get("PYTHONPATH", "").split(os.pathsep)
    return [*filter(None, first), *map(str, sys.path)]


def _no_shared_memory() -> ConfigError:
    problem = "workers need Linux's shared memory"
    cure = ulimits.cure(errno.EFBIG)
    if cure:
        return ConfigError(f"{problem}{cure}, lower memory= (--memory), or start this node with no workers")
    return ConfigError(f"{problem}: start this node with no workers")


async def _wait_for_exit(popen: subprocess.Popen[bytes]) -> None:
    """Wait for a process that has been killed, so that ``popen.wait`` will not block."""
    try:
        pidfd = os.pidfd_open(popen.pid)
    except (AttributeError, OSError):  # Some builds of Python lack it, and so do kernels before 5.3.
        # If no thread can start either, the caller blocks for as long as the kernel takes to end the process.
        with contextlib.suppress(RuntimeError):
            await trio.to_thread.run_sync(popen.wait, limiter=trio.CapacityLimiter(1))
        return
    try:
        await trio.lowlevel.wait_readable(pidfd)
    finally:
        os.close(pidfd)
