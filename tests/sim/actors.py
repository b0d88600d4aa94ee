"""Actors: what their users do, what happens in their workers, and what must hold between the two."""

import contextlib
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count

import trio

import trionode

from . import insides
from .ledger import Held, require
from .worker import FUNCTION, result_size, step

NAMES = ("first", "second")


@dataclass(eq=False)
class Model:
    """One call of ``start_actor``."""

    tag: int
    name: str | None
    restarts: int
    holds_cpu: bool  # Then it may keep every task from running, so it must not wait for one.
    began: int
    handle: object = None
    is_stopping: bool = False
    instances: list = field(default_factory=list)  # The processes in which its constructor began.
    crashes: int = 0  # The calls that were submitted to end its process.
    settled_crashes: int = 0  # Those of them whose callers have heard how they ended.
    ran: set = field(default_factory=set)  # The numbers of the calls that began.
    latest: dict = field(default_factory=dict)  # The last of those, for each caller.


class Actors:
    def __init__(self, sim):
        self.models = {}  # By tag.
        self._sim = sim
        self._rng = sim.rng
        self._numbers = count(1)
        self._callers = defaultdict(count().__next__)  # A number for each session.
        # So that calls are submitted in the order of their numbers.
        self._turns = defaultdict(trio.StrictFIFOLock)

    def started(self):
        return [model for model in self.models.values() if model.handle and not model.is_stopping]

    # In the users' processes.

    async def start_and_use(self, life, session):
        rng = self._rng
        name = rng.choice([None, None, *NAMES])
        # One with a name may outlive its user, and would then hold its resources to the end.
        resources = None if name else rng.choice([None, None, {"cpu": 1}, {"gpu": 1}, {"gpu": 0.5}])
        model = Model(
            next(self._numbers), name, rng.choice([0, 1, 3]), resources == {"cpu": 1}, self._sim.now()
        )
        self.models[model.tag] = model
        sizes = rng.choice([[], *[[8]] * 9])  # With none, the constructor raises.
        async with self._sim.workload.some(life, session, 2, tasks=not model.holds_cpu) as chosen:
            try:
                model.handle = await session.start_actor(
                    FUNCTION,
                    *(model.tag, sizes, rng.choice([0, 0.03, 0.4])),
                    *(held.ref for held in chosen),
                    name=name,
                    resources=resources,
                    restarts=model.restarts,
                )
            except trionode.TaskError:
                if sizes:
                    raise
                return "its constructor raised"
            except trionode.ActorDiedError:
                require(not self._sim.calm, "needless error: an actor died as it started")
                return "it died as it started"
        try:
            self._sim.note(f"actor {model.tag} is {model.handle!r}, with {resources}")
            for user in self._sim.lives():
                if rng.random() < 0.25:
                    self._sim.workload.start(user, "call_actor", model)
            await self.call(life, session, model)
            await trio.sleep(rng.choice([0, 0.3, 2]))
            if name is not None:
                await self._look_up(session, model)
        finally:
            if not life.over:
                self._sim.spawn(life, self._sim.workload.counted, self._stop, life.node, model)
        return model.tag

    async def _look_up(self, session, model):
        if self._sim.calm and model.crashes <= model.restarts:
            with contextlib.suppress(trionode.ObjectNotFoundError):
                if await session.lookup_actor(model.name) == model.handle:
                    return
            require(model.crashes > model.restarts, f"lost name: {model.name!r} is not actor {model.tag}")
        else:
            await session.lookup_actor(model.name)

    async def _stop(self, session, model):
        model.is_stopping = True
        while True:
            try:
                await self._sim.in_time(session.stop_actor(model.handle))
                break
            except trionode.PeerUnreachableError:
                if self._sim.calm:
                    self._sim.fail(f"needless error: actor {model.tag} could not be stopped")
                if not any(process.is_alive for process in model.instances):
                    return
                await trio.sleep(1)
            except trionode.ClosedError:
                return
        if not self._sim.links_hurt and any(process.is_alive for process in model.instances):
            self._sim.fail(f"undead actor: {model.tag} has a process after stop_actor")

    async def call(self, life, session, model=None):
        """A burst of calls, some of which wait for arguments, fail, crash or are cancelled."""
        if model is None and not self.started():
            return await self.start_and_use(life, session)
        model = model or self._rng.choice(self.started())
        workload = self._sim.workload
        async with workload.some(life, session, 3, tasks=not model.holds_cpu) as chosen:
            known = list(chosen)
            if not model.holds_cpu:
                known += [await self._task(life, session) for _ in range(self._rng.randrange(3))]
            calls = []
            try:
                for _ in range(self._rng.randint(1, 7)):
                    inputs = self._rng.sample(known, self._rng.choice([0, 0, 1]))
                    calls.append(await self._submit(life, session, model, inputs))
                for _, _, _, held in calls:
                    if self._rng.random() < 0.1:
                        held.doomed = True
                        await session.cancel(held.ref)
                for call in calls:
                    await self._check_ending(session, model, *call)
            finally:
                for *_, held in calls:
                    held.ref.release()
                for held in known[len(chosen) :]:
                    held.ref.release()
        return f"{len(calls)} calls of actor {model.tag}"

    async def _task(self, life, session):
        call = next(self._numbers), [result_size(self._rng)], self._rng.choice([0, 0.03, 0.4])
        return Held(life, session, await session.submit(FUNCTION, *call), step(*call)[0], task=True)

    async def _submit(self, life, session, model, inputs):
        rng = self._rng
        method = rng.choice([*["work"] * 20, "fail", "crash", "work" if model.holds_cpu else "delegate"])
        was_steady = model.crashes == model.settled_crashes
        steady_at = model.crashes if was_steady else None
        model.crashes += method == "crash"
        async with self._turns[session, model]:
            call = self.new_call(model, session, [] if method == "fail" else [result_size(self._rng)])
            ref = await session.submit(getattr(model.handle, method), *call, *(held.ref for held in inputs))
        data = None
        if method not in ("fail", "crash") and all(held.data is not None for held in inputs):
            (data,) = step(*call, *(held.data for held in inputs))
        held = Held(life, session, ref, data, task=True, doomed=data is None, inputs=tuple(inputs))
        return call[0], method, steady_at, held

    def new_call(self, model, caller, sizes):
        """The arguments of ``step``. The first says whose call it is."""
        tag = model.tag * 10**12 + self._callers[caller] * 10**6 + next(self._numbers)
        return tag, sizes, self._rng.choice([0, 0, 0.001, 0.03, 0.4])

    async def _check_ending(self, session, model, tag, method, steady_at, held):
        sim = self._sim
        try:
            # A method's own task may meet any fault, and the method then raises.
            held.doomed |= method == "delegate" and (not sim.calm or sim.cramped)
            with sim.workload.using([held]):
                value = await session.get(held.ref)
            sim.workload.check_value(value, held.data)
            require(tag in model.ran, f"phantom call: {tag} has a result, and never ran")
        except trionode.ActorDiedError as error:
            may_have_crashed = steady_at != model.crashes or model.crashes > model.restarts
            require(not sim.calm or model.is_stopping or may_have_crashed, f"needless error: {error!r}")
            model.settled_crashes += method == "crash"
        except trionode.TrionodeError as error:
            is_of_task = isinstance(error, trionode.WorkerCrashedError | trionode.UnschedulableError)
            is_documented = not is_of_task or any(input.task for input in held.inputs)
            require(is_documented and (sim.explains(error) or held.life.over), f"needless error: {error!r}")

    async def stop_named(self):
        """Those whose users have gone are still running."""
        if not self.models:
            return
        node = self._rng.choice(self._sim.lives()).node
        for name in NAMES:
            with contextlib.suppress(trionode.ObjectNotFoundError, trionode.PeerUnreachableError):
                while True:  # A partition may have left several.
                    await node.stop_actor(await node.lookup_actor(name))

    # In the workers.

    def on_constructor(self, process, tag):
        model = self.models[tag]
        sim = self._sim
        sim.note(f"actor {tag} is constructed on {process.life.name}")
        if not sim.links_hurt:
            for other in self.models.values():
                if other is model or (model.name is not None and other.name == model.name):
                    self._check_alone(process, model, other)
        model.instances.append(process)
        if len(model.instances) > 1 + model.restarts:
            sim.fail(f"too many instances: of actor {tag}, with restarts={model.restarts}")

    def _check_alone(self, process, model, other):
        for rival in other.instances:
            if rival.is_alive and self._have_met(process.life, rival.life):
                self._sim.fail(f"two actors: {model.tag} and {other.tag} run at once, named {model.name!r}")

    def _have_met(self, life, other):
        """A node that has just started cannot know the names of those that it has yet to link to."""
        return (
            life is other
            or self._sim.calm
            or (insides.is_linked(life, other) and self._is_settled(life, other))
        )

    def _is_settled(self, life, other):
        return trio.current_time() - life.services.cluster.peers[other.name].linked_at > 2

    def on_call(self, process, tag):
        model = self.models[tag // 10**12]
        caller = tag // 10**6
        self._sim.note(f"call {tag} begins on {process.life.name}")
        if process not in model.instances:
            self._sim.fail(f"wrong actor: call {tag} ran in another's process")
        elif tag in model.ran:
            self._sim.fail(f"call repeated: {tag}")
        elif tag < model.latest.get(caller, 0):
            self._sim.fail(f"call order: {tag} ran after {model.latest[caller]}")
        model.ran.add(tag)
        model.latest[caller] = tag
