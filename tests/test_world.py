import contextlib
import weakref

import outcome
import pytest
import trio

from trionode.errors import LimitError
from trionode.world import Threads


class Pin:
    pass


@pytest.mark.parametrize("fails", [False, True])
async def test_a_thread_that_is_slow_to_forget_its_job_pins_nothing(fails, monkeypatch):
    remembered = []

    async def run_sync(function, **options):
        remembered.extend([function, outcome.capture(function)])
        ending = remembered[-1]
        remembered.append(getattr(ending, "error", None) or ending.value)
        return ending.unwrap()

    def work(pin):
        if fails:
            raise OSError
        return pin

    monkeypatch.setattr(trio.to_thread, "run_sync", run_sync)
    pin = Pin()
    alive = weakref.ref(pin)
    with pytest.raises(OSError) if fails else contextlib.nullcontext():
        assert await Threads()(work, pin) is pin
    del pin
    assert remembered and alive() is None


async def test_only_patient_threads_wait_for_their_first(monkeypatch):
    run_sync = trio.to_thread.run_sync
    refusals = [RuntimeError("can't start new thread")] * 3

    async def refuse_at_first(function, **options):
        if refusals:
            raise refusals.pop()
        return await run_sync(function, **options)

    monkeypatch.setattr(trio.to_thread, "run_sync", refuse_at_first)
    with pytest.raises(LimitError, match="can't start new thread"):
        await Threads()(abs, -1)
    assert await Threads(patient=True)(abs, -1) == 1
