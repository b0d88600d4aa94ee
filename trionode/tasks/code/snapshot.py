"""Reads the files of ``code=`` into the payload of one folder object."""

import importlib.metadata
import os
import posixpath
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...errors import ConfigError
from ...values import Encoded
from ...values.by_value.origins import MAIN_MODULES
from ...values.paths import listing as folder_format
from .entries import CodeEntry, find_spec, module_entry
from .layout import MANIFEST, METADATA, SourceManifest, in_tree
from .listing import CodeListing


class CodeSnapshot(NamedTuple):
    """A session's source, as it was when the session opened."""

    payload: Encoded
    modules: frozenset[str]  # The real paths, on this machine, of its files of Python source.


def take_snapshot(entries: Sequence[CodeEntry]) -> CodeSnapshot:
    """Blocks."""
    try:
        listing = CodeListing(entries)
        # A folder may hold a package that we import with an editable install's finder, even by another name.
        importable = _importable(listing)
        entries = [*entries, *importable.values()]
        if not all(entry.target in listing.folders or entry.target in listing.files for entry in entries):
            listing = CodeListing(entries)
        contents = _read(listing)
        modules = [target for target in contents if target.endswith(".py")]
        contents |= _metadata(importable)
    except OSError as error:
        raise ConfigError(
            f"code= cannot read {error.filename!r} ({error.strerror}): "
            "if the workers do not need it, list it in a .gitignore"
        ) from None

    folders = _with_parents({*listing.folders, *map(posixpath.dirname, contents)})
    working_folder = next((entry.target for entry in entries if entry.is_folder), None)
    contents[MANIFEST] = SourceManifest(_import_path(entries, folders), working_folder, modules).encode()
    executables = {target for target, file in listing.files.items() if file.executable}
    real_paths = frozenset(os.path.realpath(listing.files[target].source) for target in modules)
    return CodeSnapshot(_pack(folders, contents, executables), real_paths)


def _pack(folders: set[str], contents: dict[str, bytes], executables: set[str]) -> Encoded:
    rows = [
        folder_format.FolderEntry(os.fsencode(folder), folder_format.DIRECTORY, folder_format.EXECUTABLE_MODE)
        for folder in sorted(folders)
    ]
    for target, data in contents.items():
        mode = folder_format.EXECUTABLE_MODE if target in executables else folder_format.PLAIN_MODE
        rows.append(folder_format.FolderEntry(os.fsencode(target), folder_format.FILE, mode, len(data)))
    meta, head = folder_format.pack(rows)
    parts = [head, *contents.values()]
    return Encoded("folder", meta, sum(map(len, parts)), parts)


def _read(listing: CodeListing) -> dict[str, bytes]:
    contents = {}
    for target, file in listing.files.items():
        with suppress(FileNotFoundError):  # It was removed since it was listed.
            contents[target] = Path(file.source).read_bytes()
    return contents


def _with_parents(folders: set[str]) -> set[str]:
    found = set()
    for folder in folders:
        while folder and folder not in found:
            found.add(folder)
            folder = posixpath.dirname(folder)
    return found


def _import_path(entries: Sequence[CodeEntry], folders: set[str]) -> list[str]:
    """Whatever this program imports from among these files, a worker must find by the same name.

    So each folder of our own ``sys.path`` that has any of them comes first, in our order. That covers a
    project's ``src``, and the folder of a script inside it.
    """
    ours = [in_tree(os.path.realpath(path)) for path in sys.path if isinstance(path, str)]
    roots = [*ours, *(entry.import_root for entry in entries), METADATA]
    return [root for root in dict.fromkeys(roots) if root in folders]


def _importable(listing: CodeListing) -> dict[str, CodeEntry]:
    """The listed packages and modules that this program can import, by their top-level names."""
    sources = {file.source for file in listing.files.values()}
    # The names of those that are not imported yet can only be guessed from their folders.
    names = {name for name in list(sys.modules) if "." not in name}
    for source in sources:
        folder, base = os.path.split(source)
        if base == "__init__.py" and os.path.join(os.path.dirname(folder), base) not in sources:
            names.add(os.path.basename(folder))
    entries = {}
    for name in sorted(filter(str.isidentifier, names - set(MAIN_MODULES))):
        spec = find_spec(name)
        if spec is None or spec.origin is None or os.path.realpath(spec.origin) not in sources:
            continue
        is_package = spec.submodule_search_locations is not None
        entries[name] = module_entry(name, os.path.dirname(spec.origin) if is_package else spec.origin)
    return entries


def _metadata(names: Iterable[str]) -> dict[str, bytes]:
    """Many packages look up their own version as they are imported, and fail if they are not installed."""
    contents = {}
    for name in names:
        with suppress(importlib.metadata.PackageNotFoundError):
            distribution = importlib.metadata.distribution(name)
            text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO")
            if text:
                contents[f"{METADATA}/{name}.dist-info/METADATA"] = text.encode()
                entry_points = distribution.read_text("entry_points.txt") or ""
                contents[f"{METADATA}/{name}.dist-info/entry_points.txt"] = entry_points.encode()
    return contents
