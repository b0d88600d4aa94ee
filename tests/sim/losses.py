"""Which objects may be lost. Every other loss is the product's fault.

A ref's object may go with its last keeper. A name's object may go only if it was in nothing but the memory of
nodes that were killed or left without draining, or if its disk rotted or its machine is gone for good.
"""

from dataclasses import dataclass

from . import insides


@dataclass
class Drain:
    """How things stood when a drain began."""

    began: int
    servers: list  # those in reach
    copies: dict
    kept_by_servers: set
    alone: bool  # no other node was draining


class Losses:
    def __init__(self, sim):
        self.unkept = set()  # objects whose last keeper went, so that refs to them may fail
        self.forfeited = {}  # those that names may lose too → the moment
        self.rotted = set()  # objects with a copy that was damaged on disk
        self.droppers = {}  # object → the names of the nodes that a user has had drop a copy of it
        self.expired = False  # a node was cut off for so long that its holds ended
        self.last_exit = -1
        self._last_drain = -1
        self._thinned = {}  # object → the last moment when a keeper went, and owed nobody a copy
        self._sim = sim

    def keepers(self, id):
        return [life for life in self._sim.running() if insides.keeps(life, id)]

    def may_fail_a_ref(self, id):
        return self.expired or id in self.unkept or id in self.rotted

    def may_fail_a_name(self, id, changes):
        """``changes`` are the calls that may have given it the name."""
        if id in self.rotted:
            return True
        if any(change.on_disk for change in changes):
            return False
        if any(map(self._was_replaced_and_forgotten, changes)):
            return True
        return self.expired or any(self.forfeited.get(id, -1) > change.began for change in changes)

    def _was_replaced_and_forgotten(self, change):
        """Its object was rightly freed. Then all who knew of that went, and a disk brought the old name back."""
        return any(rival.forgotten for rival in self._sim.names.rivals(change))

    def on_dropped(self, node, id):
        """A copy in memory may take the place of one on disk, and its node may have gone since it vouched."""
        sim = self._sim
        self.droppers.setdefault(id, set()).add(node)
        self._thinned[id] = sim.now()
        if not any(insides.keeps(life, id) for life in sim.lives()):
            self.unkept.add(id)
        if not sim.names.disks_with(id):
            sim.names.on_off_disk(id)
            if not self.keepers(id):
                self.forfeited[id] = sim.now()

    def has_dropped(self, node, id):
        """Then its disk is not counted on, since that may show the copy for a while after it has gone."""
        return node in self.droppers.get(id, ())

    def is_due_to_a_drop(self, error):
        """A name was being given, and the copy that it was to be on a disk with went."""
        return bool(self.droppers) and "the copy was dropped" in str(error)

    def begin_drain(self, life):
        alone = not any(other.draining for other in self._sim.running())
        life.draining = True
        self._last_drain = self._sim.now()
        servers = [other for other in self._sim.servers_in_reach(life) if other is not life]
        copies = insides.copies(life)
        others = [other for other in self._sim.servers() if other is not life]
        shared = {id for id in copies if any(insides.keeps(other, id) for other in others)}
        return Drain(self._last_drain, servers, copies, shared, alone)

    def on_leaving(self, life):
        """It takes no more calls. Returns its copies, for ``on_gone``."""
        self.last_exit = self._sim.now()
        copies = insides.copies(life)
        staying = [other for other in self._sim.lives() if other is not life]
        for id, kept in copies.items():
            if kept and not any(insides.keeps(other, id) for other in staying):
                self.unkept.add(id)
        return copies

    def on_gone(self, life, copies, drain=None):
        refuges = self._refuges(life, drain) if drain else []
        for id, kept in copies.items():
            others = [other for other in self.keepers(id) if other is not life]
            if refuges and self._thinned.get(id, -1) < drain.began and id not in self.rotted:
                if kept or (id in drain.copies and not others and not self._sim.names.disks_with(id)):
                    self._check_handed_over(life, id, others, refuges, drain)
            elif kept:
                self._thinned[id] = self._sim.now()
                is_reliable = not life.machine.lost and not self.has_dropped(life.name, id)
                on_its_disk = is_reliable and insides.is_on_disk(life.disk, id)
                if not (others or on_its_disk or self._sim.names.disks_with(id)):
                    self.forfeited[id] = self._sim.now()

    def _refuges(self, life, drain):
        """The servers that had room and were in reach for the whole of a drain."""
        sim = self._sim
        if sim.cramped or sim.links_hurt or life.disk.has_failed:
            return []
        if any(other.machine.settings.server for other in sim.joining()):
            return []  # It may have taken anything.
        return [
            server
            for server in drain.servers
            if not (server.over or server.draining or server.disk.has_failed)
        ]

    def _check_handed_over(self, life, id, keepers, refuges, drain):
        sim = self._sim
        changes = [change for change in sim.names.standing() if change.id == id]
        if not any(id in insides.kept_ids(insides.state_in_memory(life, it.name)) for it in changes):
            return
        best = max(map(insides.rank, keepers), default=insides.TRANSIENT)
        where = f"{id} went from {life.name} to {[keeper.name for keeper in keepers]}"
        offered = [refuge.name for refuge in refuges]
        if best == insides.TRANSIENT:
            sim.fail(f"lost by a drain: {where}, and {offered} had room")
        # Only a copy that this drain placed says anything about its choice.
        if drain.alone and self._last_drain == drain.began and drain.copies.get(id):
            data = changes[0].data
            asked = sim.ledger.anywhere[data] or any(sim.ledger.was_asked(data, it) for it in keepers)
            if id not in drain.kept_by_servers and not asked and best < max(map(insides.rank, refuges)):
                sim.fail(f"poor keeper: {where}, and {offered} had room")
