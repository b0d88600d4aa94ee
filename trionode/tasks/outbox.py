"""What an owner has to tell the nodes that run its jobs, gathered into as few messages as it can be."""

from collections import defaultdict
from collections.abc import Callable

from .. import limits
from ..errors import LimitError
from ..mesh.mesh import Mesh
from ..mesh.peer import Peer
from ..wire.objects import pages
from ..wire.peer_messages import Expect, Forget, Job, Run
from ..wire.work import Blob
from .jobs import FUNCTIONS

_RUN_BYTES = limits.MiB
_ARGUMENT_BYTES = 64  # about, for a descriptor and its holders


class Outbox:
    """``on_refused`` is given a node's name and a job that is too large to send there."""

    def __init__(self, mesh: Mesh, on_refused: Callable[[str, Job, LimitError], None]) -> None:
        self._mesh, self._on_refused = mesh, on_refused
        self._runs: dict[str, tuple[Run, int]] = {}  # with about how many bytes each has
        self._defined: defaultdict[str, set[bytes]] = defaultdict(set)
        self._forgettable: defaultdict[str, list[bytes]] = defaultdict(list)

    def restart(self, peer: Peer, keys: list[bytes]) -> None:
        """Anything may have been lost with the last link, so say which jobs we still wait for."""
        self._defined.pop(peer.name, None)
        self._forgettable.pop(peer.name, None)
        peer.send(Expect(keys))

    def add(self, name: str, job: Job, function: Blob | None) -> None:
        call, digest = job.spec.call, job.spec.function
        size = _ARGUMENT_BYTES * (4 + len(job.arguments) + len(job.results))
        size += len(call.data) if isinstance(call, Blob) else 0
        if name in self._runs and self._runs[name][1] + size > _RUN_BYTES:
            self._send(name)  # so a job that may be too large takes no other with it
        run, total = self._runs.get(name) or (Run([], {}, False), 0)
        run.jobs.append(job)
        if isinstance(digest, bytes) and digest not in self._defined[name]:
            assert function is not None
            self._defined[name].add(digest)
            run.functions[digest] = function
            size += len(function.data)
        self._runs[name] = run, total + size

    def send_jobs(self) -> None:
        for name in list(self._runs):
            self._send(name)

    def _send(self, name: str) -> None:
        run, _ = self._runs.pop(name)
        if len(self._defined[name]) >= FUNCTIONS:
            run.forget = True
            del self._defined[name]
        try:
            self._mesh.find(name).send(run)
        except LimitError as error:
            self._defined.pop(name, None)
            for job in run.jobs:
                self._on_refused(name, job, error)

    def forget(self, name: str, key: bytes) -> None:
        self._forgettable[name].append(key)

    def owed(self, name: str) -> int:
        return len(self._forgettable.get(name, ()))

    def send_forgets(self) -> None:
        while self._forgettable:
            name, keys = self._forgettable.popitem()
            if name == self._mesh.name or name in self._mesh.peers:
                for page in pages(keys):
                    self._mesh.find(name).send(Forget(list(page)))
