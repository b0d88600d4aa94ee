import gc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trionode import LimitError, ProtocolError, PushError, StoreFullError, limits
from trionode.wire import client_messages, frames, peer_messages, worker_messages
from trionode.wire.messages import Dialect, ErrorReport, Unknown, encode

DIALECTS = [Dialect(module) for module in (peer_messages, client_messages, worker_messages)]


def parse(data, piece_bytes=1000):
    parser = frames.FrameParser(100)
    messages = []
    while data:
        space = parser.space()[:piece_bytes][: len(data)]
        space[:] = data[: len(space)]
        parser.received(len(space))
        data = data[len(space) :]
        while (message := parser.next_frame()) is not None:
            messages.append(bytes(message))
    return messages


@given(st.lists(st.binary(min_size=1, max_size=200)), st.integers(1, 64), st.integers(1, 100))
def test_messages_survive_framing_at_any_frame_size(messages, frame_bytes, piece_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "CONTROL_FRAME_BYTES", frame_bytes)
        assert parse(b"".join(map(frames.frame_message, messages)), piece_bytes) == messages


@given(st.binary(min_size=1, max_size=100), st.data())
def test_any_flipped_bit_is_noticed(message, data):
    framed = bytearray(frames.frame_message(message))
    framed[data.draw(st.integers(0, len(framed) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    with pytest.raises(ProtocolError):
        parse(bytes(framed))


@pytest.mark.parametrize("kind", [frames.CONTROL, frames.FRAGMENT, frames.CHUNK])
def test_a_frame_may_reach_the_limit_and_not_pass_it(kind):
    assert frames.parse_header(frames.pack_header(kind, limits.MiB, 0, 0, 0)).length == limits.MiB
    for length in 0, limits.MiB + 1, 2**32 - 1:
        with pytest.raises(ProtocolError, match="limits"):
            frames.parse_header(frames.pack_header(kind, length, 0, 0, 0))


def test_a_message_may_reach_the_limit_and_not_pass_it(monkeypatch):
    monkeypatch.setattr(limits, "CONTROL_FRAME_BYTES", 10)
    too_long = frames.frame_message(bytes(101))
    monkeypatch.setattr(limits, "MESSAGE_BYTES", 100)
    assert parse(frames.frame_message(bytes(100))) == [bytes(100)]
    with pytest.raises(LimitError):
        frames.frame_message(bytes(101))
    with pytest.raises(ProtocolError):
        parse(too_long)


SAMPLE = encode(7, peer_messages.Pull(1, [(bytes(16), 5)], [(0, 1)], 1, True, False))[frames.HEADER_BYTES :]
mutations = st.tuples(st.integers(0, len(SAMPLE)), st.integers(0, 3), st.binary(max_size=4))


@given(st.binary(max_size=60) | mutations.map(lambda m: SAMPLE[: m[0]] + m[2] + SAMPLE[m[0] + m[1] :]))
def test_any_body_is_a_message_or_a_protocol_error(body):
    for dialect in DIALECTS:
        try:
            call, message = dialect.decode(body)
        except ProtocolError:
            continue
        if not isinstance(message, Unknown):
            assert dialect.decode(encode(call, message)[frames.HEADER_BYTES :]) == (call, message)


def test_the_decoders_can_be_walked_by_the_garbage_collector():
    """Some unions of types make msgspec crash the interpreter here."""
    gc.collect()
    assert DIALECTS[0].decode(SAMPLE)[0] == 7


def test_a_later_version_may_add_fields_to_a_message():
    longer = SAMPLE[:2] + bytes([SAMPLE[2] + 1]) + SAMPLE[3:] + b"\xc0"
    assert DIALECTS[0].decode(longer) == DIALECTS[0].decode(SAMPLE)


def test_errors_keep_their_class_and_their_parts():
    error = ErrorReport.of(PushError({"b": StoreFullError("full")})).exception()
    assert (type(error), type(error.failures["b"]), str(error.failures["b"])) == (
        PushError,
        StoreFullError,
        "full",
    )
    assert type(ErrorReport("Mapping", "not an error class").exception()).__name__ == "TrionodeError"
