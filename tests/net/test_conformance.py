"""What every transport owes a link, in both directions."""

import random
from contextlib import ExitStack

import pytest
import trio
import trio.testing

from tests.net.gates import receive_exactly, receive_rest, require_ipv6, start_server
from tests.support.nginx import run_nginx

BULK = random.Random(0).randbytes((6 << 20) + 13)  # more than the socket buffers hold

# The listener's address, both sides' tls=, and which of nginx's addresses is dialled.
TRANSPORTS = {
    "tcp": ("127.0.0.1:0", False, None),
    "tcp6": ("[::1]:0", False, None),
    "tls": ("127.0.0.1:0", True, None),
    "ws": ("ws://127.0.0.1:0", False, None),
    "tls-in-ws": ("ws://127.0.0.1:0", True, None),
    "wss": ("wss://127.0.0.1:0", False, None),
    "nginx-ws": ("ws://127.0.0.1:0", False, "ws"),
    "nginx-wss": ("ws://127.0.0.1:0", False, "wss"),
    "nginx-tls-in-wss": ("ws://127.0.0.1:0", True, "wss"),
}


@pytest.fixture(params=TRANSPORTS)
async def pair(request, nursery, tmp_path, monkeypatch):
    url, tls, front = TRANSPORTS[request.param]
    if "::" in url:
        require_ipv6()
    server = await start_server(nursery, url, tls=tls)
    with ExitStack() as stack:
        address = None
        if front:
            nginx = stack.enter_context(run_nginx(server.address, tmp_path))
            monkeypatch.setenv("SSL_CERT_FILE", str(nginx.authority_file))
            address = getattr(nginx, front)
        near, far = await server.link(address, tls=tls)
        stack.callback(near.close)
        yield near, far


@pytest.fixture(params=["dialler", "listener"])
async def ends(request, pair):
    return pair if request.param == "dialler" else pair[::-1]


async def test_bulk_crosses_both_ways_at_once(pair):
    async def expect(stream):
        assert await receive_exactly(stream, 4 + len(BULK)) == b"head" + BULK

    async with trio.open_nursery() as nursery:
        for stream in pair:
            assert stream.remote_host in ("127.0.0.1", "::1")
            nursery.start_soon(stream.send_buffers, [b"head", memoryview(BULK)])
            nursery.start_soon(expect, stream)


async def test_any_mix_of_buffers_arrives_in_order_through_small_reads(pair, nursery):
    a, b = pair
    buffers = [BULK[start : start + start % 7] for start in range(5000)]  # some empty; more than IOV_MAX

    async def send():
        for batch in ([], [b""], buffers):
            await a.send_buffers(batch)
        await a.send_buffers([b"tail"[a.send_nowait(b"tail") :]])

    nursery.start_soon(send)
    expected = b"".join(buffers) + b"tail"
    assert b"".join([await receive_exactly(b, 1) for _ in expected]) == expected


async def test_send_file_sends_the_header_and_the_range(pair, nursery, tmp_path):
    a, b = pair
    (tmp_path / "file").write_bytes(BULK)
    part = memoryview(BULK)[1001 : 1 << 20]

    async def send():
        with open(tmp_path / "file", "rb") as file:
            await a.send_file(b"one", part, file.fileno(), 1001)
            await a.send_file(b"two", part[:0], file.fileno(), 0)

    nursery.start_soon(send)
    assert await receive_exactly(b, len(part) + 6) == b"one" + part + b"two"


async def test_what_was_sent_arrives_after_a_close(ends):
    a, b = ends
    await a.send_buffers([BULK[:20_000]])
    a.close()
    assert await receive_exactly(b, 20_000) == BULK[:20_000]
    assert await b.receive_into(memoryview(bytearray(1))) == 0


async def test_a_cancelled_receive_loses_nothing(pair):
    a, b = pair
    async with trio.open_nursery() as nursery:
        nursery.start_soon(receive_exactly, b, 1)
        await trio.testing.wait_all_tasks_blocked()
        nursery.cancel_scope.cancel()
    await a.send_buffers([b"later"])
    assert await receive_exactly(b, 5) == b"later"


async def test_a_sender_waits_for_its_reader_and_close_wakes_both_tasks(pair):
    a, _ = pair

    async def send():
        with pytest.raises(OSError):
            for _ in range(50):  # only unbounded buffering could take all this
                await a.send_buffers([BULK])

    async def receive():
        with pytest.raises(OSError):
            await a.receive_into(memoryview(bytearray(1)))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(send)
        nursery.start_soon(receive)
        await trio.testing.wait_all_tasks_blocked()
        a.close()
    a.close()
    await send()
    await receive()
    assert a.send_nowait(b"x") == 0


async def test_sending_to_a_closed_end_fails(ends):
    a, b = ends
    b.close()
    assert await receive_rest(a) == b""
    with pytest.raises(OSError):
        while True:
            await a.send_buffers([BULK])
