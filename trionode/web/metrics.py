"""One node's status in Prometheus's text format. No label carries an object's name or id."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..wire.status import NodeStatus

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_ByLabels = dict[tuple[str, ...], int]

_PEER_STATES = ("alive", "suspect", "down", "exited")  # Each is always reported, even at zero.


def render(status: NodeStatus) -> bytes:
    return generate_latest(_StatusCollector(status))


def _family(name: str, meaning: str, values: int | _ByLabels, *labels: str) -> Metric:
    """``values`` is one number, or a number for each combination of the labels' values."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"trionode_{name}", meaning, labels=labels)
    if isinstance(values, int):
        values = {(): values}
    for key, value in values.items():
        family.add_metric(key, value)
    return family


class _StatusCollector(Collector):
    def __init__(self, status: NodeStatus) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        node = self._status
        counts = node.statistics
        peers = node.peers
        tasks = node.tasks
        states = Counter[str](peer.state for peer in peers)
        sent: _ByLabels = {}
        received: _ByLabels = {}
        queued: _ByLabels = {}
        for peer in peers:
            sent[peer.name, "memory"] = peer.sent_from_memory
            sent[peer.name, "disk"] = peer.sent_from_disk
            received[(peer.name,)] = peer.received
            queued[(peer.name,)] = peer.queued

        yield _family("node_info", "This node's name.", {(node.name,): 1}, "node")
        yield _family("draining", "1 while the node hands its objects over.", int(node.draining))
        yield _family("peers", "Other nodes.", {(state,): states[state] for state in _PEER_STATES}, "state")
        lost = sum(peer.lost for peer in peers)
        yield _family("peers_lost", "Those of the exited nodes that did not say goodbye.", lost)
        yield _family("clients", "Attached clients.", node.clients)

        yield _family("sent_bytes_total", "Object bytes sent.", sent, "peer", "source")
        yield _family("received_bytes_total", "Object bytes received.", received, "peer")
        yield _family("saved_bytes_total", "Object bytes that patches spared this node.", counts.bytes_saved)
        yield _family("sent_chunks_total", "Chunks sent.", counts.chunks_sent)
        yield _family("send_queue_objects", "Objects waiting to be sent.", queued, "peer")
        stalled: _ByLabels = {
            ("in",): sum(transfer.stalled for transfer in node.transfers),
            ("out",): sum(push.stalled for push in node.pushes),
        }
        yield _family("transfers_stalled", "Transfers whose other end is silent.", stalled, "direction")
        yield _family("fetch_queue_objects", "Objects asked for, and not yet here.", node.fetching)

        used: _ByLabels = {("memory",): counts.memory_used, ("disk",): counts.disk_used}
        budgets: _ByLabels = {("memory",): node.memory_budget, ("disk",): node.disk_budget}
        yield _family("store_used_bytes", "What the store uses.", used, "tier")
        yield _family("store_budget_bytes", "What the store may use.", budgets, "tier")
        yield _family("store_objects", "Copies on this node.", counts.objects)
        yield _family("spills_total", "Copies moved from memory to disk.", node.spills)
        yield _family("evictions_total", "Cached copies dropped to make room.", node.evictions)
        yield _family("names", "Names in the cluster.", node.names)

        yield _family("workers", "Worker processes that the node may run.", tasks.workers)
        yield _family("tasks_running", "Tasks in this node's workers.", tasks.running)
        yield _family(
            "tasks_waiting", "Tasks placed here that wait for arguments, a worker or an actor.", tasks.waiting
        )
        yield _family("tasks_queued", "Tasks submitted here that no node has been sent.", tasks.queued)
        yield _family("tasks_pending", "Tasks submitted here that have not ended.", tasks.pending)
        yield _family(
            "tasks_ended_total",
            "Tasks submitted here that have ended.",
            {("done",): tasks.done, ("failed",): tasks.failed},
            "outcome",
        )
        yield _family(
            "tasks_cancelled_total", "Those of the failed tasks that were cancelled.", tasks.cancelled
        )
