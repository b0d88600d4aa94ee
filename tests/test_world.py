import contextlib
import weakref

import outcome
import pytest
import trio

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
