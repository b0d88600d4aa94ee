"""What callers were told about names, and so what must hold when a call returns and ever after."""

import contextlib
import math
from collections import defaultdict
from dataclasses import dataclass, field

import trionode

from . import insides
from .ledger import require


@dataclass(eq=False)
class Change:
    """A call that changes a name. Moments are positions in the order of events."""

    name: str
    life: object
    data: bytes | None  # None for a delete
    overwrites: bool
    began: int
    id: str = ""  # of the new object, once it is known
    keep: int = 1  # how many versions the name keeps
    replaces: str | None = None  # the object that its writer had under the name
    before: object = None  # the writer's state of the name, and the same when the call returned
    after: object = None
    acknowledged: float = math.inf
    ended: float = math.inf  # a call that was cut off may still take effect, so it never ends
    servers: list = field(default_factory=list)  # those that were in reach for the whole call
    disks: list = field(default_factory=list)  # the machines that had recorded it when it returned
    on_disk: bool = False  # one of them had the object too
    forgotten: bool = False  # all that knew of it had it only in memory, and are gone

    @property
    def returned(self):
        return self.acknowledged < math.inf

    def is_known_to(self, state):
        if self.keep > 1:
            # A rollback gives an object a second version, so its id does not say which calls a state has seen.
            made = insides.kept_rows(self.after) - insides.kept_rows(self.before)
            ours = min((row for row in made if row.id == self.id), default=None)
            if ours is not None:
                return ours in insides.kept_rows(state) or ours not in insides.kept_rows(state, self.after)
        if self.replaces and self.replaces in insides.ids(state, self.before):
            return False
        return self.id in insides.ids(state) or self.id not in insides.ids(state, self.after)


class Names:
    def __init__(self, sim):
        self.changes = defaultdict(list)
        self._sim = sim

    def _all(self):
        return [change for changes in self.changes.values() for change in changes]

    def _disks(self):
        return [machine for machine in self._sim.machines if machine.disk.durable and not machine.lost]

    def disks_with(self, id):
        """The machines that have an object on disk together with a name for it."""
        return [
            machine
            for machine in self._disks()
            if self._has_on_disk(machine, id)
            and any(
                id in insides.kept_ids(insides.state_on_disk(machine.disk, it)) for it in machine.disk.names
            )
        ]

    def _has_on_disk(self, machine, id):
        return insides.is_on_disk(machine.disk, id) and not self._sim.losses.has_dropped(machine.name, id)

    def on_off_disk(self, id):
        for change in self._all():
            if change.id == id:
                change.on_disk = False

    def rivals(self, change):
        """The calls that may have removed what ``change`` put."""
        return [
            other
            for other in self.changes[change.name]
            if other is not change and other.overwrites and other.ended > change.began
        ]

    def must_stay(self, change):
        """Whether its rivals are too few to have pushed its object out of the name's history."""
        rivals = self.rivals(change)
        return len(rivals) < change.keep and all(rival.data is not None for rival in rivals)

    def standing(self):
        return [it for it in self._all() if it.id and it.returned and not it.forgotten and self.must_stay(it)]

    # When a call returns.

    @contextlib.contextmanager
    def changing(self, name, life, data, *, id="", overwrites=True, copies=1, keep=1):
        """Surrounds the call. A put sets the change's ``id``, and a publish gives it here."""
        sim = self._sim
        sim.note(f"{'delete' if data is None else 'name'} {name!r}")
        change = Change(name, life, data, overwrites, sim.now(), id, keep)
        change.before = insides.state_in_memory(life, name)
        replaces = insides.resolve(life, name)
        servers = sim.servers_in_reach(life)
        keepers = sim.losses.keepers(id) if id else [life]
        self.changes[name].append(change)
        try:
            yield change
        except (trionode.NameTakenError, trionode.ObjectNotFoundError, trionode.PushError):
            change.ended = sim.now()
            raise
        except trionode.StoreFullError as error:
            change.ended = sim.now()
            if sim.losses.is_due_to_a_drop(error):
                raise
            keepers += sim.losses.keepers(id) if id else []  # A push may have ended during the call.
            has_good_keeper = data is None or (copies == 1 and not any(it.disk.has_failed for it in keepers))
            good_disks = [it.name for it in self._still(servers, life) if _has_a_good_disk(it)]
            if has_good_keeper and good_disks and not sim.cramped and sim.losses.last_exit < change.began:
                require(id and life.disk.has_failed, f"needless error: {good_disks} can write: {error!r}")
            raise
        if life.over:
            return
        change.acknowledged = change.ended = sim.now()
        change.servers = self._still(servers, life)
        change.after = insides.state_in_memory(life, name)
        if overwrites and replaces not in insides.ids(change.after):
            change.replaces = replaces
        change.disks = [
            it for it in self._disks() if change.is_known_to(insides.state_on_disk(it.disk, name))
        ]
        if change.id and self.must_stay(change):
            if copies != 1 and sim.losses.last_exit < change.began:
                keepers = sim.losses.keepers(change.id)
            self._check_object(change, keepers)
        self._check_recorded(change)

    def _still(self, servers, life):
        return [server for server in self._sim.servers_in_reach(life) if server in servers]

    def _check_object(self, change, first_keepers):
        losses = self._sim.losses
        id = change.id
        if id in losses.rotted:
            return
        change.on_disk = any(self._has_on_disk(machine, id) for machine in change.disks)
        keepers = losses.keepers(id)
        if keepers:
            losses.forfeited.pop(id, None)
        elif self._sim.joining():  # It may be the keeper, and may die before we can tell.
            losses.forfeited[id] = self._sim.now()
        safe = keepers or change.on_disk or losses.may_fail_a_name(id, [change])
        require(safe, f"unsafe name: {change.name!r} was given to {id}, which no node keeps")
        durable = [
            it.name for it in keepers if it.disk.durable and it in first_keepers and it in change.servers
        ]
        # A node that once dropped it may have become its keeper again, for this very name.
        saved_anew = any(insides.has_saved(it, id) and it.machine in change.disks for it in keepers)
        require(
            change.on_disk or saved_anew or all(losses.has_dropped(name, id) for name in durable),
            f"unsafe name: {durable} keep {id}, and no disk has both it and the name {change.name!r}",
        )

    def _check_recorded(self, change):
        # Beside a rival, what a disk has says nothing sure about this change.
        if change.disks or not change.servers or self.rivals(change):
            return
        durable = [server for server in change.servers if server.disk.durable]
        complaint = f"unrecorded: the change of {change.name!r} is on no disk"
        for server in durable:
            require(server.disk.has_failed, f"{complaint}, and {server.name} has a good one")
            for id in filter(None, [change.replaces, change.id]):
                kept = insides.keeps(server, id) and insides.is_on_disk(server.disk, id)
                require(not kept, f"{complaint}, and {server.name} keeps {id}")
        if self._sim.losses.last_exit < change.began:
            others = [server for server in self._sim.servers() if not server.disk.durable]
            require(self._is_remembered(change, others), f"{complaint}, and no other server has it")

    def _is_remembered(self, change, lives):
        return any(change.is_known_to(insides.state_in_memory(life, change.name)) for life in lives)

    # When a node goes.

    def on_leaving(self, life):
        staying = [other for other in self._sim.lives() if other is not life]
        for change in self._all():
            if life.machine.lost and change.id and insides.is_on_disk(life.disk, change.id):
                change.on_disk = False
            if change.id and self._was_freed_from_memory(life, change):
                self._sim.losses.forfeited[change.id] = self._sim.now()
            if not change.returned or any(not machine.lost for machine in change.disks):
                continue
            recorded = any(
                change.is_known_to(insides.state_on_disk(it.disk, change.name)) for it in self._disks()
            )
            if not recorded and not self._is_remembered(change, staying):
                change.forgotten = True

    def _was_freed_from_memory(self, life, change):
        """Its writer has no disk, and freed it for a later change, of which no other node may have heard."""
        if change.life is not life or life.disk.durable or self._sim.losses.keepers(change.id):
            return False
        return change.id not in insides.kept_ids(insides.state_in_memory(life, change.name))

    # When a name is read.

    def check_read(self, name, data, life, began):
        """``data`` was found under ``name``, by a call that ``began`` then."""
        changes = self.changes[plain(name)]
        sources = [change for change in changes if change.data == data]
        require(sources, f"wrong bytes: {name!r} gave {len(data)} bytes that were never put under it")
        if name in self.changes:
            newest = max(source.acknowledged for source in sources)
            stale = any(
                newest < change.began and change.acknowledged < began
                for change in changes
                if self._sim.calm or all(it.life is life for it in [change, *sources])
            )
            require(not stale, f"stale name: {name!r} gave a value that had been replaced or deleted")

    def check_listing(self, listed):
        """``listed`` maps each name to its object, in a cluster that has healed."""
        for change in self._all():
            if not change.returned or change.forgotten:
                continue
            name = change.name
            found = [id for label, id in listed.items() if plain(label) == name]
            rivals = self.rivals(change)
            if change.id and not rivals:
                require(change.id in found, f"lost name: {name!r} was acknowledged for {change.id}")
            elif change.id and all(rival.data is not None for rival in rivals):
                require(found, f"lost name: {name!r} is at neither its old object nor a new one")
            if change.replaces in found:
                namings = [other for other in self.changes[name] if other.id == change.replaces]
                again = len(namings) > 1 or any(other.began > change.began for other in namings)
                # A put that was cut off told no id, so a later publish may be the second naming.
                again = again or (
                    namings and sum(it.data == namings[0].data for it in self.changes[name]) > 1
                )
                require(again, f"came back: {name!r} is {change.replaces} again")

    def sources(self, label, id):
        """The calls that may have put an object under a name."""
        return [it for it in self.changes[plain(label)] if it.data is not None and it.id in (id, "")]


def plain(label):
    return label.partition(".conflict-")[0]


def _has_a_good_disk(life):
    return life.disk.durable and not life.disk.has_failed
