"""State dicts and checkpoints are plain data: they need no pickle, and have parts."""

import contextlib
import random
import struct
from collections import OrderedDict

import msgpack
import pytest
from hypothesis import given, settings

from tests.values.support import lies_in, repeatable, round_trip, store, stored
from tests.values.test_malformed import edited, edits
from tests.values.test_parts import each_way, gathered, outline_of, random_rows, viewed
from tests.values.test_tensors import CORPUS, SHARDS, Mapper, Tagged, describe, grid, noted, torch, trained
from trionode import Entry
from trionode.errors import CorruptObjectError, PickleRefusedError
from trionode.values import decode, encode
from trionode.values.codec import encode_pickle
from trionode.values.parts import selection

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def checkpoint():
    model, optimizer = trained()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": 3}


def reordered():
    state = trained()[0].state_dict(keep_vars=True)
    state.move_to_end("0.weight")
    return state


PLAIN = {
    name: CORPUS[name] for name in ("dtypes", "views", "scalars", "expanded", "channels last", "gradients")
} | {
    "checkpoint": checkpoint,
    "reordered": reordered,
    "no tensors": lambda: torch.nn.ReLU().state_dict(),
    "empty": lambda: [torch.empty(0, 3), torch.nn.Parameter(torch.empty(0)), grid()[5:5].T],
    "shards": lambda: [
        SHARDS[name](grid(256, 256)) for name in ("columns", "both edges", "a parameter", "a row")
    ],
    "many": lambda: OrderedDict(
        (index, torch.tensor(index) if index % 50 else index) for index in range(4200)
    ),
}


@pytest.mark.parametrize("name", PLAIN)
def test_it_needs_no_pickle_and_is_as_a_pickle_gives_it(name):
    value = PLAIN[name]()
    pickled = encode_pickle(value, "it")
    expected = describe(decode("pickle", pickled.meta, stored(pickled)), {})
    plain = store(value, allow_pickle=False)
    assert describe(decode(*plain, allow_pickle=False), {}) == expected
    assert len(plain[2]) <= pickled.size


@pytest.mark.parametrize("copy", [False, True])
def test_large_tensors_lie_in_one_mapping_unless_they_are_copied(copy):
    kind, meta, data = store({"a": grid(), "b": [grid(1000, 100)[:, :10]]}, allow_pickle=False)
    mapper = Mapper(data)
    got = decode(kind, meta, data, private=mapper, copy=copy)
    assert len(mapper.writable) == (not copy)
    for mapping in mapper.writable:
        assert lies_in(mapping, got["a"].data_ptr()) and lies_in(mapping, got["b"][0].data_ptr())


def with_attribute():
    state = OrderedDict(a=grid())
    state.note = 1
    return state


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: grid().to_sparse(), "a sparse"),
        (lambda: torch.empty(2, device="meta"), "on the device meta"),
        (lambda: noted(grid(), note=1), "a tensor with the attribute 'note'"),
        (lambda: grid().as_subclass(Tagged), "Tagged"),
        (with_attribute, "an OrderedDict with the attribute 'note'"),
    ],
)
def test_anything_unusual_goes_by_pickle(make, reason):
    assert encode({"x": make()}).kind == "pickle"
    with pytest.raises(PickleRefusedError, match=reason):
        encode({"x": make()}, allow_pickle=False)


def test_an_ordered_dict_that_holds_itself_goes_by_pickle():
    state = OrderedDict()
    state["me"] = state
    got = round_trip(state)
    assert got["me"] is got


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {0: "load"},
        {0: "qint8"},
        {0: "int32", 3: True},
        {1: [3]},
        {1: [-1]},
        {1: [2, 2]},
        {1: [2**40, 2**40], 2: [0, 0]},
        {1: [0]},
        {1: [1] * 65, 2: [1] * 65},
        {2: [-1], 6: 1},
        {2: [2]},
        {2: [1.0]},
        {5: 1},
        {6: 1},
    ],
    ids=str,
)
def test_an_impossible_tensor_is_corrupt(changes):
    *form, buffer, offset = (dict(enumerate(["float32", [2], [1], False, False, 0, 0])) | changes).values()
    head = msgpack.packb(msgpack.ExtType(12, struct.pack("<IQ", buffer, offset) + msgpack.packb(form)))
    front = head + struct.pack("<Q", 8)
    data = front + bytes(-len(front) % 64 + 8)
    for read in decode, lambda *stored: gathered(stored):
        with pytest.raises(CorruptObjectError) if changes else contextlib.nullcontext():
            read("plain", struct.pack("<QQ", len(head), 1), data)


def test_a_damaged_state_dict_decodes_or_is_corrupt():
    kind, meta, data = store(torch.nn.BatchNorm1d(2).state_dict())

    @settings(repeatable, max_examples=200)
    @given(edits)
    def check(data_edits):
        for read in decode, lambda *stored: gathered(stored):
            with contextlib.suppress(CorruptObjectError):
                read(kind, meta, edited(data, data_edits))

    check()


def test_entries_are_the_same_as_a_pickles():
    state = {"w": grid(2, 3).bfloat16(), "step": torch.tensor(1), "more": [grid(2, 2)]}
    expected = [
        Entry("w", 12, "bfloat16", (2, 3)),
        Entry("step", 8, "int64", ()),
        Entry("more", 16, None, None),
    ]
    assert selection.entries(outline_of(*store(state))) == selection.entries(state) == expected


@each_way
def test_some_keys_of_a_state_dict_keep_its_type_metadata_and_ties(way):
    state = trained()[0].state_dict(keep_vars=True)
    state["corner"] = state["0.weight"].detach()[3:, 5:].view(torch.int16)
    state["tied"] = state["0.weight"].detach()
    keys = ["corner", "2.weight", "tied", "1.num_batches_tracked", "0.weight"]
    whole = round_trip(state)
    expected = OrderedDict((key, whole[key]) for key in keys)
    expected._metadata = whole._metadata
    got = way(store(state), keys)
    assert describe(got, {}) == describe(expected, {})
    got["corner"].zero_()
    assert not got["tied"][3:, 5:].any() and got["tied"][:3].all()


def test_a_view_of_a_flat_buffer_costs_only_its_own_bytes():
    flat = torch.arange(100_000.0)
    reads = []
    got = gathered(store({"all": flat, "some": flat[50_000:50_010]}), ["some"], reads=reads)
    assert torch.equal(got["some"], flat[50_000:50_010]) and list(map(len, reads)) == [40]


def test_rows_are_those_of_the_whole_tensor():
    chance = random.Random(1)
    whole = grid(40, 30)
    state = {"whole": whole, "turned": whole.T, "column": whole[:, 3], "wide": whole[2].expand(7, -1)}
    state |= {"windows": whole[1].unfold(0, 5, 2), "own": grid(9, 2).bfloat16(), "none": whole[:, :0]}
    plain = store(state)
    for _ in range(100):
        keys = chance.sample(list(state), chance.randint(1, 3))
        rows = random_rows(chance, 30)
        for got in gathered(plain, keys, rows), viewed(plain, keys, rows, copy=True):
            for key in keys:
                assert torch.equal(got[key], state[key][list(range(len(state[key]))[rows])])
