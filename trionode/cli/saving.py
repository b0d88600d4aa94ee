"""An object as bytes, for a pipe or a path. An array is a ``.npy`` file, and plain data is text or JSON."""

import io
import json
import os
from typing import TYPE_CHECKING, Any

import trio

from .. import limits
from ..records import ObjectInfo, Progress
from .bars import show_bars
from .connecting import node_name
from .failures import Failure
from .output import write

if TYPE_CHECKING:
    from ..api.ref import Ref
    from ..api.session import Session

_PIECE_BYTES = 4 * limits.MiB


async def to_pipe(session: "Session", ref: "Ref[Any]", info: ObjectInfo) -> None:
    if info.kind == "folder":
        raise Failure("this is a folder, which cannot go down a pipe: give -o PATH")
    if info.kind not in ("bytes", "file"):
        for part in await _convert(session, ref, info):
            await write(part)
        return
    # No bars: the program at the other end of the pipe may be using the terminal.
    for offset in range(0, info.size, _PIECE_BYTES):
        await write(await session.read(ref, offset, _PIECE_BYTES))


async def to_path(session: "Session", ref: "Ref[Any]", info: ObjectInfo, path: str, replace: bool) -> None:
    from ..values import PathWriter

    # Those who know cp mean "into the folder". To suggest --replace would invite them to delete it.
    if info.kind != "folder" and (os.path.isdir(path) or path.endswith(os.sep)):  # noqa: ASYNC240
        inside = os.path.join(path, os.path.basename(info.name or "") or info.id)
        raise Failure(f"{path!r} is a folder: name the file to write, as in {inside!r}")
    if info.kind in ("bytes", "file", "folder"):
        with show_bars() as progress:
            return await session.get_path(ref, path, replace=replace, progress=progress)
    parts = await _convert(session, ref, info)
    writer = PathWriter("bytes", b"", total := sum(map(len, parts)), path, replace=replace)
    try:
        with show_bars() as progress:
            for part in parts:
                for offset in range(0, len(part), _PIECE_BYTES):
                    await trio.to_thread.run_sync(writer.write, part[offset : offset + _PIECE_BYTES])
                    if progress is not None:
                        progress(Progress(node_name(session), offset, total))
        return await trio.to_thread.run_sync(writer.commit)
    finally:
        writer.abort()


async def _convert(session: "Session", ref: "Ref[Any]", info: ObjectInfo) -> list[memoryview]:
    if info.kind == "pickle":
        raise Failure("this is a pickle, which can run code when it is loaded: get it from Python")
    with show_bars() as progress:
        value = await session.get(ref, progress=progress)
    if info.kind == "array":
        return _npy(value)
    try:
        return [memoryview((value if isinstance(value, str) else json.dumps(value) + "\n").encode())]
    except (TypeError, ValueError):
        raise Failure("this value has no form as text or JSON: get it from Python") from None


def _npy(array: Any) -> list[memoryview]:
    from numpy.lib import format

    header = io.BytesIO()
    try:
        format.write_array_header_1_0(header, format.header_data_from_array_1_0(array))
    except ValueError:
        raise Failure("this array's fields do not fit in a .npy file: get it from Python") from None
    return [header.getbuffer(), array.ravel("A").view("u1").data]
