"""Stores the large parts of a session's programs, so that each goes to a node once."""

from collections import OrderedDict
from typing import Any

from .. import limits
from ..values import Encoded, digest_of
from .context import SessionContext
from .put import store
from .ref import Ref

# The parts of this many programs stay in the store after their tasks.
_PROGRAMS = 4
# Hashing a manifest this large is worth a thread.
_THREAD_BYTES = 4 * limits.MiB


class LargeParts:
    """Owns the refs to the parts of the latest programs that had any."""

    def __init__(self, context: SessionContext) -> None:
        self._context = context
        # The refs of each program, by their digests. The most recently used is last.
        self._programs: OrderedDict[tuple[bytes, ...], dict[bytes, Ref[Any]]] = OrderedDict()

    async def digest(self, manifest: Encoded) -> bytes:
        if manifest.size < _THREAD_BYTES:
            return digest_of(manifest)
        return await self._context.run_thread(digest_of, manifest)

    async def store(self, parts: list[tuple[bytes, Encoded]]) -> list[Ref[Any]]:
        """A ref for each part. They come with their digests."""
        refs: dict[bytes, Ref[Any]] = {}
        for digest, part in parts:
            known = [program[digest] for program in (refs, *self._programs.values()) if digest in program]
            known = [ref for ref in known if self._context.host.has_ref(ref._key)]
            refs[digest] = known[0] if known else await store(self._context, part)
        digests = tuple(digest for digest, _ in parts)
        self._programs[digests] = refs
        self._programs.move_to_end(digests)
        while len(self._programs) > _PROGRAMS:
            self._programs.popitem(last=False)
        return [refs[digest] for digest in digests]
