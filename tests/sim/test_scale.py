"""What transfers cost in simulated time, which no busy machine can change."""

import pytest

from tests.sim import scale
from trionode.limits import KiB


def test_a_broadcast_to_eight_nodes_costs_about_one_copy():
    cost = scale.broadcast(8)
    assert 1 < cost.time_copies <= 1.2
    assert 1 <= cost.origin_copies < 1.1


def test_a_node_ten_times_slower_hardly_delays_the_others():
    assert 1 < scale.slow_node(8, place=0.5).time_copies <= 1.4


def test_many_small_objects_are_relayed_too():
    assert 1 < scale.broadcast(8, objects=128, object_bytes=256 * KiB).time_copies <= 1.5


@pytest.mark.parametrize("slow", [False, True], ids=["equal", "one slow"])
def test_a_patch_is_relayed(slow):
    cost = scale.next_version(8, slow=slow)
    assert 1 <= cost.origin_copies <= 1.5
    assert cost.time_copies <= 3


def test_four_holders_are_over_three_times_as_fast_as_one():
    assert 3.2 <= 1 / scale.several_holders().time_copies <= 4


def test_a_get_does_not_wait_for_a_slow_node_that_asked_first():
    assert 1 < scale.after_slow_get().time_copies <= 1.4


@pytest.mark.parametrize("read", [False, True], ids=["get", "read"])
def test_a_short_call_does_not_wait_for_a_long_get(read):
    assert scale.behind_long_get(read=read).seconds <= 0.15


def test_a_get_that_comes_too_late_to_be_dealt_a_block_draws_on_its_neighbours():
    assert 1 <= scale.late_get().origin_copies < 1.1


def test_small_objects_between_large_ones_do_not_stop_those_being_relayed():
    assert 1 <= scale.broadcast(8, objects=64, object_bytes=256 * KiB, between_bytes=KiB).origin_copies < 3
