"""Nodes whose links pass through proxies, so that a test can slow, freeze and cut them."""

import socket
from contextlib import asynccontextmanager

import numpy as np

import trionode
from tests.support.proxy import open_proxy
from trionode.net.addresses import parse_address


def random_bytes(size, seed=0):
    return np.random.default_rng(seed).bytes(size)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@asynccontextmanager
async def proxied_pair(*, record=False, far_options=None, **options):
    """``near`` dials ``far`` through the proxy, and ``far`` cannot dial back: ``up`` is near to far."""
    async with open_proxy("127.0.0.1:1", record=record) as proxy, open_proxy("127.0.0.1:1") as nowhere:
        nowhere.refusing = True
        far_options = options | (far_options or {})
        async with trionode.open_node(name="far", advertise=str(proxy.address), **far_options) as far:
            proxy.target = parse_address(str(far._local_address))
            async with trionode.open_node(
                name="near", peers=[far.address], advertise=str(nowhere.address), **options
            ) as near:
                try:
                    yield near, far, proxy
                finally:
                    proxy.thaw()
