"""What is put comes back, through every kind of session."""

import dataclasses
import os

import numpy as np
import pytest

import trionode
from tests.support import KiB, MiB
from tests.support.clusters import random_bytes
from tests.support.sessions import open_session
from tests.support.waiting import wait_empty


@dataclasses.dataclass
class Point:
    x: int


def awkward_arrays(items):
    base = np.arange(items, dtype="f8")
    return {
        "reversed": base[::-1],
        "broadcast": np.broadcast_to(base[:4], (items // 4, 4)),
        "fortran": np.asfortranarray(base.reshape(-1, 4)),
        "big-endian": base.astype(">f8"),
        "datetime64": base.astype("datetime64[s]"),
        "structured": base.view([("a", "f4"), ("b", "i4")]),
        "masked": np.ma.masked_array(base, base % 3 == 0),
        "object": np.array([{"n": n} for n in range(8)]),
        "empty": np.empty((0, 3), "i2"),
        "0-d": np.array(2.5),
    }


@pytest.mark.parametrize("items", [8, MiB + 1024], ids=["small", "over 8 MiB"])
async def test_awkward_arrays_cross_to_another_node_and_back(session, there, items):
    for label, array in awkward_arrays(items).items():
        await session.put(array, name="out", replace=True)
        await there.put(await there.get("out"), name="back", replace=True)
        found = await session.get("back")
        assert (type(found), found.dtype, found.shape) == (type(array), array.dtype, array.shape), label
        assert np.array_equal(found, array), label
        assert found.flags.f_contiguous or label != "fortran"
        assert not found.flags.writeable, label
        assert found.nbytes < 64 * KiB or found.ctypes.data % 64 == 0, label
        if label == "masked":
            assert np.array_equal(found.mask, array.mask)


async def test_values_keep_their_types(session, there):
    values = [None, True, 2**80, 1.5, "é", b"", (1, [2, {3: b"4"}]), np.float32(2), {1, 2}, Point(3)]
    refs = await session.put_many(values)
    for found in await session.get_many(refs), await there.get_many(refs):
        assert found == values
        assert list(map(type, found)) == list(map(type, values))


@pytest.mark.parametrize("size", [0, 1, 64 * KiB - 1, 64 * KiB, MiB, MiB + 1, 5 * MiB])
async def test_bytes_have_their_real_size_everywhere(session, there, size):
    data = random_bytes(size)
    ref = await session.put(data)
    await session.push(ref, "there")
    ours, theirs = await session.statistics(), await there.statistics()
    assert (await session.stat(ref)).size == size
    assert (ours.memory_used, ours.bytes_sent, ours.bytes_sent_from_memory) == (size, size, size)
    assert (theirs.memory_used, theirs.bytes_received, theirs.objects) == (size, size, 1)
    assert await session.get(ref) == await there.get(ref) == data


@pytest.mark.parametrize("items", [10, 100_000])
async def test_an_object_never_changes(session, items):
    source = np.zeros(items)
    ref = await session.put({"weights": source})
    source[:] = 1
    view = (await session.get(ref))["weights"]
    with pytest.raises(ValueError, match="read-only"):
        view[0] = 2
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.flags.writeable = True
    (await session.get(ref, copy=True))["weights"][:] = 3
    assert not (await session.get(ref))["weights"].any()


async def test_batches_keep_their_order_across_sizes_and_pages(session, there):
    values = [random_bytes(100 * KiB if n % 700 == 0 else n % 50, n) for n in range(2500)]
    refs = await session.put_many(iter(values))
    assert await session.get_many(refs) == values
    await session.push(refs, "there")
    assert (await there.statistics()).objects == len(values)
    assert await session.put_many([]) == await session.get_many([]) == []
    del refs
    await wait_empty(session, there)


async def test_more_small_values_than_fit_one_message(session):
    values = [bytes([n % 256]) * (60 * KiB) for n in range(600)]
    assert await session.get_many(await session.put_many(values)) == values


async def test_a_ref_cannot_be_stored(session):
    ref = await session.put(1)
    for value in ref, [ref], Point(ref):
        with pytest.raises(TypeError, match=r"(?i)ref"):
            await session.put(value)


async def test_files_and_ranges(session, there, tmp_path):
    data = random_bytes(5 * MiB + 7)
    (tmp_path / "tool").write_bytes(data)
    (tmp_path / "tool").chmod(0o755)
    await there.put_path(tmp_path / "tool", name="tool")
    assert await session.read("tool", MiB - 2, 4) == data[MiB - 2 : MiB + 2]
    assert (await session.statistics()).bytes_received == 2 * MiB
    assert await session.read("tool", len(data) - 3, 100) == data[-3:]
    assert await session.read("tool", len(data) + 1) == b""
    await session.get_path("tool", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == data
    assert os.access(tmp_path / "copy", os.X_OK)
    with pytest.raises(FileExistsError):
        await session.get_path("tool", tmp_path / "copy")
    view = await session.get(await session.put_path(str(tmp_path / "copy")))
    assert view.readonly
    assert view == data


async def test_bad_arguments_say_what_is_wrong(session, tmp_path):
    ref = await session.put([1])
    for error, words, call in [
        (FileNotFoundError, "absent", lambda: session.put_path(tmp_path / "absent")),
        (TypeError, "Ref or a name", lambda: session.get(5)),
        (TypeError, "list of refs", lambda: session.get_many("name")),
        (TypeError, "use get", lambda: session.read(ref)),
        (TypeError, "progress", lambda: session.get(ref, progress=True)),
        (trionode.ConfigError, "offset", lambda: session.read(ref, -1)),
        (trionode.ConfigError, "empty", lambda: session.put(1, name="")),
        (trionode.ConfigError, "Unicode", lambda: session.put(1, name="\ud800")),
        (trionode.ConfigError, "copies", lambda: session.put(1, copies=0)),
        (trionode.ConfigError, "2 of 1", lambda: session.wait([ref], 2)),
        (trionode.PeerUnreachableError, "3 live nodes", lambda: session.put(1, copies=3)),
        (trionode.PushError, "no node is named 'nobody'", lambda: session.push(ref, "nobody")),
        (trionode.UnschedulableError, "no workers", lambda: session.submit(abs, 1)),
    ]:
        with pytest.raises(error, match=words):
            await call()
    ref.release()
    await wait_empty(session)


async def test_a_full_store_says_so_and_loses_nothing(kind):
    async with open_session(kind, memory="1MiB", disk=0) as session:
        ref = await session.put(b"1" * 800 * KiB)
        with pytest.raises(trionode.StoreFullError, match="raise memory= or disk="):
            await session.put(b"2" * 800 * KiB)
        assert await session.get(ref) == b"1" * 800 * KiB
        ref.release()
        assert await session.get(await session.put(b"2" * 800 * KiB)) == b"2" * 800 * KiB


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


async def test_without_pickle_nothing_is_unpickled(kind, there):
    async with open_session(kind, peers=[there.address], allow_pickle=False) as session:
        await there.put(Bomb(), name="bomb")
        await there.put([Bomb(), np.zeros(MiB)], name="large bomb", copies=2)
        for call in [
            lambda: session.get("bomb"),
            lambda: session.get("large bomb", copy=True),
            lambda: session.get_many(["bomb"]),
            lambda: session.put(Point(1)),
            lambda: session.put_many([Point(1)]),
            lambda: session.submit(abs, 1),
        ]:
            with pytest.raises(trionode.PickleRefusedError):
                await call()
        assert (await session.get(await session.put({"a": np.ones(3)})))["a"].sum() == 3


async def test_tasks_run_through_every_session(kind):
    async with open_session(kind, workers=1) as session:
        left, right = await session.submit(np.split, await session.put(np.arange(100_000)), 2, returns=2)
        total = await session.submit(lambda parts: int(sum(map(np.sum, parts))), [left, right])
        assert await session.wait([total]) == ([total], [])
        assert await session.get(total) == sum(range(100_000))
        await session.publish(total, "total")
        assert await session.lookup("total") == total
        with pytest.raises(trionode.TaskError) as failure:
            await session.get(await session.submit(divmod, 1, 0))
        assert isinstance(failure.value.__cause__, ZeroDivisionError)
