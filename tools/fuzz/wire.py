"""What arrives on a link."""

import contextlib
from random import Random

import msgspec

from trionode.errors import TrionodeError
from trionode.transfer.blocks import Numbering, runs_of
from trionode.transfer.orders import Order
from trionode.transfer.planner import Pace, Planner
from trionode.wire import client_messages, frames, peer_messages, worker_messages
from trionode.wire.handshake import Handshake, Identity
from trionode.wire.messages import Dialect, ErrorReport, encode
from trionode.wire.objects import Located
from trionode.wire.peer_messages import Has, Pull, Unwant, Want
from trionode.wire.work import Blob, Spec

from .names import DESCRIPTOR, STATE

DIALECTS = [Dialect(module) for module in (peer_messages, client_messages, worker_messages)]
_MOST_BLOCKS = 1000  # A holder checks a pull's sizes against its own copies, so a peer cannot choose them.

_decode_pull = msgspec.msgpack.Decoder(tuple[Pull, list[Want | Unwant | Has]]).decode


def frame(data):
    """Once as it is, and once behind a valid guard, which a fuzzer would never find."""
    size = frames.HEADER_BYTES
    if len(data) >= size:
        with contextlib.suppress(TrionodeError):
            frames.parse_header(data[:size])
        body = data[size:]
        header = frames.pack_header(data[0], int.from_bytes(data[1:5], "little"), 0, 0, frames.checksum(body))
        frames.Assembler().add(frames.parse_header(header), body)


def frame_samples():
    return [frames.frame_message(b"body")]


def message(data):
    for dialect in DIALECTS:
        with contextlib.suppress(TrionodeError):
            found = dialect.decode(data)[1]
            if isinstance(found, ErrorReport):
                found.exception()


def message_samples():
    spec = Spec("f", b"digest", Blob("plain", b"", b"x"), 2, {"cpu": 1.0})
    located = [Located(DESCRIPTOR, ("a",))]
    for sample in (
        peer_messages.Keep(located, {bytes(16): ("b",)}, True, 0),
        peer_messages.Pull(1, [(bytes(16), 1 << 22)], [(0, 2), (3, 4)], 2, True, True),
        peer_messages.Names([STATE], {}),
        peer_messages.Run([peer_messages.JobRequest([bytes(16)], spec, located, 1, True)], {}, False),
        client_messages.Get([bytes(16), ("name",)], True),
        client_messages.Publish(bytes(16), "n", True, "all"),
        ErrorReport("PushError", "text", b"", {"b": ("StoreFullError", "full")}),
    ):
        yield encode(1, sample)[frames.HEADER_BYTES :]


def new_handshake(side):
    return Handshake(side, bytes(16), Identity("node", side, 1), bytes(32), encrypted=False)


def handshake(data):
    for side in "dialler", "listener":
        shake, rest = new_handshake(side), data
        with contextlib.suppress(TrionodeError):
            while shake.peer is None and rest:
                part, rest = rest[: shake.wanted_bytes], rest[shake.wanted_bytes :]
                shake.receive(part)


def handshake_samples():
    return [new_handshake("dialler").take_outgoing()]


def block_sets(data):
    """A pull and what follows it. Only blocks that exist are sent or asked for, and none is sent twice."""
    try:
        pull, later = _decode_pull(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return
    numbering = Numbering([size for _, size in pull.objects])
    if numbering.count > _MOST_BLOCKS:
        return
    order = Order(numbering, pull.order, pull.credit)
    order.make_available(range(numbering.count))
    planner = Planner(bytearray([1]) * numbering.count, numbering.bytes_of, Random(0))
    planner.add_source("peer", Pace())
    sent = []
    for step in later:
        if isinstance(step, Want):
            order.want(step.blocks)
        elif isinstance(step, Unwant):
            order.unwant(step.blocks)
        else:
            for blocks in numbering.ranges(step.blocks):
                planner.offered("peer", blocks)
        for block in planner.choose("peer", now=0.0):
            assert numbering.bytes_of(block) > 0
            planner.arrived("peer", block, now=1.0)
        sent += _send(order, 1)
    sent += _send(order, numbering.count)
    assert order.left == 0
    assert sorted(sent) == [block for blocks in numbering.ranges(runs_of(sent)) for block in blocks]


def _send(order, most):
    for _ in range(most):
        block = order.peek()
        if block is not None:
            order.take(block)
            yield block


def block_set_samples():
    pull = Pull(1, [(bytes(16), 5 << 20), (bytes(16), 70_000)], [(0, 2), (3, 6)], 2, True, True)
    later = [Has(1, [(0, 1), (2, 5)]), Want(1, [2, 5]), Unwant(1, [(3, 4)]), Want(1, [0])]
    return [msgspec.msgpack.encode((pull, later))]
