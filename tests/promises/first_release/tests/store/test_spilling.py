"""What leaves memory, in which order, and how objects that never fitted it move."""

import resource

import pytest
import trio

import trionode
from tests.store.support import (
    Child,
    is_pattern,
    linux_only,
    mapped_from,
    pattern,
    size_on_disk,
)
from tests.support import KiB, MiB
from tests.support.waiting import eventually, wait_empty
from trionode import PushError, StoreFullError, blocking
from trionode.testing import open_cluster


@pytest.mark.parametrize("count", [10_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("durable", [False, True])
async def test_small_objects_spill_without_a_file_each_and_the_space_comes_back(spills, durable, count):
    def values():
        return (b"%500d" % number for number in range(count))

    async with trionode.open_node(memory=count * 50, data_dir=spills / "data" if durable else None) as node:
        refs = await node.put_many(values())
        assert (await node.statistics()).memory_used <= count * 50
        assert size_on_disk(spills) > count * 400
        assert len(list(spills.rglob("*"))) < 10
        assert await node.get_many(refs) == list(values())
        refs = refs[::100]
        await eventually(lambda: size_on_disk(spills) < count * 100)
        assert await node.get_many(refs) == list(values())[::100]
        del refs
        await wait_empty(node)


async def test_a_store_at_both_budgets_refuses_and_takes_more_once_something_is_released():
    async with trionode.open_node(memory=2 * MiB, disk=2 * MiB) as node:
        refs = [await node.put(pattern(seed)) for seed in range(4)]
        for value in pattern(4), b"small":
            with pytest.raises(StoreFullError, match=r"2\.0 MiB of 2\.0 MiB.*raise memory= or disk="):
                await node.put(value)
        for seed in range(4):
            assert is_pattern(await node.get(refs[seed]), seed)
        del refs[0]
        assert is_pattern(await node.get(await node.put(pattern(4))), 4)


@linux_only
async def test_an_object_larger_than_memory_is_put_pushed_relayed_read_and_mapped(spills):
    size = 20 * MiB + 8
    data = pattern(1, size)
    async with open_cluster(3, memory=2 * MiB) as nodes:
        a, b, c = nodes
        ref, text = await a.put(data), await a.put(data.tobytes())
        await a.broadcast(ref)
        counts = [await node.statistics() for node in nodes]
        assert sum(it.bytes_sent_from_disk for it in counts) == 2 * size
        assert counts[0].bytes_sent_from_disk < 2 * size, "nothing was relayed"
        assert [(it.bytes_sent_from_memory, it.memory_used) for it in counts] == [(0, 0)] * 3
        view = await c.get(ref)
        assert mapped_from(view).startswith(str(spills)) and not view.flags.writeable
        for node in a, b:
            assert await node.read(text, MiB - 3, 10) == data.tobytes()[MiB - 3 : MiB + 7]
        assert (await b.statistics()).bytes_received == size + 2 * MiB
        del ref, text
        await wait_empty(a, b)
        assert is_pattern(view, 1, size)
        del view
        await wait_empty(c)


@pytest.mark.parametrize("disk_mib", [64, 4])
async def test_two_full_nodes_that_push_to_each_other_finish_or_fail(disk_mib):
    outcomes = []

    async def push(source, target):
        try:
            outcomes.append(await source.push(refs[source], target.name))
        except PushError as error:
            outcomes.append(type(error.failures[target.name]))

    async with open_cluster(2, memory=4 * MiB, disk=disk_mib * MiB) as (a, b):
        refs = {node: [await node.put(pattern(seed)) for seed in range(8)] for node in (a, b)}
        async with trio.open_nursery() as nursery:
            nursery.start_soon(push, a, b)
            nursery.start_soon(push, b, a)
        assert outcomes == [None if disk_mib == 64 else StoreFullError] * 2
        for node in a, b:
            for seed in range(8):
                assert is_pattern(await node.get(refs[node][seed]), seed)
        refs.clear()
        await wait_empty(a, b)


def status_bytes(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * KiB for line in status if line.startswith(field))


@linux_only
@pytest.mark.parametrize("size", [16 * MiB, pytest.param(64 * MiB, marks=pytest.mark.slow)])
def test_eight_senders_do_not_take_a_store_past_its_budget(size):
    def receiver():
        with blocking.open_node(name="sink", memory=2 * size) as node:
            before = status_bytes("VmRSS")
            yield node.address
            yield node.statistics().objects, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * KiB - before

    async def send_all(address, child):
        async def send(task_status):
            async with trionode.open_node(peers=[address], memory=2 * size) as node:
                ref = await node.put(data, copy=False)
                task_status.started()
                await go.wait()
                await node.push(ref, "sink")
                pushed.append(node)
                await trio.sleep_forever()

        data, go, pushed = pattern(1, size), trio.Event(), []
        async with trio.open_nursery() as nursery:
            for _ in range(8):
                await nursery.start(send)
            go.set()
            await eventually(lambda: len(pushed) == 8)
            objects, growth = child.step()
            nursery.cancel_scope.cancel()
        assert objects == 8
        assert growth <= 2 * size + 48 * MiB

    with Child(receiver) as child:
        trio.run(send_all, child.step(), child)
