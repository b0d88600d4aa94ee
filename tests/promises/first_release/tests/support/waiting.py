import inspect
import time

import trio

PATIENCE_S = 60  # only a failing test waits this long


async def eventually(condition):
    """Wait until ``condition``, which may be async, gives something true, and return that."""
    deadline = time.monotonic() + PATIENCE_S
    while True:
        result = condition()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        assert time.monotonic() < deadline, f"never came true: {inspect.getsource(condition).strip()}"
        await trio.sleep(0.005)


def eventually_blocking(condition):
    return trio.run(eventually, condition)


async def wait_empty(*sessions):
    """Wait until each one's store has given everything back."""
    for session in sessions:
        left = None

        async def empty(session=session):
            nonlocal left
            left = await session.statistics()
            return (left.objects, left.memory_used, left.disk_used) == (0, 0, 0)

        try:
            await eventually(empty)
        except AssertionError:
            raise AssertionError(f"{session} still has {left}") from None


async def wait_alive(session, *names):
    """Wait until exactly these peers are alive."""

    async def settled():
        return {peer.name for peer in await session.peers() if peer.alive} == set(names)

    await eventually(settled)
