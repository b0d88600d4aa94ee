"""Arguments, results, waiting and output."""

import dataclasses
import gc
import os
import subprocess
import sys

import numpy as np
import pytest
import trio

import trionode
from tests.support import MiB
from tests.support.sessions import KINDS, open_session
from tests.support.waiting import eventually, wait_empty
from tests.tasks.support import held, ones, received, same, total


@pytest.mark.parametrize("kind", KINDS)
async def test_every_kind_of_session_submits_waits_cancels_and_sees_output(kind, gate, capfd):
    def split(array):
        print("splitting")
        return array[:MiB], array[MiB:]

    async with open_session(kind, workers=1) as session:
        left, right = await session.submit(split, await session.put(ones(3 * MiB)), returns=2)
        assert await session.get(await session.submit(total, left, right)) == 3 * MiB
        assert "splitting\n" in capfd.readouterr().err
        slow = await session.submit(held, gate)
        assert await session.wait([slow, left]) == ([left], [slow])
        await session.cancel(slow)
        with pytest.raises(trionode.TaskCancelledError):
            await session.get(slow)


async def test_refs_at_any_depth_pending_or_not_become_their_values(driver, gate):
    @dataclasses.dataclass
    class Box:
        item: object

    def look(nested, box, *, keyword):
        return nested, box.item, keyword

    stored, pending = await driver.put("stored"), await driver.submit(held, gate, "pending")
    ref = await driver.submit(
        look, {"a": [(stored, pending)], "b": pending}, Box(pending), kwargs={"keyword": [stored]}
    )
    assert await driver.wait([ref, stored]) == ([stored], [ref])
    gate.open()
    assert await driver.get(ref) == ({"a": [("stored", "pending")], "b": "pending"}, "pending", ["stored"])


async def test_large_arguments_are_read_only_views_of_the_store(driver):
    def inspect(array):
        return array.flags.writeable, array.flags.owndata, array.ctypes.data % 64, total(array)

    for argument in await driver.put(ones(MiB)), ones(MiB):
        assert await driver.get(await driver.submit(inspect, argument)) == (False, False, 0, MiB)


async def test_a_large_result_stays_where_it_was_made(driver):
    ref = await driver.submit(ones, 2 * MiB)
    info = await driver.stat(ref)
    assert (info.size, info.owner, list(info.holders)) == (2 * MiB, driver.name, ["farm"])
    assert await driver.get(await driver.submit(total, ref)) == 2 * MiB
    assert await received(driver) == [0]


async def test_several_returns_are_fetched_and_freed_each_on_its_own(driver, farm_client):
    await wait_empty(farm_client)
    small, middle, large = await driver.submit(lambda: (ones(10), ones(MiB), ones(2 * MiB)), returns=3)
    assert total(await driver.get(middle)) == MiB
    assert await received(driver) == [MiB]
    assert list((await driver.stat(small)).holders) == ["farm"]
    for left, ref in (2, large), (1, middle), (0, small):
        assert total(await driver.get(small)) == 10
        ref.release()

        async def freed(left=left):
            return (await farm_client.statistics()).objects == left

        await eventually(freed)
    await wait_empty(driver, farm_client)


async def test_one_return_is_a_list_and_a_generator_may_give_the_results(driver):
    def count(n):
        yield from range(n)

    assert await driver.get_many(await driver.submit(count, 1, returns=1)) == [0]
    assert await driver.get_many(await driver.submit(count, 3, returns=3)) == [0, 1, 2]


async def test_intermediate_results_are_freed_while_the_chain_goes_on(driver, farm_client, gate):
    await wait_empty(farm_client)
    ref = await driver.submit(ones, MiB)
    for _ in range(5):
        ref = await driver.submit(lambda array: array + 1, ref)
    ref = await driver.submit(held, gate, ref)
    await gate.entered()

    async def only_its_argument_is_left():
        return (await farm_client.statistics()).objects == 1

    await eventually(only_its_argument_is_left)
    gate.open()
    assert total(await driver.get(ref)) == 6 * MiB
    del ref
    await wait_empty(driver, farm_client)


async def test_a_view_caught_in_a_cycle_does_not_pin_the_store(driver, farm_client):
    def tangle(array, fail):
        gc.disable()
        cycle = [array]
        cycle.append(cycle)
        assert not fail

    for fail in False, True:
        await driver.wait([await driver.submit(tangle, await driver.put(ones(MiB)), fail)])
        await wait_empty(driver, farm_client)


async def test_dropping_a_ref_does_not_cancel(driver, gate, new_gate):
    second = new_gate()
    await driver.submit(lambda _: second.mark(), await driver.submit(held, gate))
    await driver.statistics()
    gate.open()
    await second.entered()
    await wait_empty(driver)


async def test_wait_counts_failures_and_stored_objects_and_keeps_the_order(driver, gate):
    slow, bad, stored = await driver.submit(held, gate), await driver.submit(int, "x"), await driver.put(1)
    assert await driver.wait([slow, bad, stored], 2) == ([bad, stored], [slow])
    assert await driver.wait([slow], 0) == ([], [slow])
    with pytest.raises(trionode.ConfigError, match="2 of 1"):
        await driver.wait([slow], 2)
    gate.open()


async def test_wait_counts_a_ref_as_often_as_it_is_given(driver):
    ref = await driver.submit(same)
    with trio.fail_after(20):
        assert await driver.wait([ref, ref], 2) == ([ref, ref], [])


async def test_a_result_can_be_named_and_used_by_another_node(driver, farm_client):
    ref = await driver.submit(ones, MiB)
    await driver.publish(ref, "result")
    assert await farm_client.get(await farm_client.submit(total, ref)) == MiB
    del ref
    assert total(await farm_client.get("result")) == MiB
    await driver.delete("result")


async def test_a_chain_ten_thousand_deep(gate):
    async with trionode.open_node(workers=1) as node:
        ref = await node.submit(held, gate, -1)
        for _ in range(10_000):
            ref = await node.submit(abs, ref)
        gate.open()
        assert await node.get(ref) == 1
        del ref
        await wait_empty(node)


async def test_thousands_of_quick_tasks_each_give_their_own_result(driver):
    refs = [await driver.submit(str, number) for number in range(3000)]
    assert await driver.get_many(refs) == list(map(str, range(3000)))


async def test_a_task_can_be_a_client_of_its_node(driver):
    def use_node():
        with trionode.blocking.connect() as client:
            return client.host, client.get(client.submit(abs, -3))

    assert await driver.get(await driver.submit(use_node)) == ("farm", 3)


async def test_workers_hash_alike(driver):
    async with trionode.open_node(workers=1) as other:
        hashes = [await node.get(await node.submit(hash, "text")) for node in (driver, other)]
    assert hashes[0] == hashes[1]


async def test_all_output_reaches_the_submitter_before_the_result(driver, capfd):
    def talk():
        print("é" * 100_000)
        print("no newline", end="", file=sys.stderr, flush=True)
        os.write(1, b"<raw \xff>")
        subprocess.run(["echo", "a program"], check=True)
        if not (child := os.fork()):
            print("a fork", end="")
            return "from the child"
        os.waitpid(child, 0)
        return "from the worker"

    assert await driver.get(await driver.submit(talk)) == "from the worker"
    assert capfd.readouterr() == ("", "é" * 100_000 + "\nno newline<raw \ufffd>a program\na fork")


async def test_arrays_of_any_layout_come_back_as_they_were_returned(driver):
    array = np.asfortranarray(np.arange(60_000.0).reshape(200, 300))
    result = await driver.get(await driver.submit(lambda a: {"x": a, "y": a[::-2]}, await driver.put(array)))
    assert result["x"].flags.f_contiguous
    assert np.array_equal(result["x"], array) and np.array_equal(result["y"], array[::-2])
