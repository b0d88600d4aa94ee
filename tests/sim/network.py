"""An in-memory network with TCP's manners: ordered bytes, bounded buffers, delay, and fairly shared links."""

import itertools
import math
from collections import Counter, deque
from dataclasses import dataclass, replace

import trio

from trionode.net.stream import closed_error

from .links import Flow, Link, Traffic

FIRST_KERNEL_PORT = 40000


class Network:
    def __init__(self, *, delay_s, rate, buffer_bytes, unsent_bytes=math.inf, chunk_weight=1):
        """``rate`` is in bytes a second, each way. A chunk's byte counts as ``chunk_weight`` bytes everywhere.

        A connection holds ``buffer_bytes`` between its writer and its reader. Its writer also waits while more
        than ``unsent_bytes`` have yet to leave, as with ``TCP_NOTSENT_LOWAT``.
        """
        self.delay_s = delay_s
        self.rate = rate
        self.buffer_bytes = buffer_bytes
        self.unsent_bytes = unsent_bytes
        self.chunk_weight = chunk_weight
        self.rates = {}  # by host, where it is not `rate`; set before the host's first connection
        self.extra_delay_s = {}  # by host, for what it sends
        self.traffic = Traffic()
        self.listeners = {}  # by (host, port)
        self.dialled = []  # every address, in order
        self.pipes = {}  # those whose reader is open
        self.blocked = Counter()  # (from, to): what is sent waits, as if TCP kept retransmitting it
        self.rejected = Counter()  # (from, to): a firewall refuses dials
        self.sent_bytes = Counter()  # by host
        self.chunk_bytes = Counter()  # the part of that which is the bodies of chunks
        self.writes = 0
        self.written = trio.lowlevel.ParkingLot()
        self.lifetime = lambda route: math.inf  # how many bytes a new pipe carries before it is reset
        self._links = {}

    def free_port(self, host):
        """The lowest, so that a port which was just left is given out again."""
        return next(port for port in itertools.count(FIRST_KERNEL_PORT) if (host, port) not in self.listeners)

    def is_cut(self, route):
        """Whether a packet or its acknowledgement would be dropped."""
        return route in self.blocked or route[::-1] in self.blocked

    def link(self, host, direction):
        if (host, direction) not in self._links:
            self._links[host, direction] = Link(self.rates.get(host, self.rate))
        return self._links[host, direction]

    def block(self, routes):
        self.blocked.update(routes)

    def unblock(self, routes):
        self.blocked -= Counter(routes)
        for pipe in self.pipes:
            pipe.wake()
            if not self.is_cut(pipe.route):
                pipe.back.unacknowledged_since = None


@dataclass(slots=True)
class Segment:
    """Bytes that reach the reader together. An empty one is the end of the stream."""

    data: bytearray
    weight: int = 1
    arrives: float = math.inf  # known once it has been sent

    @property
    def size(self):
        return len(self.data) * self.weight


class Pipe:
    """One direction of a connection."""

    def __init__(self, network, source, target):
        self.network, self.route = network, (source, target)
        self.back = None
        self.stalled_until = 0.0
        self.unacknowledged_since = None
        self.reset_after, self.flip_after = network.lifetime(self.route), math.inf  # bytes from now
        self.ended = False  # its reader gets the end of the stream, after what is on the way
        self.room = trio.lowlevel.ParkingLot()
        self._segments = deque()
        self._flow = Flow(network.link(source, "up"), network.link(target, "down"), self._on_sent)
        self._size = 0
        self._unsent = 0
        self._waiting = None
        network.pipes[self] = None

    @property
    def backed_up(self):
        return self._unsent > self.network.unsent_bytes and not self.ended

    def write(self, data, *, is_chunk=False):
        """Takes what fits, and returns its length."""
        if self.unacknowledged_since is None and self.network.is_cut(self.route):
            self.unacknowledged_since = trio.current_time()
        if self.ended:
            return len(data)
        weight = self.network.chunk_weight if is_chunk else 1
        room = 0 if self.backed_up else (self.network.buffer_bytes - self._size) // weight
        count = min(len(data), room, self.reset_after)
        if count:
            part = bytearray(data[:count])
            if self.flip_after < count:
                part[self.flip_after] ^= 0x10
                self.flip_after = math.inf
            self.flip_after -= count
            self.reset_after -= count
            self._send(part, weight)
            self.network.sent_bytes[self.route[0]] += count * weight
            if is_chunk:
                self.network.chunk_bytes[self.route[0]] += count * weight
            self.network.writes += 1
            self.network.written.unpark_all()
        if not self.reset_after:
            self.end()
            self.back.end()
        return count

    def _send(self, data, weight):
        size = len(data) * weight
        self._size += size
        self._unsent += size
        parts = [data]
        if size > self.network.unsent_bytes:
            # The writer may go on once the first part has left.
            tail = self.network.unsent_bytes // weight
            parts = [data[:-tail], data[-tail:]]
        for part in parts:
            segment = Segment(part, weight)
            self._segments.append(segment)
            self.network.traffic.send(self._flow, segment)

    def _on_sent(self, segment, time):
        segment.arrives = time + self.network.delay_s + self.network.extra_delay_s.get(self.route[0], 0)
        was_backed_up = self.backed_up
        self._unsent -= segment.size
        if was_backed_up and not self.backed_up:
            self.room.unpark_all()
        self.wake()

    def end(self):
        if not self.ended:
            self.ended = True
            self._segments.append(Segment(bytearray(), arrives=trio.current_time() + self.network.delay_s))
            self.room.unpark_all()
            self.wake()

    def abandon(self):
        """Its reader has closed."""
        del self.network.pipes[self]
        self.network.traffic.drop(self._flow)
        self.end()
        if self._waiting is not None:
            self._waiting.cancel()

    def _ready_at(self):
        if not self._segments or self.route in self.network.blocked:
            return math.inf
        return max(self._segments[0].arrives, self.stalled_until)

    def wake(self):
        if self._waiting is not None:
            self._waiting.deadline = self._ready_at()

    async def read_into(self, buffer):
        while self in self.network.pipes and (ready_at := self._ready_at()) > trio.current_time():
            self._waiting = trio.CancelScope(deadline=ready_at)
            with self._waiting:
                await trio.sleep_forever()
            self._waiting = None
        if self not in self.network.pipes:
            raise closed_error()
        done, segments, now = 0, self._segments, trio.current_time()
        while segments and done < len(buffer) and segments[0].arrives <= now and segments[0].data:
            part = segments[0].data
            count = min(len(part), len(buffer) - done)
            buffer[done : done + count] = part[:count]
            done += count
            self._size -= count * segments[0].weight
            del part[:count]
            if not part:
                segments.popleft()
        self.room.unpark_all()
        return done


class Stream:
    def __init__(self, outgoing, incoming):
        self.remote_host = outgoing.route[1]
        self._out, self._in = outgoing, incoming
        self._closed = False

    @classmethod
    def pair(cls, network, here, there):
        out, back = Pipe(network, here, there), Pipe(network, there, here)
        out.back, back.back = back, out
        return cls(out, back), cls(back, out)

    async def send_buffers(self, buffers):
        for index, buffer in enumerate(buffers):
            done = 0
            while True:
                if self._closed:
                    raise closed_error()
                done += self._out.write(buffer[done:], is_chunk=index > 0)  # after its header
                if done == len(buffer) and not self._out.backed_up:
                    break
                if not self._out.ended:
                    await self._out.room.park()

    async def send_file(self, header, view, fd, offset):
        await self.send_buffers([header, view])

    def send_nowait(self, data):
        return 0 if self._closed else self._out.write(data)

    async def gather(self, count):
        pass

    async def receive_into(self, buffer):
        return await self._in.read_into(buffer)

    def unacknowledged_s(self):
        """The other kernel acknowledges for a process that is paused or not reading."""
        since = self._out.unacknowledged_since
        return 0.0 if since is None else trio.current_time() - since

    def close(self):
        if not self._closed:
            self._closed = True
            self._out.end()
            self._in.abandon()


class Listener:
    def __init__(self, network, address):
        self.address = address
        self.backlog = deque()
        self.arrived = trio.lowlevel.ParkingLot()
        self._listeners = network.listeners
        self._key = address.host, address.port
        self._listeners[self._key] = self

    async def accept(self):
        while self._listeners.get(self._key) is self:
            if self.backlog:
                return self.backlog.popleft()
            await self.arrived.park()
        raise closed_error()

    def close(self):
        if self._listeners.get(self._key) is self:
            del self._listeners[self._key]
            self.arrived.unpark_all()
            while self.backlog:
                self.backlog.popleft().close()


class Interface:
    """The network as one process sees it."""

    def __init__(self, network, host):
        self._network, self._host = network, host
        self._sockets = []
        self._dead = False

    async def connect(self, address):
        network = self._network
        route = self._host, address.host
        if not self._dead:
            network.dialled.append(address)
        await trio.sleep(network.delay_s)
        while self._dead or network.is_cut(route):
            await trio.sleep(1)  # the next SYN
        listener = network.listeners.get((address.host, address.port))
        if listener is None or route in network.rejected:
            await trio.sleep(network.delay_s)
            raise ConnectionRefusedError
        ours, theirs = Stream.pair(network, self._host, address.host)
        self._sockets.append(ours)
        listener.owner._sockets.append(theirs)
        listener.backlog.append(theirs)
        listener.arrived.unpark_all()
        return ours

    async def listen(self, address):
        port = address.port or self._network.free_port(address.host)
        listener = Listener(self._network, replace(address, port=port))
        listener.owner = self
        self._sockets.append(listener)
        if self._dead:
            listener.close()
        return listener

    def kill(self):
        """The process is gone, and the kernel closes its sockets."""
        self._dead = True
        while self._sockets:
            self._sockets.pop().close()
