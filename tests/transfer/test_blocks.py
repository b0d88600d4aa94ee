"""The numbering of a pull's blocks, and the runs that stand for sets of them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trionode.errors import ProtocolError
from trionode.limits import BLOCK_BYTES
from trionode.transfer.blocks import Numbering, runs_of, runs_of_ones

sizes = st.builds(lambda blocks, over: blocks * BLOCK_BYTES + over, st.integers(1, 5), st.integers(-1, 1))


@given(st.lists(sizes, min_size=1, max_size=6))
def test_each_byte_of_each_object_is_in_one_block(sizes):
    numbering = Numbering(sizes)
    numbered = []
    for place, size in enumerate(sizes):
        blocks = numbering.blocks_of(place)
        numbered += blocks
        *whole, last = map(numbering.bytes_of, blocks)
        assert set(whole) <= {BLOCK_BYTES}
        assert 0 < last == size - sum(whole) <= BLOCK_BYTES
        assert list(map(numbering.locate, blocks)) == [(place, index) for index in range(len(blocks))]
    assert numbered == list(range(numbering.count))


@given(st.sets(st.integers(0, 19)))
def test_runs_stand_for_exactly_their_blocks(blocks):
    runs = runs_of(blocks)
    assert runs == runs_of_ones(bytearray(block in blocks for block in range(20)))
    ranges = Numbering([20 * BLOCK_BYTES]).ranges(runs)
    assert [block for run in ranges for block in run] == sorted(blocks)


@pytest.mark.parametrize("runs", [[(0, 5)], [(2, 2)], [(3, 1)], [(0, 2), (1, 3)], [(2, 3), (0, 1)]])
def test_runs_that_overlap_or_do_not_fit_are_refused(runs):
    with pytest.raises(ProtocolError):
        Numbering([4 * BLOCK_BYTES]).ranges(runs)


@pytest.mark.parametrize("block", [-1, 4])
def test_a_block_that_does_not_exist_is_refused(block):
    with pytest.raises(ProtocolError):
        Numbering([4 * BLOCK_BYTES]).locate(block)
