"""Every kind of session behind one async interface, so that one suite pins them all."""

import functools
from contextlib import asynccontextmanager

import trio

import trionode
import trionode.blocking
from trionode.client.connect import host_address, run_client
from trionode.net.auth.secret import load_secret
from trionode.world import World

ASYNC_KINDS = ["node", "socket client", "mapped client"]
KINDS = [*ASYNC_KINDS, "blocking node", "blocking client"]


def connect_by_socket(address, *, allow_pickle=True):
    """A client that cannot map its host's memory, as if it were on another machine."""
    return run_client(host_address(address), load_secret(), None, allow_pickle, World(shared_memory=False))


class Awaited:
    """A blocking session, called from threads."""

    def __init__(self, session):
        self._session = session

    def __getattr__(self, name):
        method = getattr(self._session, name)

        async def call(*args, **kwargs):
            return await trio.to_thread.run_sync(functools.partial(method, *args, **kwargs))

        @asynccontextmanager
        async def stream(*args, **kwargs):
            manager = method(*args, **kwargs, timeout=60)
            refs = await trio.to_thread.run_sync(manager.__enter__)
            try:
                yield _AwaitedRefs(refs)
            finally:
                await trio.to_thread.run_sync(manager.__exit__, None, None, None)

        return stream if name in ("watch", "open_inbox") else call


class _AwaitedRefs:
    def __init__(self, refs):
        self._refs = refs

    async def __anext__(self):
        return await trio.to_thread.run_sync(next, self._refs)


@asynccontextmanager
async def _in_thread(opener, *args, **options):
    session = await trio.to_thread.run_sync(functools.partial(opener, *args, **options))
    try:
        yield Awaited(session)
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(session.close)


@asynccontextmanager
async def open_session(kind, *, allow_pickle=True, **options):
    """A session of this kind, whose node is named "here"."""
    if kind == "node":
        opening = trionode.open_node(name="here", allow_pickle=allow_pickle, **options)
    elif kind == "blocking node":
        opening = _in_thread(trionode.blocking.open_node, name="here", allow_pickle=allow_pickle, **options)
    else:
        async with trionode.open_node(name="here", **options) as host:
            connect = {
                "socket client": connect_by_socket,
                "mapped client": trionode.connect,
                "blocking client": functools.partial(_in_thread, trionode.blocking.connect),
            }[kind]
            async with connect(host.address, allow_pickle=allow_pickle) as client:
                yield client
        return
    async with opening as node:
        yield node
