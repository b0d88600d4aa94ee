"""Keeps the event loop polling between round trips that follow each other closely.

Waking a sleeping core, above all in a virtual machine, takes longer than a small get's own work.
"""

import math
import os

import trio

_RUN_S = 0.001  # round trips further apart than this are left to sleep, so an idle node never spins
_POLLS = 50  # about a quarter of a millisecond, in which every other task still runs
_yield_core = getattr(os, "sched_yield", lambda: None)


class Vigil:
    def __init__(self) -> None:
        self._latest = -math.inf
        self._polls_left = 0

    def keep(self, nursery: trio.Nursery) -> None:
        """A small message was just sent, and another is likely to come soon."""
        before, self._latest = self._latest, trio.current_time()
        if self._latest - before < _RUN_S:
            if not self._polls_left:
                nursery.start_soon(self._poll)
            self._polls_left = _POLLS

    async def _poll(self) -> None:
        while self._polls_left:
            _yield_core()  # the other end may be waiting for this very core
            await trio.lowlevel.cancel_shielded_checkpoint()
            self._polls_left -= 1
