"""Names, and the files inside folder objects, as one tree.

Slashes divide a name, and a directory exists for as long as there is something in it. A name may lie below
another name, as in any object store. It then hides whatever a folder object has at that path and below.
"""

import errno
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ... import ConfigError, LimitError, ObjectInfo, ObjectNotFoundError, Ref, blocking
from .folders import index_of
from .os_errors import os_error

_NOT_IN_A_PATH = frozenset({"", ".", ".."})
_LIKE_AN_ADDRESS = re.compile(r"[^/]+:\d{4,5}(/|$)")


@dataclass(frozen=True, slots=True)
class Place:
    """A file or a directory."""

    path: str
    is_directory: bool
    size: int = 0
    object: ObjectInfo | None = None
    """The object that it is, or lies in. None for a directory that only has names in it."""
    name: str = ""
    """That object's name, spelled as ``path`` has it."""
    ref: Ref[Any] | None = None
    """Keeps that object alive. A place from a listing may have none."""

    @property
    def is_named(self) -> bool:
        """Whether it is a whole object."""
        return self.object is not None and self.path == self.name

    @property
    def is_in_folder(self) -> bool:
        return self.object is not None and self.path != self.name

    @property
    def key(self) -> str:
        """Its path inside its folder object."""
        return self.path[len(self.name) + 1 :]

    def details(self) -> dict[str, Any]:
        """What fsspec's ``info`` gives. Dask and fsspec's caches hash it, so the id tells them of a new version."""
        details = {"name": self.path, "size": self.size, "type": "directory" if self.is_directory else "file"}
        if self.object is not None:
            details["id"] = self.object.id
        if self.object is not None and self.is_named:
            details["kind"] = self.object.kind
        return details


class Tree:
    """Answers the questions of one call. It looks each name up once, and the next call has a new tree."""

    def __init__(self, client: blocking.Client) -> None:
        self.client = client
        self._named: dict[str, Place | None] = {}

    # One path.

    def locate(self, path: str) -> Place:
        place = self.find(path)
        if place is None:
            raise self.missing(path)
        return place

    def missing(self, path: str) -> OSError:
        """The error for a path that ``find`` did not find."""
        above = self.named_above(path)
        if above is not None and above.is_directory:
            reason = (
                f"The folder object {above.path!r} has no such file. "
                "Its links to directories and its empty directories are not shown here"
            )
        elif _LIKE_AN_ADDRESS.match(path):
            reason = "No such name. A URL has no address in it: give that as the option node="
        else:
            reason = "No such name, and no such file in a folder object"
        return os_error(errno.ENOENT, reason, path)

    def find(self, path: str) -> Place | None:
        if not path:
            return Place(path, is_directory=True)
        place = self.named(path) or self._in_folder(path)
        if place is None and self.names_below(path):
            return Place(path, is_directory=True)
        return place

    def named(self, path: str) -> Place | None:
        if path not in self._named:
            self._named[path] = self._look_up(path)
        return self._named[path]

    def _look_up(self, path: str) -> Place | None:
        try:
            ref = self.client.lookup(path)
        except (ObjectNotFoundError, LimitError, ConfigError):  # A path in a folder need not be a valid name.
            return None
        return _named_place(path, self.client.stat(ref), ref)

    def named_above(self, path: str) -> Place | None:
        """The nearest name that the path lies below."""
        for ancestor in ancestors(path):
            place = self.named(ancestor)
            if place is not None:
                return place
        return None

    def _in_folder(self, path: str) -> Place | None:
        folder = self.named_above(path)
        if folder is None or not folder.is_directory:
            return None
        assert folder.ref is not None
        index = index_of(self.client, folder.ref)
        key = path[len(folder.path) + 1 :]
        if key in index.sizes:
            return Place(path, False, index.sizes[key], folder.object, folder.path, folder.ref)
        if any(index.keys_from(f"{key}/")):
            return Place(path, True, 0, folder.object, folder.path, folder.ref)
        return None

    # All below a path.

    def names_below(self, path: str) -> dict[str, ObjectInfo]:
        """By path, sorted. A name that no path leads to, such as ``a//b``, is left out."""
        prefix = f"{path}/" if path else ""
        try:
            rows = self.client.ls(prefix)
        except (LimitError, ConfigError):
            return {}
        stored_length = len(unicodedata.normalize("NFC", prefix))
        found = {}
        for row in rows:
            assert row.name is not None
            rest = row.name[stored_length:]
            if _NOT_IN_A_PATH.isdisjoint(rest.split("/")):
                found[prefix + rest] = row
        return found

    def below(self, path: str, depth: int | None) -> list[Place]:
        """The place at ``path``, and then what lies below it, down to ``depth`` levels. Empty if it is missing."""
        names = self.names_below(path)
        top = self.named(path) or self._in_folder(path)
        listing = _Listing(path, depth)
        if top is None:
            if path and not names:
                return []
            top = Place(path, is_directory=True)
        elif top.is_directory:
            self._add_files(listing, top, names)
        for name, info in names.items():
            listing.add(_named_place(name, info, None))
            if info.kind == "folder" and listing.reaches_into(name):
                folder = self.named(name)
                if folder is not None and folder.is_directory:  # The name may have changed since the listing.
                    self._add_files(listing, folder, names)
        return [top, *listing.places()]

    def _add_files(self, listing: "_Listing", directory: Place, names: dict[str, ObjectInfo]) -> None:
        """``directory`` is a folder object, or lies in one."""
        assert directory.ref is not None
        index = index_of(self.client, directory.ref)
        for key in index.keys_from("" if directory.is_named else f"{directory.key}/"):
            path = f"{directory.name}/{key}"
            if not (names and _is_hidden(path, directory.path, names)):
                listing.add(Place(path, False, index.sizes[key], directory.object, directory.name))

    # Changes.

    def check_writable(self, path: str, *, replace: bool) -> Place | None:
        """Raise unless a file may be written at the path. Return the one that is there."""
        old = self.named(path)
        if old is None:
            self.check_parents(path)
        if not path or (old.is_directory if old is not None else self.names_below(path)):
            raise os_error(errno.EISDIR, "Is a directory: choose another path, or remove it first", path)
        if old is not None and not replace:
            raise os_error(errno.EEXIST, "File exists", path)
        return old

    def check_directory(self, path: str, *, exist_ok: bool) -> None:
        """Raise unless the path is a directory, or may become one."""
        # With ``exist_ok`` it makes no difference what names there are below, and they may be many.
        place = (self.named(path) or self._in_folder(path)) if exist_ok else self.find(path)
        if place is None:
            self.check_parents(path)
        elif not (exist_ok and place.is_directory):
            raise os_error(errno.EEXIST, "File exists", path)

    def check_parents(self, path: str) -> None:
        above = self.named_above(path)
        if above is None:
            return
        if above.is_directory:
            raise unchangeable(path, above.path)
        raise os_error(errno.ENOTDIR, f"{above.path!r} is a file, not a directory: choose another path", path)


class _Listing:
    """Gathers places below ``top``, and the directories that they imply."""

    def __init__(self, top: str, depth: int | None) -> None:
        self._top = top
        self._start = len(top) + 1 if top else 0
        self._depth = depth
        self._files: list[Place] = []
        self._directories: dict[str, Place] = {}
        self._implied: set[str] = set()  # Also those that lie too deep to be listed.

    def reaches_into(self, directory: str) -> bool:
        return self._depth is None or directory.count("/", self._start) + 1 < self._depth

    def _reaches(self, path: str) -> bool:
        return self._depth is None or path.count("/", self._start) < self._depth

    def add(self, place: Place) -> None:
        if self._reaches(place.path):
            if place.is_directory:
                self._directories[place.path] = place
            else:
                self._files.append(place)
        for path in ancestors(place.path):
            if path == self._top or path in self._implied:
                return
            self._implied.add(path)
            if not self._reaches(path):
                continue
            if place.is_in_folder and len(path) > len(place.name):
                self._directories.setdefault(path, Place(path, True, 0, place.object, place.name))
            else:
                self._directories.setdefault(path, Place(path, is_directory=True))

    def places(self) -> list[Place]:
        """Where a name is both a file and a directory, the file comes last."""
        return sorted([*self._directories.values(), *self._files], key=lambda place: place.path)


def ancestors(path: str) -> Iterator[str]:
    """The nearest first, without the root."""
    while "/" in path:
        path = path.rpartition("/")[0]
        yield path


def unchangeable(path: str, folder: str) -> OSError:
    reason = (
        f"{folder!r} is a folder object, which never changes: use a path outside it, "
        "or store a new version of the whole folder with put_path (trionode put --replace)"
    )
    return os_error(errno.EACCES, reason, path)


def _named_place(name: str, info: ObjectInfo, ref: Ref[Any] | None) -> Place:
    is_folder = info.kind == "folder"
    return Place(name, is_folder, 0 if is_folder else info.size, info, name, ref)


def _is_hidden(path: str, directory: str, names: dict[str, ObjectInfo]) -> bool:
    """Whether a name lies between a directory of a folder object and its file at ``path``, or at that path."""
    while path != directory:
        if path in names:
            return True
        path = path.rpartition("/")[0]
    return False
