import hmac
import os
from contextlib import suppress

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trionode import limits
from trionode.errors import AuthenticationError, ProtocolError
from trionode.wire.handshake import MAGIC, Handshake, Identity, diagnose, refuse_transport

KEY = b"k" * 16
PREAMBLE = MAGIC + b"\x00\x02"
DIALLER = Identity("client", "dialler é", 2**64 - 1)
LISTENER = Identity("node", "listener", 0)


def dialler(key=KEY, *, encrypted=False, identity=DIALLER, nonce=None):
    return Handshake("dialler", key, identity, nonce or os.urandom(32), encrypted=encrypted)


def listener(nonce=None):
    return Handshake("listener", KEY, LISTENER, nonce or os.urandom(32), encrypted=False)


def feed(side, data, step=4096):
    """Give ``side`` what it wants of ``data``, and return the rest."""
    while data and side.wanted_bytes:
        size = min(step, side.wanted_bytes)
        side.receive(data[:size])
        data = data[size:]
    return data


def converse(a, b, *, step=4096, tamper=lambda turn, data: data):
    """Returns the four turns."""
    turns = []
    for turn, (speaker, hearer) in enumerate([(a, b), (b, a)] * 2):
        turns.append(speaker.take_outgoing())
        feed(hearer, tamper(turn, turns[-1]), step)
    return turns


def framed(*fields):
    body = msgpack.packb(fields)
    return len(body).to_bytes(2) + body


@pytest.mark.parametrize("step", [1, 7, 4096])
def test_each_side_learns_the_other(step):
    a, b = dialler(), listener()
    assert KEY not in b"".join(converse(a, b, step=step))
    assert (a.peer, b.peer) == (LISTENER, DIALLER)


def test_the_bytes_on_the_wire():
    first = ("hello", "client", DIALLER.name, 2**64 - 1, b"a" * 32, [])
    second = ("hello", "node", "listener", 0, b"b" * 32, [])

    def proof(side):
        claim = PREAMBLE + msgpack.packb((side, False, framed(*first), framed(*second)))
        return framed("proof", hmac.digest(KEY, claim, "sha256"))

    assert converse(dialler(nonce=b"a" * 32), listener(nonce=b"b" * 32)) == [
        b"trionode\r\n\r\n\x00\x02" + framed(*first),
        b"trionode\r\n\r\n\x00\x02" + framed(*second),
        proof("dialler"),
        proof("listener"),
    ]


def test_a_later_release_states_its_features_and_may_say_more():
    hello = framed("hello", "node", "later", 1, bytes(32), ["teleport"], {"from": "the future"})
    b = listener()
    feed(b, PREAMBLE + hello)
    claim = PREAMBLE + msgpack.packb(("dialler", False, hello, b.take_outgoing().removeprefix(PREAMBLE)))
    feed(b, framed("proof", hmac.digest(KEY, claim, "sha256")))
    assert b.peer == Identity("node", "later", 1, frozenset({"teleport"}))


def test_it_wants_nothing_past_its_own_bytes():
    a, b = dialler(), listener()
    feed(b, a.take_outgoing())
    feed(a, b.take_outgoing())
    assert feed(b, a.take_outgoing() + b"frames") == b"frames"
    assert feed(a, b.take_outgoing() + b"frames") == b"frames"
    assert a.peer and b.peer


@pytest.mark.parametrize("options", [{"key": b"x" * 16}, {"encrypted": True}])
def test_a_dialler_that_differs_is_refused_and_gets_no_proof(options):
    a, b = dialler(**options), listener()
    with pytest.raises(AuthenticationError):
        converse(a, b)
    refusal = b.take_outgoing()
    assert refusal == framed("refusal", "secret")
    with pytest.raises(AuthenticationError):
        feed(a, refusal)
    assert a.peer is b.peer is None


def test_a_reflected_handshake_fails():
    a = dialler()
    with pytest.raises(AuthenticationError):
        converse(a, a)


@pytest.mark.parametrize(("victim", "start"), [(listener, 0), (dialler, 1)])
def test_a_replayed_handshake_fails(victim, start):
    turns = converse(dialler(), listener())
    with pytest.raises(AuthenticationError):
        feed(victim(), b"".join(turns[start::2]))


def test_no_byte_can_be_changed_on_the_way():
    for target, original in enumerate(converse(dialler(), listener())):
        for index in range(len(original)):

            def flip(turn, data, target=target, index=index):
                if turn != target:
                    return data
                return data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]

            a, b = dialler(), listener()
            with suppress(AuthenticationError, ProtocolError):
                converse(a, b, tamper=flip)
            assert a.peer is None
            assert b.peer is None or target == 3


def test_another_version_is_named_and_told_ours():
    b = listener()
    with pytest.raises(ProtocolError, match="version 1, and this side version 2"):
        feed(b, MAGIC + b"\x00\x01")
    assert b.take_outgoing() == PREAMBLE


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"x", "not trionode"),
        (PREAMBLE + (limits.HANDSHAKE_FRAME_BYTES + 1).to_bytes(2), "too long"),
        (PREAMBLE + b"\x00\x00", "malformed"),
        (PREAMBLE + framed("hello", "king", "", 1, bytes(32), []), "malformed"),
        (PREAMBLE + framed("hello", "node", "", 1, b"short", []), "malformed"),
        (PREAMBLE + framed("hello", "node", "é" * 65, 1, bytes(32), []), "name is longer"),
        (PREAMBLE + framed("proof", bytes(32)), "out of order"),
        (PREAMBLE + framed("refusal", "secret"), "out of order"),
    ],
)
def test_bad_openings_fail_without_waiting_for_more(data, words):
    with pytest.raises(ProtocolError, match=words):
        feed(listener(), data)


def test_a_refused_transport_is_understood_by_any_dialler():
    assert diagnose(refuse_transport("ws")).expected == "ws"


def test_a_later_release_may_refuse_for_a_reason_of_its_own():
    with pytest.raises(ProtocolError, match=r"later release.*'quic'.*upgrade"):
        feed(dialler(), PREAMBLE + framed("refusal", "quic"))


FIELDS = st.sampled_from(
    ["hello", "proof", "refusal", "node", "secret", "tls", bytes(32), 1, -1, None, [], {}]
)
MESSAGES = st.lists(FIELDS | st.text(max_size=5), max_size=6).map(lambda fields: framed(*fields))
RAW = st.binary(max_size=40).map(lambda body: len(body).to_bytes(2) + body)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.sampled_from([dialler, listener]),
    st.sampled_from([b"", PREAMBLE, PREAMBLE + framed("hello", "node", "n", 1, bytes(32), [])]),
    st.binary() | MESSAGES | RAW,
    st.integers(1, 50),
)
def test_any_input_waits_or_raises_our_own_error(make, opening, rest, step):
    side = make()
    with suppress(AuthenticationError, ProtocolError):
        feed(side, opening + rest, step)
    assert side.peer is None
    assert side.wanted_bytes <= limits.HANDSHAKE_FRAME_BYTES
    assert isinstance(diagnose(opening + rest), ProtocolError)
