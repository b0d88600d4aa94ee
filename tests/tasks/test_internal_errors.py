"""A bug in the work that a node does for one task fails that task, and nothing else."""

import pytest
import trio

import trionode
from tests.support import MiB
from tests.support.waiting import eventually
from tests.tasks.support import nodes, ones, same, total


def bug(*args, **kwargs):
    raise ZeroDivisionError("planted")


async def waiting_bug(*args, **kwargs):
    await trio.sleep(0)
    bug()


def bug_once_memory_is_full(*args, **kwargs):
    return waiting_bug


BUGS = {
    "fetching an argument": ("executor", "fetcher", "start", bug, total, {}),
    "opening an argument": ("executor", "reading", "open_all", waiting_bug, total, {}),
    "reserving for a result": ("executor", "store", "reserve", waiting_bug, lambda _: ones(MiB), {}),
    "sealing a result": ("executor", "store", "seal", bug, lambda _: ones(MiB), {}),
    "storing small results": ("executor", "store", "add_small", bug, lambda _: [1], {"returns": 1}),
    "making room for small results": (
        "executor", "store", "add_small", bug_once_memory_is_full, lambda _: [1], {"returns": 1},
    ),
    "storing an inline result": ("owner", "store", "add_small", bug, total, {}),
    "making room for an inline result": ("owner", "store", "add_small", bug_once_memory_is_full, total, {}),
}  # fmt: skip


@pytest.mark.parametrize("place", BUGS)
async def test_a_bug_in_staging_or_storing_fails_only_that_task(place, monkeypatch, no_internal_errors):
    side, part, method, planted, function, options = BUGS[place]
    async with nodes(0, 1) as (owner, executor):
        argument = await owner.put(ones(MiB))
        if place != "opening an argument":  # Fetching it must not be what meets the bug.
            await owner.push(argument, executor.name)
        node = owner if side == "owner" else executor
        link = owner._parts.cluster.peers[executor.name].link
        await owner.get(await owner.submit(same))
        (worker,) = executor._parts.executor.pool.workers
        with monkeypatch.context() as patches:
            patches.setattr(getattr(node._parts, part), method, planted)
            ref = await owner.submit(function, argument, **options)
            dependant = await owner.submit(same, ref)
            with pytest.raises(trionode.TaskError, match=f"internal error on node '{node.name}'.*planted"):
                await owner.get(dependant)
        assert "ZeroDivisionError: planted" in no_internal_errors.pop()  # It was logged, with its traceback.

        assert await owner.get(await owner.submit(total, argument)) == MiB
        assert not link.closed
        assert executor._parts.executor.pool.workers == [worker]
        argument.release()
        await eventually(lambda: not executor._parts.registry.records)
        assert executor._parts.store.memory_used == 0
