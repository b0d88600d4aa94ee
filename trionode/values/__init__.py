"""Values to buffers and back: arrays, plain data, pickles, paths and calls.

All of it is synchronous. What blocks is meant to be called in a thread.
"""

from trionode.values.calls import (
    decode_call,
    decode_exception,
    encode_call,
    encode_exception,
    encode_function,
)
from trionode.values.codec import decode, encode
from trionode.values.path_reader import open_path
from trionode.values.path_writer import PathWriter
from trionode.values.payload import Encoded, Payload
from trionode.values.rebuild import prefer_by_value
from trionode.values.references import Reference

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
