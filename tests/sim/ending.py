"""After the faults: the cluster must heal, have all that it promised, and keep nothing else."""

import gc

import trio

import trionode
from trionode import limits

from . import checks
from .ledger import Violation, require
from .machine import PEER_TIMEOUT_S


async def check_ending(sim):
    await sim.until("no mesh", checks.unlinked)
    await sim.until("names disagree", checks.disagreements)
    await sim.until("undelivered", checks.undelivered)
    await sim.forgetting.check_ending()
    roomy = not sim.cramped
    if roomy:
        await sim.until("too few copies", checks.short_of_copies)
    await sim.in_time(_read_refs(sim))
    values = await sim.in_time(_read_names(sim))
    values |= await sim.in_time(sim.histories.check_ending())
    await sim.until("long vector", checks.long_vectors, 0)
    await sim.in_time(sim.actors.stop_named())
    await _release_refs(sim)
    await _check_that_guests_are_forgotten(sim)
    if roomy:
        await sim.until("too many copies", lambda sim: checks.surplus_copies(sim, values))
    await sim.in_time(_delete_names(sim))
    try:
        await sim.until("leak", checks.leftovers)
    except Violation as leak:
        gc.collect()
        await sim.until("leak", checks.leftovers, 5)
        raise Violation(f"only the cyclic collector frees this {leak}") from None


async def _read_refs(sim):
    for held in list(sim.ledger.held):
        try:
            with sim.workload.using([held]):
                sim.workload.check_value(await held.session.get(held.ref), held.data)
        except trionode.TrionodeError as error:
            lost = not held.sure or sim.losses.may_fail_a_ref(held.ref.id) or held not in sim.ledger.held
            require(
                sim.explains(error) and (lost or held.task or isinstance(error, trionode.StoreFullError)),
                f"early free: {held.life.name} cannot get {held.ref.id} after healing: {error!r}",
            )


async def _read_names(sim):
    """Returns the value of each named object that could be read, by its id."""
    life = sim.rng.choice(sim.lives())
    listed = {info.name: info.id for info in await life.node.ls()}
    require(not sim.calm or set(listed) <= set(sim.names.changes), f"two winners: {sorted(listed)}")
    sim.names.check_listing(listed)
    values = {}
    for name, id in listed.items():
        try:
            values[id] = bytes(await life.node.get(name))
            sim.names.check_read(name, values[id], life, sim.now())
        except trionode.TrionodeError as error:
            require(
                (sim.cramped and isinstance(error, trionode.StoreFullError))
                or sim.losses.may_fail_a_name(id, sim.names.sources(name, id)),
                f"lost object: {life.name} cannot get {name!r}, which is {id}: {error!r}",
            )
    return values


async def _release_refs(sim):
    sim.ledger.check_views()
    sim.ledger.views.clear()
    sim.end_users()
    await trio.sleep(0.1)
    while sim.ledger.held:
        sim.ledger.held.pop().ref.release()


async def _check_that_guests_are_forgotten(sim):
    await sim.until("not forgotten", checks.traces_of_goodbyes, PEER_TIMEOUT_S)
    if sim.guests.scripts:
        await sim.until("not forgotten", checks.traces_of_scripts, limits.HOLD_S + 2 * PEER_TIMEOUT_S)
        await trio.sleep(0.1)
        sim.network.dialled.clear()
        await trio.sleep(limits.REDIAL_MAX_S)
        await sim.until("not forgotten", checks.dials_to_scripts, 0)


async def _delete_names(sim):
    node = sim.rng.choice(sim.lives()).node
    while listed := await node.ls():
        for info in listed:
            try:
                await node.delete(info.name)
            except trionode.TrionodeError as error:
                require(sim.explains(error), f"needless error: delete: {error!r}")
                await trio.sleep(1)
