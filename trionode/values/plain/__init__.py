"""Plain data: a msgpack head, with arrays, tensors and long strings in buffers after it. Decoding runs no code.

``codes`` has the format, which ``writer`` makes and ``reader`` loads.
"""

from .codes import META
from .reader import MALFORMED, HeadReader, decode, load_string, malformed
from .writer import encode

__all__ = ["MALFORMED", "META", "HeadReader", "decode", "encode", "load_string", "malformed"]
