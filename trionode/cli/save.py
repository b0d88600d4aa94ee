"""An object as bytes, for a pipe or a path. An array is a ``.npy`` file, and plain data is text or JSON."""

import dataclasses
import io
import json
import os
import shlex
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trio

from .. import limits
from ..records import ObjectInfo, Progress
from ..wire.status import Receipt
from .connection import node_name
from .error_report import CommandError
from .output import write
from .progress_bars import show_get_bars

if TYPE_CHECKING:
    from ..api.ref import Ref
    from ..api.session import Session
    from .items import Item

Pieces = AsyncGenerator[memoryview, None]

_PIECE_BYTES = 4 * limits.MiB
_NAMES_SHOWN = 3


async def to_pipe(session: "Session", ref: "Ref[Any]", info: ObjectInfo) -> None:
    if info.kind == "folder":
        raise CommandError("this is a folder, which cannot go down a pipe: give -o PATH")
    if info.kind not in ("bytes", "file"):
        value, _ = await _get_value(session, ref, info)
        for part in _convert(value):
            await write(part)
        return
    # There are no progress bars, because the program at the other end of the pipe may be using the terminal.
    for offset in range(0, info.size, _PIECE_BYTES):
        await write(await session.read(ref, offset, _PIECE_BYTES))


async def item_to_pipe(item: "Item") -> None:
    _, pieces = await _item_bytes(item)
    async with aclosing(pieces):
        async for piece in pieces:
            await write(piece)


async def to_path(session: "Session", ref: "Ref[Any]", info: ObjectInfo, path: str, replace: bool) -> Receipt:
    """Returns what it took to bring the object to the session's node."""
    _check_not_meant_as_parent(info, path, replace)
    with _advising_replace(path, replace):
        return await _save(session, ref, info, path, replace)


async def item_to_path(session: "Session", item: "Item", info: ObjectInfo, path: str, replace: bool) -> None:
    from ..values.parts.stubs import FileStub

    as_file = dataclasses.replace(info, name=str(item.entry.key), kind="file")
    _check_not_meant_as_parent(as_file, path, replace)
    mode = item.part.mode if isinstance(item.part, FileStub) else None
    total, pieces = await _item_bytes(item)
    with _advising_replace(path, replace):
        await _write_file(session, total, pieces, mode, path, replace)


def make_folder(path: Path) -> None:
    """Make it durably: the objects saved in it outlast a power cut only if the folder does too."""
    from ..values.paths.durable import sync_directory

    path = path.absolute()
    new = [folder for folder in (path, *path.parents) if not folder.exists()]
    path.mkdir(parents=True, exist_ok=True)
    for folder in new:
        sync_directory(folder.parent)


@contextmanager
def _advising_replace(path: str, replace: bool) -> Iterator[None]:
    try:
        yield
    except FileExistsError as error:
        if replace or os.path.isdir(path) or not os.path.lexists(path):
            raise  # Here --replace is no cure, or no safe one.
        cure = "the path exists; choose another, or add --replace to overwrite it"
        raise FileExistsError(error.errno, cure, error.filename) from error


async def _save(session: "Session", ref: "Ref[Any]", info: ObjectInfo, path: str, replace: bool) -> Receipt:
    from ..api.get_path import get_path

    if info.kind in ("bytes", "file", "folder"):
        with show_get_bars(node_name(session), "saving") as progress:
            return await get_path(session._context, ref, path, replace, progress)
    value, receipt = await _get_value(session, ref, info)
    parts = _convert(value)
    await _write_file(session, sum(map(len, parts)), _pieces_of(parts), None, path, replace)
    return receipt


async def _write_file(
    session: "Session", total: int, pieces: Pieces, mode: int | None, path: str, replace: bool
) -> None:
    from ..values import PathWriter
    from ..values.paths.listing import file_meta

    if mode is None:
        writer = PathWriter("bytes", b"", total, path, replace=replace)
    else:
        writer = PathWriter("file", file_meta(mode), total, path, replace=replace)
    written = 0
    try:
        with show_get_bars(node_name(session), "saving") as progress:
            async with aclosing(pieces):
                async for piece in pieces:
                    await trio.to_thread.run_sync(writer.write, piece)
                    written += len(piece)
                    if progress is not None:
                        progress(Progress(node_name(session), written, total))
        await trio.to_thread.run_sync(writer.commit)
    finally:
        writer.abort()


async def _item_bytes(item: "Item") -> tuple[int, Pieces]:
    """How many there are, and the bytes."""
    if item.is_streamed:
        starts = range(0, item.entry.size, _PIECE_BYTES)
        return item.entry.size, (await item.read(start, _PIECE_BYTES) for start in starts)
    parts = _convert(await item.value())
    return sum(map(len, parts)), _pieces_of(parts)


async def _pieces_of(parts: list[memoryview]) -> Pieces:
    for part in parts:
        for offset in range(0, len(part), _PIECE_BYTES):
            yield part[offset : offset + _PIECE_BYTES]


def _check_not_meant_as_parent(info: ObjectInfo, path: str, replace: bool) -> None:
    """Refuse a path that is a folder, since with ``cp`` that would mean "into the folder".

    The usual advice, to add --replace, would have the user delete what the folder holds.
    """
    last_part = os.path.basename((info.name or "").rstrip("/"))
    inside = os.path.join(path, info.id if last_part in ("", ".", "..") else last_part)
    if info.kind != "folder":
        if os.path.isdir(path) or path.endswith(os.sep):
            raise CommandError(f"{path!r} is a folder: name the file to write, as in {inside!r}")
    elif os.path.isdir(path) and not replace:
        raise CommandError(
            f"{path!r} is a folder already: to save inside it, use -o {shlex.quote(inside)}"
            + _what_replace_removes(Path(path))
        )


def _what_replace_removes(folder: Path) -> str:
    if folder.name in ("", ".."):  # These are never replaced.
        return ""
    if folder.is_symlink():
        return "; --replace would remove the link, and leave what it points at"
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return "; --replace would remove all that it holds"
    if not names:
        return "; it is empty, so --replace would remove nothing"
    shown = ", ".join(map(repr, names[:_NAMES_SHOWN]))
    if len(names) > _NAMES_SHOWN:
        shown += f" and {len(names) - _NAMES_SHOWN:,} more"
    return f"; --replace would remove all that it holds: {shown}"


async def _get_value(session: "Session", ref: "Ref[Any]", info: ObjectInfo) -> tuple[Any, Receipt]:
    from ..api.get_path import copy_at_host
    from ..api.progress import Reporting
    from .items import PICKLE_REFUSED, find_tensors

    if info.kind == "pickle":
        raise CommandError(PICKLE_REFUSED)
    tensors = await find_tensors(session, ref, info)
    if tensors is not None:
        return await tensors.value(), Receipt(0, 0)
    with show_get_bars(node_name(session), "reading") as progress, Reporting(progress) as report:
        async with copy_at_host(session._host, ref._key, report) as receipt:
            return await session.get(ref, progress=progress), receipt


def _convert(value: Any) -> list[memoryview]:
    import numpy as np

    if isinstance(value, np.ndarray):
        return _npy(value)
    if isinstance(value, bytes | bytearray):
        return [memoryview(value)]
    try:
        text = value if isinstance(value, str) else json.dumps(value) + "\n"
        return [memoryview(text.encode())]
    except (TypeError, ValueError):
        raise CommandError("this value has no form as text or JSON: get it from Python") from None


def _npy(array: Any) -> list[memoryview]:
    from numpy.lib import format

    header = io.BytesIO()
    try:
        format.write_array_header_1_0(header, format.header_data_from_array_1_0(array))
    except ValueError:
        raise CommandError("this array's fields do not fit in a .npy file: get it from Python") from None
    return [header.getbuffer(), array.ravel("A").view("u1").data]
