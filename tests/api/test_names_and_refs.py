"""Names, lifetime, progress and streams, through every kind of session."""

import copy
import pickle

import numpy as np
import pytest
import trio
import trio.testing

import trionode
from tests.support import MiB
from tests.support.sessions import open_session
from tests.support.waiting import eventually, wait_empty
from trionode import limits


async def test_a_change_of_name_is_seen_everywhere_when_it_returns(session, there):
    first = await session.put("one", name="n")
    assert await there.get("n") == "one"
    with pytest.raises(trionode.NameTakenError, match="'n'"):
        await there.put("two", name="n")
    await there.put("two", name="n", replace=True)
    assert await session.get("n") == "two"
    await session.publish(first, "n", replace=True)
    assert await there.lookup("n") == first
    await session.delete("n")
    for call in there.get, session.get, session.lookup, session.stat, session.delete:
        with pytest.raises(trionode.ObjectNotFoundError, match="'n'"):
            await call("n")


async def test_names_are_normalised_text_up_to_the_limit(session):
    await session.put(1, name="e\u0301/../x")
    assert await session.get("\xe9/../x") == 1
    await session.put(2, name="é" * (limits.NAME_BYTES // 2))
    with pytest.raises(trionode.LimitError, match="1024"):
        await session.put(3, name="é" * (limits.NAME_BYTES // 2) + "x")


async def test_ls_and_stat_describe_without_fetching(session, there):
    ref = await there.put(np.zeros(100), name="b/2")
    await there.publish(ref, "b/1")
    await session.put(b"abc", name="a", copies="all")
    rows = await session.ls()
    assert [(row.name, row.size, row.kind, row.owner, row.holders) for row in rows] == [
        ("a", 3, "bytes", "here", ("here", "there")),
        ("b/1", 800, "array", "there", ("there",)),
        ("b/2", 800, "array", "there", ("there",)),
    ]
    assert await session.ls("b/") == rows[1:]
    assert await session.stat("b/1") == rows[1]
    by_ref = await session.stat(await session.lookup("b/1"))
    assert (by_ref.id, by_ref.name, by_ref.checksum) == (ref.id, None, rows[1].checksum)
    assert (await session.statistics()).bytes_received == 0


async def test_peers_lists_the_others(session, there):
    assert await session.peers() == [trionode.PeerInfo("there", there.address, True, 0)]


@pytest.mark.parametrize("size", [10, MiB])
async def test_the_last_ref_or_name_frees_every_copy(session, there, size):
    ref = await session.put(b"x" * size, name="n")
    await session.push(ref, ["there"])
    theirs = await there.lookup("n")
    await session.delete("n")
    del ref
    # a round trip, after the release
    assert (await session.stat(await session.put(None))).holders == ("here",)
    assert await there.get(theirs) == b"x" * size
    theirs.release()
    await wait_empty(session, there)


async def test_a_released_ref_is_an_error_and_not_a_hang(session):
    ref = await session.put(1)
    assert copy.deepcopy([ref]) == [ref]
    assert len({ref, copy.copy(ref)}) == 1
    with pytest.raises(TypeError, match="publish"):
        pickle.dumps(ref)
    ref.release()
    ref.release()
    with pytest.raises(trionode.ObjectNotFoundError, match="released"):
        await session.get(ref)


async def test_closing_ends_refs_but_not_names_or_views(kind, there):
    async with open_session(kind, peers=[there.address]) as session:
        ref = await session.put(np.ones(MiB))
        await session.push(ref, "there")
        await session.put("kept", name="n", copies=2)
        view = await session.get(ref)
    with pytest.raises(trionode.ClosedError):
        await session.get(ref)
    assert view.sum() == MiB
    assert await there.get("n") == "kept"
    await there.delete("n")
    await wait_empty(there)


async def test_progress_rises_to_the_total(session, there):
    def check(peer):
        steps = [step for step in seen if step.peer == peer]
        assert [step.done_bytes for step in steps] == sorted({step.done_bytes for step in steps})
        assert (steps[-1].done_bytes, steps[-1].total_bytes) == (5 * MiB, 5 * MiB)
        seen.clear()
        return len(steps)

    seen = []
    ref = await session.put(bytes(5 * MiB), progress=seen.append)
    check("here")
    await session.push(ref, "there", progress=seen.append)
    assert check("there") > 1
    await there.put(bytes(5 * MiB), name="n")
    await session.get("n", progress=seen.append)
    assert check("there") > 1


async def test_a_failing_progress_callback_fails_only_its_call(session, there):
    await there.put(bytes(5 * MiB), name="n")
    with pytest.raises(ZeroDivisionError):
        await session.get("n", progress=lambda step: 1 / 0)
    assert await session.get("n") == bytes(5 * MiB)


async def test_get_can_wait_for_a_name(session, there, nursery):
    found = []

    async def waiter():
        found.append(await session.get("later", wait=True))

    nursery.start_soon(waiter)
    await session.put(0, name="something else")
    assert not found
    await there.put("now", name="later")
    assert await eventually(lambda: found) == ["now"]


async def test_watch_gives_the_current_version_and_then_the_newest(session, there):
    await there.put(0, name="w")
    async with session.watch("w") as versions:
        oldest = await anext(versions)
        for n in 1, 2, 3:
            await there.put(n, name="w", replace=True)
        assert await session.get(await anext(versions)) == 3
        await there.delete("w")
        await there.put(4, name="w")
        assert await session.get(await anext(versions)) == 4
    assert await session.get(oldest) == 0


async def test_an_inbox_keeps_order_and_pushes_back(session, there, nursery):
    pushed = []

    async def sender():
        for n in range(6):
            await there.push(await there.put(n), "here", inbox="frames")
            pushed.append(n)

    nursery.start_soon(sender)
    await there.push(await there.put("not held up"), "here")
    assert not pushed
    async with session.open_inbox("frames", buffer=2) as frames:
        await eventually(lambda: len(pushed) == 2)
        await there.push(await there.put("not held up"), "here")
        assert pushed == [0, 1]
        with pytest.raises(trionode.NameTakenError):
            async with session.open_inbox("frames"):
                pass
        assert [await session.get(await anext(frames)) for _ in range(6)] == list(range(6))
    await wait_empty(session, there)


@pytest.mark.parametrize(
    "raised", [KeyError("mine"), KeyboardInterrupt(), ExceptionGroup("mine", [KeyError()])]
)
async def test_the_callers_own_exception_comes_out_bare(kind, raised):
    with pytest.raises(type(raised)) as caught:
        async with open_session(kind):
            raise raised
    assert caught.value is raised


async def test_a_call_that_outlives_its_session_is_ended(kind, nursery):
    errors = []

    async def waiter(session):
        with pytest.raises(trionode.ClosedError) as caught:
            await session.get("never", wait=True)
        errors.append(caught.value)

    async with open_session(kind) as session:
        nursery.start_soon(waiter, session)
        await session.statistics()
        await trio.testing.wait_all_tasks_blocked()
    await eventually(lambda: errors)


async def test_an_error_that_is_kept_does_not_keep_the_object_that_it_named(session, there):
    await there.put([1], name="n")
    with pytest.raises(trionode.PushError) as pushing:
        await session.push("n", "nobody")
    with pytest.raises(TypeError) as reading:
        await session.read("n")
    await there.delete("n")
    await wait_empty(there)
    del pushing, reading


async def test_a_ref_does_not_keep_the_closed_sessions_that_used_it(there):
    ref = await there.put(1)
    hosts = []
    for _ in range(3):
        async with trionode.connect(there.address) as client:
            assert await client.get(ref) == 1
            hosts.append(client._host)
    assert list(ref._adopted) == hosts[-1:]
