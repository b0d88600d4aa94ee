"""What an owner has to tell the nodes that run its jobs, gathered into as few messages as it can be."""

from collections import defaultdict
from collections.abc import Callable

from ... import limits
from ...errors import LimitError
from ...mesh.cluster import Cluster
from ...wire.objects import pages
from ...wire.peer_messages import Expect, Forget, JobRequest, Run
from ...wire.work import Blob
from ..batches import BatchSender
from ..capacity import DEFINED_FUNCTIONS

_RUN_BYTES = limits.MiB
# About what these take in a message.
_JOB_BYTES = 256
_OBJECT_BYTES = 64  # An argument's descriptor and holders, or a result's id.


class Outbox:
    """Owns the jobs and the ``Forget``s that have yet to be sent. Its tables are all by the node's name.

    Jobs wait here, not yet encoded, while their link is busy. One that is forgotten meanwhile is never sent.
    ``on_too_large`` is given a node's name and a job that no message can hold.
    """

    def __init__(self, cluster: Cluster, on_too_large: Callable[[str, JobRequest, LimitError], None]) -> None:
        self._cluster = cluster
        self._on_too_large = on_too_large
        # A node's jobs are by key, oldest first, each with its function. A node with no jobs has no entry.
        self._unsent: dict[str, dict[bytes, tuple[JobRequest, Blob | None]]] = {}
        self._defined: defaultdict[str, set[bytes]] = defaultdict(set)  # The digests of the functions it has.
        self._unsent_forgets: defaultdict[str, list[bytes]] = defaultdict(list)
        self._batches = BatchSender(cluster, self._unsent, self._send_batch)

    def restart(self, name: str, keys: list[bytes], submitters: list[int]) -> None:
        """Anything may have been lost with the last link, so say which jobs we still wait for."""
        self.forget_node(name)  # It will say which jobs it does not have, and they are placed anew.
        self._cluster.find(name).send(Expect(keys, submitters))

    def forget_node(self, name: str) -> None:
        self._defined.pop(name, None)
        self._unsent_forgets.pop(name, None)
        self._unsent.pop(name, None)

    # Jobs.

    def add(self, name: str, job: JobRequest, function: Blob | None) -> None:
        jobs = self._unsent.setdefault(name, {})
        jobs[job.results[0]] = (job, function)

    def send_jobs(self) -> None:
        for name in list(self._unsent):
            self._batches.send(name)

    def _send_batch(self, name: str) -> None:
        run = self._take_batch(name)
        if len(self._defined[name]) >= DEFINED_FUNCTIONS:
            run.forget = True
            del self._defined[name]
        try:
            self._cluster.find(name).send(run)
        except LimitError as error:
            self._defined.pop(name, None)  # The functions in this batch did not get there.
            for job in run.jobs:
                self._on_too_large(name, job, error)

    def _take_batch(self, name: str) -> Run:
        run = Run([], {}, False)
        defined = self._defined[name]
        size = 0
        for job, function in self._unsent[name].values():
            size += _encoded_size(job)
            if run.jobs and size > _RUN_BYTES:
                break  # So a job that may be too large takes no other with it.
            run.jobs.append(job)
            digest = job.spec.function
            if isinstance(digest, bytes) and digest not in defined:
                assert function is not None
                defined.add(digest)
                run.functions[digest] = function
                size += len(function.data)
        for job in run.jobs:
            self._remove(name, job.results[0])
        return run

    def _remove(self, name: str, key: bytes) -> None:
        jobs = self._unsent[name]
        del jobs[key]
        if not jobs:
            del self._unsent[name]

    # Forgetting.

    def forget(self, name: str, key: bytes) -> None:
        if key in self._unsent.get(name, ()):
            self._remove(name, key)
        else:
            self._unsent_forgets[name].append(key)

    def count_unsent_forgets(self, name: str) -> int:
        return len(self._unsent_forgets.get(name, ()))

    def send_forgets(self) -> None:
        while self._unsent_forgets:
            name, keys = self._unsent_forgets.popitem()
            if name == self._cluster.name or name in self._cluster.peers:
                for page in pages(keys):
                    self._cluster.find(name).send(Forget(list(page)))


def _encoded_size(job: JobRequest) -> int:
    size = _JOB_BYTES + _OBJECT_BYTES * (len(job.arguments) + len(job.results)) + len(job.spec.label)
    if isinstance(job.spec.call, Blob):
        size += len(job.spec.call.data)
    if job.spec.env is not None:
        size += sum(len(name) + len(value) for name, value in job.spec.env.items())
    return size
