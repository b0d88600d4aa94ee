"""Tasks that submit tasks and wait for them, and the other programs that do more than ``step``."""

from itertools import count

import trio

import trionode

from .ledger import Held, require
from .worker import FUNCTION, result_size, step

_FOR_EVER_S = 1e5  # Only a cancellation ends such a task before the simulation does.


class Nesting:
    """A *plan* is the arguments of ``step``, the plans of its children, and the tag of an actor to call, or None.

    A parent's inputs are its children's results. Its worker finds its plan here, by the first of those arguments.
    """

    def __init__(self, sim):
        self._sim = sim
        self._rng = sim.rng
        self._plans = {}
        self._numbers = count(-1, -1)  # No other task has such a tag.

    def _plan(self, depth, leaf_s, may_call):
        rng = self._rng
        width = rng.choice([1, 1, 2, 3]) if depth else 0
        children = [self._plan(rng.randrange(depth), leaf_s, may_call) for _ in range(width)]
        seconds = leaf_s if leaf_s and not children else rng.choice([0, 0.001, 0.03, 0.2])
        call = next(self._numbers), [result_size(self._rng)], seconds
        actors = [model for model in self._sim.actors.started() if may_call and rng.random() < 0.1]
        self._plans[call[0]] = call, children, next(iter(actors), None)
        return call

    def _expected(self, call):
        _, children, _ = self._plans[call[0]]
        return step(*call, *map(self._expected, children))[0]

    # In the users' processes.

    async def recurse(self, life, session):
        sim = self._sim
        calls = [
            self._plan(self._rng.randint(1, 3), None, True) for _ in range(self._rng.choice([1, 1, 1, 4]))
        ]
        resources = self._rng.choice([None, None, {"gpu": 1}])
        refs = [await session.submit(FUNCTION, *call, resources=resources) for call in calls]
        try:
            for call, ref in zip(calls, refs, strict=True):
                # Whatever a child meets is its parent's own exception.
                held = Held(life, session, ref, None, task=True, doomed=not sim.calm or sim.cramped)
                with sim.workload.using([held]):
                    sim.workload.check_value(await session.get(ref), self._expected(call))
        finally:
            for ref in refs:
                ref.release()

    async def cancel_recursion(self, life, session):
        """The check for leftovers finds any descendant that goes on."""
        call = self._plan(self._rng.randint(1, 3), _FOR_EVER_S, False)
        with trio.CancelScope(shield=True):
            ref = await session.submit(FUNCTION, *call)
            try:
                await trio.sleep(self._rng.choice([0, 0.02, 0.1, 1]))
                await session.cancel(ref)
            finally:
                ref.release()

    # In the workers.

    async def run(self, process, job, tag):
        """Returns more inputs for ``step``."""
        actors = self._sim.actors
        spec = job.spec
        if spec.start is not None:
            actors.on_constructor(process, tag)
        elif spec.method is not None:
            actors.on_call(process, tag)
            if spec.method.name == "crash":
                process.kill()
                await trio.sleep_forever()
            if spec.method.name == "delegate":
                await self._run_children(process, [self._plan(1, None, False)], None)
        elif tag in self._plans:
            _, children, model = self._plans[tag]
            if children or model:
                return await self._run_children(process, children, model)
        return []

    async def _run_children(self, process, children, model):
        try:
            async with process.connect() as session:
                return await self._use(session, children, model)
        except trionode.LimitError as error:
            self._sim.fail(f"needless error: {error!r}")
            raise

    async def _use(self, session, children, model):
        refs = [await session.submit(FUNCTION, *call) for call in children]
        if model is not None:
            call = self._sim.actors.new_call(model, session, [16])
            try:
                value = await session.get(await session.submit(model.handle.work, *call))
                require(bytes(value) == step(*call)[0], "wrong bytes: from an actor")
            except trionode.ActorDiedError:
                pass
        if refs and self._rng.random() < 0.3:
            await session.wait(refs, len(refs))
        return [bytes(value) for value in await session.get_many(refs)]
