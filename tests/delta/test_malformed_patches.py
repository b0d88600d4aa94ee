"""The format as the docs give it, and the refusal of all that departs from it."""

import contextlib
import struct
import tracemalloc

import numpy as np
import pytest
import zstandard

from tests.delta.support import Source, bf16, encoder_of, fp32, stepped, stored_value
from trionode import CorruptObjectError
from trionode.delta import PatchedBlock, Recipe, decode_block, pack_piece, parse_piece
from trionode.delta.runs import MOST_RUNS

BASE = bytes(range(200))


def plane(stored=b""):
    return struct.pack("<I", len(stored)) + bytes(stored)


def copy(offset, length):
    return struct.pack("<BIQ", 0, length, offset)


def change(offset, length, width, count, *planes):
    return struct.pack("<BIQBI", 1, length, offset, width, count) + b"".join(map(plane, planes))


def literal(length, stored):
    return struct.pack("<BI", 2, length) + plane(stored)


def decoded(record, length, base=BASE):
    out = bytearray(b"?" * length)
    decode_block(memoryview(record), Source(base), memoryview(out))
    return bytes(out)


def test_each_kind_of_run():
    assert decoded(copy(198, 2) + literal(2, b"ab") + literal(2, b""), 6) == b"\xc6\xc7ab\0\0"
    assert decoded(literal(100, zstandard.compress(b"a" * 100)), 100) == b"a" * 100
    # The words 0x0100 and 0x0302, plus -1 and 257.
    assert decoded(change(0, 4, 2, 2, [255, 1], [0, 1]), 4) == bytes([0xFF, 0, 3, 4])
    # Of four words, the second loses 1 and the fourth gains 512.
    sparse = change(0, 8, 2, 2, [1, 1], b"", b"", b"", [0xF6], b"", [2])
    assert decoded(sparse, 8) == bytes([0, 1, 1, 3, 4, 5, 6, 9])


NO_GAPS = [b""] * 4
FRAME = zstandard.compress(b"a" * 100)
MALFORMED = {
    "empty": b"",
    "too short": copy(0, 99),
    "too long": copy(0, 101),
    "more after the end": copy(0, 100) + copy(0, 1),
    "an empty run": copy(0, 0) + copy(0, 100),
    "an unknown run": struct.pack("<BIQ", 3, 100, 0),
    "a copy past the base": copy(101, 100),
    "a copy far past the base": copy((1 << 64) - 1, 100),
    "a change past the base": change(101, 100, 1, 100, b""),
    "a width of 0": change(0, 100, 0, 0),
    "a width of 5": change(0, 100, 5, 20, *[b""] * 5),
    "half a word": change(0, 100, 8, 12, *[b""] * 8),
    "too many words": change(0, 100, 2, (1 << 32) - 1, *NO_GAPS, b"", b"", b""),
    "a gap past the end": change(0, 100, 2, 1, [50], b"", b"", b"", [8], b"", b""),
    "gaps that wrap": change(0, 100, 2, 2, [0, 255], [0, 255], [0, 255], [0, 255], [8], b"", b""),
    "a plane too long": literal(100, bytes(101)),
    "no frame": literal(100, b"not a frame"),
    "a frame too small": literal(100, zstandard.compress(b"a" * 99)),
    "a frame too large": literal(100, zstandard.compress(b"a" * 101)),
    "a frame cut short": literal(100, FRAME[:-1]),
    "two frames": literal(100, FRAME + FRAME),
    "a frame to skip": literal(100, struct.pack("<II", 0x184D2A50, 100) + bytes(20)),
    "a frame with no size": literal(
        100, zstandard.ZstdCompressor(write_content_size=False).compress(bytes(100))
    ),
}


@pytest.mark.parametrize("case", MALFORMED)
def test_a_malformed_record_is_refused(case):
    with pytest.raises(CorruptObjectError, match="fetch the object whole"):
        decoded(MALFORMED[case], 100)


def test_the_number_of_runs_is_bounded():
    assert decoded(copy(0, 1) * MOST_RUNS, MOST_RUNS) == bytes(MOST_RUNS)
    with pytest.raises(CorruptObjectError, match="too many runs"):
        decoded(copy(0, 1) * (MOST_RUNS + 1), MOST_RUNS + 1)


@pytest.mark.parametrize("stated", [100_000, 1 << 30])
def test_a_frame_that_would_expand_to_a_gigabyte_is_refused_in_little_memory(stated):
    def repeated_byte(is_last):
        return ((128 << 10) << 3 | 2 | is_last).to_bytes(3, "little") + b"x"

    header = zstandard.FRAME_HEADER + b"\x80\x88" + struct.pack("<I", stated)  # Its window is 128 MiB.
    frame = header + repeated_byte(False) * 8191 + repeated_byte(True)
    assert zstandard.frame_content_size(frame) == stated
    tracemalloc.start()
    try:
        with pytest.raises(CorruptObjectError):
            decoded(literal(100_000, frame), 100_000)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("weights", [bf16, fp32])
def test_a_damaged_record_decodes_or_is_refused(weights):
    rng = np.random.default_rng(0)
    old = weights(rng, 4000)
    base = old.tobytes()
    target = b"new " * 100 + stepped(rng, old, 0.1).tobytes()
    record = encoder_of(base, target).encode(0)
    assert decoded(record, len(target), base) == target
    for length in range(len(record)):
        with pytest.raises(CorruptObjectError):
            decoded(record[:length], len(target), base)
        damaged = bytearray(record)
        damaged[length] ^= 1 << rng.integers(8)
        with contextlib.suppress(CorruptObjectError):
            decoded(damaged, len(target), base)


@pytest.mark.parametrize(
    "recipe", [stored_value({"a": np.ones(500)}).recipe, Recipe("folder", b"d" + bytes(7))]
)
def test_what_a_source_raises_passes(recipe):
    class Damaged(Source):
        def read(self, offset, length):
            if offset < 64:
                raise CorruptObjectError("a bad disk")
            return super().read(offset, length)

    rng = np.random.default_rng(0)
    with pytest.raises(CorruptObjectError, match="a bad disk"):
        decode_block(copy(0, 10), Damaged(BASE), memoryview(bytearray(10)))
    with pytest.raises(CorruptObjectError, match="a bad disk"):
        encoder_of(rng.bytes(1 << 20), Damaged(rng.bytes(1 << 20), recipe)).estimate()


def test_a_piece_is_parsed_in_place():
    blocks = [PatchedBlock(0, (1 << 64) - 1, copy(0, 5)), PatchedBlock(1 << 20, 0, memoryview(b"record"))]
    piece = pack_piece(blocks)
    assert parse_piece(piece) == blocks
    assert all(block.record.obj is piece for block in parse_piece(piece))
    assert len(pack_piece(blocks[:1])) == 29
    assert parse_piece(pack_piece([])) == []


def test_a_malformed_piece_is_refused():
    piece = pack_piece([PatchedBlock(3, 0, b"record")])
    earlier = pack_piece([PatchedBlock(2, 0, b"record")])
    for data in piece + piece, piece + earlier, *(piece[:length] for length in range(1, len(piece))):
        with pytest.raises(CorruptObjectError):
            parse_piece(data)
