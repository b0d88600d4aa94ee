"""What the blocking sessions add: threads, signals, time-outs, forks and exits."""

import asyncio
import inspect
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import trionode
from tests.store.support import is_pattern, pattern, wait_unused
from trionode import ClosedError, ConfigError, blocking


@pytest.fixture(params=["node", "client"])
def session(request):
    with blocking.open_node(memory="8MiB") as node, blocking.connect(node.address) as client:
        yield node if request.param == "node" else client


def run(program, *args):
    command = [sys.executable, "-W", "ignore", "-c", "from trionode import blocking\n" + program, *args]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_signatures_are_the_async_ones_and_a_timeout():
    def shape(function):
        return [(it.name, it.kind, it.default) for it in inspect.signature(function).parameters.values()]

    names = [name for name in dir(trionode.Node) if not name.startswith("_")]
    pairs = [(getattr(trionode.Node, name), getattr(blocking.Node, name)) for name in names]
    for theirs, ours in [
        *pairs,
        (trionode.connect, blocking.connect),
        (trionode.open_node, blocking.open_node),
    ]:
        assert shape(ours) == [*shape(theirs), ("timeout", inspect.Parameter.KEYWORD_ONLY, None)]


def test_threads_share_a_session(session):
    with ThreadPoolExecutor(8) as pool:
        assert all(
            pool.map(lambda seed: is_pattern(session.get(session.put(pattern(seed))), seed), range(64))
        )
    wait_unused(session)


def test_a_time_out_harms_nothing(session):
    with pytest.raises(TimeoutError):
        session.get("x", wait=True, timeout=0.01)
    with pytest.raises(ConfigError, match="timeout"):
        session.ls(timeout=-1)
    with session.watch("x", timeout=0.01) as versions, pytest.raises(TimeoutError):
        next(versions)
    assert session.get(session.put(1)) == 1


def test_opening_can_time_out():
    with pytest.raises(TimeoutError):
        blocking.open_node(timeout=0)


def test_closing_ends_a_call_in_another_thread(session):
    with ThreadPoolExecutor(1) as pool, pytest.raises(ClosedError):
        waiting = pool.submit(session.get, "never", wait=True)
        session.close()
        waiting.result()


def test_it_works_inside_asyncio(session):
    async def main():
        return session.get(session.put("x"))

    assert asyncio.run(main()) == "x"


def test_a_forked_child_uses_its_parents_session_and_refs(session):
    ref = session.put(pattern(1))
    child = multiprocessing.get_context("fork").Process(
        target=lambda: session.put(is_pattern(session.get(ref), 1), name="seen")
    )
    child.start()
    child.join()
    assert session.get("seen") is True and is_pattern(session.get(ref), 1)
    if isinstance(session, blocking.Node):
        with pytest.raises(TypeError):
            pickle.dumps(session)


def test_neither_a_child_nor_its_parent_needs_to_close_before_it_exits(tmp_path):
    program = """
import os, sys
node = blocking.open_node(data_dir=sys.argv[1])
client = blocking.connect(node.address)
client.put(bytes(100_000), name="before")
if not os.fork():
    sys.exit()
os.wait()
assert "index.sqlite-wal" in os.listdir(sys.argv[1])
client.put(1, name="after")
"""
    run(program, str(tmp_path))
    with blocking.open_node(data_dir=tmp_path) as node:
        assert node.get_many(["before", "after"]) == [bytes(100_000), 1]
