from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from trionode import limits
from trionode.errors import ProtocolError
from trionode.names.history import Naming, next_version
from trionode.names.table import NameTable, check, merge
from trionode.wire.objects import Descriptor, EarlierVersion, NameState, Version, make_id


def thing(number):
    return Descriptor(make_id(1, number), 0, 0, "bytes", b"", "owner")


class Writer(NameTable):
    """A table that stamps its own versions."""

    def __init__(self, writer):
        super().__init__()
        self.writer = writer


def change(table, name, descriptor):
    stamp = table.next_stamp(name, table.writer)
    version = next_version(table.resolve(name), stamp, descriptor, Naming(keep=3), 0.0)
    for state in table.propose(name, version) if descriptor else table.propose_delete(name):
        check(state)
        table.apply(state)


def listed(table):
    rows = sorted((row for bucket in table.listing() for row in bucket), key=lambda row: row[0])
    assert table.page("", "", len(rows) + 1) == rows
    return {name: version.descriptor for name, version in rows}


def meet(*tables, name="x"):
    for ours, theirs in [*permutations(tables, 2)] * 2:
        ours.apply(theirs.state(name))


node = st.integers(0, 2)
histories = st.lists(
    st.tuples(st.sampled_from(["put", "put", "delete", "delete any", "hear", "hear"]), node, node),
    min_size=3,
    max_size=25,
)


def play(history):
    """Three tables, and every state that one of them has had."""
    tables, states = [Writer(writer) for writer in (10, 20, 30)], []
    for number, (event, here, other) in enumerate(history):
        table = tables[here]
        if event == "hear":
            table.apply(tables[other].state("x"))
        elif event == "delete any":
            change(table, max(listed(table), default="x"), None)
        else:
            change(table, "x", thing(number) if event == "put" else None)
        states.append(table.state("x"))
    return tables, states


@given(histories, st.data())
def test_merging_is_commutative_and_idempotent(history, data):
    states = st.sampled_from(play(history)[1])
    a, b = data.draw(states), data.draw(states)
    check(merged := merge(a, b))
    assert merged == merge(b, a) == merge(merged, a) == merge(b, merged)
    assert merge(a, a) == a


@settings(max_examples=200)
@given(histories, st.data())
def test_merging_is_associative(history, data):
    states = st.sampled_from(play(history)[1])
    a, b, c = data.draw(states), data.draw(states), data.draw(states)
    assert merge(merge(a, b), c) == merge(a, merge(b, c))


@given(histories)
def test_tables_that_meet_agree_and_lose_only_what_one_of_them_removed(history):
    tables, states = play(history)
    removed = {
        version.descriptor
        for state in states
        for version in state.versions
        for later in states
        if dict(later.seen).get(version.writer, 0) >= version.serial
        and version.descriptor not in [it.descriptor for it in later.versions]
    }
    made = {version.descriptor for state in states for version in state.versions}
    meet(*tables)
    for table in tables:
        assert (listed(table), table.digest) == (listed(tables[0]), tables[0].digest)
        assert set(listed(table).values()) == made - removed
        assert table.count == len(listed(table))


def test_a_deleted_version_does_not_come_back_from_a_node_that_was_away():
    here, away = Writer(1), Writer(2)
    change(here, "x", thing(1))
    meet(here, away)
    change(here, "x", None)
    meet(away, here)
    assert listed(here) == listed(away) == {}


def test_a_delete_spares_a_version_that_it_did_not_see():
    here, away = Writer(1), Writer(2)
    change(here, "x", thing(1))
    meet(here, away)
    change(here, "x", None)
    change(away, "x", thing(2))
    meet(here, away)
    assert listed(here) == listed(away) == {"x": thing(2)}


def test_a_loser_takes_the_name_if_the_winner_was_deleted_in_ignorance_of_it():
    loser, winner = Writer(1), Writer(2)
    change(loser, "x", thing(1))
    change(winner, "x", thing(2))
    loser.apply(winner.state("x"))
    change(winner, "x", None)
    meet(loser, winner)
    assert listed(loser) == listed(winner) == {"x": thing(1)}


@pytest.mark.parametrize("name", ["x", "é" * (limits.NAME_BYTES // 2)], ids=["short", "longest"])
def test_the_loser_of_a_conflict_keeps_a_name_of_its_own(name):
    one, other = Writer(1), Writer(2)
    change(one, name, thing(1))
    change(other, name, thing(2))
    meet(one, other, name=name)
    [conflict] = set(listed(one)) - {name}
    assert ".conflict-" in conflict and len(conflict.encode()) <= limits.NAME_BYTES
    assert listed(one) == listed(other) == {name: thing(2), conflict: thing(1)}
    change(one, name, None)
    assert listed(one) == {conflict: thing(1)}
    change(one, conflict, None)
    meet(one, other, name=name)
    assert listed(other) == {}


def test_the_side_that_wrote_more_versions_wins_so_no_number_goes_back():
    first, second = Writer(2), Writer(1)
    for number in range(4):
        change(first, "x", thing(number))
    meet(first, second)
    change(first, "x", thing(4))
    change(second, "x", thing(5))
    change(second, "x", thing(6))
    meet(first, second)
    assert listed(first)["x"] == listed(second)["x"] == thing(6)
    assert sorted(version.number for _, version in first.page("", "", 3)) == [5, 6]


GOOD = Version(1, 1, thing(1), 1)


@pytest.mark.parametrize(
    ("seen", "versions"),
    [
        ((), (GOOD,)),
        (((1, 1),), (replace(GOOD, serial=2),)),
        (((1, 1),), (replace(GOOD, serial=0),)),
        (((1, 1),), (GOOD, replace(GOOD, displaced=True))),
        (((1, 1),), (replace(GOOD, earlier=(EarlierVersion(thing(2), 1, 1, None, b""),)),)),
        (((1, 1), (1, 2)), ()),
        (((2, 1), (1, 1)), ()),
        (((1, 1), (2, 1)), (replace(GOOD, writer=2), GOOD)),
    ],
)
def test_a_state_that_contradicts_itself_is_a_protocol_error(seen, versions):
    with pytest.raises(ProtocolError):
        check(NameState("x", seen, versions))


@given(st.sets(st.text("ab/", min_size=1, max_size=4)), st.text("ab/", max_size=2), st.integers(1, 4))
def test_pages_give_just_the_names_with_a_prefix_in_order(names, prefix, count):
    table = Writer(1)
    for name in [*names, "ab/deleted"]:
        change(table, name, thing(1))
    change(table, "ab/deleted", None)
    found = []
    while page := table.page(prefix, found[-1] if found else "", count):
        assert len(page) <= count
        found += [name for name, _ in page]
    assert found == sorted(name for name in names if name.startswith(prefix))
