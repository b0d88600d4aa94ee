"""The cluster as lines of text, for ``stats`` and ``top``."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ..store.copy import format_size
from ..web.cluster import LARGEST, largest_copies, unanswered_state
from ..wire import client_messages
from ..wire.status import CopyStatus, NodeStatus
from .output import Line, Styled, can_draw_blocks, counted, terminal_width
from .table import table

if TYPE_CHECKING:
    from ..api.session import Session

NodeRates = Mapping[str, tuple[float, float]]  # The bytes a second that each node sends, and receives.

_COLOURS = {"alive": "green", "draining": "yellow", "suspect": "yellow", "slow": "yellow", "down": "red"}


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
    answered = {node.name for node in nodes}
    for peer in nodes[0].peers:
        if peer.name not in answered and peer.state != "exited":
            state = unanswered_state(peer)
            blanks = [""] * (len(headings) - 2)
            rows.append([peer.name, Styled(state, fg=_COLOURS[state]), *blanks])
    return table(headings, rows)


def largest_table(nodes: Sequence[NodeStatus], most: int) -> list[Line]:
    copies = largest_copies(nodes)[:most]
    rows = []
    for node, copy in copies:
        label = copy.names[0] if copy.names else copy.id
        rows.append((label, format_size(copy.size), node, whereabouts(copy)))
    if not rows:
        return []
    heading, *lines = table(["LARGEST", ">SIZE", "NODE", "COPY"], rows)
    shown: list[Line] = ["", heading]
    for line, (_, copy) in zip(lines, copies, strict=True):
        shown.append(line)
        # If one name is all that holds the copy, its row has said so.
        if len(copy.names) != 1 or copy.refs or copy.holds or copy.views:
            shown.append(Styled(f"  held by: {held_by(copy)}", dim=True))
    return shown


def task_table(nodes: Sequence[NodeStatus]) -> list[Line]:
    columns = ["workers", "running", "waiting", "pending", "done", "failed"]
    rows = []
    for node in nodes:
        counts = [getattr(node.tasks, column) for column in columns]
        if any(counts):
            rows.append([node.name, *[f"{count:,}" for count in counts]])
    if not rows:
        return []
    headings = ["TASKS", *[f">{column.upper()}" for column in columns]]
    return ["", *table(headings, rows)]


def summary(nodes: Sequence[NodeStatus]) -> str:
    clients = sum(node.clients for node in nodes)
    parts = [counted(len(nodes), "node"), counted(nodes[0].names, "name"), counted(clients, "client")]
    saved_bytes = sum(node.statistics.bytes_saved for node in nodes)
    if saved_bytes:
        parts.append(f"{format_size(saved_bytes)} saved by patches")
    return ", ".join(parts)
