"""How a holder deals blocks to the members of a swarm, and whom it makes neighbours."""

from collections import Counter
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from trionode import limits
from trionode.transfer.blocks import Numbering
from trionode.transfer.orders import Order
from trionode.transfer.swarm import Swarm
from trionode.transfer.swarms import Swarms
from trionode.wire.peer_messages import Pull

ID = bytes(16)


class Send:
    """A real order, without the bytes or the link."""

    def __init__(self, swarms, name, count, lingers=False):
        size = count * limits.BLOCK_BYTES
        self.ids = [ID]
        self.numbering = Numbering([size])
        self.order = Order(self.numbering, [(0, count)], count)
        self.order.make_available(range(count))
        self.destination = SimpleNamespace(name=name, wake=Send.wake)
        self.is_awake = True
        self.sent = []
        swarms.join(self, Pull(1, [(ID, size)], [(0, count)], count, False, True), lingers=lingers)

    def wake(self):
        self.is_awake = True

    def step(self):
        """As in the scheduler, one that has nothing to send is left alone until it is woken."""
        block = self.order.peek() if self.is_awake else None
        self.is_awake = block is not None
        if block is not None:
            self.order.take(block)
            self.sent.append(block)


def run_until_idle(sends):
    while any(send.is_awake for send in sends):
        for send in sends:
            send.step()


@given(members=st.integers(1, 30), count=st.integers(1, 200))
@settings(max_examples=30)
def test_members_that_keep_up_are_dealt_each_block_once_between_them(members, count):
    swarms = Swarms()
    sends = [Send(swarms, f"n{number}", count) for number in range(members)]
    run_until_idle(sends)
    assert sorted(block for send in sends for block in send.sent) == list(range(count))


@given(
    members=st.integers(1, 14),
    steps=st.lists(
        st.tuples(st.sampled_from(["join", "leave", "tick", "send", "send", "rush"]), st.integers(0, 99)),
        max_size=30,
    ),
)
def test_only_a_benched_members_blocks_are_dealt_twice_and_every_order_ends(members, steps):
    count = 120
    swarms = Swarms()
    sends = [Send(swarms, f"n{number}", count) for number in range(members)]
    everyone = list(sends)
    swarm = swarms._by_object[ID]
    may_repeat = Counter()
    real_deal = swarm.deal

    def deal(member, block, share):
        change = real_deal(member, block)
        may_repeat.update(index for _, index in (change.undealt if change else ()))
        return change

    swarm.deal = deal
    for step, number in steps:
        send = sends[number % len(sends)]
        if step == "join":
            sends.append(Send(swarms, f"n{len(everyone)}", count))
            everyone.append(sends[-1])
        elif step == "leave" and len(sends) > 1:
            sends.remove(send)
            swarms.leave(send)
        elif step == "tick":
            swarms.tick()
        else:
            for _ in range(45 if step == "rush" else 1):
                send.step()
        assert (
            0 < len(swarm.seats) <= (len(sends) if len(sends) <= limits.SMALL_SWARM else limits.SWARM_SEATS)
        )
    for _ in range(3 * len(sends)):
        run_until_idle(sends)
        swarms.tick()
    dealt = Counter(block for send in everyone for block in send.sent)
    assert all(1 <= dealt[block] <= 1 + may_repeat[block] for block in range(count))
    for send in sends:
        assert send.order.left == 0
        assert send.order.owes_word or len(send.sent) == count
        swarms.leave(send)
    assert not swarms._by_object


def test_a_member_that_falls_behind_has_its_last_blocks_dealt_again():
    swarms = Swarms()
    slow, quick = Send(swarms, "slow", 40), Send(swarms, "quick", 40)
    slow.step()
    run_until_idle([quick])
    assert slow.sent == [0]
    assert sorted(quick.sent) == list(range(40))


def test_the_seats_of_a_large_swarm_go_round_all_its_members():
    swarms = Swarms()
    sends = [Send(swarms, f"n{number}", 200) for number in range(20)]
    run_until_idle(sends)
    assert all(send.sent for send in sends)


def neighbours_of(names):
    swarm = Swarm()
    for name in names:
        swarm.join(name, name)
    return swarm.neighbours()


def hops_from(start, neighbours):
    hops = {start: 0}
    queue = [start]
    for name in queue:
        for other in neighbours[name]:
            if other not in hops:
                hops[other] = hops[name] + 1
                queue.append(other)
    return hops


node_names = st.builds(
    lambda prefix, count: [f"{prefix}{number}" for number in range(count)],
    st.text("abc-", max_size=4),
    st.integers(1, 24) | st.integers(1, limits.PEERS),
)


@given(node_names)
@settings(max_examples=50)
def test_neighbours_are_connected_by_short_paths_and_share_the_load(names):
    neighbours = neighbours_of(names)
    most = len(names) - 1 if len(names) <= limits.SMALL_SWARM else limits.SWARM_NEIGHBOURS
    served = Counter(other for others in neighbours.values() for other in others)
    for name in names:
        assert name not in neighbours[name]
        assert min(1, most) <= len(neighbours[name]) <= most
        assert min(1, most) <= served[name] <= most
    for start in names[:: 1 + len(names) // 8]:
        hops = hops_from(start, neighbours)
        assert len(hops) == len(names)
        assert max(hops.values()) <= 2 * len(names).bit_length()


@given(node_names.filter(lambda names: len(names) > limits.SMALL_SWARM))
@settings(max_examples=20)
def test_a_newcomer_to_a_large_swarm_changes_few_lists(names):
    before = neighbours_of(names)
    after = neighbours_of([*names, "newcomer"])
    assert sum(before[name] != after[name] for name in names) <= limits.SWARM_NEIGHBOURS


def test_a_swarm_that_lingers_sends_a_latecomer_to_those_that_have_left_until_it_ends():
    swarms = Swarms()
    first = Send(swarms, "first", 1, lingers=True)
    run_until_idle([first])
    swarms.leave(first)
    late = Send(swarms, "late", 1, lingers=True)
    run_until_idle([late])
    assert (first.sent, late.sent) == ([0], [])
    assert swarms._by_object[ID].neighbours()["late"] == ["first"]
    swarms.leave(late)
    swarms.tick()
    swarms.tick()
    assert not swarms._by_object and not swarms._lingering
