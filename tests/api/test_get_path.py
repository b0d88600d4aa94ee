"""A ``get_path`` that fails holds no room in the store, for however long its error is kept."""

import errno
import os

import psutil
import pytest
import trio

import trionode
from tests.support import MiB
from tests.support.waiting import wait_empty
from trionode import limits
from trionode.concurrency import for_each
from trionode.values.paths import durable


async def test_a_kept_write_error_pins_nothing(tmp_path, monkeypatch):
    def disk_is_full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(durable, "start_writeback", disk_is_full)
    async with trionode.open_node() as node:
        ref = await node.put(b"x" * 10 * MiB)
        with pytest.raises(OSError, match="space") as kept:
            await node.get_path(ref, tmp_path / "out")
        ref.release()
        await wait_empty(node)
        assert kept.traceback[-1].name == "disk_is_full"


async def test_a_kept_cancellation_pins_nothing(tmp_path):
    kept = []
    async with trionode.open_node() as node:
        ref = await node.put(bytes(20 * MiB))
        with trio.CancelScope() as scope:
            try:
                await node.get_path(ref, tmp_path / "out", progress=lambda _: scope.cancel())
            except BaseException as error:
                kept.append(error)
                raise
        ref.release()
        await wait_empty(node)
    assert kept
    assert not (tmp_path / "out").exists()


async def test_many_calls_at_once_hold_few_descriptors(tmp_path):
    counts = []

    async def save(number):
        await node.get_path(ref, tmp_path / str(number), progress=count_descriptors)

    def count_descriptors(step):
        counts.append(psutil.Process().num_fds())

    async with trionode.open_node() as node:
        ref = await node.put(b"x")
        before = psutil.Process().num_fds()
        await for_each(range(10 * limits.PATH_WRITES), save)
    assert max(counts) - before <= 5 * limits.PATH_WRITES
    assert len(os.listdir(tmp_path)) == 10 * limits.PATH_WRITES
