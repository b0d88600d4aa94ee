"""A process that holds one session, and runs on it the async functions sent over a pipe."""

import os
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any, Self

import psutil

from tools.netns import Host

EXIT_TIMEOUT_S = 60


class ActorError(Exception):
    """The actor raised, or died."""


class Actor:
    """A ``blocking`` actor has no event loop: its functions are async in form only, and never suspend."""

    def __init__(
        self, host: Host | None = None, *, blocking: bool = False, preload: Iterable[str] = ()
    ) -> None:
        ours, theirs = socket.socketpair()
        mode = "blocking" if blocking else "trio"
        command = [sys.executable, "-m", __name__, str(theirs.fileno()), mode, *preload]
        with theirs:
            self._process = subprocess.Popen(
                host.command(command) if host else command, pass_fds=[theirs.fileno()], start_new_session=True
            )
        self._pipe = Connection(ours.detach())
        self.pid = self._process.pid

    def start(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        """Start ``function(session, ...)``. The first call instead names the session's context manager."""
        self._pipe.send((function, args, kwargs))

    def result(self) -> Any:
        try:
            failure, value = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise ActorError(f"the actor died with status {self._process.wait()}") from None
        if failure:
            raise ActorError(failure)
        return value

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self.start(function, *args, **kwargs)
        return self.result()

    def processes(self) -> list[psutil.Process]:
        """The actor and all that it started. Daemons leave their parent, but stay in its POSIX session."""
        found = []
        for process in psutil.process_iter():
            with suppress(ProcessLookupError):
                if os.getsid(process.pid) == self.pid:
                    found.append(process)
        with suppress(psutil.NoSuchProcess):
            found += psutil.Process(self.pid).children(recursive=True)
        return list(dict.fromkeys(found))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._pipe.close()
        try:
            if kind in (None, GeneratorExit):
                self._process.wait(EXIT_TIMEOUT_S)
        finally:
            for process in self.processes():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.wait()


def call_all(actors: Iterable[Actor], function: Callable[..., Any], /, *args: Any) -> list[Any]:
    """Run a function on several actors at once."""
    actors = list(actors)
    for actor in actors:
        actor.start(function, *args)
    return [actor.result() for actor in actors]


async def _serve(pipe: Connection, wait_readable: Callable[[Connection], Any] | None) -> None:
    opener, args, kwargs = pipe.recv()
    async with opener(*args, **kwargs) as session:
        pipe.send((None, getattr(session, "address", None)))
        while True:
            if wait_readable:
                await wait_readable(pipe)
            try:
                function, args, kwargs = pipe.recv()
            except EOFError:
                return
            try:
                pipe.send((None, await function(session, *args, **kwargs)))
            except Exception:
                pipe.send((traceback.format_exc(), None))


def _main(descriptor: str, mode: str, *preload: str) -> None:
    for module in preload:
        import_module(module)
    os.set_inheritable(int(descriptor), False)
    pipe = Connection(int(descriptor))
    if mode == "blocking":
        with suppress(StopIteration):
            _serve(pipe, None).send(None)
    else:
        import trio

        trio.run(_serve, pipe, trio.lowlevel.wait_readable)


if __name__ == "__main__":
    _main(*sys.argv[1:])
