"""The "file" and "folder" kinds. All numbers are little-endian.

A file's payload is its contents, and its meta is its mode (u16).

A folder's payload is a listing, then the files' contents end to end. Its meta is the listing's size (u64) and
the folder's own mode (u16). An entry of the listing is its type (u8), mode (u16) and size (u64), the lengths of
its path and its target (u16 each), the path and the target. Paths are relative, with slashes, in the system's
own bytes. A directory comes before what is in it. No entry has a time or an offset, so a change to one file
changes no other entry.

The first release kept no modes and no links, and its shorter metas tell its layouts apart. A file's is one
byte: 1 if it is executable. A folder's is the listing's size alone, and an entry is its type (u8: file,
executable or directory), its size (u64), the length of its path (u16) and the path.
"""

import os
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ... import limits
from ..layout import corrupt
from ..payload import Data, copy_writable

FILE, DIRECTORY, LINK = range(3)
_FURTHER_NAME = 3  # A file that was listed before, under the path that is this entry's target.

# The bits of a mode that are kept. Setuid and setgid are not: they would lend the rights of whoever saves it.
FILE_BITS = 0o777
DIRECTORY_BITS = 0o1777

# The modes of what has none of its own. The umask decides what remains of them.
PLAIN_MODE = 0o666
EXECUTABLE_MODE = 0o777

_FILE_META = struct.Struct("<H")
_META = struct.Struct("<QH")
_ENTRY = struct.Struct("<BHQHH")

_FIRST_FILE_MODES = {b"\0": PLAIN_MODE, b"\1": EXECUTABLE_MODE}
_FIRST_META = struct.Struct("<Q")
_FIRST_ENTRY = struct.Struct("<BQH")
_FIRST_TYPES = {0: (FILE, PLAIN_MODE), 1: (FILE, EXECUTABLE_MODE), 2: (DIRECTORY, EXECUTABLE_MODE)}

_FORBIDDEN = b"\0\\:" if os.name == "nt" else b"\0"
_MOST_STEPS = 256  # Of those that links add to one path. This ends a loop of links.

_Row = tuple[bytes, int, int, int, bytes]  # The path, type, mode, size and target, as they are stored.


class FolderEntry(NamedTuple):
    path: bytes
    type: int
    """``FILE``, ``DIRECTORY`` or ``LINK``."""
    mode: int = 0
    size: int = 0
    target: bytes = b""
    """Where a link points. A file has one if this is a further name for it: the path of its first."""
    offset: int = 0
    """Where a file's contents start in the object, under any of its names. ``pack`` ignores it."""

    @property
    def owns_bytes(self) -> bool:
        """Whether this is a file under its first name. The contents of those lie end to end."""
        return self.type == FILE and not self.target


def file_meta(mode: int) -> bytes:
    return _FILE_META.pack(mode)


def file_mode(meta: bytes) -> int:
    if meta in _FIRST_FILE_MODES:
        return _FIRST_FILE_MODES[meta]
    mode = int.from_bytes(meta, "little")
    if len(meta) != _FILE_META.size or mode & ~FILE_BITS:
        raise corrupt("bad file recipe")
    return mode


def has_own_mode(meta: bytes) -> bool:
    """False for bytes, and for the files and folders of the first release."""
    return len(meta) in (_FILE_META.size, _META.size)


def pack(entries: Iterable[FolderEntry], mode: int = EXECUTABLE_MODE) -> tuple[bytes, bytes]:
    """The meta and the listing of a folder that has this mode."""
    rows = []
    for path, entry_type, entry_mode, size, target, _ in entries:
        if entry_type == FILE and target:
            head = _ENTRY.pack(_FURTHER_NAME, 0, 0, len(path), len(target))
        else:
            head = _ENTRY.pack(entry_type, entry_mode, size, len(path), len(target))
        rows.append(head + path + target)
    listing = b"".join(rows)
    return _META.pack(len(listing), mode), listing


def listing_size(meta: bytes, object_size: int) -> int:
    """How many bytes at the start of a folder are its listing."""
    size = int.from_bytes(meta[: _FIRST_META.size], "little")
    if len(meta) not in (_META.size, _FIRST_META.size) or size > object_size:
        raise corrupt("bad folder recipe")
    if folder_mode(meta) & ~DIRECTORY_BITS:
        raise corrupt("bad mode of the folder")
    return size


def folder_mode(meta: bytes) -> int:
    return int.from_bytes(meta[_FIRST_META.size :], "little") if has_own_mode(meta) else EXECUTABLE_MODE


def parse(meta: bytes, object_size: int, listing: Data) -> list[FolderEntry]:
    """A folder's entries, in either layout, from only its first ``listing_size`` bytes.

    Each is checked to be new, and directly inside the folder or a directory listed earlier, so never in a link.
    """
    offset = listing_size(meta, object_size)
    if len(listing) != offset:
        raise corrupt("the listing is cut short")
    rows = _rows(bytes(listing)) if has_own_mode(meta) else _first_rows(bytes(listing))
    entries: dict[bytes, FolderEntry] = {}
    directories = set()
    for path, entry_type, mode, size, target in rows:
        if len(entries) == limits.FOLDER_ENTRIES:
            raise corrupt("the folder has too many entries")
        parent, slash, name = path.rpartition(b"/")
        if (
            name in (b"", b".", b"..")
            or name.translate(None, _FORBIDDEN) != name
            or (slash and parent not in directories)
            or path in entries
        ):
            raise _bad_entry(path)
        if entry_type == FILE and not (mode & ~FILE_BITS or target):
            entries[path] = FolderEntry(path, FILE, mode, size, b"", offset)
            offset += size
        elif entry_type == DIRECTORY and not (mode & ~DIRECTORY_BITS or size or target):
            entries[path] = FolderEntry(path, DIRECTORY, mode)
            directories.add(path)
        elif mode or size or not target or b"\0" in target:
            raise _bad_entry(path)
        elif entry_type == LINK:
            entries[path] = FolderEntry(path, LINK, target=target)
        elif entry_type == _FURTHER_NAME and target in entries and entries[target].owns_bytes:
            entries[path] = entries[target]._replace(path=path, target=target)
        else:
            raise _bad_entry(path)
    if offset != object_size:
        raise corrupt(f"{object_size} bytes for a folder of {offset}")
    return list(entries.values())


def _bad_entry(path: bytes) -> Exception:
    return corrupt(f"bad entry {path[:200]!r} in the folder")


def _rows(listing: bytes) -> Iterator[_Row]:
    end = 0
    while end + _ENTRY.size <= len(listing):
        entry_type, mode, size, path_length, target_length = _ENTRY.unpack_from(listing, end)
        start = end + _ENTRY.size
        middle = start + path_length
        end = middle + target_length
        yield listing[start:middle], entry_type, mode, size, listing[middle:end]
    if end != len(listing):
        raise corrupt("the listing is cut short")


def _first_rows(listing: bytes) -> Iterator[_Row]:
    end = 0
    while end + _FIRST_ENTRY.size <= len(listing):
        first_type, size, path_length = _FIRST_ENTRY.unpack_from(listing, end)
        start = end + _FIRST_ENTRY.size
        end = start + path_length
        if first_type not in _FIRST_TYPES:
            raise _bad_entry(listing[start:end])
        entry_type, mode = _FIRST_TYPES[first_type]
        yield listing[start:end], entry_type, mode, size, b""
    if end != len(listing):
        raise corrupt("the listing is cut short")


def resolve(entry_at: Callable[[bytes], FolderEntry | None], path: bytes) -> FolderEntry | None:
    """The file or directory that opening ``path`` would reach, through any links, once the folder is saved.

    None if there is none, or the way to it leaves the folder. The folder itself has the path ``b""``.
    """
    root = FolderEntry(b"", DIRECTORY)
    here = root
    steps = path.split(b"/")[::-1]  # The next one is last.
    added_steps = 0
    while steps:
        step = steps.pop()
        if here.type != DIRECTORY or (step == b".." and here is root):
            return None
        if step == b"..":
            here = entry_at(here.path.rpartition(b"/")[0]) or root
        elif step not in (b"", b"."):
            child = entry_at(step if here is root else here.path + b"/" + step)
            if child is None:
                return None
            if child.type == LINK:
                added_steps += child.target.count(b"/") + 1
                if child.target.startswith(b"/") or added_steps > _MOST_STEPS:
                    return None
                steps += child.target.split(b"/")[::-1]
            else:
                here = child
    return here


def file_entries(entries: list[FolderEntry]) -> dict[str, FolderEntry]:
    """The file behind each key of the dict that ``get`` gives: every name of a file, and every link to one."""
    by_path = {entry.path: entry for entry in entries}
    found = {}
    for entry in entries:
        file = resolve(by_path.get, entry.path) if entry.type == LINK else entry
        if file is not None and file.type == FILE:
            found[os.fsdecode(entry.path)] = file
    return found


def files(meta: bytes, data: memoryview) -> dict[str, memoryview]:
    """The contents of each file in a folder, by relative path."""
    entries = parse(meta, len(data), data[: listing_size(meta, len(data))])
    contents = {}
    for key, file in file_entries(entries).items():
        view = data[file.offset : file.offset + file.size]
        is_shared = file.target or os.fsencode(key) != file.path
        # A write under one key must not show under another.
        contents[key] = copy_writable(view) if is_shared and not data.readonly else view
    return contents
