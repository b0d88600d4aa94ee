"""A ``get_path`` that fails holds no room in the store, for however long its error is kept."""

import errno
import os

import pytest
import trio

import trionode
from tests.support import MiB
from tests.support.waiting import wait_empty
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
