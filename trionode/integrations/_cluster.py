"""Which cluster an integration runs on, and how many workers that has."""

import os
import secrets
from collections.abc import Iterable, Mapping
from typing import Any

from .. import PeerInfo, Statistics


def chosen_address(address: str | None) -> str | None:
    """None means that the integration runs a node of its own."""
    return address or os.environ.get("TRIONODE_NODE") or None


def own_node_settings(workers: int | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of ``open_node``. Nobody else needs the secret of a node with no peers."""
    settings: dict[str, Any] = {"workers": workers or _count_cores()}
    if not options.get("peers"):
        settings["secret"] = secrets.token_hex(32)
    return {**settings, **options}


def count_workers(host: Statistics, peers: Iterable[PeerInfo]) -> int:
    """At least one, so that a task is submitted, and fails with an error that says what is missing."""
    return max(1, host.workers + sum(peer.workers for peer in peers if peer.alive))


def _count_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
