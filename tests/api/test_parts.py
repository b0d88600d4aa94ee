"""``contents``, ``keys`` and ``rows`` on each kind of session."""

import ctypes
from pathlib import Path

import numpy as np
import pytest
import trio

import trionode
import trionode.blocking
from tests.support import MiB
from tests.support.sessions import open_session
from trionode import ConfigError, Entry, PickleRefusedError, TaskError, limits
from trionode.values.codec import encode_pickle
from trionode.values.parts import outline

TABLE = np.arange(2 * MiB).reshape(-1, 128)


async def received(session):
    return (await session.statistics()).bytes_received


async def test_a_part_of_a_remote_object_moves_only_its_blocks(session, there, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "large").write_bytes(TABLE.tobytes())
    (tmp_path / "sub" / "small").write_bytes(b"hi")
    await there.put_path(tmp_path, name="folder")
    await there.put({"table": TABLE, "row": TABLE[7], "note": "n"}, name="dict")
    await there.put(TABLE, name="array")

    assert await session.contents("folder") == [
        Entry("large", 16 * MiB, None, None),
        Entry("sub/small", 2, None, None),
    ]
    assert await session.get("folder", keys="sub/small") == {"sub/small": b"hi"}
    assert await received(session) <= 3 * MiB
    middle = slice(8 * MiB - 8, 8 * MiB + 8)
    assert await session.get("folder", keys=["large"], rows=middle) == {"large": TABLE.tobytes()[middle]}

    before = await received(session)
    got = await session.get("dict", keys=iter(["note", "row"]))
    assert got["note"] == "n" and np.array_equal(got["row"], TABLE[7])
    assert await received(session) - before <= 3 * MiB

    before = await received(session)
    assert await session.contents("array") == [Entry(None, 16 * MiB, "int64", TABLE.shape)]
    assert await received(session) == before
    reports = []
    got = await session.get("array", rows=slice(-6000, -100), progress=reports.append)
    assert np.array_equal(got, TABLE[-6000:-100]) and not got.flags.writeable
    assert await received(session) - before <= got.nbytes + 2 * MiB
    assert len(reports) > 1 and reports[-1].done_bytes == reports[-1].total_bytes == got.nbytes


async def test_a_local_part_is_a_view_that_no_write_gets_through(session, kind):
    ref = await session.put({"table": TABLE})
    got = (await session.get(ref, keys=["table"], rows=slice(5, None, 2)))["table"]
    is_view = got.strides == TABLE[::2].strides  # A part that was gathered has no gaps.
    assert is_view == (kind != "socket client")
    with pytest.raises(ValueError, match="WRITEABLE"):
        got.flags.writeable = True
    ctypes.memset(got.ctypes.data, 255, 8)
    assert got[0, 0] == -1
    copied = (await session.get(ref, keys=["table"], rows=slice(5, None), copy=True))["table"]
    assert np.array_equal(copied, TABLE[5:]) and copied.flags.writeable


async def test_get_many_gives_copies_if_asked(session):
    refs = [await session.put(value) for value in (TABLE, TABLE[0], {"a": TABLE})]
    large, small, inside = await session.get_many(refs, copy=True)
    assert large.flags.writeable and small.flags.writeable and inside["a"].flags.writeable
    assert not (await session.get_many(refs))[2]["a"].flags.writeable


async def test_bytes_and_files_have_rows_and_no_contents(there, tmp_path):
    (tmp_path / "file").write_bytes(b"0123456789")
    file = await there.put_path(tmp_path / "file")
    got = await there.get(file, rows=slice(-3, None))
    assert type(got) is memoryview and got.readonly and got == b"789"
    assert await there.get(file, rows=slice(20, 30)) == b""
    assert not (await there.get(file, rows=slice(2), copy=True)).readonly
    got = await there.get(await there.put(b"0123456789"), rows=slice(None, None, -4))
    assert type(got) is bytes and got == b"951"
    with pytest.raises(TypeError, match="this object is a file"):
        await there.contents(file)


async def test_arguments_are_checked_before_any_wait(there):
    with pytest.raises(TypeError, match="rows is a slice, such as"):
        await there.get("absent", rows=3, wait=True)
    with pytest.raises(ConfigError, match="step is not 0"):
        await there.get("absent", rows=slice(0, 5, 0), wait=True)
    with pytest.raises(TypeError, match="keys is a list"):
        await there.get("absent", keys=3, wait=True)


async def test_a_head_is_parsed_once_and_a_reader_cannot_change_it(there, monkeypatch):
    parsed = []
    parse = outline.parse
    monkeypatch.setattr(outline, "parse", lambda *args: parsed.append(1) or parse(*args))
    monkeypatch.setattr(limits, "OUTLINES", 2)
    first, *others = await there.put_many([{"a": [index]} for index in range(3)])
    (await there.get(first, keys="a"))["a"].append("changed")
    assert await there.get(first, keys="a") == {"a": [0]} and len(parsed) == 1
    for ref in *others, first:
        await there.contents(ref)
    assert len(parsed) == 4


async def test_heads_are_remembered_up_to_their_bytes(there, monkeypatch):
    parsed = []
    parse = outline.parse
    monkeypatch.setattr(outline, "parse", lambda *args: parsed.append(1) or parse(*args))

    async def count_parses(limit_bytes, count):
        monkeypatch.setattr(limits, "OUTLINE_BYTES", limit_bytes)
        parsed.clear()
        refs = await there.put_many([{"a": 1}] * count)
        for ref in refs * 2:
            assert await there.get(ref, keys="a") == {"a": 1}
        return len(parsed)

    head_bytes = (await there.stat(await there.put({"a": 1}))).size
    assert await count_parses(head_bytes, 1) == 1
    assert await count_parses(head_bytes - 1, 1) == 2
    assert await count_parses(2 * head_bytes, 2) == 2
    assert await count_parses(2 * head_bytes - 1, 2) == 4


async def test_a_large_dict_and_one_with_long_keys(there):
    large = await there.put({f"key {index}": [index, np.arange(2)] for index in range(3000)})
    assert len(await there.contents(large)) == 3000
    got = await there.get(large, keys=[f"key {index}" for index in range(1, 3000)])
    assert [item[0] for item in got.values()] == list(range(1, 3000))
    long = await there.put({"k" * 2000: 1, "short": 2})
    assert await there.get(long, keys="k" * 2000) == {"k" * 2000: 1}


async def test_parts_are_of_one_version_while_the_name_moves(there):
    async with open_session("node", peers=[there.address]) as here:
        (await there.put({"a": TABLE, "b": TABLE + 1}, name="dict")).release()
        read = here._host.read

        async def read_and_replace(*args):
            here._host.read = read
            data = await read(*args)
            await there.put({"other": 1}, name="dict", replace=True)
            return data

        here._host.read = read_and_replace
        got = await here.get("dict", keys=["a", "b"], rows=slice(-2, None))
        assert np.array_equal(got["b"], TABLE[-2:] + 1)
        assert await here.get("dict", keys="other") == {"other": 1}


async def test_a_part_waits_for_a_name_and_for_a_task():
    async with trionode.open_node(workers=1) as node:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: node.put({"a": 1, "b": 2}, name="later"))
            assert await node.get("later", keys="b", wait=True) == {"b": 2}
        ref = await node.submit(np.arange, 100_000)
        assert (await node.get(ref, rows=slice(-2, None))).tolist() == [99_998, 99_999]
        with pytest.raises(TaskError) as raised:
            await node.contents(await node.submit(int, "x"))
        assert isinstance(raised.value.__cause__, ValueError)


def test_a_timeout_of_zero_gives_a_part_that_is_there():
    with trionode.blocking.open_node() as node:
        ref = node.put({"a": np.arange(5), "b": 2})
        assert node.get(ref, keys="a", rows=slice(2), timeout=0)["a"].tolist() == [0, 1]
        assert node.get_many([ref], copy=True, timeout=0)[0]["a"].flags.writeable


async def test_a_pickled_dict_answers_only_where_pickle_is_allowed(there):
    await there.put({"set": {1}, "table": TABLE}, name="pickled")
    assert [entry.key for entry in await there.contents("pickled")] == ["set", "table"]
    got = await there.get("pickled", keys="table", rows=slice(3, 0, -1))
    assert list(got) == ["table"] and np.array_equal(got["table"], TABLE[3:0:-1])
    async with open_session("node", peers=[there.address], allow_pickle=False) as strict:
        with pytest.raises(PickleRefusedError, match="parts are known only by loading it"):
            await strict.get("pickled", keys="table")
        assert await received(strict) == 0


@pytest.mark.parametrize("kind", ["node", "socket client", "mapped client"])
async def test_a_state_dict_needs_no_pickle_and_its_tensors_are_the_readers_own(kind, there):
    torch = pytest.importorskip("torch")
    state = torch.nn.Sequential(torch.nn.Linear(1200, 1200), torch.nn.Linear(1200, 100)).state_dict()
    await there.put(state, name="model")
    async with open_session(kind, peers=[there.address], allow_pickle=False) as session:
        for _ in "remote", "local", "after a write":
            part = await session.get("model", keys=["1.weight"])
            assert torch.equal(part["1.weight"], state["1.weight"]) and part._metadata == state._metadata
            part["1.weight"].zero_()
            whole = await session.get("model")
            torch.testing.assert_close(whole, state, rtol=0, atol=0)
            whole["1.weight"].zero_()


async def test_a_torch_state_dict_that_the_first_release_pickled_has_parts(there, monkeypatch):
    torch = pytest.importorskip("torch")
    state = torch.nn.Linear(4, 3).state_dict()
    monkeypatch.setattr(trionode.values, "encode", lambda value, **_: encode_pickle(value, "it"))
    ref = await there.put(state)
    assert (await there.stat(ref)).kind == "pickle"
    assert (await there.contents(ref))[0] == Entry("weight", 48, "float32", (3, 4))
    got = await there.get(ref, keys="weight", rows=slice(None, None, -1))
    assert torch.equal(got["weight"], state["weight"].flip(0)) and got._metadata == state._metadata


@pytest.mark.slow  # The worker imports torch.
async def test_a_task_changes_only_its_own_state_dict():
    torch = pytest.importorskip("torch")
    state = torch.nn.Linear(200, 200).state_dict()
    async with trionode.open_node(workers=1) as node:
        ref = await node.put(state)
        for argument in ref, ref, state:
            result = await node.submit(lambda state: [state["weight"].add_(1), state][1], argument)
            got = await node.get(result, keys="weight")
            assert torch.equal(got["weight"], state["weight"] + 1) and got._metadata == state._metadata


async def test_a_folders_keys_are_those_of_the_whole_folder(there, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "file").write_bytes(b"abc")
    (tmp_path / "link").symlink_to("file")
    (tmp_path / "dangling").symlink_to("nowhere")
    ref = await there.put_path(tmp_path)
    keys = [entry.key for entry in await there.contents(ref)]
    assert await there.get(ref, keys=keys) == await there.get(ref) == {"file": b"abc", "link": b"abc"}
    with pytest.raises(KeyError, match="this folder has no file 'empty'"):
        await there.get(ref, keys="empty")


async def test_a_folders_file_is_found_by_any_path_that_would_open_it(there, tmp_path):
    (tmp_path / "step").mkdir()
    (tmp_path / "step" / "w").write_bytes(b"abc")
    (tmp_path / "latest").symlink_to("step")
    (tmp_path / "outside").symlink_to(tmp_path / "step")
    (tmp_path / "loop").symlink_to("loop")
    ref = await there.put_path(tmp_path)
    keys = ["latest/w", "./step/w", "latest/../step//w", Path("step/w")]
    assert await there.get(ref, keys=keys, rows=slice(1, None)) == dict.fromkeys(keys, b"bc")
    for key in "outside/w", "loop/w", "/step/w", "../step/w", "step/w/", "\ud800", 7:
        with pytest.raises(KeyError, match="the nearest are 'step/w'"):
            await there.get(ref, keys=[key])
    for key in "step", "latest/":
        with pytest.raises(KeyError, match="is a folder, so name the files in it, such as 'step/w'"):
            await there.get(ref, keys=[key])
