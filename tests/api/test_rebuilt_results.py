"""A task's result is lost after a call has learnt its size, and before that call has read any of it."""

import numpy as np
import pytest

import trionode
from trionode.wire.client_messages import Resolved


def run_number(path):
    with open(path, "ab") as file:
        file.write(b".")
        return file.tell()


def lose_once_described(node, ref, monkeypatch):
    call = node._host.call

    async def call_and_lose(*args):
        answer = await call(*args)
        if isinstance(answer, Resolved):
            monkeypatch.setattr(node._host, "call", call)
            owner = node._parts.owner
            result = owner.graph.results[ref._key]
            assert owner.graph.lose(result, result.record)
            owner.dispatch()
        return answer

    monkeypatch.setattr(node._host, "call", call_and_lose)


async def test_it_is_never_read_with_the_size_or_shape_of_the_lost_one(tmp_path, monkeypatch):
    size = 100_000  # A small result comes to its owner, and has no lineage.
    async with trionode.open_node(workers=1) as node:

        async def saved(ref):
            await node.get_path(ref, tmp_path / "out", replace=True)
            return (tmp_path / "out").read_bytes()

        async def first_row(ref):
            return (await node.get(ref, rows=slice(1))).tobytes()

        async def item(ref):
            return (await node.get(ref, keys="a"))["a"].tobytes()

        def growing_bytes(path):
            return bytes(size * run_number(path))

        def growing_array(path):
            return np.zeros((2, size * run_number(path)), "u1")

        def growing_dict(path):
            return {"a": np.zeros(size * run_number(path), "u1")}

        cases = [
            (growing_bytes, saved),
            (growing_bytes, node.read),
            (growing_array, first_row),
            (growing_dict, item),
        ]
        for number, (task, read) in enumerate(cases):
            ref = await node.submit(task, tmp_path / f"runs{number}")
            lose_once_described(node, ref, monkeypatch)
            with pytest.raises(trionode.ObjectLostError, match="call again"):
                await read(ref)
            assert len(await read(ref)) == 2 * size

        ref = await node.submit(bytes, size)  # The same bytes again are no reason to fail.
        lose_once_described(node, ref, monkeypatch)
        assert await saved(ref) == bytes(size)
