"""A stand-in for the store, and what the tests of values share."""

import mmap
import pickle
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from hypothesis import HealthCheck, settings

from trionode import limits
from trionode.values import Payload, Reference, decode, encode
from trionode.values.programs.encoder import TaskEncoder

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


def program_bytes(fn: object) -> bytes:
    return TaskEncoder().encode(fn, (), None).program.manifest.to_bytes()


def as_task(fn: object, *values: object) -> bytes:
    """What ``bare_worker.py`` reads: a call of ``fn`` on values that were stored apart from it."""
    objects = [(encoded.kind, encoded.meta, encoded.to_bytes()) for encoded in map(encode, values)]
    return pickle.dumps((program_bytes(fn), objects))


def run_elsewhere(task: bytes, role: str = "worker", path: tuple[Path, ...] = ()) -> Any:
    """The task's result from a new process, which can import only what is installed or on ``path``."""
    command = [sys.executable, "-P", Path(__file__).with_name("bare_worker.py"), role, *path]
    done = subprocess.run(command, input=task, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return decode(*pickle.loads(done.stdout))
