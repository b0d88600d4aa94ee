"""The codec of patches: each block of a *target* object, written as its difference from a *base*.

``encoder`` makes a block's *record*. It asks ``alignment`` where the block's bytes lie in the base, which draws on
``hints`` and ``search``. ``runs`` is the format of a record, with ``changes`` and ``planes`` inside it, and ``pieces``
packs records together. A *shift* is always an offset in the base minus the offset of the same bytes in the target.

All of it is synchronous, and meant to be called in a thread.
"""

from .encoder import BlockEncoder
from .estimate import Estimate
from .pieces import PatchedBlock, pack_piece, parse_piece
from .runs import decode_block
from .source import ByteSource, Recipe

__all__ = [
    "BlockEncoder",
    "ByteSource",
    "Estimate",
    "PatchedBlock",
    "Recipe",
    "decode_block",
    "pack_piece",
    "parse_piece",
]
