"""Writable tensors lie in the store's pages, cost few mappings, and never change the object."""

import numpy as np
import psutil
import pytest

import trionode
from tests.store.support import is_shared, linux_only, mapped_from, wait_unused
from tests.support import KiB, MiB
from trionode import blocking
from trionode.store.mapped import open_mapped
from trionode.store.memory import mapping, views
from trionode.store.memory.segment import Lease, Segment
from trionode.values import decode, encode
from trionode.wire.work import Mapped

torch = pytest.importorskip("torch")
pytestmark = linux_only


def filled(value, size=64 * KiB):
    return torch.full((size,), value, dtype=torch.uint8)


def holds(tensor, value):
    return bool((tensor == value).all())


async def test_tensors_of_distinct_objects_take_no_mappings():
    async with trionode.open_node() as node:
        refs = [await node.put(filled(value)) for value in range(100)]
        before = mapping.mapping_count()
        found = await node.get_many(refs)
        assert mapping.mapping_count() <= before + 2
        assert all(is_shared(tensor.data_ptr()) for tensor in found)
        for tensor in found[::2]:
            tensor.fill_(255)
        assert all(holds(found[value], value) for value in range(1, 100, 2))


@pytest.mark.parametrize("crowded", [False, True])
async def test_no_reader_sees_another_s_writes(monkeypatch, crowded):
    if crowded:
        monkeypatch.setattr(views, "_MOST_MAPPINGS", 0)
    async with trionode.open_node() as node:
        ref = await node.put({"tensor": filled(1), "array": np.ones(KiB)})
        found = [await node.get(ref), *await node.get_many([ref, ref])]
        for value in found:
            assert holds(value["tensor"], 1)
            value["tensor"].fill_(2)
            assert holds(value["array"], 1)
        del found, value
        assert holds((await node.get(ref))["tensor"], 1)


@pytest.mark.parametrize("writer_first", [False, True])
def test_a_writer_never_shares_its_pages_when_mappings_run_short(monkeypatch, writer_first):
    monkeypatch.setattr(views, "_MOST_MAPPINGS", 0)
    segment = Segment.create(MiB, shared=True)
    writer = Lease(segment, 0, 64 * KiB, None)
    reader = Lease(segment, 0, 64 * KiB, None)
    first = writer.private(writable=False)
    if writer_first:
        written = writer.private(writable=True)
        read = reader.private(writable=False)
    else:
        read = reader.private(writable=False)
        written = writer.private(writable=True)
    written[0] = 1
    assert (read[0], first[0]) == (0, writer_first)


@pytest.mark.parametrize("size", [MiB, 6 * MiB], ids=["in memory", "on disk"])
def test_a_slice_of_a_tensor_pins_its_object(size):
    with blocking.open_node(memory=4 * MiB) as node, blocking.connect(node.address) as client:
        row = client.get(client.put(filled(1, size)))[-100:]
        for _ in range(8):
            client.get(client.put(filled(2, size)))
        assert mapped_from(row.data_ptr()) and holds(row, 1)
        del row
        wait_unused(node)


@pytest.mark.parametrize("size", [MiB, 6 * MiB], ids=["in memory", "on disk"])
async def test_with_no_mappings_left_a_tensor_is_a_copy_that_can_be_resized(monkeypatch, size):
    monkeypatch.setattr(mapping, "_MOST_MAPPINGS", 0)
    async with trionode.open_node(memory=4 * MiB) as node:
        ref = await node.put(filled(1, size))
        first = await node.get(ref)
        first.zero_()
        second = await node.get(ref)
        assert holds(second, 1)
        assert holds(second.resize_(2 * size)[:size], 1)


@pytest.mark.parametrize("mappings_left", [True, False])
def test_a_tensor_larger_than_memory_is_mapped(tmp_path, monkeypatch, mappings_left):
    if not mappings_left:
        monkeypatch.setattr(mapping, "_MOST_MAPPINGS", 0)
    size = 2 * (psutil.virtual_memory().total + psutil.swap_memory().total)
    # Both files are nearly all hole, so they take no room.
    with open(tmp_path / "zeros", "wb") as file:
        file.truncate(size)
    encoded = encode(torch.from_file(str(tmp_path / "zeros"), shared=True, size=size, dtype=torch.uint8))
    head = memoryview(bytearray(4 * KiB))
    encoded.read_into(0, head)
    with open(tmp_path / "object", "wb") as file:
        file.write(head)
        file.truncate(encoded.size)

    place = Mapped(encoded.kind, encoded.meta, encoded.size, 0, -1, str(tmp_path / "object"))
    contents = open_mapped(None, place, lambda lease: None)
    tensor = decode(contents.kind, contents.meta, contents.data, private=contents.private)
    tensor[-1] = 7
    assert (len(tensor), tensor[-1], contents.data[-1]) == (size, 7, 0)
