"""Views of the store in other processes."""

import os

import numpy as np
import pytest

from tests.store.support import (
    Child,
    host_process,
    is_pattern,
    is_shared,
    linux_only,
    mapped_from,
    mount_private,
    pattern,
    wait_unused,
)
from tests.support import MiB
from trionode import CorruptObjectError, StoreFullError, blocking

pytestmark = linux_only


@pytest.fixture
def node():
    with blocking.open_node(memory=4 * MiB) as node:
        yield node


@pytest.fixture
def client(node):
    with blocking.connect(node.address) as client:
        yield client


def recycle(session):
    refs = [session.put(pattern(seed)) for seed in range(100, 108)]
    assert is_pattern(session.get(refs[0]), 100)


def test_views_outlive_a_killed_host_whose_mounts_are_not_ours(spills):
    def host():
        mount_private(spills, 16 * MiB)
        with blocking.open_node(memory=2 * MiB) as node:
            yield node.address

    with Child(host) as child, blocking.connect(child.step()) as client:
        near, far = (client.get(client.put(pattern(1, size))) for size in (MiB, 4 * MiB))
        assert is_shared(near) and "objects" in mapped_from(far)
        child.kill()
    assert is_pattern(near, 1) and is_pattern(far, 1, 4 * MiB)


@pytest.mark.parametrize("forker", ["node", "client"])
@pytest.mark.parametrize("generations", [1, 2])
def test_a_view_that_a_fork_inherited_stays_until_that_process_ends(node, client, forker, generations):
    views = [{"node": node, "client": client}[forker].get(node.put(pattern(1)))]

    def heir():
        if generations == 2 and os.fork():
            os._exit(0)
        yield
        yield is_pattern(views[0], 1)

    with Child(heir) as child:
        child.step()
        views.clear()
        client.close()
        recycle(node)
        assert child.step()
    wait_unused(node)


def test_a_full_store_names_who_holds_it_and_a_killed_client_gives_all_back():
    def hoarder(address):
        client = blocking.connect(address)
        refs = [client.put(pattern(seed)) for seed in range(2)]
        views = client.get_many(refs)
        yield len(views)

    with host_process(memory=2 * MiB, disk=0) as host, Child(hoarder, host.address) as child:
        child.step()
        with blocking.connect(host.address) as client:
            with pytest.raises(StoreFullError, match=rf"pid {child.pid}\): 2\.0 MiB"):
                client.put(pattern(3))
            child.kill()
            wait_unused(client)


def test_frames_and_tables_are_views(client):
    pd, pa = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    frame = pd.DataFrame({"x": np.arange(20_000.0), "t": pd.date_range("2020", periods=20_000, freq="s")})
    found, table = client.get(client.put((frame, pa.table(frame))))
    assert found.equals(frame) and table.equals(pa.table(frame))
    assert all(is_shared(found[name].to_numpy()) for name in "xt")
    assert is_shared(table["x"].chunk(0).buffers()[1].address)


@pytest.mark.parametrize("count", [MiB, 3 * MiB])
def test_writing_to_a_tensor_changes_nothing_else(client, count):
    torch = pytest.importorskip("torch")
    ref = client.put({"w": torch.ones(count, dtype=torch.bfloat16)})
    tensor = client.get(ref)["w"]
    assert mapped_from(tensor.data_ptr())
    tensor[:100] = 0
    assert tensor[0] == 0 and client.get(ref)["w"][0] == 1


def test_a_copy_is_writable_and_pins_nothing(node, client):
    copy = client.get(client.put(pattern(1)), copy=True)
    copy[0] = 0
    wait_unused(node)


def test_borrowed_buffers_take_no_room_and_a_change_to_them_is_caught(node, client):
    source = pattern(1)
    kept, changed = node.put(pattern(2), copy=False), node.put(source, copy=False)
    source[5] = 0
    assert is_pattern(client.get(kept), 2)
    with pytest.raises(CorruptObjectError):
        node.get(changed)
