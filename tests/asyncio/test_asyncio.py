"""What the asyncio sessions add to the suite in ``tests/api``, which runs on them too."""

import asyncio
import functools
import inspect
import itertools
import multiprocessing
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

import trionode
import trionode.asyncio
from tests.support import MiB
from tests.support.waiting import PATIENCE_S


def under_asyncio(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), PATIENCE_S))

    return run


def session_threads():
    return [thread for thread in threading.enumerate() if thread.name == "trionode"]


async def cancel_after(turns, coroutine):
    """The result, if it came within so many turns of the event loop."""
    task = asyncio.ensure_future(coroutine)
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    with suppress(asyncio.CancelledError):
        return await task


def test_signatures_are_the_trio_ones():
    def shape(function):
        return [(it.name, it.kind, it.default) for it in inspect.signature(function).parameters.values()]

    for name in dir(trionode.Node):
        if not name.startswith("_"):
            assert shape(getattr(trionode.asyncio.Node, name)) == shape(getattr(trionode.Node, name))
    assert shape(trionode.asyncio.connect) == shape(trionode.connect)
    assert shape(trionode.asyncio.open_node) == shape(trionode.open_node)


@pytest.mark.parametrize("name", ["connect", "open_node"])
@under_asyncio
async def test_the_trio_api_names_its_twins_outside_trio(name, monkeypatch):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        monkeypatch.setenv("TRIONODE_NODE", f"127.0.0.1:{refusing.getsockname()[1]}")
        advice = f"trionode.asyncio.{name}.*trionode.blocking.{name}"
        with pytest.raises(RuntimeError, match=advice):
            async with getattr(trionode, name)():
                pass
        with pytest.raises(TypeError, match=advice), getattr(trionode, name)():
            pass


@under_asyncio
async def test_many_waiting_calls_take_no_threads():
    async with trionode.asyncio.open_node() as node:
        await node.put(0, name="first")
        threads = threading.active_count()
        waiting = asyncio.gather(*[node.get("later", wait=True) for _ in range(300)])
        await asyncio.sleep(0)
        await node.ls()
        assert threading.active_count() <= threads
        await node.put(7, name="later")
        assert await waiting == [7] * 300


class Stuck:
    """Holds up the thread that pickles it."""

    def __init__(self):
        self.entered = threading.Event()
        self.may_leave = threading.Event()

    def __reduce__(self):
        self.entered.set()
        assert self.may_leave.wait(PATIENCE_S)
        return int, ()


@under_asyncio
async def test_the_loop_runs_during_a_call_and_a_cancelled_caller_stays_until_its_work_stops():
    value = Stuck()
    async with trionode.asyncio.open_node() as node:
        putting = asyncio.create_task(node.put(value))
        await asyncio.to_thread(value.entered.wait)
        putting.cancel()
        done, _ = await asyncio.wait([putting], timeout=0.02)
        assert not done
        value.may_leave.set()
        with pytest.raises(asyncio.CancelledError):
            await putting
        assert (await node.statistics()).objects == 0


@under_asyncio
async def test_a_time_out_harms_nothing():
    async with trionode.asyncio.open_node() as node, node.watch("x") as versions:
        for waiting in node.get("x", wait=True), anext(versions):
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.01):
                    await waiting
        ref = await node.put(1, name="x")
        async for version in versions:
            assert version == ref
            break


@under_asyncio
async def test_a_ref_that_arrives_as_its_reader_is_cancelled_is_not_lost():
    async with trionode.asyncio.open_node() as node, node.open_inbox("box") as refs:
        for turns in range(40):
            await node.push(await node.put(turns), node.name, inbox="box")
            ref = await cancel_after(turns, anext(refs)) or await anext(refs)
            assert await node.get(ref) == turns


@under_asyncio
async def test_an_inbox_is_closed_wherever_its_block_is_cancelled():
    async def enter_and_leave():
        async with node.open_inbox("box"):
            pass
        return True

    async with trionode.asyncio.open_node() as node:
        for step in itertools.count():
            finished = await cancel_after(step * step, enter_and_leave())
            await node.ls()
            await enter_and_leave()
            if finished:
                break


@under_asyncio
async def test_a_node_has_closed_wherever_its_opening_or_its_block_is_cancelled(tmp_path):
    entered = []

    async def serve():
        async with trionode.asyncio.open_node(data_dir=tmp_path):  # It is locked until the node has closed.
            entered.append(True)
            await asyncio.Event().wait()

    before = session_threads()
    for step in itertools.count():
        await cancel_after(8**step, serve())
        if entered:
            break
    async with trionode.asyncio.open_node(data_dir=tmp_path):
        pass
    while set(session_threads()) - set(before):
        await asyncio.sleep(0.005)


@under_asyncio
async def test_an_error_in_opening_comes_out_bare():
    async with trionode.asyncio.open_node() as node:
        with pytest.raises(trionode.AuthenticationError):
            async with trionode.asyncio.connect(node.address, secret="another secret, as long"):
                pass


@under_asyncio
async def test_progress_and_generators_run_on_the_callers_loop():
    loops = []

    def note_loop(_=None):
        loops.append(asyncio.get_running_loop())

    async with trionode.asyncio.open_node() as node:
        await node.put_many(note_loop() for _ in range(1))
        await node.put(bytes(3 * MiB), progress=note_loop)
        with pytest.raises(TypeError, match="progress is a function"):
            await node.put(1, progress=5)
        with pytest.raises(ZeroDivisionError):
            await node.put(1, progress=lambda step: 1 / 0)
    assert len(loops) > 1 and set(loops) == {asyncio.get_running_loop()}


@under_asyncio
async def test_a_forked_child_is_a_client_of_its_parents_node():
    async def in_child():
        await asyncio.gather(node.publish(ref, "a"), node.publish(ref, "b"))
        with pytest.raises(trionode.ClosedError, match="only the process"):
            await node.drain()

    async with trionode.asyncio.open_node() as node:
        ref = await node.put(1)
        child = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(in_child()))
        child.start()
        await asyncio.to_thread(child.join)
        assert child.exitcode == 0
        assert await node.get_many(["a", "b"]) == [1, 1]


def test_ctrl_c_closes_the_node_in_order(tmp_path):
    program = """
import asyncio, os, signal, sys, trionode
async def main():
    async with trionode.asyncio.open_node(data_dir=sys.argv[1]) as node:
        asyncio.get_running_loop().call_soon(os.kill, os.getpid(), signal.SIGINT)
        await node.get("never", wait=True)
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    asyncio.run(main())
except KeyboardInterrupt:
    print("index.sqlite-wal" in os.listdir(sys.argv[1]))
"""
    done = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("False\n", "")
