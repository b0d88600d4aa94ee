"""Names that keep several versions: the calls that use them, and what must hold of each history."""

import trio

import trionode
from trionode.wire.client_messages import RollBack, RolledBack
from trionode.wire.metadata import decode_metadata

from . import insides
from .ledger import Held, require
from .names import plain
from .revisions import first_version, next_version

KEEP = {"keeps2": 2, "keeps4": 4, "keeps9": 9}  # Each put of a name asks for the same number.


class Histories:
    """A version's metadata is the number of the put that made its object, so a rollback must carry it along."""

    def __init__(self, sim):
        self._sim = sim
        self._rng = sim.rng
        self._puts = []  # The data of each.
        self._latest = {}  # For each name, the data that the next version is made from.
        self._dropped = set()  # The objects that have left a history, on some node.

    def observe(self, life):
        table = life.services.name_service.table
        real = table.apply

        def apply(state):
            change = real(state)
            if change is not None and state.name in KEEP:
                self._dropped |= insides.kept_ids(change[0]) - insides.kept_ids(change[1])
            return change

        table.apply = apply

    # Calls.

    async def put(self, life, session):
        name = self._rng.choice(list(KEEP))
        for _ in range(self._rng.randint(1, 3)):
            data = self._next_data(name)
            self._sim.ledger.ask(data, [life.name])
            metadata = {"put": len(self._puts)}
            self._puts.append(data)
            await self._sim.workload.put_named(
                life, session, name, True, data, keep=KEEP[name], metadata=metadata
            )
            await trio.sleep(self._sim.moment(0))

    def _next_data(self, name):
        """Some are small, and the others resemble each other, so that they travel as patches."""
        if self._rng.random() < 0.3:
            return self._rng.randbytes(self._rng.randrange(8, 200))
        old = self._latest.get(name) or first_version(self._rng)
        self._latest[name] = next_version(self._rng, old, 2**31 + len(self._puts))
        return self._latest[name]

    async def read(self, life, session):
        name = self._rng.choice(list(KEEP))
        history = await session.history(name)
        self._check_rows(name, history)
        info = self._rng.choice(history)
        ref = await session.lookup(name, version=info.version)
        if ref.id != info.id:  # The name was deleted and made anew, or lost a conflict.
            return None
        sure = life.services.registry.records[ref._key].confirmed
        require(sure or not self._sim.calm, f"early free: no holder confirmed {info.version} of {name!r}")
        data = self._data(info.metadata)
        with self._sim.workload.using([Held(life, session, ref, data, sure)]):
            self._sim.workload.check_value(await session.get(ref), data)
        return f"version {info.version} of {name!r} is {ref.id}"

    async def roll_back(self, life):
        """It goes to the node itself, so that the ledger knows the target of a call that is cut off."""
        name = self._rng.choice(list(KEEP))
        earlier = insides.history(life, name)[1:]
        if not earlier:
            return None
        target = self._rng.choice(earlier)
        metadata = decode_metadata(target.metadata)
        data = self._data(metadata)
        if life.disk.durable:  # It puts what it names on its own disk.
            self._sim.ledger.ask(data, [life.name])
        with self._sim.names.changing(name, life, data, id=target.id, keep=KEEP[name]):
            answer = await life.node._ask(RollBack(name, target.version), RolledBack)
        restored = answer.info.id, answer.info.metadata
        require(restored == (target.id, metadata), f"bad rollback: {target} gave {answer.info}")
        return f"{name!r} is {target.id} again, as version {answer.info.version}"

    async def delete(self, life, session):
        """Seldom, since it frees the others from most of their promises."""
        name = self._rng.choice(list(KEEP))
        if self._rng.random() < 0.3:
            with self._sim.names.changing(name, life, None):
                await session.delete(name)

    def _data(self, metadata):
        return self._puts[metadata["put"]]

    def _check_rows(self, label, history):
        name = plain(label)
        newest = history[0].version
        numbers = [info.version for info in history]
        require(
            numbers == list(range(newest, 0, -1))[: KEEP[name]],
            f"bad history: {label!r} keeps {KEEP[name]}, and has the versions {numbers}",
        )
        for info in history:
            changes = self._sim.names.sources(label, info.id)
            require(
                "put" in info.metadata
                and any(change.data == self._data(info.metadata) for change in changes),
                f"bad history: version {info.version} of {label!r} has another's metadata: {info.metadata}",
            )

    # In a cluster that has healed.

    async def check_ending(self):
        """Returns the value of each kept version that could be read, by its id."""
        sim = self._sim
        if not self._puts:
            return {}
        life = self._rng.choice(sim.lives())
        labels = [label for label in insides.versions(life) if plain(label) in KEEP]
        histories = {label: await self._agreed_history(label) for label in labels}
        kept = {info.id for history in histories.values() for info in history}
        for change in sim.names.standing():
            if change.name in KEEP:
                require(change.id in kept, f"lost version: {change.name!r} was acknowledged for {change.id}")
        values = {}
        for label, history in histories.items():
            for info in history:
                if await self._is_readable(life, label, info):
                    values[info.id] = self._data(info.metadata)
        return values

    async def _agreed_history(self, label):
        views = []
        for life in self._sim.lives():
            history = await life.node.history(label)
            self._check_rows(label, history)
            views.append([(info.version, info.id, info.created, info.metadata) for info in history])
        require(all(view == views[0] for view in views), f"histories disagree: {label!r} has {views}")
        return history

    async def _is_readable(self, life, label, info):
        sim = self._sim
        try:
            value = await life.node.get(await life.node.lookup(label, version=info.version))
        except trionode.TrionodeError as error:
            # One side of a partition may have freed what the other still lists.
            require(
                info.id in self._dropped
                or (sim.cramped and isinstance(error, trionode.StoreFullError))
                or sim.losses.may_fail_a_name(info.id, sim.names.sources(label, info.id)),
                f"lost version: {life.name} cannot get {info.version} of {label!r}, {info.id}: {error!r}",
            )
            return False
        require(
            bytes(value) == self._data(info.metadata), f"wrong bytes: version {info.version} of {label!r}"
        )
        return True
