"""Dask's ``get``.

Dask's own threaded scheduler orders the graph, drops what is no longer needed, and calls its diagnostics. But each
node of the graph that it is given only submits the real work as a task, and gives a ref in place of the value.
"""

import contextlib
import functools
import logging
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ... import Ref, TaskError, TrionodeError
from .._cluster import chosen_address, count_workers
from .._errors import as_itself
from .._sessions import BlockingSession, shared_session, workers_by_node
from .._task_group import TaskGroup
from . import worker

try:
    import dask.threaded
    from dask._task_spec import DataNode, Task, TaskRef
    from dask.core import flatten
    from dask.local import nested_get
    from dask.utils import key_split

    from .chains import Chain, find_chains, is_computed
except ModuleNotFoundError as error:
    raise ImportError("trionode.integrations.dask.get needs Dask: run `pip install dask`") from error

log = logging.getLogger("trionode")

_DEFAULT_NODE = "127.0.0.1"
# One task runs while the next one's arguments travel. More would only hold more results at once.
_TASKS_PER_WORKER = 2
_REMOVAL_S = 30  # The removal of a shuffle's files needs a worker, and is not worth waiting longer for one.


def get(dsk: Any, keys: Any, **options: Any) -> Any:
    """Compute a Dask graph on the cluster of the default node: ``collection.compute(scheduler=get)``.

    Only the values of ``keys`` come to this process. A task's exception is raised as itself.

    Args:
        dsk: The graph, or what has a ``__dask_graph__``.
        keys: A key, or nested lists of keys. The result has the same shape.
        options: As for Dask's local schedulers. ``num_workers`` is how many tasks may run at once.

    Raises:
        KeyError: A key is not in the graph.
        PeerUnreachableError: The default node, which is ``$TRIONODE_NODE`` or 127.0.0.1:7470, does not answer.
        UnschedulableError: The cluster has no workers.
    """
    wanted = list(dict.fromkeys(flatten([keys])))
    chains = find_chains(dsk, wanted)
    with shared_session(chosen_address(None) or _DEFAULT_NODE, {}) as session:
        try:
            values = _Computation(session).run(chains, wanted, options)
        except TaskError as error:
            failure = as_itself(error)
        else:
            return nested_get(keys, dict(zip(wanted, values, strict=True)))
    raise failure


class _Computation:
    """Owns the threads, the tasks and the refs of one call of ``get``. None of them outlasts ``run``."""

    def __init__(self, session: BlockingSession) -> None:
        self._session = session
        self._tasks = TaskGroup(session)
        self._refs: weakref.WeakSet[Ref[Any]] = weakref.WeakSet()
        self._shuffle_node: str | None = None
        self._shuffle_stores: list[Ref[Any]] = []

    def run(self, chains: dict[Any, Chain], wanted: list[Any], options: dict[str, Any]) -> list[Any]:
        session = self._session
        width = options.pop("num_workers", None) or dask.config.get("num_workers", None)
        width = width or _TASKS_PER_WORKER * count_workers(session.statistics(), session.peers())
        stand_ins = self._stand_ins(chains)
        threads = ThreadPoolExecutor(width, "trionode-dask")
        try:
            found = dask.threaded.get(stand_ins, wanted, **{**options, "pool": threads})
            fetched = iter(session.get_many([one for one in found if isinstance(one, Ref)], copy=True))
            return [next(fetched) if isinstance(one, Ref) else one for one in found]
        finally:
            self._tasks.cancel()
            threads.shutdown(cancel_futures=True)
            self._remove_shuffle_stores()
            for ref in list(self._refs):  # An error's traceback would keep them.
                ref.release()

    def _stand_ins(self, chains: dict[Any, Chain]) -> dict[Any, Any]:
        """A graph with a node for each chain, whose functions run here, and take and give refs."""
        uses = Counter(key for chain in chains.values() for key in chain[0].dependencies)
        if any(map(_is_shuffle_store, chains)):
            self._shuffle_node = self._choose_shuffle_node()
        stand_ins = {}
        for key, chain in chains.items():
            first = chain[0]
            needed = list(first.dependencies)
            if isinstance(first, DataNode) and uses[key] > 1:
                stand_ins[key] = Task(key, functools.partial(self._put, first.value))
            elif not is_computed(chain):
                stand_ins[key] = first
            elif _is_shuffle_store(key):
                stand_ins[key] = Task(key, functools.partial(self._make_shuffle_store, first))
            else:
                run = functools.partial(self._run_chain, key, chain, needed)
                stand_ins[key] = Task(key, run, *map(TaskRef, needed))
        return stand_ins

    # The threads run these. Each returns when its object exists, so that Dask knows what is really under way.

    def _put(self, value: object) -> object:
        if isinstance(value, Ref):
            return value
        ref = self._session.put(value)
        self._refs.add(ref)
        return ref

    def _run_chain(self, key: Any, chain: Chain, needed: list[Any], *values: Any) -> Ref[Any]:
        options: dict[str, Any] = {"copy": not _only_selects(chain)}
        if any(map(_is_shuffle_store, needed)):
            options |= {"on": self._shuffle_node, "retries": 0}  # A second run would append its rows again.
        return self._run_task(worker.run_chain, chain, list(values), needed, name=key_split(key), **options)

    def _make_shuffle_store(self, node: Any) -> Ref[Any]:
        ref = self._run_task(worker.make_shuffle_store, node, on=self._shuffle_node, retries=0)
        self._shuffle_stores.append(ref)
        return ref

    def _run_task(self, *call: Any, **options: Any) -> Ref[Any]:
        # With ``returns``, even a small result stays where it was made.
        with self._tasks.running(*call, returns=1, **options) as ref:
            self._refs.add(ref)
            self._session.stat(ref)  # It waits for the task, and raises its error.
            return ref

    # Dask's default shuffle goes through files, and takes for granted that all its tasks are on one machine.

    def _choose_shuffle_node(self) -> str:
        workers = workers_by_node(self._session)
        chosen = max(workers, key=workers.__getitem__)
        if sum(workers.values()) > workers[chosen]:
            log.warning(
                "Dask's disk shuffle runs on one node, %r. To use them all, "
                "set dask.config.set({'dataframe.shuffle.method': 'tasks'}) before you build the graph",
                chosen,
            )
        return chosen

    def _remove_shuffle_stores(self) -> None:
        """Dask leaves that to the exit of the process that made them, and a worker is killed instead."""
        session = self._session
        for store in self._shuffle_stores:
            with contextlib.suppress(TrionodeError, TimeoutError):
                removal = session.submit(worker.remove_shuffle_store, store, on=self._shuffle_node)
                session.wait([removal], timeout=_REMOVAL_S)


def _is_shuffle_store(key: object) -> bool:
    """Whether it is the key of the files of a data frame's shuffle, or of a bag's ``groupby``."""
    return isinstance(key, tuple) and len(key) == 1 and str(key[0]).startswith(("zpartd-", "partd-"))


def _only_selects(chain: Chain) -> bool:
    """Whether it only takes one piece of its argument, as the tasks of a shuffle or a rechunk do.

    Such a task needs no writable copy. With one, each of them would copy the whole input.
    """
    fn: Any = getattr(chain[0], "func", None)
    is_getitem = getattr(fn, "__name__", None) == "getitem"
    return len(chain) == 1 and is_getitem and fn.__module__ in ("_operator", "dask.array.chunk")
