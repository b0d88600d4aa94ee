"""``tasks``: joins what each node knows of the cluster's tasks."""

from contextlib import suppress

from ..concurrency import for_each
from ..errors import PeerUnreachableError
from ..records import TaskInfo
from ..wire import client_messages as ask
from .context import SessionContext

_STATES = ("running", "queued", "waiting", "failed")


async def list_tasks(context: SessionContext) -> list[TaskInfo]:
    peers = (await context.ask(ask.AskPeers(), ask.Peers)).peers
    by_state: dict[str, dict[str, TaskInfo]] = {state: {} for state in _STATES}
    by_node: dict[str, list[TaskInfo]] = {}

    async def read_peer(name: str) -> None:
        with suppress(PeerUnreachableError):
            by_node[name] = await _read_node(context, name)

    await for_each([peer.name for peer in peers if peer.alive], read_peer)
    # The host is last, so that the loss of its own link is not taken for that of a peer.
    by_node[context.host.name] = await _read_node(context, context.host.name)
    failures: list[tuple[int, TaskInfo]] = []
    for name in sorted(by_node):
        failures += enumerate(row for row in by_node[name] if row.state == "failed")
        for row in by_node[name]:
            if row.state != "failed":
                by_state.setdefault(row.state, {})[row.id] = row
    # Each owner lists its latest failure first. They take turns, so that one's old ones do not bury another's new.
    for _, row in sorted(failures, key=lambda failure: failure[0]):
        by_state["failed"][row.id] = row
    # Its owner knows only that it was sent, and may have heard since that it failed.
    for id in by_state["running"]:
        by_state["queued"].pop(id, None)
        by_state["waiting"].pop(id, None)
    running = [row for id, row in by_state.pop("running").items() if id not in by_state["failed"]]
    running.sort(key=lambda row: -row.seconds)
    return running + [row for rows in by_state.values() for row in rows.values()]


async def _read_node(context: SessionContext, name: str) -> list[TaskInfo]:
    page = await context.ask(ask.ListTasks(name, 0, 0), ask.TaskPage)
    rows = page.tasks
    while page.next is not None:
        page = await context.ask(ask.ListTasks(name, page.snapshot, page.next), ask.TaskPage)
        rows += page.tasks
    return rows
