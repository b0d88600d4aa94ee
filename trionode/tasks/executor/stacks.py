"""Reads a worker's Python stacks. ``worker/stack_dump.py`` is the other end."""

import os
from contextlib import suppress
from pathlib import Path

import trio

from ...errors import PeerUnreachableError
from ...wire.worker_messages import STACK_SIGNAL

_PATIENCE_S = 3.0
_QUIET_S = 0.1  # A dump has no end mark, and takes far less than this to write.
_PIPE_BYTES = 1 << 16
_OWN_FOLDER = str(Path(__file__).parent.parent / "worker")
_SESSION_THREAD = str(Path(__file__).parents[2] / "blocking" / "portal.py")


async def read_stacks(pid: int, pipe_fd: int) -> str:
    try:
        reading = os.open(f"/proc/{pid}/fd/{pipe_fd}", os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise PeerUnreachableError(
            f"process {pid} cannot be asked for its stack ({error.strerror})"
        ) from None
    async with trio.lowlevel.FdStream(reading) as pipe:
        await _read_until_quiet(pipe, 0.001)  # What an earlier reader left.
        with suppress(ProcessLookupError):  # It has just ended, and so has the pipe.
            os.kill(pid, STACK_SIGNAL)
        dump = await _read_until_quiet(pipe, _PATIENCE_S)
    if not dump:
        raise PeerUnreachableError(
            f"process {pid} did not give its stack: it has ended, is stopped, or is stuck in the kernel"
        )
    return as_tracebacks(dump.decode(errors="replace"))


async def _read_until_quiet(pipe: trio.lowlevel.FdStream, first_wait_s: float) -> bytes:
    parts = []
    with trio.move_on_after(first_wait_s) as scope:
        while part := await pipe.receive_some(_PIPE_BYTES):
            parts.append(part)
            scope.relative_deadline = _QUIET_S
    return b"".join(parts)


def as_tracebacks(dump: str) -> str:
    """The task's own thread first, the innermost call last, and without the frames of the worker itself."""
    threads: list[str] = []
    for block in reversed(dump.strip().split("\n\n")):  # faulthandler gives the newest thread first.
        _, *frames = block.splitlines()
        if threads and any(_SESSION_THREAD in frame for frame in frames):
            continue
        own = [index for index, frame in enumerate(frames) if _OWN_FOLDER in frame]
        of_task = frames[: own[0]] if own else frames
        if of_task or not threads:
            heading = "Another thread" if threads else "The task"
            lines = of_task[::-1] or [
                "  (in a built-in function, or loading its arguments, or storing its result)"
            ]
            threads.append("\n".join([f"{heading}, most recent call last:", *lines]))
    return "\n\n".join(threads)
