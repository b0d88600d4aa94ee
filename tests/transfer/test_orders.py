"""What a sender owes one pull, whatever the receiver wants and unwants."""

from hypothesis import given
from hypothesis import strategies as st

from trionode.limits import BLOCK_BYTES
from trionode.transfer.blocks import Numbering, runs_of
from trionode.transfer.orders import Order

COUNT = 10
blocks = st.integers(0, COUNT - 1)
steps = st.lists(st.tuples(st.sampled_from(["arrive", "want", "unwant", "send"]), blocks), max_size=40)


def make_order(ordered):
    return Order(Numbering([COUNT * BLOCK_BYTES]), runs_of(ordered), credit=COUNT)


def send_all(order):
    sent = []
    while (block := order.peek()) is not None:
        order.take(block)
        sent.append(block)
    return sent


@given(st.sets(blocks), steps)
def test_it_sends_once_each_block_that_is_owed_and_here_and_wanted_ones_first(ordered, steps):
    order = make_order(ordered)
    has_gaps = False
    here, wanted, sent = set(), set(), set()
    ending = [(step, block) for step in ("arrive", "send") for block in range(COUNT)]
    for step, block in steps + ending:
        if step == "arrive" and block not in here:
            here.add(block)
            order.make_available([block])
        elif step == "want":
            order.want([block])
            wanted |= {block} - sent
        elif step == "unwant":
            order.unwant([(block, block + 1)])
            wanted.discard(block)
        if step in ("want", "unwant") and block in ordered:
            ordered.remove(block)
            has_gaps = True
        if step == "send":
            block = order.peek()
            assert block in (wanted & here or ordered & here or {None})
            if block is not None:
                assert order.is_wanted(block) == (block in wanted)
                order.take(block)
                sent.add(block)
                wanted.discard(block)
                ordered.discard(block)
        assert order.left == len(ordered)
        assert order.owes_word == (has_gaps and not ordered)
    assert not ordered and not wanted


def test_wanted_blocks_go_as_they_were_asked_for_and_the_order_as_it_came():
    order = make_order(range(6))
    order.make_available([5, 0, 3, 1, 8, 9])
    order.want([9, 1, 8])
    assert send_all(order) == [9, 1, 8, 5, 0, 3]


def test_a_receiver_that_keeps_changing_its_mind_takes_no_more_memory():
    order = make_order([])
    order.make_available(range(COUNT))
    for _ in range(1000):
        order.want([1, 2])
        order.unwant([(1, 3)])
    assert len(order._wanted) <= 2 * COUNT
