"""A TCP proxy on loopback that records, and on request cuts, stalls or corrupts, what passes through."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

import trio

from trionode.net.addresses import Address, parse_address


@dataclass
class Direction:
    """One way through the proxy. Offsets count the bytes of all its connections, as ``count`` does."""

    count: int = 0
    recorded: bytearray = field(default_factory=bytearray)
    cut_at: int | None = None
    """Pass this many bytes, then end that connection. Happens once."""
    flip_at: int | None = None
    """Invert the byte at this offset."""
    bytes_per_s: float = math.inf
    _moved: trio.Event = field(default_factory=trio.Event)

    async def wait_for(self, count: int) -> None:
        while self.count < count:
            await self._moved.wait()

    def _pass(self, data: bytearray, record: bool) -> bool:
        """Apply the faults to ``data`` in place, and return whether the connection goes on."""
        cut = self.cut_at is not None and self.cut_at <= self.count + len(data)
        if cut:
            del data[max(self.cut_at - self.count, 0) :]
            self.cut_at = None
        if self.flip_at is not None and 0 <= self.flip_at - self.count < len(data):
            data[self.flip_at - self.count] ^= 0xFF
        if record:
            self.recorded += data
        self.count += len(data)
        self._moved.set()
        self._moved = trio.Event()
        return not cut


class Proxy:
    def __init__(self, target: Address, port: int, record: bool) -> None:
        self.target = target
        self.address = replace(target, host="127.0.0.1", port=port)
        """Dial this, or its ``str``, instead of the target."""
        self.up = Direction()
        """From the dialler to the target."""
        self.down = Direction()
        self.connections = 0
        """How many there have been."""
        self.refusing = False
        """While true, new connections are closed at once."""
        self._record = record
        self._scopes: set[trio.CancelScope] = set()
        self._flowing = trio.Event()
        self._flowing.set()

    def cut(self) -> None:
        """End every open connection."""
        for scope in self._scopes:
            scope.cancel()

    def freeze(self) -> None:
        """Pass nothing, and close nothing, until ``thaw``."""
        if self._flowing.is_set():
            self._flowing = trio.Event()

    def thaw(self) -> None:
        self._flowing.set()

    async def _carry(self, near: trio.SocketStream) -> None:
        self.connections += 1
        if self.refusing:
            return
        with suppress(OSError), trio.CancelScope() as scope:
            self._scopes.add(scope)
            async with (
                await trio.open_tcp_stream(self.target.host, self.target.port) as far,
                trio.open_nursery() as nursery,
            ):
                nursery.start_soon(self._pump, near, far, self.up, scope)
                nursery.start_soon(self._pump, far, near, self.down, scope)
        self._scopes.discard(scope)

    async def _pump(
        self, source: trio.SocketStream, sink: trio.SocketStream, way: Direction, scope: trio.CancelScope
    ) -> None:
        with suppress(trio.BrokenResourceError):
            while True:
                data = bytearray(await source.receive_some(1 << 16))
                await self._flowing.wait()
                if not data:
                    await sink.send_eof()
                    return
                goes_on = way._pass(data, self._record)
                await sink.send_all(data)
                if not goes_on:
                    break
                await trio.sleep(len(data) / way.bytes_per_s)
        await self._flowing.wait()
        scope.cancel()


@asynccontextmanager
async def open_proxy(target: Address | str, *, record: bool = True) -> AsyncIterator[Proxy]:
    """An exception in the block comes out bare."""
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    proxy = Proxy(parse_address(str(target)), listener.socket.getsockname()[1], record)
    failure = None
    async with trio.open_nursery() as nursery:
        await nursery.start(trio.serve_listeners, proxy._carry, [listener])
        try:
            yield proxy
        except Exception as error:
            failure = error
        nursery.cancel_scope.cancel()
    if failure:
        raise failure
