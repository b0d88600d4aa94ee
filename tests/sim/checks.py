"""What must come true once the faults have ended. Each function yields what is not true yet."""

import itertools
from operator import attrgetter

from trionode.wire.objects import public_id

from . import insides
from .insides import versions
from .network import FIRST_KERNEL_PORT

# With no refs, names or calls, each of these is empty or zero.
_TABLES = """
    store.copies store.memory_used store.disk_writer.space.used_bytes registry.records registry.releases
    fetcher.arrivals fetcher.pulls fetcher._unsearched fetcher.stranded registry.purposes pusher.log.under_way
    fetcher.receiver.downloads sender._swarms._by_object sender._swarms._members
    fetcher.receiver.patching store.spares bases._lines bases._names bases._histories
    patch_maker._work._running
    patch_maker._table._by_target patch_maker._table._by_base patch_maker._table._in_use
    name_service._watchers claims._lines claims._names name_service.table.count
    pusher._lines pusher._queued inboxes._open inboxes._changed
    owner.graph.results owner.graph.pending executor.active executor.pool.queue accounts.departed
    executor.actors.actors executor.actors.names._claims executor.pool.reservations.all executor.pool.waiting.jobs
    owner._actors._lines owner._actors.starts owner.sessions._closed
""".split()  # noqa: SIM905


def unlinked(sim):
    for life in sim.lives():
        for other in sim.lives():
            if other is not life and not insides.is_linked(life, other):
                yield f"{life.name} is not linked to {other.name}"


def disagreements(sim):
    first, *others = sim.lives()
    for life in others:
        if life.services.name_service.table.digest != first.services.name_service.table.digest:
            yield f"{first.name} has {sorted(versions(first))}, and {life.name} has {sorted(versions(life))}"


def short_of_copies(sim):
    for name, version in insides.all_versions(sim.lives()[0]):
        id = public_id(version.descriptor.id)
        keepers = [life.name for life in sim.losses.keepers(id)]
        if 0 < len(keepers) < min(version.copies, len(sim.lives())) and id not in sim.losses.rotted:
            yield f"{name!r} ({id}) wants {version.copies}, and is on {keepers}"


def surplus_copies(sim, values):
    """A copy that nobody asked for must go, once enough nodes that rank as well keep the object."""
    wanted = {}
    for _, version in insides.all_versions(sim.lives()[0]):
        id = public_id(version.descriptor.id)
        wanted[id] = max(version.copies, wanted.get(id, 0))
    for id, data in values.items():
        keepers = sim.losses.keepers(id)
        surplus = [
            life.name
            for life in keepers
            if not sim.ledger.was_asked(data, life)
            and sum(insides.rank(other) >= insides.rank(life) for other in keepers) > wanted[id]
        ]
        if len(surplus) > sim.ledger.anywhere[data] and id not in sim.losses.rotted:
            yield f"{id} wants {wanted[id]}, is on {[life.name for life in keepers]}, and unasked on {surplus}"


def long_vectors(sim):
    """A name may remember each start of a server, and each change that was cut off from its arbiter."""
    starts = sum(life.machine.settings.server for life in sim.processes)
    for name, changes in sim.names.changes.items():
        cut_off = [
            change
            for change in changes
            if sim.links_hurt
            or not change.returned
            or not (change.life.machine.settings.server or change.servers)
        ]
        seen = insides.state_in_memory(sim.lives()[0], name).seen
        if len(seen) > starts + len(cut_off):
            yield f"{name!r} remembers {len(seen)} writers, after {starts} starts of servers"


def traces_of_goodbyes(sim):
    # What a sender that died left in an inbox's table goes with its holds, which takes longer.
    inboxes = {inbox for inbox, sender in sim.workload.closed_inboxes.items() if not sender.over}
    for life in sim.lives():
        words = {script.name for script, servers in sim.guests.goodbyes if life in servers}
        yield from _traces(life, words | inboxes)


def traces_of_scripts(sim):
    for life in sim.lives():
        yield from _traces(life, {script.name for script in sim.guests.scripts})
        # One that died as it started is in no list of ours.
        for name in life.services.cluster.peers.keys() - {machine.name for machine in sim.machines}:
            yield f"{life.name} has the peer {name}"


def _traces(life, words):
    if words:
        # A hint that arrives after a pruning waits for the next, which the next departure would bring.
        life.services.holds.prune_soon()
        for mention in sorted(set(insides.mentions(life, words))):
            yield f"{life.name} has {mention}"


def dials_to_scripts(sim):
    for address in dict.fromkeys(sim.network.dialled):
        if address.port >= FIRST_KERNEL_PORT:
            yield f"{address} is still dialled"


def undelivered(sim):
    for life, id in sim.workload.owed:
        if not life.over and id not in sim.workload.received[life]:
            yield f"{id} never reached the inbox of {life.name}"


def leftovers(sim):
    for life in sim.lives():
        services, disk = life.services, life.disk
        tables = {path: attrgetter(path)(services) for path in _TABLES}
        tables["disk"] = [*disk.objects, *disk.small, *sorted(disk.files.keys() - disk.unremovable)]
        for lanes in services.fetcher.receiver._lanes.values():
            for key, lane in lanes.items():
                left = lane.queue or lane.turns or lane.small_bytes or lane.large_bytes
                tables[f"lane {key} to {lane.peer.name}"] = left
        for destination in services.sender._destinations.values():
            outlet, link = destination.outlet, destination.link
            tables[f"sends to {destination.name}"] = destination.sends or destination.small_bytes
            tables[f"outlet to {destination.name}"] = [*itertools.chain(*outlet.fifos), *outlet.aside]
            tables[f"calls to {destination.name}"] = link.reader.sinks or link.watchers
        tables |= _leftovers_of_tasks(life)
        for path, table in tables.items():
            if table:
                yield f"{life.name} {path}: {str(table)[:600]}"


def _leftovers_of_tasks(life):
    executor = life.services.executor
    tables = {
        "jobs": [job.spec.label for jobs in executor._jobs.values() for job in jobs.values()],
        "processes": sum(process.is_alive for process in life.workers) - len(executor.pool.workers),
        "workers of ended sessions": [it for it in executor.pool.workers if it.setting.session.ended],
    }
    for node in life.services.owner._placement.nodes.values():
        held = node.actor_count or node.is_reduced
        tables[f"load of {node.name}"] = node.all_jobs() or node.waiting or node.load_count or held
    return tables
