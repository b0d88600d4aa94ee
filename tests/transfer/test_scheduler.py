from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from trionode.transfer.scheduler import Outlet, Precedence, Scheduler, SendState


class Channel:
    def __init__(self, log, room):
        self.log, self.room = log, room

    @property
    def has_room(self):
        return self.room > 0

    def send_chunk_nowait(self, chunk, on_room):
        assert self.has_room
        self.room -= 1
        self.log.append(chunk)


class Send:
    """Its chunks are itself, so that a log of chunks says whose each was."""

    def __init__(self, peer, chunks, urgent=False):
        self.peer, self.left = peer, chunks
        self.precedence = Precedence.GET if urgent else Precedence.PUSH
        self.state = SendState.READY
        self.polls = 0

    def poll(self):
        self.polls += 1
        return self.state if self.left else SendState.ENDED

    def take(self):
        assert self.left and self.state is SendState.READY
        self.left -= 1
        return self


class Bench:
    def __init__(self, peers, room=10**9):
        self.scheduler, self.log = Scheduler(), []
        self.outlets = [Outlet(Channel(self.log, room)) for _ in range(peers)]

    def add(self, peer, chunks, *, urgent=False, state=SendState.READY):
        send = Send(peer, chunks, urgent)
        send.state = state
        self.scheduler.add(self.outlets[peer], send)
        return send

    def make_room(self, peer, chunks):
        self.outlets[peer].channel.room += chunks
        self.scheduler.wake(self.outlets[peer])

    def run(self):
        while self.scheduler.step():
            pass


sizes = st.lists(st.integers(1, 6), max_size=6)
queues = st.lists(sizes, min_size=1, max_size=6)


def fill(queued, **options):
    bench = Bench(len(queued), **options)
    return bench, [[bench.add(peer, size) for size in sizes] for peer, sizes in enumerate(queued)]


@given(queues)
def test_no_peer_gets_more_than_a_chunk_ahead_of_one_that_waits(queued):
    bench, _ = fill(queued)
    bench.run()
    served = Counter()
    for send in bench.log:
        served[send.peer] += 1
        waiting = [peer for peer, sizes in enumerate(queued) if served[peer] < sum(sizes)]
        assert all(served[send.peer] <= served[peer] + 1 for peer in waiting)


@given(queues)
def test_each_peers_objects_go_whole_and_in_the_order_asked(queued):
    bench, sends = fill(queued)
    expected = [[send for send in fifo for _ in range(send.left)] for fifo in sends]
    bench.run()
    assert [[send for send in bench.log if send.peer == peer] for peer in range(len(queued))] == expected


@given(sizes, st.integers(0, 20), st.integers(1, 5), st.booleans())
def test_a_get_overtakes_pushes_at_the_next_chunk(pushes, steps, chunks, hurried):
    bench, _ = fill([pushes])
    for _ in range(steps):
        bench.scheduler.step()
    before = len(bench.log)
    get = bench.add(0, chunks, urgent=not hurried)
    bench.scheduler.hurry(bench.outlets[0], get, Precedence.GET)
    bench.run()
    assert bench.log[before : before + chunks] == [get] * chunks
    assert len(bench.log) == sum(pushes) + chunks


@given(
    st.lists(
        st.tuples(st.sampled_from(["push", "get", "room", "step"]), st.integers(0, 3), st.integers(1, 4))
    )
)
def test_every_step_sends_a_chunk_and_none_that_could_go_is_left(events):
    bench, sends = Bench(4, room=0), []
    for event, peer, count in events:
        if event == "room":
            bench.make_room(peer, count)
        elif event == "step":
            bench.scheduler.step()
        else:
            sends.append(bench.add(peer, count, urgent=event == "get"))
    bench.run()
    assert bench.scheduler.steps == bench.scheduler.chunks_sent == len(bench.log)
    assert not any(send.left and bench.outlets[send.peer].channel.has_room for send in sends)


@given(st.integers(1, 200))
def test_a_peer_with_a_full_channel_is_out_of_the_rotation(chunks):
    bench = Bench(2, room=0)
    stalled = bench.add(0, 3)
    polls = stalled.polls
    bench.make_room(1, chunks)
    other = bench.add(1, chunks)
    bench.run()
    assert (bench.log, bench.scheduler.steps, stalled.polls) == ([other] * chunks, chunks, polls)
    bench.make_room(0, 2)
    bench.run()
    assert bench.log[chunks:] == [stalled] * 2


def test_a_starved_relay_steps_aside_and_comes_back_at_the_head():
    bench = Bench(1)
    relay, push = bench.add(0, 2, state=SendState.STARVED), bench.add(0, 2)
    bench.scheduler.step()
    relay.state = SendState.READY
    bench.scheduler.wake(bench.outlets[0], relay)
    bench.run()
    assert bench.log == [push, relay, relay, push]


def test_a_send_that_waits_for_a_disk_keeps_its_place_and_lets_gets_by():
    bench = Bench(1)
    spilled, push, get = (
        bench.add(0, 1, state=SendState.WAITING),
        bench.add(0, 1),
        bench.add(0, 1, urgent=True),
    )
    bench.run()
    spilled.state = SendState.READY
    bench.scheduler.wake(bench.outlets[0], spilled)
    bench.run()
    assert bench.log == [get, spilled, push]
