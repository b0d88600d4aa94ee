"""The node that the Dask workers of one machine share. It is a process of its own, so it outlives any of them.

They meet in a private folder, under a lock. Each worker records there that it uses the node, and the first
starts it. It exits when it has no user. Nothing here imports Dask, so the node starts quickly and stays small.
"""

import fcntl
import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
import psutil

from ... import blocking
from ...errors import ConfigError, TrionodeError

_RESTART_S = 30.0  # A nanny has this long to replace its worker.
_EXIT_S = 10.0
_POLL_S = 0.2

_BOOT = f"""
import json, sys
sys.path[:], folder, options = json.load(sys.stdin)
from {__name__} import serve
serve(folder, options)
"""


class ProcessId(NamedTuple):
    pid: int
    started: float  # This tells it from a later process with the same pid.

    @classmethod
    def of(cls, pid: int) -> Self:
        # On Linux, psutil adds the time of boot, which moves when the clock is set. So take it off again.
        since = psutil.boot_time() if psutil.LINUX else 0
        return cls(pid, round(psutil.Process(pid).create_time() - since, 2))

    def is_alive(self) -> bool:
        try:
            return self.of(self.pid) == self and psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False


class NodeUser(NamedTuple):
    """A Dask worker that uses the node, and the nanny that would restart it."""

    worker: ProcessId
    nanny: ProcessId | None


class RunningNode(NamedTuple):
    address: str
    process: ProcessId

    def stop(self) -> None:
        """End the node without a hand-over, and wait until its port and memory are free."""
        deadline = time.monotonic() + _EXIT_S
        with suppress(ProcessLookupError):
            while self.process.is_alive():
                number = signal.SIGINT if time.monotonic() < deadline else signal.SIGKILL
                os.kill(self.process.pid, number)
                time.sleep(_POLL_S / 4)


class Machine:
    """The folder in which one machine's workers and its node meet. Each of those processes has its own instance.

    The folder has a file ``node``, and a file ``WORKER.user`` for each user. They change only under its lock.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def attach(self, worker: str, user: NodeUser, options: dict[str, Any]) -> RunningNode:
        """This machine's node. If there is none, one is started with ``options``, those of ``open_node``."""
        with self._locked():
            self._write(f"{worker}.user", user)
            node = self._recorded_node()
            if node is None or not node.process.is_alive():
                node = self._start(options)
                self._write("node", node)
            return node

    def detach(self, worker: str) -> None:
        with self._locked():
            (self._folder / f"{worker}.user").unlink(missing_ok=True)
            self._remove_if_no_node()

    def _start(self, options: dict[str, Any]) -> RunningNode:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for Dask, not for the node.
        )
        threading.Thread(target=process.wait, name="trionode reaper", daemon=True).start()
        assert process.stdin and process.stdout
        with process.stdout:
            # The options go through a pipe, since they have the secret, and others can read a command line.
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(
                    msgspec.json.encode([list(map(str, sys.path)), str(self._folder), options])
                )
            line = process.stdout.readline() or b'"it exited; see the log of the worker"'
        answer: RunningNode | str = msgspec.json.decode(line, type=RunningNode | str)
        if isinstance(answer, str):
            raise ConfigError(f"the node for this machine did not start: {answer}")
        return answer

    @contextmanager
    def _locked(self) -> Iterator[None]:
        while True:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            try:
                fd = os.open(self._folder, os.O_RDONLY | os.O_NOFOLLOW)
            except FileNotFoundError:
                continue
            try:
                opened = os.fstat(fd)
                if opened.st_uid != os.geteuid():
                    raise ConfigError(
                        f"{self._folder} belongs to another user: set $TMPDIR to your own folder"
                    )
                fcntl.flock(fd, fcntl.LOCK_EX)
                # Whoever had the lock may have removed the folder.
                if self._folder.exists() and os.path.samestat(opened, self._folder.stat()):
                    yield
                    return
            finally:
                fcntl.flock(fd, fcntl.LOCK_UN)  # Closing is not enough if the process has forked meanwhile.
                os.close(fd)

    def _write(self, name: str, record: NodeUser | RunningNode) -> None:
        draft = self._folder / "draft"
        draft.write_bytes(msgspec.json.encode(record))
        draft.replace(self._folder / name)

    def _recorded_node(self) -> RunningNode | None:
        with suppress(FileNotFoundError):
            return msgspec.json.decode((self._folder / "node").read_bytes(), type=RunningNode)
        return None

    def _has_users(self) -> bool:
        """Whether any worker is alive or being restarted. The time of its file is when it was last seen."""
        for path in list(self._folder.glob("*.user")):
            worker, nanny = msgspec.json.decode(path.read_bytes(), type=NodeUser)
            if worker.is_alive():
                path.touch()
                continue
            has_nanny = nanny is not None and nanny.is_alive()
            if not has_nanny or time.time() - path.stat().st_mtime >= _RESTART_S:
                path.unlink()
        return any(self._folder.glob("*.user"))

    def _remove_if_no_node(self) -> None:
        node = self._recorded_node()
        if node is None or not node.process.is_alive():
            shutil.rmtree(self._folder)

    def run_while_used(self, node: blocking.Node, running: RunningNode, signals: list[int]) -> None:
        """In the node's process: wait until it has no user, or ``signals`` has an item, and close it."""
        while True:
            # The lock is held to the end, so that a newcomer starts its node after this one has gone.
            with self._locked():
                # The node is not on record if the worker that started it died at once.
                recorded = self._recorded_node() == running
                if signals or not recorded or not self._has_users():
                    # SIGINT comes from RunningNode.stop, which wants no hand-over.
                    if signal.SIGINT not in signals and any(peer.alive for peer in node.peers()):
                        node.drain()
                    node.close()
                    if recorded:
                        (self._folder / "node").unlink()
                    self._remove_if_no_node()
                    return
                (self._folder / "node").touch()  # Otherwise a cleaner of old temporary files would take it.
            time.sleep(_POLL_S)


def serve(folder: str, options: dict[str, Any]) -> None:
    """The node's process. It prints its address, or why it did not start, as a line of JSON."""
    # This is Dask's format.
    logging.basicConfig(format="%(asctime)s - %(name)s - %(levelname)s - %(message)s")
    signals: list[int] = []
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda number, _: signals.append(number))
    try:
        node = blocking.open_node(**options)
    except TrionodeError as error:
        _answer(str(error))
        return
    with node:
        running = RunningNode(node.address, ProcessId.of(os.getpid()))
        _answer(running)
        Machine(Path(folder)).run_while_used(node, running, signals)


def _answer(answer: RunningNode | str) -> None:
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), msgspec.json.encode(answer) + b"\n")
