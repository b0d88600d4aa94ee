"""Versions of a value that differ a little, so that they travel as patches."""

from trionode import limits


def first_version(rng):
    return rng.randbytes(rng.randrange(2 * limits.BLOCK_BYTES, 14 * limits.BLOCK_BYTES))


def next_version(rng, old, number):
    """``number`` is written into it, because the ledger tells objects apart by their values."""
    new = bytearray(old)
    for _ in range(int(len(new) * rng.choice([0, 0.002, 0.02, 0.06]))):
        new[rng.randrange(len(new))] ^= 1
    place = rng.randrange(len(new))
    length = rng.choice([3, 64, limits.BLOCK_BYTES, 3 * limits.BLOCK_BYTES // 2])
    change = rng.choice(["none", "none", "none", "insert", "remove", "overwrite"])
    if change == "insert" and len(new) < 16 * limits.BLOCK_BYTES:
        new[place:place] = rng.randbytes(length)
    elif change == "remove" and len(new) > 3 * limits.BLOCK_BYTES:
        del new[place : place + length]
    elif change == "overwrite":
        new[place : place + length] = rng.randbytes(len(new[place : place + length]))
    new[:4] = number.to_bytes(4)
    return bytes(new)
