"""Copies, moves and removals. Each checks all its paths before it changes any."""

import errno
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from ... import ObjectNotFoundError
from .os_errors import os_error
from .source import FileSource
from .spool import SpoolFile
from .tree import Place, Tree, ancestors, unchangeable

Pairs = Sequence[tuple[str, str]]  # Each source with its target. A directory comes before what is in it.


class _Step(NamedTuple):
    source: Place
    target: str


def copy(tree: Tree, pairs: Pairs, *, skip_missing: bool) -> None:
    for step in _plan(tree, pairs, skip_missing):
        _copy(tree, step)


def move(tree: Tree, pairs: Pairs) -> None:
    steps = _plan(tree, pairs, skip_missing=False)
    for source, _ in steps:
        if source.is_in_folder:
            raise unchangeable(source.path, source.name)
    for step in steps:
        _copy(tree, step)
    targets = {step.target for step in steps}
    _delete(tree, [source.path for source, _ in steps if source.path not in targets])


def remove(tree: Tree, paths: Iterable[str], *, recursive: bool) -> None:
    """This reads no folder's listing unless a path lies inside it, so a folder that is lost can be removed."""
    names: dict[str, None] = {}  # An ordered set.
    emptied: set[str] = set()
    for path in sorted(paths):
        if path in names or not emptied.isdisjoint(ancestors(path)):
            continue
        place = tree.locate(path)
        if place.is_directory and not recursive:
            raise os_error(errno.EISDIR, "Is a directory: pass recursive=True", path)
        if place.is_in_folder:
            raise unchangeable(path, place.name)
        if place.is_named:
            names[path] = None
        if recursive:
            names.update(dict.fromkeys(tree.names_below(path)))
            emptied.add(path)
    _delete(tree, names)


def _plan(tree: Tree, pairs: Pairs, skip_missing: bool) -> list[_Step]:
    """Each step holds its source, so it does not matter if an earlier step replaces that."""
    steps = []
    whole: dict[str, str] = {}  # The target of each folder object that is copied as one, by its name.
    named_below: set[str] = set()  # The names that lie below those.
    for path, target in pairs:
        folder = next((name for name in ancestors(path) if name in whole), None)
        goes_along = folder is not None and target == whole[folder] + path[len(folder) :]
        if goes_along and path not in named_below:
            continue
        try:
            source = tree.locate(path)
        except FileNotFoundError:
            if skip_missing:
                continue
            raise
        if not source.is_directory:
            tree.check_writable(target, replace=True)
        elif source.is_named and _may_name_folder(tree, source, target):
            whole[path] = target
            named_below.update(tree.names_below(path))
        else:
            continue  # A directory comes with its files.
        steps.append(_Step(source, target))
    return steps


def _may_name_folder(tree: Tree, folder: Place, target: str) -> bool:
    """Otherwise its files are copied one by one, to join those of the directory at ``target``."""
    if target == folder.path:
        return True
    if tree.find(target) is not None:
        return False
    tree.check_parents(target)
    return True


def _copy(tree: Tree, step: _Step) -> None:
    source, target = step
    if source.path == target:
        return
    if source.is_named:
        assert source.ref is not None
        tree.client.publish(source.ref, target, replace=not source.is_directory)
        return
    # Only a whole object can have a name, so the bytes of a folder's file pass through this process.
    spool = SpoolFile()
    try:
        spool.write_source(FileSource(tree.client, source))
        tree.client.put_path(spool.finish(), name=target, replace=True)
    finally:
        spool.release()


def _delete(tree: Tree, names: Iterable[str]) -> None:
    with suppress(ObjectNotFoundError):  # Somebody else was first with some, and the rest are removed.
        tree.client.delete(names)
