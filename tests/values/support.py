"""A stand-in for the store, and what the tests of values share."""

import mmap
from dataclasses import dataclass
from typing import Any

import numpy as np
from hypothesis import HealthCheck, settings

from trionode import limits
from trionode.values import Payload, Reference, decode, encode

repeatable = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


@dataclass(frozen=True)
class FakeRef(Reference):
    id: int


def stored(payload: Payload, block: int = limits.BLOCK_BYTES) -> memoryview:
    """The payload in page-aligned memory that is writable behind a read-only view, as in a store."""
    memory = memoryview(mmap.mmap(-1, payload.size + 1))[: payload.size]
    for offset in range(0, payload.size, block):
        payload.read_into(offset, memory[offset : offset + block])
    payload.close()
    assert len(payload.meta) <= limits.META_BYTES
    return memory.toreadonly()


def store(value: object, **options: Any) -> tuple[Any, bytes, memoryview]:
    encoded = encode(value, **options)
    return encoded.kind, encoded.meta, stored(encoded)


def round_trip(value: object, **options: Any) -> Any:
    return decode(*store(value), **options)


def lies_in(data: memoryview, address: int) -> bool:
    return 0 <= address - np.frombuffer(data, np.uint8).ctypes.data < len(data)
