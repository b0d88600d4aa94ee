"""The allocator, and the leases that keep its ranges from being reused."""

import math
import mmap
import os
import threading
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trionode
from tests.store.support import is_pattern, linux_only, pattern, store_of
from tests.support import KiB, MiB
from tests.support.waiting import eventually, wait_empty
from trionode import limits
from trionode.store import draft
from trionode.store.memory.arena import SLAB_BYTES, Arena, Holes
from trionode.store.memory.mapping import Mapping
from trionode.testing import open_cluster

BUDGET = 16 * MiB


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 40)), max_size=80))
def test_holes_give_the_best_fit_and_merge_again(steps):
    holes, taken, free = Holes(100), [], "." * 100
    for taking, number in steps:
        if taking:
            fitting = [len(run) for run in free.split("#") if len(run) >= number]
            start = holes.take(number)
            assert (start is None) == (not fitting)
            if start is not None:
                assert len(free[start:].partition("#")[0]) == min(fitting)
                free = free[:start] + "#" * number + free[start + number :]
                taken.append((start, number))
        elif taken:
            start, size = taken.pop(number % len(taken))
            holes.give(start, size)
            free = free[:start] + "." * size + free[start + size :]
    for start, size in taken:
        holes.give(start, size)
    assert holes.take(100) == 0


@pytest.mark.parametrize("shared", [True, False])
@given(st.lists(st.tuples(st.sampled_from("aaft"), st.integers(64 * KiB, 7 * MiB)), max_size=30))
def test_extents_never_overlap_pass_the_budget_or_lose_bytes_to_a_trim(shared, steps):
    arena, live = Arena(BUDGET, shared=shared), {}
    for mark, (action, number) in enumerate(steps, 1):
        if action == "a" and (extent := arena.allocate(number, BUDGET)):
            assert extent.offset % mmap.PAGESIZE == 0
            live[mark] = extent
            extent.view()[0] = extent.view()[-1] = mark
        elif action == "f" and live:
            del live[list(live)[number % len(live)]]
        elif action == "t":
            while arena.trim(BUDGET, math.inf):
                pass
        extent = None
        arena.collect(0)
        spans = sorted((it.offset, it.offset + it.size) for it in live.values())
        edges = [0, *(edge for span in spans for edge in span), arena.segment.size]
        assert edges == sorted(edges)
        assert arena.used_bytes == sum(it.size for it in live.values()) <= BUDGET
        assert all(it.view()[0] == it.view()[-1] == key for key, it in live.items())
    live.clear()
    arena.collect(0)
    assert arena.allocate(BUDGET, BUDGET)


@pytest.mark.parametrize(
    "derive",
    [
        lambda array: array[100:200],
        lambda array: array.reshape(2, -1).T,
        lambda array: memoryview(array)[5:],
        lambda array: np.frombuffer(array.data.cast("B")[64:], np.uint8),
    ],
)
async def test_a_lease_follows_whatever_is_made_from_a_view(derive):
    async with trionode.open_node(memory=4 * MiB) as node:
        derived = derive(await node.get(await node.put(pattern(1))))
        for seed in range(2, 10):
            await node.put(pattern(seed))
        assert np.array_equal(derived, derive(pattern(1)))
        assert (await node.statistics()).memory_used == MiB
        del derived
        await wait_empty(node)


async def test_a_view_outlives_its_node():
    async with trionode.open_node() as node:
        view = await node.get(await node.put(pattern(1)))
    assert is_pattern(view, 1)


def resident_bytes(node):
    return os.fstat(store_of(node).arena.segment.fd).st_blocks * 512


@linux_only
async def test_freed_memory_stays_warm_and_is_given_back_once_idle(monkeypatch):
    monkeypatch.setattr(limits, "IDLE_MEMORY_S", math.inf)
    async with trionode.open_node(memory=64 * MiB) as node:
        await node.put(pattern(1, 16 * MiB))
        await wait_empty(node)
        assert resident_bytes(node) >= 16 * MiB
        monkeypatch.setattr(limits, "IDLE_MEMORY_S", 0)
        await eventually(lambda: resident_bytes(node) == 0)


async def replace_and_leave_idle(node):
    """Returns once the pages that are not wanted for the name's next version have been given back."""
    await node.put(pattern(1, 16 * MiB), name="weights")
    other = await node.put(pattern(2, 24 * MiB))
    await node.put(pattern(3, 16 * MiB), name="weights", replace=True)
    other.release()
    await eventually(lambda: store_of(node).memory_used == 16 * MiB)
    await store_of(node).tidy(0)


@linux_only
async def test_room_for_the_next_version_of_a_name_stays_warm_for_a_while(monkeypatch):
    monkeypatch.setattr(limits, "IDLE_MEMORY_S", 0)
    async with trionode.open_node(memory=128 * MiB) as node:
        await replace_and_leave_idle(node)
        assert 32 * MiB <= resident_bytes(node) <= 32 * MiB + SLAB_BYTES
        monkeypatch.setattr(limits, "NEXT_VERSION_S", 0)
        await eventually(lambda: resident_bytes(node) == 16 * MiB)


@linux_only
async def test_no_room_stays_warm_for_a_name_that_is_deleted(monkeypatch):
    monkeypatch.setattr(limits, "IDLE_MEMORY_S", 0)
    async with trionode.open_node(memory=128 * MiB) as node:
        await replace_and_leave_idle(node)
        await node.delete("weights")
        await eventually(lambda: resident_bytes(node) == 0)


def test_warm_pages_give_way_to_the_budget():
    arena = Arena(4 * BUDGET, shared=False)
    arena.allocate(2 * BUDGET, 4 * BUDGET)
    arena.collect(0)
    assert not arena.trim(4 * BUDGET, math.inf, warm_bytes=2 * BUDGET)
    assert arena.trim(BUDGET, math.inf, warm_bytes=2 * BUDGET)


@linux_only
async def test_memory_stays_flat_over_ten_thousand_rounds_with_a_view_held():
    value = pattern(2, 64 * KiB)
    async with trionode.open_node(memory=64 * MiB) as node:
        held = await node.get(await node.put(pattern(1)))
        descriptors = len(os.listdir("/proc/self/fd"))
        for round in range(10_000):
            value[0] = round
            ref = await node.put(value)
            assert (await node.get(ref))[0] == round
            ref.release()
        assert is_pattern(held, 1)
        assert (await node.statistics()).memory_used == MiB
        assert resident_bytes(node) <= SLAB_BYTES
        assert len(os.listdir("/proc/self/fd")) <= descriptors


def take_all_threads(node, stack):
    """As values that are slow to decode could."""
    limiter = store_of(node).run_thread._limiter
    while limiter.available_tokens:
        borrower = object()
        limiter.acquire_on_behalf_of_nowait(borrower)
        stack.callback(limiter.release_on_behalf_of, borrower)


@linux_only
async def test_pages_for_blocks_out_of_order_are_made_in_threads_of_their_own(monkeypatch):
    warm = Mapping.warm
    made = []

    def note_and_warm(mapping, offset, size):
        made.append((size, threading.current_thread() is threading.main_thread()))
        warm(mapping, offset, size)

    data = pattern(1, 16 * MiB)
    async with open_cluster(5) as (origin, *others):
        ref = await origin.put(data)
        monkeypatch.setattr(Mapping, "warm", note_and_warm)
        monkeypatch.setattr(draft, "_WARM_BLOCKS", 2)  # so that a swarm soon runs ahead of the pages
        with ExitStack() as stack:
            for node in others:
                take_all_threads(node, stack)
            await origin.broadcast(ref)
    assert (limits.BLOCK_BYTES, False) in made
    assert not any(on_the_loop for _, on_the_loop in made)
