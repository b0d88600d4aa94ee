"""Whatever goes wrong in the middle of a patch, the object arrives as it would have without one."""

import threading
from contextlib import asynccontextmanager

import numpy as np
import pytest
import trio
from msgspec.structs import replace

import trionode
from tests.support import SECRET
from tests.support.clusters import proxied_pair
from tests.support.versions import cost_of_get, first_version, next_version, publish, received
from tests.support.waiting import eventually, wait_empty
from trionode import delta, limits
from trionode.delta import runs
from trionode.errors import CorruptObjectError
from trionode.patches import making
from trionode.patches.readers import PatchedReader
from trionode.testing import open_cluster
from trionode.wire.frames import checksum
from trionode.wire.messages import Unsupported
from trionode.wire.objects import PIECE_KIND
from trionode.wire.peer_messages import AskPatch, AskPieces, PatchPlan, Pieces, PullSmall

BLOCK = 64 * limits.KiB
SIZE = 16 * BLOCK
PIECES = 4


@pytest.fixture(autouse=True)
def short_pieces(monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_BYTES", BLOCK)
    monkeypatch.setattr(making, "_MOST_BLOCKS", SIZE // BLOCK // PIECES)


class Halt:
    """Stops the making of patches after the first piece, until ``resume``."""

    def __init__(self, monkeypatch):
        self.pieces = 0
        self._resumed = trio.Event()
        store_piece = making.PatchMaker._store_piece

        async def halted(maker, data):
            self.pieces += 1
            if self.pieces == 2:
                await self._resumed.wait()
            return await store_piece(maker, data)

        monkeypatch.setattr(making.PatchMaker, "_store_piece", halted)

    def resume(self):
        self._resumed.set()


@pytest.fixture
def halt(monkeypatch):
    return Halt(monkeypatch)


async def one_version_behind(trainer, *followers):
    """Returns the version that the followers lack."""
    old = first_version(SIZE)
    await publish(trainer, old)
    for follower in followers:
        await follower.get("weights")
    new = next_version(old)
    await publish(trainer, new)
    return new


async def wait_half_patched(node):
    await eventually(lambda: any(arrival.reported for arrival in node._parts.fetcher.receiver.patching))


@asynccontextmanager
async def getting(follower, weights):
    """The block runs while a get is in the middle of its patch, and ends when the get has the right bytes."""
    async with trio.open_nursery() as nursery:
        nursery.start_soon(cost_of_get, follower, weights)
        await wait_half_patched(follower)
        yield nursery


async def wait_nothing_left(*nodes):
    await nodes[0].delete("weights")
    await wait_empty(*nodes)
    for node in nodes:
        await eventually(lambda node=node: not len(node._parts.registry.records))


async def saved(node):
    return (await node.statistics()).bytes_saved


def intercept(node, kind, handler):
    """``handler`` answers in the node's place. It is given the real handler, bound to the question, and that."""
    handlers = node._parts.peer_router._handlers
    real = handlers[kind]
    handlers[kind] = lambda peer, message: handler(lambda: real(peer, message), message)


# The holder, and the way to it.


@pytest.mark.parametrize("drains", [False, True])
async def test_a_holder_that_leaves_is_replaced_by_another(halt, drains):
    async with open_cluster(2, secret=SECRET) as (spare, follower), trio.open_nursery() as nursery:
        async with trionode.open_node(peers=[spare.address, follower.address], drain=drains) as trainer:
            new = await one_version_behind(trainer, follower)
            nursery.start_soon(cost_of_get, follower, new)
            await wait_half_patched(follower)
            if not drains:
                await trainer.push("weights", [spare.name])
            else:
                nursery.start_soon(resume_when_draining, trainer, halt)
        await eventually(lambda: not nursery.child_tasks)
        await wait_nothing_left(spare, follower)


async def resume_when_draining(node, halt):
    await eventually(lambda: node._parts.cluster.draining)
    halt.resume()


async def test_a_holder_that_freezes_is_replaced_by_another(halt):
    async with (
        proxied_pair(peer_timeout=1) as (follower, trainer, proxy),
        trionode.open_node(peers=[str(trainer._local_address), str(follower._local_address)]) as spare,
    ):
        new = await one_version_behind(trainer, follower)
        async with getting(follower, new):
            await trainer.push("weights", [spare.name])
            proxy.freeze()


async def test_a_patch_goes_on_over_the_next_link(halt):
    async with proxied_pair() as (follower, trainer, proxy):
        new = await one_version_behind(trainer, follower)
        async with getting(follower, new):
            proxy.cut()
            halt.resume()
        assert await received(follower) < 1.05 * SIZE
        await wait_nothing_left(trainer, follower)


@pytest.mark.parametrize("question", [AskPatch, AskPieces])
async def test_a_holder_that_lives_and_never_answers_still_sends_whole_blocks(question):
    async with open_cluster(2, peer_timeout=0.5) as (trainer, follower):
        new = await one_version_behind(trainer, follower)
        intercept(trainer, question, lambda real, message: trio.sleep_forever())
        with trio.fail_after(20):
            assert await cost_of_get(follower, new) == 1


async def test_a_further_holder_that_never_answers_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(limits, "HEARTBEAT_S", 0.1)
    async with open_cluster(3, peer_timeout=100) as (trainer, other, follower):
        new = await one_version_behind(trainer, follower)
        await trainer.push("weights", [other.name])
        await follower.stat("weights")
        asked = []

        async def answer(real, message):
            asked.append(message)
            return await trio.sleep_forever() if asked[1:] else PatchPlan([], has_base=False)

        for holder in trainer, other:
            intercept(holder, AskPatch, answer)
        with trio.fail_after(20):
            assert await cost_of_get(follower, new) >= 1
        assert len(asked) == 2


async def test_a_piece_that_was_evicted_is_not_searched_for():
    async with open_cluster(2) as (trainer, follower):
        new = await one_version_behind(trainer, follower)
        ref = await follower.lookup("weights")

        async def evict(real, message):
            answer = await real()
            for piece in answer.pieces if message.start else ():
                trainer._parts.store.remove(piece.id)
            return answer

        async def search(*args, **options):
            raise AssertionError("a search waits for every node, even for one that is frozen")

        intercept(trainer, AskPieces, evict)
        follower._parts.holds.survey = search
        with trio.fail_after(20):
            assert np.array_equal(await follower.get(ref), new)
        ref.release()
        await wait_nothing_left(trainer, follower)


# Other calls meanwhile.


@pytest.mark.parametrize("change", ["delete", "replace"])
async def test_a_get_has_its_version_though_the_name_moves_on(halt, change):
    async with open_cluster(2) as (trainer, follower):
        new = await one_version_behind(trainer, follower)
        newer = next_version(new, 2)
        async with getting(follower, new) as nursery:
            if change == "delete":
                await trainer.delete("weights")
            else:
                await publish(trainer, newer)
                nursery.start_soon(cost_of_get, follower, newer)
                await eventually(lambda: len(follower._parts.fetcher.receiver.patching) == 2)
            halt.resume()
        assert await received(follower) < (1.8 if change == "delete" else 1.1) * SIZE
        await publish(trainer, newer)
        await wait_nothing_left(trainer, follower)


async def test_a_patch_that_nobody_can_want_is_not_finished_and_saves_nothing(halt):
    async with open_cluster(2) as (trainer, follower):
        new = await one_version_behind(trainer, follower)
        async with getting(follower, new) as nursery:
            nursery.cancel_scope.cancel()
        await trainer.delete("weights")
        await eventually(lambda: not any(record.holds for record in trainer._parts.registry.records.values()))
        halt.resume()
        await wait_empty(trainer, follower)
        assert halt.pieces == 2
        assert await saved(follower) == 0


async def test_a_get_hurries_the_pieces_of_a_push():
    async with proxied_pair() as (follower, trainer, proxy):
        new = await one_version_behind(trainer, follower)
        ref = await follower.lookup("weights")
        arrivals = follower._parts.fetcher.arrivals
        pulled = trio.Event()

        def freeze_once(real, message):
            if not pulled.is_set():
                proxy.freeze()
                pulled.set()
            return real()

        intercept(trainer, PullSmall, freeze_once)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trainer.push, "weights", [follower.name])
            await pulled.wait()
            assert not any(arrival.urgent for arrival in arrivals.values())
            nursery.start_soon(follower.get, ref)
            await eventually(lambda: arrivals[ref._key].urgent)
            assert len(arrivals) > 1 and all(arrival.urgent for arrival in arrivals.values())
            proxy.thaw()
        assert await cost_of_get(follower, new) == 0


async def test_a_patched_push_is_not_held_up_by_a_later_one():
    async with proxied_pair() as (follower, trainer, proxy):
        new = await one_version_behind(trainer, follower)
        later = await trainer.put(bytes(400 * BLOCK))
        proxy.down.bytes_per_s = 1000 * BLOCK
        store = follower._parts.store
        async with trio.open_nursery() as nursery:
            ref = await trainer.lookup("weights")
            nursery.start_soon(trainer.push, [ref, later], [follower.name])
            await eventually(lambda: ref._key in store.copies)
            assert await received(follower) < 400 * BLOCK
            nursery.cancel_scope.cancel()
        assert np.array_equal(await follower.get("weights"), new)


async def test_a_push_of_many_replaced_objects_takes_few_threads(monkeypatch):
    busy = set()
    counts = []
    estimate = delta.BlockEncoder.estimate

    def counted(encoder):
        busy.add(encoder)
        counts.append(len(busy))
        threading.Event().wait(0.01)
        busy.remove(encoder)
        return estimate(encoder)

    monkeypatch.setattr(delta.BlockEncoder, "estimate", counted)
    async with open_cluster(2) as (trainer, follower):
        names = [f"layer{number}" for number in range(30)]
        old = first_version(BLOCK)
        for weights in old, next_version(old):
            for name in names:
                await publish(trainer, weights, name)
            await trainer.push(names, [follower.name])
        assert await saved(follower) > 0.9 * len(names) * BLOCK
        assert max(counts) <= limits.PATCH_THREADS


@pytest.mark.parametrize("full", ["trainer", "follower"])
async def test_a_put_takes_the_room_of_a_base_that_is_in_use(halt, full):
    async with open_cluster(2, memory=2 * SIZE + SIZE // 2, disk=0) as (trainer, follower):
        new = await one_version_behind(trainer, follower)
        async with getting(follower, new):
            await (trainer if full == "trainer" else follower).put(bytes(SIZE))
        halt.resume()
        await wait_nothing_left(trainer, follower)


@pytest.mark.parametrize("full", ["trainer", "follower"])
async def test_a_store_with_no_room_for_a_piece_does_without_the_patch(full):
    def options(name):
        return {"name": name, "memory": 2 * SIZE if name == full else 8 * SIZE, "disk": 0}

    async with (
        trionode.open_node(**options("trainer")) as trainer,
        trionode.open_node(peers=trainer.address, **options("follower")) as follower,
    ):
        await cost_of_get(follower, await one_version_behind(trainer, follower))
        await wait_nothing_left(trainer, follower)


# A holder that answers wrongly.

BAD_PLANS = {
    "another base": lambda step: [replace(step, base=bytes(16))],
    "another target": lambda step: [replace(step, target=bytes(16))],
    "another size": lambda step: [replace(step, size=limits.OBJECT_BYTES)],
    "steps that do not join": lambda step: [step, step],
    "too many steps": lambda step: [replace(step, target=step.base)] * limits.PATCHES_KEPT + [step],
}


@pytest.mark.parametrize("flaw", [*BAD_PLANS, "unsupported"])
async def test_a_bad_plan_is_not_followed(flaw):
    async def answer(real, message):
        if flaw == "unsupported":
            return Unsupported()
        (step,) = (await real()).steps
        return PatchPlan(BAD_PLANS[flaw](step), has_base=True)

    async with open_cluster(2) as (trainer, follower):
        new = await one_version_behind(trainer, follower)
        intercept(trainer, AskPatch, answer)
        assert await cost_of_get(follower, new) == 1
        await wait_nothing_left(trainer, follower)


def piece_of(index, data):
    """It makes ``data``, and has the checksum of that."""
    record = runs.literal_run(np.frombuffer(data, np.uint8))
    return delta.pack_piece([delta.PatchedBlock(index, checksum(data), record)])


BAD_PIECES = {
    "malformed": b"nonsense",
    "empty": b"",
    "beyond the end": piece_of(SIZE // BLOCK, bytes(BLOCK)),
    "too short a block": piece_of(0, bytes(100)),
    "a block of another object": piece_of(0, bytes(BLOCK)),
    "larger than the object": bytes(2 * SIZE),
}


@pytest.mark.parametrize("flaw", BAD_PIECES)
async def test_an_endless_stream_of_bad_pieces_is_given_up(flaw):
    async with open_cluster(2) as (trainer, follower):
        new = await one_version_behind(trainer, follower)
        registry = trainer._parts.registry
        piece = await trainer._parts.patch_maker._store_piece(BAD_PIECES[flaw])

        async def answer(real, message):
            return Pieces([piece], is_last=False)

        intercept(trainer, AskPieces, answer)
        with registry.pin([registry.learn(piece)]), trio.fail_after(20):
            assert await cost_of_get(follower, new) < 2
        assert await saved(follower) == 0
        await wait_nothing_left(trainer, follower)


async def test_an_object_that_is_offered_as_a_piece_stays_kept():
    async with open_cluster(2) as (trainer, follower):
        new = await one_version_behind(trainer, follower)
        ref = await follower.put(b"")
        registry = follower._parts.registry
        disguised = replace(registry.records[ref._key].descriptor, kind=PIECE_KIND)

        async def answer(real, message):
            return Pieces([disguised], is_last=True)

        intercept(trainer, AskPieces, answer)
        assert await cost_of_get(follower, new) == 1
        assert registry.keeps(ref._key)


def test_skipped_versions_that_were_shuffled_do_not_multiply_the_work():
    class Base:
        size = SIZE
        reads = 0

        def read(self, offset, length):
            self.reads += 1
            assert self.reads < 10_000
            return memoryview(bytes(length))

    count = SIZE // BLOCK
    record = b"".join(runs.copy_run(index * BLOCK, BLOCK // count) for index in range(count))
    source = Base()
    for _ in range(limits.PATCHES_KEPT - 1):
        source = PatchedReader(source, SIZE, [delta.PatchedBlock(index, 0, record) for index in range(count)])
    with pytest.raises(CorruptObjectError):
        source.read(0, 1)
