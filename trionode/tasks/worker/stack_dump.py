"""Lets a node read its worker's Python stacks, even while a task holds the GIL."""

import faulthandler
import os

from ...wire.worker_messages import STACK_SIGNAL


def offer_stacks() -> int:
    """From now on, the signal writes every thread's stack to a pipe. Returns the descriptor to read it from."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)  # A dump that nobody reads must not stop the task.
    faulthandler.register(STACK_SIGNAL, writing, all_threads=True)
    return reading
