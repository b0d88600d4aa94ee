"""A task that one node cannot set up goes to another."""

import errno
import os

import pytest

import trionode
from tests.support import MiB
from tests.support.waiting import eventually, wait_alive
from tests.tasks.support import held, nodes, ones, run, total, where
from trionode import limits


def spoil(node, fault, monkeypatch):
    """Returns a list that grows each time the node meets the fault."""
    met = []

    def fail(*arguments):
        met.append(fault)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    async def fail_in_thread(function, *arguments):
        return await run_thread(fail if function.__name__ == "unpack" else function, *arguments)

    executor = node._parts.executor
    folders = executor._staging._code_folders
    run_thread = folders._run_thread
    if fault == "code":
        monkeypatch.setattr(folders, "_run_thread", fail_in_thread)
    else:
        monkeypatch.setattr("trionode.tasks.executor.pool._START_AGAIN_S", 0.001)
        monkeypatch.setattr(executor.pool._launcher, "start", fail)
    return met


@pytest.mark.parametrize(
    ("fault", "error"), [("code", trionode.StoreFullError), ("worker", trionode.WorkerCrashedError)]
)
async def test_a_faulty_node_is_avoided_until_it_is_the_only_one(fault, error, tmp_path, monkeypatch, caplog):
    async with nodes(1, 1) as (a, b), trionode.connect(a.address, code=[tmp_path]) as client:
        with monkeypatch.context() as patch:
            met = spoil(a, fault, patch)
            refs = [await client.submit(where, retries=0) for _ in range(40)]
            assert await client.get_many(refs) == [b.address] * 40
            assert caplog.text.count("tasks go to other nodes") == 1
            met.clear()
            assert await run(client, where) == b.address
            assert not met
            with pytest.raises(error, match=r"'a'.*No space"):
                await run(client, where, on="a")
            spoil(b, fault, patch)
            patch.setattr(limits, "AVOID_NODE_S", 0)
            async with trionode.connect(a.address, code=[tmp_path]) as other:
                with pytest.raises(error, match="No space"):
                    await run(other, where)
                with pytest.raises(error, match="No space"):
                    await run(client, where, on="a")

        async def is_used_again():
            return await run(client, where) == a.address

        await eventually(is_used_again)


@pytest.mark.parametrize("owner_is_small", [False, True])
async def test_a_node_with_no_room_for_the_arguments_passes_the_task_on(owner_is_small, gate):
    async with (
        trionode.open_node(name="small", workers=1, memory=4 * MiB, disk=0) as small,
        trionode.open_node(name="large", workers=1, peers=[small.address]) as large,
    ):
        owner = small if owner_is_small else large
        array = await owner.submit(ones, 5 * MiB, on="large")
        await owner.submit(held, gate, on="large")
        await gate.entered()
        ref = await owner.submit(total, array, retries=0)
        task = owner._parts.owner.graph.results[ref._key].task
        await eventually(lambda: task.refused_by == ("small",))
        gate.open()
        assert await owner.get(ref) == 5 * MiB


async def test_a_task_pinned_to_a_node_that_is_gone_is_told_to_drop_on():
    async with nodes(1) as (a,):
        async with trionode.open_node(name="b", workers=1, peers=[a.address]):
            await wait_alive(a, "b")
            peer = a._parts.cluster.peers["b"]
        await eventually(lambda: peer.down)
        with pytest.raises(trionode.UnschedulableError, match=r"'b' is down.*without `on`"):
            await run(a, where, on="b")
