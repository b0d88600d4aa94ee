"""The choice of block and source, against sources that offer, deliver, dawdle and leave in any order."""

from random import Random

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from trionode.limits import BLOCK_BYTES
from trionode.transfer.planner import Pace, Planner

COUNT = 16
NAMES = "abcd"
names = st.sampled_from(NAMES)
blocks = st.integers(0, COUNT - 1)
block_seconds = st.sampled_from([None, 0.001, 0.02, 0.5, 30])


def make_pace(block_s):
    pace = Pace()
    if block_s is not None:
        pace.note_answer(0.001)
        pace.note(BLOCK_BYTES, block_s, 0)
    return pace


def make_planner(count, **block_seconds):
    planner = Planner(bytearray([1]) * count, lambda block: BLOCK_BYTES, Random(0))
    for name, block_s in block_seconds.items():
        planner.add_source(name, make_pace(block_s))
    return planner


class Download(RuleBasedStateMachine):
    """Keeps its own account of what is missing, offered and asked."""

    @initialize(here=st.sets(blocks, max_size=4), paces=st.tuples(*[block_seconds] * len(NAMES)))
    def start(self, here, paces):
        self.now = 0.0
        self.missing = set(range(COUNT)) - here
        self.offers = {name: set() for name in NAMES}
        self.asked = {name: [] for name in NAMES}
        self.planner = make_planner(COUNT, **dict(zip(NAMES, paces, strict=True)))
        for block in here:
            self.planner.give_up(block)

    def askers(self, block):
        return {name for name in NAMES if block in self.asked[name]}

    def forget(self, block):
        self.missing.discard(block)
        for name in self.askers(block):
            self.asked[name].remove(block)

    @rule(name=names, start=blocks, length=st.integers(1, COUNT), whole=st.booleans())
    def offer(self, name, start, length, whole):
        offered = range(COUNT) if whole else range(start, min(COUNT, start + length))
        self.planner.offered(name, offered)
        self.offers[name] |= set(offered)
        self.choose(name, COUNT, False)

    @rule(name=names, most=st.sampled_from([0, 1, 3, COUNT]), is_last_resort=st.booleans())
    def choose(self, name, most, is_last_resort):
        chosen = self.planner.choose(name, self.now, most, is_last_resort=is_last_resort)
        assert sum(not self.askers(block) for block in chosen) <= most
        for block in chosen:
            assert block in self.offers[name] & self.missing
            assert self.askers(block) != {name} and len(self.askers(block)) < 2
            self.asked[name].append(block)

    @rule(name=names)
    def deliver(self, name):
        if self.asked[name]:
            self.arrive(name, self.asked[name][0])

    @rule(name=names, block=blocks)
    def arrive(self, name, block):
        """A holder's order brings blocks that nobody asked it for."""
        if block in self.missing:
            self.planner.began(name, block, self.now)
            assert set(self.planner.arrived(name, block, self.now)) == self.askers(block) - {name}
            self.forget(block)

    @rule(block=blocks)
    def cancel(self, block):
        assert set(self.planner.give_up(block)) == self.askers(block)
        self.forget(block)

    @rule(name=names, block_s=block_seconds)
    def replace_source(self, name, block_s):
        self.planner.drop_source(name)
        self.planner.add_source(name, make_pace(block_s))
        self.offers[name].clear()
        self.asked[name].clear()

    @rule(seconds=st.sampled_from([0.001, 0.1, 2, 100]))
    def wait(self, seconds):
        self.now += seconds
        for name in NAMES:
            self.choose(name, 0, False)

    @invariant()
    def the_accounts_agree(self):
        """So a source that leaves frees its own blocks, and no others."""
        assert {block for block in range(COUNT) if self.planner.missing[block]} == self.missing
        assert self.planner.missing_count == len(self.missing)
        assert self.planner.asked_count == len(set().union(*self.asked.values()))
        for name in NAMES:
            assert self.planner.count_asked(name) == len(self.asked[name])

    def teardown(self):
        """Whatever is offered comes in the end, even if one source is only a last resort."""
        if not hasattr(self, "planner"):
            return
        for _ in range(4 * COUNT):
            self.now += 0.01
            for name in NAMES:
                self.choose(name, COUNT, name == "a")
                self.deliver(name)
        assert not self.missing & set().union(*self.offers.values())


TestDownload = Download.TestCase
TestDownload.settings = settings(max_examples=60, stateful_step_count=30)


def test_the_rarest_block_is_asked_for_first():
    planner = make_planner(8, a=None, b=None)
    planner.offered("a", range(4))
    planner.offered("b", range(1, 4))
    assert planner.choose("a", 0) == [0]


def test_a_slow_source_leaves_to_a_quick_one_all_that_it_can():
    planner = make_planner(8, slow=5, quick=0.02)
    planner.offered("slow", range(4))
    planner.offered("quick", range(4))
    assert planner.choose("slow", 0) == []
    planner.offered("slow", range(4, 5))
    assert planner.choose("slow", 0) == [4]


def test_a_late_block_is_asked_of_a_second_source_but_not_of_a_third():
    planner = make_planner(1, a=None, b=None, c=None)
    for name in "abc":
        planner.offered(name, range(1))
    assert planner.choose("a", 0) == [0]
    assert planner.choose("b", planner.patience_s / 2) == []
    assert planner.choose("b", planner.patience_s * 2) == [0]
    assert planner.choose("c", planner.patience_s * 100) == []


def test_an_old_offer_is_found_behind_many_that_have_been_asked_of_others():
    planner = make_planner(1000, a=1e-6, b=None)
    planner.offered("a", range(1, 1000))
    assert len(planner.choose("a", 0)) == 999
    planner.offered("b", range(1000))
    assert planner.choose("b", 0) == [0]
