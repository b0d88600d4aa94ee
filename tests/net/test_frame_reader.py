import random

import pytest
import trio

from trionode import limits
from trionode.net.frame_reader import FrameReader
from trionode.wire import frames

BLOCK = random.Random(0).randbytes(limits.BLOCK_BYTES)
WANTED, UNWANTED = 1, 2


def chunk(data, token=WANTED):
    return frames.pack_header(frames.CHUNK, len(data), token, 0, frames.checksum(data)) + data


class Feed:
    """Both sides of a reader: a stream that never has to wait, and a sink."""

    def __init__(self, *parts, most=None):
        self.left, self.most = memoryview(b"".join(parts)), most
        self.reads, self.got = 0, []

    async def gather(self, count):
        pass

    async def receive_into(self, buffer):
        self.reads += 1
        count = len(self.left[: len(buffer)][: self.most])
        buffer[:count], self.left = self.left[:count], self.left[count:]
        return count

    def place(self, offset, length):
        return memoryview(bytearray(length))

    async def make_pages(self):
        pass

    def accept(self, data, checksum=None):
        self.got.append(bytes(data))

    def reject(self):
        self.got.append("rejected")

    async def read(self):
        reader = self.reader = FrameReader(self, self.accept, lambda: None)
        assert [reader.new_token(), reader.new_token()] == [WANTED, UNWANTED]
        reader.sinks[WANTED] = self
        with pytest.raises(ConnectionResetError):
            await reader.run()


@pytest.mark.parametrize("most", [None, 100_003, 997])
async def test_frames_of_any_kind_may_follow_a_block(most):
    others = [chunk(b"short"), frames.frame_message(b"message"), chunk(BLOCK, UNWANTED), chunk(BLOCK[1:])]
    feed = Feed(*(chunk(BLOCK) + other for other in others), most=most)
    await feed.read()
    assert feed.got == [BLOCK, b"short", BLOCK, b"message", BLOCK, BLOCK, BLOCK[1:]]


@pytest.mark.parametrize("rest", [chunk(BLOCK, UNWANTED), chunk(b"short") * 1000], ids=["skipped", "short"])
async def test_what_follows_a_block_is_still_read_in_bulk(rest):
    feed = Feed(chunk(BLOCK), rest)
    await feed.read()
    assert feed.reads < 30


@pytest.mark.parametrize("at", [-len(BLOCK), -len(BLOCK) * 3 // 4, -1])
@pytest.mark.parametrize("before", [b"", chunk(BLOCK)], ids=["first", "second"])
async def test_damage_anywhere_in_a_block_is_caught(before, at):
    damaged = bytearray(chunk(BLOCK))
    damaged[at] ^= 1
    feed = Feed(before, damaged, chunk(BLOCK), frames.frame_message(b"message"))
    await feed.read()
    assert feed.got == [BLOCK] * bool(before) + ["rejected", b"message"]


async def test_a_sender_that_never_pauses_lets_other_tasks_run(nursery):
    feed, seen = Feed(chunk(BLOCK) * 24), set()
    nursery.start_soon(feed.read)
    while len(feed.got) < 24:
        seen.add(len(feed.got))
        await trio.lowlevel.checkpoint()
    assert len(seen) >= 3


async def test_a_place_that_is_given_up_while_its_pages_are_made_is_not_written():
    place = bytearray(len(BLOCK))

    class GivesUp(Feed):
        def place(self, offset, length):
            return memoryview(place)

        async def make_pages(self):
            self.reader.forget(WANTED)

    feed = GivesUp(chunk(BLOCK), frames.frame_message(b"message"))
    await feed.read()
    assert place == bytes(len(BLOCK))
    assert feed.got == [b"message"]
