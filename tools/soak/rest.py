"""Between two quarters: checks all that was acknowledged, deletes it, and waits until it is freed."""

import trio

from trionode.wire.client_messages import AskCluster, ClusterStatus

from .arrays import check
from .scenario import HANG_S, LANDMARK, LANDMARK_BYTES, STEADY

_SMALL_NAME = "small"


async def audit(clients, promises):
    """``clients`` has one for each server."""
    await _wait_until_none(_disagreement, clients)
    names = await _names(clients[0])
    promises.check({name: check(await clients[0].get(name)) for name in names})
    for name, recent in promises.recent.items():
        await _audit_history(clients, [label for label in names if label.startswith(name)], recent)


async def empty(clients):
    """Leave nothing but the landmark."""
    await clients[0].delete(await _names(clients[0]))
    await _wait_until_none(_leftovers, clients)
    # Deleting a small object has a server empty its index's log, which may otherwise be of any size up to 4 MiB.
    await clients[0].put(b"small", name=_SMALL_NAME, copies="all")
    await clients[0].delete(_SMALL_NAME)
    await _wait_until_none(_leftovers, clients)


async def _names(client):
    return [info.name for info in await client.ls() if info.name != LANDMARK]


async def _audit_history(clients, labels, recent):
    """Every server has the same history for a name and its conflicts, with the last acknowledged versions."""
    infos = {}
    for label in labels:
        histories = [await client.history(label) for client in clients]
        views = {tuple((info.version, info.id) for info in history) for history in histories}
        assert len(views) == 1, f"the servers have different histories: {histories}"
        infos |= {info.metadata["seed"]: info for info in histories[0]}
    for seed in filter(None, recent):
        assert seed in infos, f"the version of seed {seed} is not among {infos}"
        ref = await clients[0].lookup(infos[seed].name, version=infos[seed].version)
        assert check(await clients[0].get(ref)) == seed


async def _wait_until_none(find_problem, clients):
    deadline = trio.current_time() + HANG_S
    while problem := await find_problem(clients):
        assert trio.current_time() < deadline, problem
        await trio.sleep(0.5)


async def _disagreement(clients):
    servers = {client.host for client in clients}
    for client in clients:
        alive = {peer.name for peer in await client.peers() if peer.alive}
        if alive != servers - {client.host}:
            return f"{client.host} is linked to {alive}"
    views = [{(info.name, info.id) for info in await client.ls()} for client in clients]
    disputed = set.union(*views) - set.intersection(*views)
    return f"the servers disagree on {disputed}" if disputed else None


async def _leftovers(clients):
    nodes = (await clients[0]._ask(AskCluster(largest=5), ClusterStatus)).nodes
    if len(nodes) != len(clients):
        return f"these nodes answer: {[node.name for node in nodes]}"
    for node in nodes:
        statistics = node.statistics
        has_only_the_landmark = (
            statistics.objects == 1
            and statistics.disk_used == len(LANDMARK_BYTES)
            and statistics.memory_used <= len(LANDMARK_BYTES)
        )
        if not has_only_the_landmark:
            return f"{node.name} has not freed everything: {statistics}, {node.memory}, {node.largest}"
        if len(node.peers) != len(clients) - 1:
            return f"{node.name} remembers nodes that have left: {node.peers}"
        if node.tasks.pending or node.tasks.running or node.tasks.actors != (node.name == STEADY):
            return f"{node.name} has tasks or actors of sessions that have ended: {node.tasks}"
    return None
