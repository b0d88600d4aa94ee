"""What ``--json`` prints of a status. The keys are promised, so they do not follow the wire's messages."""

from dataclasses import asdict
from typing import Any

from ..wire.status import (
    CopyStatus,
    LostNames,
    MemoryStatus,
    NodeStatus,
    PeerStatus,
    PushStatus,
    TaskStatus,
    TransferStatus,
)

Json = dict[str, Any]


def node_json(node: NodeStatus) -> Json:
    return {
        "name": node.name,
        "address": node.address,
        "draining": node.draining,
        "statistics": asdict(node.statistics),
        "memory_budget": node.memory_budget,
        "disk_budget": node.disk_budget,
        "spills": node.spills,
        "evictions": node.evictions,
        "names": node.names,
        "clients": node.clients,
        "fetching": node.fetching,
        "peers": [_peer_json(peer) for peer in node.peers],
        "transfers": [_transfer_json(transfer) for transfer in node.transfers],
        "largest": [copy_json(copy) for copy in node.largest],
        "tasks": _tasks_json(node.tasks),
        "pushes": [_push_json(push) for push in node.pushes],
        "memory": None if node.memory is None else _memory_json(node.memory),
        "lost_names": None if node.lost_names is None else _lost_names_json(node.lost_names),
    }


def copy_json(copy: CopyStatus) -> Json:
    return {
        "id": copy.id,
        "size": copy.size,
        "kind": copy.kind,
        "kept": copy.kept,
        "in_memory": copy.in_memory,
        "on_disk": copy.on_disk,
        "names": copy.names,
        "refs": copy.refs,
        "holds": copy.holds,
        "views": copy.views,
        "spare": copy.spare,
    }


def _peer_json(peer: PeerStatus) -> Json:
    return {
        "name": peer.name,
        "address": peer.address,
        "state": peer.state,
        "sent_from_memory": peer.sent_from_memory,
        "sent_from_disk": peer.sent_from_disk,
        "received": peer.received,
        "queued": peer.queued,
        "lost": peer.lost,
    }


def _transfer_json(transfer: TransferStatus) -> Json:
    return {
        "id": transfer.id,
        "name": transfer.name,
        "source": transfer.source,
        "done": transfer.done,
        "size": transfer.size,
        "sources": transfer.sources,
        "patched": transfer.patched,
        "stalled": transfer.stalled,
    }


def _push_json(push: PushStatus) -> Json:
    return {
        "id": push.id,
        "name": push.name,
        "target": push.target,
        "objects": push.objects,
        "done": push.done,
        "size": push.size,
        "stalled": push.stalled,
        "error": push.error,
    }


def _memory_json(memory: MemoryStatus) -> Json:
    return {
        "kept": memory.kept,
        "cached": memory.cached,
        "spare": memory.spare,
        "pinned": memory.pinned,
        "other": memory.other,
        "pins": [{"reader": pin.reader, "size": pin.size, "in_memory": pin.in_memory} for pin in memory.pins],
    }


def _lost_names_json(lost: LostNames) -> Json:
    return {"count": lost.count, "first": lost.first}


def _tasks_json(tasks: TaskStatus) -> Json:
    return {
        "workers": tasks.workers,
        "running": tasks.running,
        "waiting": tasks.waiting,
        "pending": tasks.pending,
        "done": tasks.done,
        "failed": tasks.failed,
        "queued": tasks.queued,
        "cancelled": tasks.cancelled,
    }
