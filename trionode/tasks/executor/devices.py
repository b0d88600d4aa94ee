"""Shares a node's GPUs out among its jobs."""

import glob
import math
import os
from collections.abc import Iterable, Mapping

from ..capacity import ROUNDING

Shares = dict[str, float]  # How much of each device, by its name in CUDA_VISIBLE_DEVICES. All of one is 1.

_MOST_DEVICES = 64  # A larger ``gpu`` cannot be a count of devices.


def find_devices(total: float) -> list[str]:
    """The names of the devices that a node with so much ``gpu`` gives out."""
    count = min(math.ceil(total), _MOST_DEVICES)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        names = dict.fromkeys(name.strip() for name in visible.split(","))
        return list(names)[:count]
    installed = len(glob.glob("/dev/nvidia[0-9]*"))
    return [str(number) for number in range(min(count, installed or count))]


class Devices:
    """Chooses devices. The workers remember what they were given, so this has no state that changes.

    A node may count more ``gpu`` than it has devices, so that tasks share them. Each is then worth more than 1.
    """

    def __init__(self, total: float, names: list[str]) -> None:
        self._gpu_per_device = max(1.0, total / len(names))
        count = total / self._gpu_per_device
        self._sizes = {name: min(1.0, count - index) for index, name in enumerate(names)}

    def choose(self, gpu: float, taken: Iterable[Shares], preference: Mapping[str, int]) -> Shares | None:
        """Whole devices for the whole part of ``gpu``, and one more for the rest. None if they are not free."""
        free = self._free(taken)
        chosen: Shares = {}
        wanted = gpu / self._gpu_per_device
        while wanted > ROUNDING or not chosen:
            share = 1.0 if wanted > 1 - ROUNDING else wanted
            fitting = [name for name in free if free[name] + ROUNDING >= share]
            if not fitting:
                return None
            # The fullest goes first, which leaves whole devices for the jobs that need them.
            name = min(fitting, key=lambda name: (round(free[name], 6), -preference.get(name, 0)))
            chosen[name] = share
            del free[name]
            wanted -= share
        return {name: chosen[name] for name in self._sizes if name in chosen}

    def largest(self, taken: Iterable[Shares]) -> float:
        """The most ``gpu`` that ``choose`` can find."""
        free = self._free(taken).values()
        whole = len([share for share in free if share > 1 - ROUNDING])
        part = max([share for share in free if 0 < share <= 1 - ROUNDING], default=0.0)
        return max(0.0, round((whole + part) * self._gpu_per_device, 9))

    def _free(self, taken: Iterable[Shares]) -> Shares:
        free = dict(self._sizes)
        for shares in taken:
            for name, share in shares.items():
                free[name] -= share
        return free
