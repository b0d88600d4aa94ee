"""An object's size is promised before its bytes are stored, so a stream waits in a temporary file."""

import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import trio

from .. import limits
from ..errors import LimitError
from ..wording import format_size
from .error_report import CommandError

# Each call gives the next piece, and an empty one at the end.
PieceReader = Callable[[], Awaitable[bytes | memoryview]]

_PIECE_BYTES = 4 * limits.MiB
_CURE = "point $TMPDIR at a folder with more room"


@asynccontextmanager
async def spool(source: PieceReader) -> AsyncIterator[str]:
    """The path of a file with all that ``source`` gives.

    Its mode is stored with it, so it has that of any new file. The folder around it keeps it private.
    """
    with (
        tempfile.TemporaryDirectory(prefix="trionode-put-") as folder,
        open(os.path.join(folder, "data"), "wb", buffering=0) as file,  # noqa: ASYNC230
    ):
        while piece := memoryview(await source()):
            try:
                while piece:
                    written = await trio.to_thread.run_sync(file.write, piece)
                    piece = piece[written:]
            except OSError as error:
                raise CommandError(f"cannot write {file.name}: {error.strerror}; {_CURE}") from error
        yield file.name


def random_bytes(size: int) -> PieceReader:
    import numpy as np

    if size > limits.OBJECT_BYTES:
        raise LimitError(f"an object is at most {format_size(limits.OBJECT_BYTES)}: ask for less")
    folder = tempfile.gettempdir()
    free = shutil.disk_usage(folder).free
    if size > free:
        raise CommandError(
            f"the bytes are made in {folder}, which has only {format_size(free)} free: {_CURE}"
        )
    generator = np.random.SFC64()

    async def source() -> memoryview:
        nonlocal size
        count = min(size, _PIECE_BYTES)
        size -= count
        words = await trio.to_thread.run_sync(generator.random_raw, count // 8 + 1)
        return np.asarray(words).view(np.uint8).data[:count]

    return source
