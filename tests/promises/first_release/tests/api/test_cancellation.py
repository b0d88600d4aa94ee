"""A call may be cancelled at any moment, and leaves nothing behind."""

import itertools

import pytest
import trio
import trio.testing

from tests.support import MiB
from tests.support.clusters import random_bytes
from tests.support.sessions import ASYNC_KINDS
from tests.support.waiting import wait_empty

DATA = random_bytes(3 * MiB + 1)


@pytest.fixture(params=ASYNC_KINDS)
def kind(request):
    return request.param


class CancelAfter(trio.abc.Instrument):
    """Cancels after so many task steps, whichever tasks take them: so at every phase in turn."""

    def __init__(self, steps):
        self.scope, self._steps = trio.CancelScope(), steps

    def after_task_step(self, task):
        self._steps -= 1
        if self._steps <= 0:
            self.scope.cancel()


async def at_every_step(attempt):
    """``attempt`` gets the scope to make its call in. Ends once a call has finished in time."""
    for steps in itertools.count(1):
        instrument = CancelAfter(steps + steps * steps // 20)
        await attempt(lambda: _armed(instrument))  # noqa: B023
        trio.lowlevel.remove_instrument(instrument)
        if not instrument.scope.cancel_called:
            return


def _armed(instrument):
    trio.lowlevel.add_instrument(instrument)
    return instrument.scope


CALLS = {
    "get": lambda session, ref, path: session.get("theirs"),
    "get_many": lambda session, ref, path: session.get_many(["small", "theirs", ref]),
    "read": lambda session, ref, path: session.read("theirs", 5),
    "get_path": lambda session, ref, path: session.get_path("theirs", path / "out", replace=True),
    "lookup": lambda session, ref, path: session.lookup("theirs"),
    "put": lambda session, ref, path: session.put(DATA, name="small", replace=True, copies=2),
    "put_many": lambda session, ref, path: session.put_many([1, DATA, 2]),
    "push": lambda session, ref, path: session.push(ref, "there"),
    "ls": lambda session, ref, path: session.ls(),
}


@pytest.mark.parametrize("call", CALLS)
async def test_cancelling_in_any_phase_harms_nothing_and_leaks_nothing(session, there, call, tmp_path):
    async def attempt(scope):
        await there.put(DATA, name="theirs", replace=True)
        await there.put(1, name="small", replace=True)
        ref = await session.put(DATA)
        with scope():
            await CALLS[call](session, ref, tmp_path)
        assert await session.get("theirs") == DATA
        assert [path.read_bytes() for path in tmp_path.iterdir()] in ([], [DATA])

    await at_every_step(attempt)
    await session.delete("theirs")
    await session.delete("small")
    await wait_empty(session, there)


async def test_a_cancelled_wait_on_an_inbox_loses_nothing(session, there):
    numbers = itertools.count()
    async with session.open_inbox("box") as refs:

        async def attempt(scope):
            await there.push(await there.put(number := next(numbers)), "here", inbox="box")
            ref = None
            with scope():
                ref = await anext(refs)
            assert await session.get(ref or await anext(refs)) == number

        await at_every_step(attempt)


async def test_every_call_is_a_checkpoint(session):
    small, large = await session.put(1, name="n"), await session.put(DATA[: MiB // 2])
    for call in [
        lambda: session.put(1),
        lambda: session.put(DATA[: MiB // 2]),
        lambda: session.put_many([]),
        lambda: session.get(small),
        lambda: session.get("n"),
        lambda: session.get(large),
        lambda: session.get_many([]),
        lambda: session.read(large, 0, 1),
        lambda: session.lookup("n"),
        lambda: session.push([], []),
        session.statistics,
    ]:
        with trio.testing.assert_checkpoints():
            await call()
