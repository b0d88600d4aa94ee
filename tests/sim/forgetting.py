"""A user's ``forget``: a server that is gone for good must leave no trace, and any other must get back in.

A seed forgets only one. Two that had each forgotten the other might rightly never dial again.
"""

import trio

import trionode
from trionode import limits
from trionode.wire.client_messages import ForgetNode
from trionode.wire.messages import Ok

from .ledger import require
from .machine import PEER_TIMEOUT_S


class Forgetting:
    def __init__(self, sim):
        self._sim = sim
        self._target = None  # The life of the server, when the call began.
        self._caller = None  # Set if the call returned, and the server had died before it began.

    async def forget(self, life, session, target):
        sim = self._sim
        self._target = target
        was_dead = target.crashed
        was_in_reach = target in sim.servers_in_reach(life)
        try:
            await session._ask(ForgetNode(target.name), Ok)
        except trionode.ConfigError as error:
            has_restarted = target.machine.life is not target
            require(has_restarted or not was_dead, f"needless error: {error!r}")
            return f"{target.name} is alive"
        is_in_reach = was_in_reach and target in sim.servers_in_reach(life)
        require(not is_in_reach, f"forgotten alive: {target.name} answers {life.name}")
        if was_dead:
            self._caller = life
        return f"{target.name} is forgotten"

    def may_end_holds_of(self, peer):
        """The user's word counts against a running server too, if it cannot be heard."""
        is_target = self._target is not None and peer.name == self._target.name
        return is_target and peer.forgotten and self._sim.links_hurt

    # In a cluster that has healed.

    async def check_ending(self):
        sim = self._sim
        if self._target is None:
            return
        machine = self._target.machine
        if not machine.lost:
            await sim.until("still forgotten", self._absences, PEER_TIMEOUT_S)
        elif machine.life is self._target and self._is_remembered():
            await sim.until("not forgotten", self._listings, 2 * PEER_TIMEOUT_S)
            if not sim.has_follower:  # That client may be dialling it for its own sake.
                await self._check_not_dialled(machine)

    def _is_remembered(self):
        """The word may have ended with the memory of the nodes that had it."""
        return self._caller is not None and (self._caller.disk.durable or not self._caller.over)

    def _absences(self, sim):
        for life in sim.lives():
            if life.services.cluster.absences.is_forgotten(self._target.name):
                yield f"{life.name} takes {self._target.name} for gone, and it is back"

    def _listings(self, sim):
        for life in sim.lives():
            if self._target.name in life.services.cluster.peers:
                yield f"{life.name} lists {self._target.name}"

    async def _check_not_dialled(self, machine):
        network = self._sim.network
        await trio.sleep(PEER_TIMEOUT_S)  # A node that has just linked may have yet to hear.
        network.dialled.clear()
        await trio.sleep(limits.DIAL_TIMEOUT_S + limits.REDIAL_MAX_S)
        is_dialled = machine.settings.listen[0] in network.dialled
        require(not is_dialled, f"not forgotten: {machine.name} is still dialled")
