"""The cluster as lines of text, for ``stats`` and ``top``."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ..web.cluster import unanswered
from ..wire import client_messages
from ..wire.status import CopyStatus, NodeStatus, PeerStatus
from ..wording import counted, format_size
from .output import Line, Styled, can_draw_blocks, terminal_width
from .table import folded_table

if TYPE_CHECKING:
    from ..api.session import Session

LARGEST = 10  # Each node is asked for this many of its largest copies.

NodeRates = Mapping[str, tuple[float, float]]  # The bytes a second that each node sends, and receives.

_COLOURS = {
    "alive": "green",
    "draining": "yellow",
    "suspect": "yellow",
    "slow": "yellow",
    "down": "red",
    "lost": "red",
}


async def ask_cluster(session: "Session") -> list[NodeStatus]:
    """The status of each node that answers. The session's own node comes first."""
    return (await session._ask(client_messages.AskCluster(LARGEST), client_messages.ClusterStatus)).nodes


def whereabouts(copy: CopyStatus) -> str:
    tiers = []
    if copy.in_memory:
        tiers.append("in memory")
    if copy.on_disk:
        tiers.append("on disk")
    state = "kept" if copy.kept else "cached"
    return f"{state} {' and '.join(tiers)}"


def held_by(copy: CopyStatus) -> str:
    reasons = {"name": copy.names, "ref of": copy.refs, "ref on": copy.holds, "view in": copy.views}
    parts = [f"{why} {', '.join(who)}" for why, who in reasons.items() if who]
    if copy.spare:
        parts.append("its use as a base for patches, which can be evicted")
    return "; ".join(parts) or "nothing"


def gauge(done: int, total: int, size: int) -> str:
    full, empty = "█░" if can_draw_blocks() else "#."
    filled = min(size, round(size * done / total)) if total else 0
    return full * filled + empty * (size - filled)


def _usage(used: int, budget: int, *, least_width: int) -> str:
    """What is used and, on a terminal of at least that width, the budget and a gauge."""
    if terminal_width() < least_width:
        return format_size(used)
    return f"{format_size(used)} / {format_size(budget)} {gauge(used, budget, 8)}"


def node_table(nodes: Sequence[NodeStatus], rates: NodeRates | None = None) -> list[Line]:
    """With totals of bytes sent and received, or with ``rates`` in their place."""
    headings = ["NODE", "STATE", ">MEMORY", ">SENT", ">RECEIVED", ">DISK", ">OBJECTS"]
    shows_saved = rates is None and any(node.statistics.bytes_saved for node in nodes)
    if shows_saved:
        headings.insert(headings.index(">DISK"), ">SAVED")
    rows = []
    for node in nodes:
        counts = node.statistics
        state = "draining" if node.draining else "alive"
        if rates is None:
            traffic = [format_size(counts.bytes_sent), format_size(counts.bytes_received)]
        else:
            traffic = [f"{format_size(rate)}/s" for rate in rates.get(node.name, (0, 0))]
        if shows_saved:
            traffic.append(format_size(counts.bytes_saved))
        rows.append(
            [
                node.name,
                Styled(state, fg=_COLOURS[state]),
                _usage(counts.memory_used, node.memory_budget, least_width=76),
                *traffic,
                _usage(counts.disk_used, node.disk_budget, least_width=110),
                f"{counts.objects:,}",
            ]
        )
    for peer, state in _absent(nodes):
        blanks = [""] * (len(headings) - 2)
        rows.append([peer.name, Styled(state, fg=_COLOURS[state]), *blanks])
    return folded_table(headings, rows)


def _absent(nodes: Sequence[NodeStatus]) -> list[tuple[PeerStatus, str]]:
    """The nodes that should have answered, each with its state. One that said goodbye is not missed."""
    return [(peer, state) for peer, state in unanswered(nodes) if state != "exited"]


def lost_name_lines(nodes: Sequence[NodeStatus], most: int) -> list[Line]:
    lost = nodes[0].lost_names
    if lost is None or not lost.count:
        return []
    heading = Styled(
        f"{counted(lost.count, 'name')} with no copy on any node that is up", fg="red", bold=True
    )
    listed = lost.first[:most]
    lines: list[Line] = ["", heading, *[f"  {name}" for name in listed]]
    if lost.count > len(listed):
        lines.append(f"  and {lost.count - len(listed):,} more: `ls` lists them with no holder")
    return lines


def summary(nodes: Sequence[NodeStatus]) -> str:
    states = Counter(state for _, state in _absent(nodes))
    parts = [counted(len(nodes), "node"), *[f"{count} {state}" for state, count in sorted(states.items())]]
    parts.append(counted(nodes[0].names, "name"))
    parts.append(counted(sum(node.clients for node in nodes), "client"))
    saved_bytes = sum(node.statistics.bytes_saved for node in nodes)
    if saved_bytes:
        parts.append(f"{format_size(saved_bytes)} saved by patches")
    return ", ".join(parts)
