"""What a program consists of, between ``packing`` and ``workspace``."""

import pickle
from typing import Any, Literal, NamedTuple

from ..payload import Data, Encoded

Kind = Literal["namespace", "cell", "function", "cached", "class", "member"]

# A pickle's meta and payload or, if it is large, its index among the objects that come with the task.
Piece = tuple[bytes, bytes] | int

LABELS = "<labels>"  # The variable of a function that has all of these attributes, which seldom change:
LABEL_NAMES = "__code__", "__name__", "__qualname__", "__module__", "__doc__"
CONTENTS = "cell_contents"  # The variable of a cell.

# These are plain tuples, which pickle several times faster than named ones.
# A definition: its key, kind and address, the keys that it cannot be made without, and what else it takes.
Outline = tuple[str, Kind, tuple[str, str] | None, tuple[str, ...], tuple[Any, ...]]
# Its variables: its key; for each that is sent, the keys that its value mentions; the values of the constant
# ones; the names that the submitter has no value for, or None for all the rest; and those that cannot travel.
Variables = tuple[str, dict[str, tuple[str, ...]], dict[str, Any], tuple[str, ...] | None, tuple[str, ...]]
# The variables whose values are in one piece, since they share objects: for each, a key, a name and a stamp.
Group = list[tuple[str, str, bytes]]


class Program(NamedTuple):
    """A program as its submitter has it."""

    manifest: Encoded  # A pickled ``Manifest``.
    large: list[tuple[bytes, Encoded]]  # The pieces that are not in it, with their digests.
    classes: tuple[object, ...]  # The user's classes that it mentions, and so the task's results may hold.


class Manifest(NamedTuple):
    # The meta and payload of a pickle. It calls ``workspace.define`` with each ``Outline``, and its value is
    # the list of ``Variables`` and that of ``Group``. All are in the order to load them.
    header: tuple[bytes, bytes]
    groups: list[Piece]
    callable: Piece
    is_constant: bool  # Every task can have the same callable, since it has no state of its own.
    large_count: int

    def encode(self) -> Encoded:
        data = pickle.dumps(tuple(self))
        return Encoded("bytes", b"", len(data), (data,))

    @classmethod
    def decode(cls, data: Data) -> "Manifest":
        return cls(*pickle.loads(data))
