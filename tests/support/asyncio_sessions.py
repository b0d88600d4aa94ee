"""An asyncio session as a trio test sees it. Its event loop has a thread, and cancellation crosses over."""

import asyncio
import inspect
import threading
from contextlib import asynccontextmanager

import trio


async def _await_in(loop, function, *args, **kwargs):
    token = trio.lowlevel.current_trio_token()
    done = trio.Event()
    tasks = []

    async def call():
        return await function(*args, **kwargs)

    def start():
        tasks.append(loop.create_task(call()))
        tasks[0].add_done_callback(lambda _: token.run_sync_soon(done.set))

    loop.call_soon_threadsafe(start)
    try:
        await done.wait()
    except trio.Cancelled:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        with trio.CancelScope(shield=True):
            await done.wait()
        if tasks[0].cancelled():
            raise
    return tasks.pop().result()


@asynccontextmanager
async def _entered(loop, manager):
    entered = await _await_in(loop, manager.__aenter__)
    try:
        yield _FromTrio(loop, entered)
    finally:
        with trio.CancelScope(shield=True):
            await _await_in(loop, manager.__aexit__, None, None, None)


class _FromTrio:
    """A session, or an iterator of refs."""

    def __init__(self, loop, target):
        self._loop = loop
        self._target = target

    def __getattr__(self, name):
        method = getattr(self._target, name)

        def call(*args, **kwargs):
            if not inspect.iscoroutinefunction(method):
                return _entered(self._loop, method(*args, **kwargs))
            if self._loop.is_closed():
                return trio.to_thread.run_sync(asyncio.run, method(*args, **kwargs))
            return _await_in(self._loop, method, *args, **kwargs)

        return call

    def __aiter__(self):
        return self

    async def __anext__(self):
        return await _await_in(self._loop, anext, self._target)


async def _other_tasks_end():
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)


@asynccontextmanager
async def under_asyncio(opener, *args, **options):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        async with _entered(loop, opener(*args, **options)) as session:
            yield session
    finally:
        with trio.CancelScope(shield=True):
            await _await_in(loop, _other_tasks_end)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
