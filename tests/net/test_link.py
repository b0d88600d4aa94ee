"""Callers that outrun a link wait their turn, and neither side's memory grows."""

import socket
from contextlib import asynccontextmanager

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from tests.support import KiB, MiB
from tests.support.waiting import eventually
from trionode import LimitError, limits
from trionode.host.interface import DIALECT
from trionode.net.frame_writer import Chunk
from trionode.net.link import Link, LinkLostError
from trionode.net.transports.tcp_stream import TcpStream
from trionode.wire import frames
from trionode.wire.client_messages import Hello, Printed

BULK = "x" * 60_000


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(limits, "BUSY_BYTES", 256 * KiB)
    monkeypatch.setattr(limits, "CALLS_AHEAD", 16)
    monkeypatch.setattr(limits, "BACKLOG_BYTES", 2 * MiB)


class Side:
    """Answers with bulk: at once, or when ``release`` is set if the label says "later"."""

    def __init__(self, sock):
        self.link = Link(TcpStream(sock, "127.0.0.1"), DIALECT, self.handle, "the other side")
        self.heard = []
        self.release = trio.Event()

    def handle(self, message):
        if isinstance(message, Printed):
            return self.heard.append(message.output)
        self.heard.append(message.label[:8])
        return self.later() if message.label == "later" else Printed(BULK)

    async def later(self):
        await self.release.wait()
        return Printed(BULK)

    async def ask(self, label):
        assert (await self.link.call(Hello(label), Printed)).output == BULK


@asynccontextmanager
async def linked(*, second_runs=True):
    first, second = map(Side, socket.socketpair())
    with trio.fail_after(60):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(first.link.run)
            if second_runs:
                nursery.start_soon(second.link.run)
            yield first, second, nursery
            nursery.cancel_scope.cancel()
    second.link.stream.close()


async def flood(side, label, count):
    async with trio.open_nursery() as nursery:
        for _ in range(count):
            nursery.start_soon(side.ask, label)


async def fill_window(side, nursery):
    nursery.start_soon(flood, side, "filler", limits.CALLS_AHEAD)
    await wait_all_tasks_blocked()


@pytest.mark.parametrize("label", ["short", BULK], ids=["short questions", "bulky questions"])
async def test_two_that_flood_each_other_both_finish(label):
    async with linked() as (first, second, _), trio.open_nursery() as nursery:
        nursery.start_soon(flood, first, label, 500)
        nursery.start_soon(flood, second, label, 500)
    assert len(first.heard) == len(second.heard) == 500


async def test_calls_that_wait_leave_room_for_others_and_may_all_end_at_once():
    async with linked() as (first, second, _), trio.open_nursery() as nursery:
        nursery.start_soon(flood, first, "later", 500)
        await eventually(lambda: len(second.heard) == 500)
        await first.ask("prompt")
        second.release.set()


async def test_calls_keep_their_order_and_a_cancelled_one_is_never_sent():
    async with linked(second_runs=False) as (first, second, nursery):
        await fill_window(first, nursery)
        for number in range(40):
            nursery.start_soon(first.ask, str(number))
            await wait_all_tasks_blocked()
            async with trio.open_nursery() as impatient:
                impatient.start_soon(first.ask, "never")
                await wait_all_tasks_blocked()
                impatient.cancel_scope.cancel()
            first.link.send_after_calls(Printed(f"after {number}"), with_next=False)
        first.link.send(Printed("heartbeat"))
        nursery.start_soon(second.link.run)
        await first.ask("last")
    in_line = [text for number in range(40) for text in (str(number), f"after {number}")]
    assert second.heard[limits.CALLS_AHEAD :] == ["heartbeat", *in_line, "last"]


async def test_a_call_that_cannot_be_sent_fails_alone_when_its_turn_comes(monkeypatch):
    monkeypatch.setattr(limits, "MESSAGE_BYTES", MiB)
    async with linked(second_runs=False) as (first, second, nursery):
        await fill_window(first, nursery)
        nursery.start_soon(second.link.run)
        with pytest.raises(LimitError, match="split it"):
            await first.ask(BULK * 40)
        await first.ask("next")


async def test_those_in_line_learn_that_the_link_is_lost():
    async def ask(side):
        with pytest.raises(LinkLostError):
            await side.ask("lost")

    async with linked(second_runs=False) as (first, second, _), trio.open_nursery() as nursery:
        for _ in range(3 * limits.CALLS_AHEAD):
            nursery.start_soon(ask, first)
        await wait_all_tasks_blocked()
        second.link.stream.close()


async def test_calls_that_wait_are_refused_past_their_limit(monkeypatch):
    monkeypatch.setattr(limits, "OPEN_CALLS_BYTES", 42 * KiB)
    async with linked() as (first, second, _):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(flood, first, "later", 10)
            await eventually(lambda: len(second.heard) == 10)
            with pytest.raises(LimitError, match="fewer at once"):
                await first.ask("later")
            second.release.set()
        await flood(first, "later", 10)


async def test_a_flood_of_messages_does_not_starve_chunks():
    class Sink:
        def place(self, offset, length):
            return memoryview(bytearray(length))

        async def make_pages(self):
            pass

        def accept(self, data, checksum):
            second.heard.append("chunk")

        def end(self, ending):
            pass

    async with linked() as (first, second, _):
        first.link.writer._backlog_limit = 100 * MiB
        second.link.reader.sinks[1] = Sink()
        for _ in range(100):
            first.link.send(Printed(BULK))
        first.link.writer.send_chunk_nowait(Chunk(1, 0, b"data", frames.checksum(b"data")), lambda: None)
        await eventually(lambda: len(second.heard) == 101)
    assert second.heard.index("chunk") < 50
