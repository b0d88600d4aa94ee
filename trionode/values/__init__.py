"""Values to buffers and back: arrays, plain data, pickles, paths and calls.

``codec`` chooses a value's kind, and ``arrays``, ``plain``, ``pickles`` and ``paths`` each hold one format.
``parts`` reads pieces of them, and ``programs`` takes the user's code to a worker. Stored pickles name functions in
``class_builder``, ``pickles``, ``rebuild``, ``reducers`` and ``tensors``, so those cannot move.

All of it is synchronous. What blocks is meant to be called in a thread.
"""

from .by_value.origins import shipped_files
from .calls import decode_call, decode_exception, encode_exception
from .codec import decode, encode
from .layout import parsed_bytes
from .pacing import run_briefly, run_in_slices
from .paths.reader import open_path
from .paths.scan import Links
from .paths.writer import PathWriter
from .payload import Encoded, Payload, digest_of
from .programs.format import Manifest
from .programs.workspace import Workspace
from .rebuild import import_from, prefer_by_value
from .references import Reference

__all__ = [
    "Encoded",
    "Links",
    "Manifest",
    "PathWriter",
    "Payload",
    "Reference",
    "Workspace",
    "decode",
    "decode_call",
    "decode_exception",
    "digest_of",
    "encode",
    "encode_exception",
    "import_from",
    "open_path",
    "parsed_bytes",
    "prefer_by_value",
    "run_briefly",
    "run_in_slices",
    "shipped_files",
]
