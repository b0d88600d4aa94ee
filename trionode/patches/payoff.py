"""Decides whether patches would bring an object sooner than its whole blocks. No I/O.

The costs are fixed, and not measured as it runs, so that the same case is always decided the same way. They are
those of making and applying together, on a current server core.
"""

from collections.abc import Sequence

from ..wire.peer_messages import PatchStep

_UNCHANGED_S = 0.25e-9  # For each byte of a target.
_CHANGED_S = 0.75e-9  # More, for each byte of a block that differs.
_DENSE_S = 2e-9  # More again, for each byte of the patch.
_UNNOTICED_S = 0.05  # A delay this short is worth the bytes that it saves.
_LARGEST_SHARE = 0.8  # Patches that save less than the rest are not worth their room.

_USUAL_RATE = 125_000_000  # Bytes a second, until a link has been measured: 1 Gbit/s.
_LOOPBACK_RATE = 3_000_000_000
_TUNNEL_RATE = 250_000_000  # Loopback that is slower than this leads to another machine.


def expected_rate(measured: float, *, is_loopback: bool) -> int:
    """How fast whole blocks would come. ``measured`` is 0 if too few have."""
    if is_loopback and not 0 < measured < _TUNNEL_RATE:
        return _LOOPBACK_RATE  # Whatever held it back, such as new pages, would hold back a patch too.
    return int(measured) or _USUAL_RATE


def pays(steps: Sequence[PatchStep], rate: int) -> bool:
    size = steps[-1].size
    sent_bytes = sum(step.size * step.patch_share for step in steps)
    work_s = sum(step.size * (_UNCHANGED_S + _CHANGED_S * step.changed_share) for step in steps)
    patched_s = work_s + sent_bytes * (_DENSE_S + 1 / rate)
    return sent_bytes <= _LARGEST_SHARE * size and patched_s <= size / rate + _UNNOTICED_S
