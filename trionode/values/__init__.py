"""Values to buffers and back: arrays, plain data, pickles, paths and calls.

All of it is synchronous. What blocks is meant to be called in a thread.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .path_reader import open_path
from .path_writer import PathWriter
from .payload import Encoded, Payload
from .rebuild import prefer_by_value
from .references import Reference

if TYPE_CHECKING:
    from .calls import decode_call, decode_exception, encode_call, encode_exception, encode_function
    from .codec import decode, encode

__all__ = [
    "Encoded",
    "PathWriter",
    "Payload",
    "Reference",
    "decode",
    "decode_call",
    "decode_exception",
    "encode",
    "encode_call",
    "encode_exception",
    "encode_function",
    "open_path",
    "prefer_by_value",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """The codecs import NumPy, which is two fifths of a node's start, so they wait for their first use."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = importlib.import_module(".codec" if name in ("encode", "decode") else ".calls", __name__)
        value = globals()[name] = getattr(home, name)
        return value
