"""Measures the cluster's messages, as those that a fresh node is sent when it links.

That is all that a server would tell anyone of names, their holders and its peers. The kernel counts the bytes.
"""

import socket
import statistics
import struct
from typing import NamedTuple

import msgspec

import trionode
from trionode.names.table import BUCKETS

# Linux's struct tcp_info, as far as tcpi_bytes_acked and tcpi_bytes_received.
_TCP_INFO = struct.Struct("120xQQ")
_NEWCOMERS = 5  # The median of several, since one may also meet a heartbeat, or ask for something twice.


class Welcome(NamedTuple):
    link_bytes: int  # Both ways, on the link to the first server, less ``arbiter_bytes``.
    name_bytes: int  # The states of all names and tombstones, less ``arbiter_bytes``.
    arbiter_bytes: (
        int  # The names' lists of their arbiters, which grow with each restart: see docs/limits.md.
    )
    arbiters: int  # How many runs of a node those lists have between them.


async def measure(server_name, address):
    welcomes = [await _link_once(server_name, address) for _ in range(_NEWCOMERS)]
    return Welcome(*map(statistics.median, zip(*welcomes, strict=True)))


async def _link_once(server_name, address):
    async with trionode.open_node(peers=address, memory="1MiB") as node:
        connection = node._parts.cluster.peers[server_name].link.stream.socket
        counts = _TCP_INFO.unpack(connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size))
        table = node._parts.name_service.table
        states = [state for number in range(BUCKETS) for state in table.bucket(number)]
    arbiter_bytes = sum(len(msgspec.msgpack.encode(state.seen)) for state in states)
    state_bytes = sum(len(msgspec.msgpack.encode(state)) for state in states)
    # A writer is its node's incarnation plus a small count.
    incarnations = {writer >> 32 for state in states for writer, _ in state.seen}
    return Welcome(sum(counts) - arbiter_bytes, state_bytes - arbiter_bytes, arbiter_bytes, len(incarnations))
