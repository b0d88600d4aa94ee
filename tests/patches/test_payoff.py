"""Patches are offered only where they make nothing slower."""

import pytest

from trionode.patches.payoff import expected_rate, pays
from trionode.wire.peer_messages import PatchStep

MODEL = 164_000_000
SLOW = 50_000_000
LOOPBACK = expected_rate(0, is_loopback=True)


def step(share, changed=1.0, size=MODEL):
    return PatchStep(bytes(16), bytes(16), size, share, changed)


@pytest.mark.parametrize(
    ("steps", "rate", "expected"),
    [
        ([step(0.013)], SLOW, True),
        ([step(0.4)], SLOW, True),
        ([step(1.0)], SLOW, False),
        ([step(0.4)] * 3, SLOW, False),
        ([step(0.013)] * 8, SLOW, True),
        ([step(0.013)], LOOPBACK, False),
        ([step(0.4)], 1_250_000_000, False),
        ([step(0.0, changed=0.01)], LOOPBACK, True),
        ([step(0.013, size=16_000_000)], LOOPBACK, True),
    ],
)
def test_what_pays(steps, rate, expected):
    assert pays(steps, rate) == expected


def test_a_slow_loopback_is_taken_for_a_tunnel():
    assert expected_rate(5e6, is_loopback=True) == 5e6
    assert expected_rate(9e8, is_loopback=True) == LOOPBACK
    assert expected_rate(9e8, is_loopback=False) == 9e8
