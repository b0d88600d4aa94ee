"""Packs the arguments and results of calls that share a task.

Each is pickled apart, so that no call sees what another does to an object that both were given.
"""

import pickle
from typing import Any, NoReturn

_MOST_BYTES = 4096  # Past this, a batch would hold megabytes.


class _NotSmall(Exception):
    pass


class _SmallFile(bytearray):
    def write(self, data: Any) -> None:
        """Pickle writes every 64 KiB, so a large value is given up early."""
        if len(self) + memoryview(data).nbytes > _MOST_BYTES:
            raise _NotSmall
        self.extend(data)


class _BuiltinsPickler(pickle.Pickler):
    def reducer_override(self, obj: object) -> NoReturn:
        """Pickle handles numbers, text, bytes and the built-in containers without asking."""
        raise _NotSmall


def pack(value: object) -> bytes | None:
    """None unless the value is small, and made only of built-in types. Any other needs trionode's encoder."""
    file = _SmallFile()
    try:
        _BuiltinsPickler(file, protocol=5).dump(value)
    except (_NotSmall, RecursionError):
        return None
    return bytes(file)


def unpack(data: bytes) -> Any:
    return pickle.loads(data)
