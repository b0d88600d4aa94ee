"""A task's resources decide its threads, its GPUs, and its place in the queue."""

import os
from types import SimpleNamespace

import pytest

import trionode
from tests.support.waiting import eventually
from tests.tasks.support import is_gone, nodes, run
from trionode.tasks.executor.devices import Devices, find_devices
from trionode.tasks.executor.job_queue import JobQueue

NAMES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"


def threads():
    """As they were when the process began, which is when BLAS reads them."""
    with open("/proc/self/environ") as file:
        at_start = dict(entry.partition("=")[::2] for entry in file.read().split("\0"))
    return [at_start.get(name) for name in NAMES]


def device(gate=None):
    if gate is not None:
        gate.enter()
    return os.environ.get("CUDA_VISIBLE_DEVICES"), os.getpid()


async def test_threads_follow_cpu_unless_the_user_has_set_them(monkeypatch):
    for name in NAMES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MKL_NUM_THREADS", "5")
    async with nodes(2) as (node,):
        for cpu, count in (0, "1"), (1.5, "2"), (1, "1"):
            assert await run(node, threads, resources={"cpu": cpu}) == [count, count, "5"]
        async with trionode.connect(node.address, env={"OMP_NUM_THREADS": "3"}) as client:
            assert await run(client, threads) == ["3", None, "5"]


async def test_tasks_get_their_own_devices_out_of_the_nodes(monkeypatch, new_gate):
    async def together(session, *amounts):
        gate = new_gate()
        refs = [await session.submit(device, gate, resources={"gpu": amount}) for amount in amounts]
        await gate.entered(len(amounts))
        gate.open()
        return sorted(await session.get_many(refs))

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-7")
    async with nodes(3, resources={"gpu": 2}) as (node,):
        seen = await together(node, 1, 1)
        assert [name for name, _ in seen] == ["3", "GPU-7"]
        shared = await together(node, 0.5, 0.5, 1)
        assert [name for name, _ in shared] == ["3", "3", "GPU-7"]
        seen += shared + await together(node, 2)
        assert seen[-1][0] == "3,GPU-7"
        assert len(set(seen)) == len({pid for _, pid in seen})  # No process has seen two settings.
        assert (await run(node, device))[0] == "3,GPU-7"


async def test_a_device_that_is_taken_whole_is_first_cleared_of_other_sessions(monkeypatch):
    def exists(pid):
        return os.environ["CUDA_VISIBLE_DEVICES"], os.path.exists(f"/proc/{pid}")

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    async with nodes(2, resources={"gpu": 2}) as (node,), trionode.connect(node.address) as other:
        whole = {"resources": {"gpu": 1}}
        first = await run(node, device, **whole)
        second = await run(other, device, **whole)
        assert (first[0], second[0]) == ("0", "1")
        assert [await run(other, device, **whole), await run(node, device, **whole)] == [second, first]
        assert await run(other, exists, first[1], resources={"gpu": 2}) == ("0,1", False)
        assert not is_gone(second[1])
    await eventually(lambda: is_gone(second[1]))


@pytest.mark.parametrize(
    ("total", "names", "taken", "gpu", "expected"),
    [
        (2, "ab", [{"b": 0.5}], 0.25, {"b": 0.25}),
        (2, "ab", [{"a": 0.6}, {"b": 0.6}], 0.6, None),
        (2, "ab", [{"a": 0.5}], 1.5, {"a": 0.5, "b": 1}),
        (1, "a", [{"a": 0.1}] * 9, 0.1, {"a": 0.1}),
        (1.5, "ab", [{"a": 1}], 1, None),
        (0.5, "a", [], 0.5, {"a": 0.5}),
        (4, "ab", [{"a": 0.5}], 1, {"a": 0.5}),
        (4, "ab", [], 4, {"a": 1, "b": 1}),
    ],
)
def test_choosing_devices(total, names, taken, gpu, expected):
    assert Devices(total, list(names)).choose(gpu, taken, {}) == expected


@pytest.mark.parametrize(
    ("visible", "installed", "total", "expected"),
    [(None, 0, 2, ["0", "1"]), (None, 1, 4, ["0"]), ("2, 5,7", 8, 1.5, ["2", "5"]), ("", 8, 2, [""])],
)
def test_finding_devices(visible, installed, total, expected, monkeypatch):
    monkeypatch.setattr("glob.glob", lambda pattern: ["a device"] * installed)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert find_devices(total) == expected


async def test_scheduling_looks_at_one_of_the_jobs_that_wait_for_a_resource(gate, monkeypatch):
    async with nodes(2, resources={"ram": 1000}) as (node,):
        pool = node._parts.executor.pool
        await node.submit(device, gate, resources={"ram": 1000})
        await gate.entered()
        for amount in range(1, 500):
            pool.queue.append(Waiting({"ram": amount}))
        looks = []
        oldest = JobQueue.oldest
        monkeypatch.setattr(JobQueue, "oldest", lambda *arguments: looks.append(1) or oldest(*arguments))
        pool.schedule()
        assert len(looks) == 2 and len(pool.queue) == 499
        assert await run(node, abs, -1) == 1  # It needs none, and goes ahead.
        pool.queue = JobQueue()


class Waiting:
    """As much of a job as the pool reads while it cannot start."""

    def __init__(self, resources):
        self.needs = tuple(resources)
        self.line = (0, self.needs)
        self.spec = SimpleNamespace(resources=resources)
        self.request = SimpleNamespace(may_pipeline=False)
