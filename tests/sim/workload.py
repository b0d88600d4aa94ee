"""What the users of the cluster do. Each call checks its own outcome against the ledger."""

import contextlib
from collections import defaultdict
from itertools import count

import numpy as np
import trio

import trionode
from trionode import limits

from .ledger import EVERYONE, Held, Violation, require
from .machine import PEER_TIMEOUT_S
from .revisions import first_version, next_version
from .worker import FUNCTION, step

NAMES = "abcde"
REVISED = NAMES[:2]  # These also get versions that differ a little.
INBOX = "inbox"

# These make one call of the product each, so that a stuck disk may hold them up only once.
_SINGLE_CALLS = {"put", "put_named", "delete", "get_named", "ls"}


class Workload:
    KINDS = (
        *("put", "put_many", "put_named", "put_named", "race", "publish", "delete", "lookup", "lookup"),
        *("get", "get_named", "get_named", "crowd", "read", "push", "broadcast", "deliver", "release"),
        *("ls", "watch", "tasks", "tasks", "cancel_task", "reply"),
    )
    PATCH_KINDS = ("revise", "revise", "follow")
    HISTORY_KINDS = ("keep", "keep", "keep", "read_version", "roll_back", "roll_back", "delete_history")
    NESTED_KINDS = ("start_actor", "start_actor", "call_actor", "recurse", "cancel_recursion")
    DROP_KINDS = ("push_and_drop", "drop", "drop", "race_to_drop")
    ALL_KINDS = (*KINDS, *PATCH_KINDS, *HISTORY_KINDS, *NESTED_KINDS, *DROP_KINDS)

    def __init__(self, sim):
        self.calls = 0  # under way
        self.sent = {}  # what was pushed to an inbox → its sender, and its place in that sender's order
        self.received = defaultdict(list)
        self.owed = []  # (life, id): acknowledged by that inbox
        self.closed_inboxes = {}  # those whose pushes all returned → the life that pushed
        self._latest = {}  # for each revised name, the version that the next is made from
        self._names = sim.names
        self._sim, self._rng, self._ledger = sim, sim.rng, sim.ledger
        self._numbers = count(1)
        self._turns = defaultdict(trio.StrictFIFOLock)

    async def run(self, kinds, calls, seconds):
        start = trio.current_time()
        for moment in sorted(self._sim.moment(seconds) for _ in range(calls)):
            await trio.sleep_until(start + moment)
            if lives := self._sim.lives():
                self.start(self._rng.choice(lives), self._rng.choice(kinds))

    def start(self, life, kind, *args):
        patience_s = self._sim.moment(0) / 4 if self._rng.random() < 0.12 else float("inf")
        self._sim.spawn(life, self._call, life, kind, args, patience_s)

    async def finish(self, life, kind, *args):
        """Make a call, and wait until it or its node ends."""

        async def call():
            try:
                await self._call(life, kind, args, float("inf"))
            finally:
                ended.set()

        ended = trio.Event()
        self._sim.spawn(life, call)
        await ended.wait()

    async def counted(self, job, *args):
        """Run something that the ending must wait for, like a call."""
        self.calls += 1
        try:
            await job(*args)
        finally:
            self.calls -= 1

    async def _call(self, life, kind, args, patience_s):
        sim, session = self._sim, self._rng.choice(life.sessions)
        label = f"{life.name}{'' if session is life.node else ' client'} {kind}#{next(self._numbers)}"
        sim.note(label)
        self.calls += 1
        began = trio.current_time()
        try:
            outcome = "cancelled"
            with trio.move_on_after(patience_s):
                outcome = await sim.in_time(getattr(self, kind)(life, session, *args))
        except trionode.TrionodeError as error:
            outcome = repr(error)
            if not life.over and not sim.explains(error):
                sim.fail(f"needless error: {label}: {outcome}")
        except Violation as violation:
            if not life.over:
                sim.fail(f"{violation} ({label})")
        finally:
            self.calls -= 1
        sim.note(f"{label}: {outcome}")
        took_s = trio.current_time() - began
        if sim.brisk and kind in _SINGLE_CALLS and took_s > 2.5 * PEER_TIMEOUT_S:
            sim.fail(f"held up: {label} took {took_s:.0f} s")

    # Choices.

    def _size(self):
        small, block = limits.SMALL_BYTES, limits.BLOCK_BYTES
        edge = self._rng.choice([small - 1, small, block, block + 1, 2 * block])
        return self._rng.choice([self._rng.randrange(8, small), edge, self._rng.randrange(small, 12 * block)])

    def _data(self, life, *others):
        """A value to put on ``life``, and to push to the nodes named ``others``."""
        data = self._rng.randbytes(self._size())
        self._ledger.ask(data, [life.name, *others])
        return data

    @contextlib.contextmanager
    def _copying(self, data, copies):
        """Notes the copies that a put asks for. Where it met trouble, it may have tried any node."""
        sim = self._sim
        began = sim.now()
        smooth = False
        try:
            self._ledger.anywhere[data] += copies != 1
            yield
            smooth = not (sim.links_hurt or sim.disks_hurt) and sim.losses.last_exit < began
        finally:
            if copies == "all" or (copies != 1 and not smooth):
                self._ledger.ask(data, [EVERYONE])

    def _value(self, data):
        return np.frombuffer(data, np.uint8) if self._rng.random() < 0.4 else data

    def _targets(self):
        names = [machine.name for machine in self._sim.machines]
        names += [life.name for life in self._sim.lives() if life.name not in names]
        return self._rng.sample(names, self._rng.randint(1, len(names)))

    def _hold(self, life, session, ref, data, **facts):
        held = Held(life, session, ref, data, **facts)
        if not life.over:
            self._ledger.held.append(held)
        return held

    @contextlib.asynccontextmanager
    async def some(self, life, session, most=1, *, tasks=True):
        """Refs of this session's, which nobody releases meanwhile."""
        mine = [it for it in self._ledger.held if it.session is session and (tasks or not it.task)]
        if not mine:
            data = self._data(life)
            mine = [self._hold(life, session, await session.put(data), data)]
        chosen = self._rng.sample(mine, min(len(mine), self._rng.randint(1, most)))
        with self.using(chosen):
            yield chosen

    @contextlib.contextmanager
    def using(self, chosen):
        for held in chosen:
            held.users += 1
        try:
            yield
        except trionode.TrionodeError as error:
            causes = error.failures.values() if isinstance(error, trionode.PushError) else [error]
            if any(isinstance(it, trionode.ObjectLostError | trionode.ObjectNotFoundError) for it in causes):
                require(any(map(self._may_be_lost, chosen)), f"early free: {error}")
            if isinstance(error, trionode.TaskError | trionode.TaskCancelledError):
                require(any(map(is_doomed, chosen)), f"needless error: {error!r}")
            raise
        finally:
            for held in chosen:
                held.users -= 1

    def _may_be_lost(self, held):
        if held.task:  # each loss, and each failure to reach a holder, costs a retry
            return not self._sim.calm or self._sim.cramped or is_doomed(held)
        return not held.sure or self._sim.losses.may_fail_a_ref(held.ref.id)

    def check_value(self, value, data):
        require(bytes(value) == data, "wrong bytes: a get gave another value than was put")
        if isinstance(value, np.ndarray | memoryview) and self._rng.random() < 0.3:
            self._ledger.views.append((value, data))

    # Objects.

    async def put(self, life, session):
        data = self._data(life) if self._rng.random() < 0.95 else b""
        self._ledger.ask(b"", [EVERYONE])  # Empty values cannot be told apart.
        copies = self._rng.choice([1, 1, 2])
        with self._copying(data, copies):
            ref = await session.put(self._value(data), copies=copies, copy=self._rng.random() < 0.8)
        return self._hold(life, session, ref, data).ref

    async def put_many(self, life, session):
        batch = [self._data(life) for _ in range(self._rng.randrange(12))]
        refs = await session.put_many(batch)
        await session.push(refs, self._targets())
        require(await session.get_many(refs) == batch, "wrong bytes: get_many")

    async def get(self, life, session):
        async with self.some(life, session) as [held]:
            self.check_value(await session.get(held.ref), held.data)

    async def read(self, life, session):
        async with self.some(life, session) as [held]:
            if (await session.stat(held.ref)).kind == "bytes":
                offset, length = self._rng.randrange(len(held.data or b"") + 1), self._size()
                part = await session.read(held.ref, offset, length)
                self.check_value(part, held.data[offset : offset + length])

    async def push(self, life, session):
        async with self.some(life, session, 6) as chosen:
            await self._push(session, chosen)

    async def _push(self, session, chosen):
        targets = self._targets()
        self._sim.note(f"push {[held.ref for held in chosen]} to {targets}")
        for held in chosen:
            self._ledger.ask(held.data, targets)
        await session.push([held.ref for held in chosen], targets, progress=lambda progress: None)
        for held in chosen if self._sim.calm else ():
            holders = (await session.stat(held.ref)).holders
            missed = set(targets).difference(holders, self._sim.losses.droppers.get(held.ref.id, ()))
            require(not missed, f"undelivered: pushed to {targets}, held by {holders}")

    async def broadcast(self, life, session):
        async with self.some(life, session, 2) as chosen:
            for held in chosen:
                self._ledger.ask(held.data, [EVERYONE])
            await session.broadcast([held.ref for held in chosen])
            return [held.ref for held in chosen]

    async def release(self, life, session):
        self._ledger.check_views()
        del self._ledger.views[: self._rng.randrange(3)]
        for held in [held for held in self._ledger.held if held.life is life and not held.users]:
            if self._rng.random() < 0.6:
                self._sim.note(f"release {held.ref}")
                self._ledger.held.remove(held)
                held.ref.release()

    # Names.

    async def put_named(
        self, life, session, name=None, replace=False, data=None, *, keep=None, metadata=None
    ):
        if name is None:
            name = self._rng.choice([*NAMES, f"once{next(self._numbers)}"])
            replace = self._rng.random() < 0.8
        data = data or self._data(life)
        copies = self._rng.choice([1, 1, 2, 2, "all"])
        with (
            self._copying(data, copies),
            self._names.changing(
                name, life, data, overwrites=replace, copies=copies, keep=keep or 1
            ) as change,
        ):
            ref = await session.put(
                self._value(data), name=name, replace=replace, copies=copies, keep=keep, metadata=metadata
            )
            change.id = ref.id
        if self._sim.calm and name.startswith("race"):
            winners = [change for change in self._names.changes[name] if change.id]
            require(len(winners) == 1, f"two winners: racing puts of {name!r} both returned")
        if self._rng.random() < 0.3:
            self._hold(life, session, ref, data)
        return f"{ref.id}, {len(data)} bytes, copies={copies}"

    async def race(self, life, session):
        name = f"race{next(self._numbers)}"
        for racer in self._sim.lives():
            self.start(racer, "put_named", name)

    async def publish(self, life, session):
        async with self.some(life, session, tasks=False) as [held]:
            if held.sure:
                name = self._rng.choice([*NAMES, f"once{next(self._numbers)}"])
                if self._rng.random() < 0.5:  # As with a task's result, another node keeps it.
                    keeper = self._rng.choice(self._sim.machines).name
                    self._ledger.ask(held.data, [keeper])
                    await session.push(held.ref, keeper)
                if life.disk.durable:  # It puts what it names on its own disk.
                    self._ledger.ask(held.data, [life.name])
                with self._names.changing(name, life, held.data, id=held.ref.id):
                    await session.publish(held.ref, name, replace=True)
            return held.ref

    async def delete(self, life, session):
        name = self._rng.choice(NAMES)
        with self._names.changing(name, life, None):
            await session.delete(name)

    def _name(self):
        return self._rng.choice(list(self._names.changes) or NAMES)

    async def get_named(self, life, session, name=None):
        name, began = name or self._name(), self._sim.now()
        value = await session.get(name)
        self._names.check_read(name, bytes(value), life, began)
        self.check_value(value, bytes(value))

    async def crowd(self, life, session):
        name = self._name()
        for reader in self._sim.lives():
            self.start(reader, "get_named", name)

    async def lookup(self, life, session):
        name, began = self._name(), self._sim.now()
        return await self._examine(life, session, name, await session.lookup(name), began)

    async def _examine(self, life, session, name, ref, began):
        held = await self._identify(life, session, name, ref, began)
        self._hold(life, session, ref, held.data, sure=held.sure)
        return f"{name!r} is {ref.id}{'' if held.sure else ', unconfirmed'}"

    async def _identify(self, life, session, name, ref, began):
        """Learn what a ref to a name stands for, without fetching it if the ledger knows."""
        sure = life.services.registry.records[ref._key].confirmed
        require(sure or not self._sim.calm, f"early free: no holder confirmed the lookup of {name!r}")
        data = next((change.data for change in self._names.changes[name] if change.id == ref.id), None)
        if data is None:
            with self.using([Held(life, session, ref, None, sure)]):
                data = bytes(await session.get(ref))
        self._names.check_read(name, data, life, began)
        return Held(life, session, ref, data, sure)

    async def watch(self, life, session):
        name, began = self._rng.choice(NAMES), self._sim.now()
        with trio.move_on_after(2):
            async with session.watch(name) as refs:
                async for ref in refs:
                    await self._examine(life, session, name, ref, began)
                    began = self._sim.now()

    async def ls(self, life, session):
        names = [info.name for info in await session.ls()]
        require(names == sorted(set(names)), f"bad listing: {names}")

    # Versions that travel as patches.

    async def revise(self, life, session):
        """Publish a few versions. Each node follows only some, and the next may come before it has its own."""
        rng = self._rng
        name = rng.choice(REVISED)
        for _ in range(rng.randint(1, 3)):
            old = self._latest.get(name)
            data = first_version(rng) if old is None else next_version(rng, old, next(self._numbers))
            self._latest[name] = data
            self._ledger.ask(data, [life.name])
            await self.put_named(life, session, name, True, data)
            for follower in self._sim.lives():
                if rng.random() < 0.5:
                    self.start(follower, "follow", name)
            await trio.sleep(self._sim.moment(0))

    async def follow(self, life, session, name=None):
        """Bring the newest version to some node, in any of the ways that there are."""
        name = name or self._rng.choice(REVISED)
        way = self._rng.choice(["get", "get", "watch", "push", "task"])
        if way == "get":
            return await self.get_named(life, session, name)
        began = self._sim.now()
        if way == "watch":
            with trio.move_on_after(1):
                async with session.watch(name) as refs:
                    async for ref in refs:
                        held = await self._identify(life, session, name, ref, began)
                        with self.using([held]):
                            self.check_value(await session.get(ref), held.data)
                        began = self._sim.now()
            return way
        held = await self._identify(life, session, name, await session.lookup(name), began)
        if way == "push":
            with self.using([held]):
                await self._push(session, [held])
        elif any(machine.settings.workers for machine in self._sim.machines):
            await self._compute_from(life, session, held)
        return way

    async def _compute_from(self, life, session, argument):
        call = next(self._numbers), [16], 0
        ref = await session.submit(FUNCTION, *call, argument.ref)
        (result,) = step(*call, argument.data)
        with self.using([Held(life, session, ref, result, task=True)]):
            self.check_value(await session.get(ref), result)

    # Names that keep several versions.

    async def keep(self, life, session):
        return await self._sim.histories.put(life, session)

    async def read_version(self, life, session):
        return await self._sim.histories.read(life, session)

    async def roll_back(self, life, session):
        return await self._sim.histories.roll_back(life)

    async def delete_history(self, life, session):
        return await self._sim.histories.delete(life, session)

    # Dropping copies, and forgetting a node.

    async def push_and_drop(self, life, session):
        """No other call knows of the object, so the outcome is sure."""
        sim = self._sim
        targets = self._targets()
        data = self._data(life, *targets)
        ref = await session.put(data)
        await session.push(ref, targets)
        nodes = self._targets()
        is_dropped = await sim.drops.attempt(session, ref, nodes)
        if sim.calm:
            staying = {life.name, *targets}.difference(nodes)
            require(
                is_dropped == bool(staying), f"bad drop: it gave {is_dropped}, with {sorted(staying)} left"
            )
        if is_dropped:
            left = [keeper.name for keeper in sim.losses.keepers(ref.id) if keeper.name in nodes]
            require(not left, f"bad drop: {left} still keep {ref.id}")
        self._hold(life, session, ref, data)
        return is_dropped

    async def drop(self, life, session):
        async with self.some(life, session, 5, tasks=False) as chosen:
            if self._rng.random() < 0.7:
                await self._push(session, chosen)
            nodes = self._targets()[:2]
            return await self._sim.drops.attempt(session, [held.ref for held in chosen], nodes)

    async def race_to_drop(self, life, session):
        """A name is spread, and then every node tries to be rid of its own copies of it."""
        name = self._name()
        began = self._sim.now()
        held = await self._identify(life, session, name, await session.lookup(name), began)
        with self.using([held]):
            await self._push(session, [held])
        for racer in self._sim.lives():
            self.start(racer, "drop_own_copies", name)

    async def drop_own_copies(self, life, session, name):
        return await self._sim.drops.attempt(session, name, [life.name])

    async def forget(self, life, session, target):
        return await self._sim.forgetting.forget(life, session, target)

    # Inboxes.

    async def deliver(self, life, session):
        target = self._rng.choice(self._sim.machines)
        batch = [self._data(life, target.name) for _ in range(self._rng.randint(1, 6))]
        refs = await session.put_many(batch)
        async with self._turns[session, target]:
            reader = target.life
            for ref, data in zip(refs, batch, strict=True):
                self.sent[ref.id] = session, next(self._numbers), data
            await session.push(refs, target.name, inbox=INBOX)
        self.owed += [(reader, ref.id) for ref in refs]
        return f"{refs} to {target.name}"

    async def reply(self, life, session):
        """An inbox that is opened for one push, as for the answer to a request."""
        inbox = f"reply{next(self._numbers)}"
        reader = self._rng.choice(self._sim.lives() or [life])
        ref = await session.put(self._data(life, reader.name))
        with trio.move_on_after(3 * PEER_TIMEOUT_S):  # The reader may close, and a push waits for another.
            async with reader.node.open_inbox(inbox):
                await session.push(ref, reader.name, inbox=inbox)
            self.closed_inboxes[inbox] = life

    async def read_inbox(self, life):
        latest = {}
        async with life.node.open_inbox(INBOX, buffer=self._rng.choice([1, 2, 16])) as refs:
            async for ref in refs:
                sender, number, data = self.sent[ref.id]
                if number <= latest.get(sender, 0) and not self._sim.losses.expired:
                    self._sim.fail(f"inbox order: {life.name} got {ref.id} twice, or late")
                latest[sender] = number
                self.received[life].append(ref.id)
                if self._rng.random() < 0.3:
                    self._hold(life, life.node, ref, data)
                del ref
                await trio.sleep(self._rng.choice([0, 0.05]))

    # Tasks.

    async def tasks(self, life, session):
        """A random graph, whose results must be those of running its tasks in order."""
        if not any(machine.settings.workers for machine in self._sim.machines):
            return
        rng = self._rng
        async with self.some(life, session, 3) as chosen:
            known = list(chosen)
            for _ in range(rng.randint(1, 6)):
                inputs = rng.sample(known, rng.randint(0, min(3, len(known))))
                sizes = [self._size() for _ in range(rng.choice([0, *[1] * 12, 2, 2, 3, 3]))]
                call = next(self._numbers), sizes, rng.choice([0, 0.001, 0.03, 0.4])
                returns = len(sizes) if len(sizes) > 1 else None
                refs = await session.submit(FUNCTION, *call, *(held.ref for held in inputs), returns=returns)
                self._sim.note(f"submit {refs} from {[held.ref for held in inputs]}")
                doomed = not sizes or any(held.data is None for held in inputs)
                results = [None] * (returns or 1) if doomed else step(*call, *(held.data for held in inputs))
                task = Held(life, session, None, None, doomed=doomed, inputs=tuple(inputs))
                known += [
                    Held(life, session, ref, data, task=True, inputs=(task,))
                    for ref, data in zip(refs if returns else [refs], results, strict=True)
                ]
        for held in known[len(chosen) :]:
            if held is known[-1] or rng.random() < 0.4:
                self._ledger.held += [held] * (not life.over)
            else:
                held.ref.release()
        with self.using(known[-1:]):
            self.check_value(await session.get(known[-1].ref), known[-1].data)

    async def cancel_task(self, life, session):
        if mine := [held for held in self._ledger.held if held.session is session and held.task]:
            mine[-1].inputs[0].doomed = True
            with self.using(mine[-1:]):
                await session.cancel(mine[-1].ref)

    # Actors, and tasks that wait for tasks.

    async def start_actor(self, life, session):
        return await self._sim.actors.start_and_use(life, session)

    async def call_actor(self, life, session, model=None):
        return await self._sim.actors.call(life, session, model)

    async def recurse(self, life, session):
        return await self._sim.nesting.recurse(life, session)

    async def cancel_recursion(self, life, session):
        return await self._sim.nesting.cancel_recursion(life, session)


def is_doomed(held):
    return held.doomed or any(map(is_doomed, held.inputs))
