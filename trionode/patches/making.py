"""The holder's side: finds or makes the patches that a peer asks for, and hands out their pieces."""

from collections.abc import Sequence

import trio
from msgspec.structs import replace

from .. import delta, limits
from ..concurrency import Background
from ..errors import ObjectLostError, ProtocolError
from ..mesh.cluster import Cluster
from ..mesh.peer import Peer
from ..mesh.router import Routes
from ..objects.fetch import Fetcher
from ..objects.registry import Record, RecordPins, Registry
from ..values import Encoded
from ..wire.frames import checksum
from ..wire.objects import PIECE_KIND, Descriptor
from ..wire.peer_messages import AskPatch, AskPieces, PatchPlan, PatchStep, Pieces
from . import payoff
from .bases import Bases
from .readers import CopyReader
from .table import Patch, PatchTable
from .work import PatchWork

# A piece is cut once it is large enough to be relayed. The bounds on its blocks keep a dense patch to few
# objects, and a sparse one flowing.
_PIECE_SHARE = 0.25  # Of a block.
_FEWEST_BLOCKS = 8
_MOST_BLOCKS = 64

_PIECES_PER_ANSWER = 8
_ARRIVAL_TICKS = 2  # A go-between waits this long for its own copy, which is quick if it comes as a patch.


class PatchMaker:
    """A patch is made once, when the first peer asks for it, by a task that belongs to the node."""

    def __init__(
        self,
        cluster: Cluster,
        background: Background,
        registry: Registry,
        fetcher: Fetcher,
        bases: Bases,
        table: PatchTable,
        work: PatchWork,
    ) -> None:
        self.routes: Routes[Peer] = {AskPatch: self._on_ask_patch, AskPieces: self._on_ask_pieces}
        self._timing = cluster.timing
        self._background = background
        self._registry = registry
        self._store = registry.store
        self._fetcher = fetcher
        self._bases = bases
        self._table = table
        self._work = work

    def tick(self) -> None:
        since = trio.current_time() - self._timing.suspect_s
        self._table.unpin_where(lambda patch: patch.used_at < since)

    async def give_way(self) -> bool:
        """The store is full. False if no patch was keeping anything from being evicted."""
        was_working = await self._work.give_way()
        return self._table.unpin_where(lambda patch: True) or was_working

    # Planning.

    async def _on_ask_patch(self, peer: Peer, message: AskPatch) -> PatchPlan:
        if len(message.bases) > limits.PATCHES_KEPT:
            raise ProtocolError("a patch is asked for from too many bases")
        target = self._registry.records.get(message.target)
        if target is None or not self._bases.enabled:
            return PatchPlan([], has_base=False)
        with self._registry.pin([target]):
            await self._wait_if_arriving(target)
            plan = await self._work.attempt(self._plan, target, message)
        return plan or PatchPlan([], has_base=False)

    async def _wait_if_arriving(self, target: Record) -> None:
        if self._fetcher.arriving(target.descriptor.id) is not None and self._bases.candidates(target):
            with (
                trio.move_on_after(_ARRIVAL_TICKS * self._timing.tick_s),
                self._fetcher.start([target]) as fetch,
            ):
                await fetch.wait()

    async def _plan(self, target: Record, message: AskPatch) -> PatchPlan | None:
        id = target.descriptor.id
        steps = [patch.step for patch in self._table.chain(message.bases, id)]
        base = None
        if not steps:
            base, steps = self._choose_base(target, message.bases)
            if base is None:
                return None
        with self._registry.pin([] if base is None else [base, target]) as pins:
            if base is not None:
                steps.append(await self._estimate(base, target))
            if not payoff.pays(steps, message.rate):
                return PatchPlan([], has_base=True)
            if base is not None and self._table.find(base.descriptor.id, id) is None:
                self._start_making(steps[-1], self._registry.pin(pins.records))
        for step in steps:
            self._table.use(self._find(step.base, step.target))
        copy = self._store.copies.get(id)
        if copy is not None:
            copy.has_travelled = True
        return PatchPlan(steps, has_base=True)

    def _choose_base(self, target: Record, theirs: Sequence[bytes]) -> tuple[Record | None, list[PatchStep]]:
        """A copy to make a new patch from, and the patches that bring the peer as far as that."""
        for base in self._registry.find(theirs):
            if base is not target and self._bases.can_read(base):
                return base, []
        for base in self._bases.candidates(target):
            chain = self._table.chain(theirs, base.descriptor.id)
            if 0 < len(chain) < limits.PATCHES_KEPT:
                return base, [patch.step for patch in chain]
        return None, []

    async def _estimate(self, base: Record, target: Record) -> PatchStep:
        with CopyReader(self._store, base) as old, CopyReader(self._store, target) as new:
            encoder = delta.BlockEncoder(old, old.recipe, new, new.recipe)
            estimate = await self._work.run_codec([old, new], encoder.estimate)
        await trio.lowlevel.checkpoint_if_cancelled()
        ids = base.descriptor.id, target.descriptor.id
        return PatchStep(*ids, new.size, min(1.0, estimate.patch_share), min(1.0, estimate.changed_share))

    # Making.

    def _start_making(self, step: PatchStep, pins: RecordPins) -> None:
        patch = self._table.add(step)
        self._table.use(patch)
        self._bases.on_patch_added(patch)
        self._work.start_soon(self._background, self._make, patch, pins)

    async def _make(self, patch: Patch, pins: RecordPins) -> None:
        base, target = pins.records
        with pins, patch.making:
            try:
                with CopyReader(self._store, base) as old, CopyReader(self._store, target) as new:
                    await self._make_pieces(patch, target, old, new)
                patch.is_complete = True
                patch.changed.unpark_all()
            finally:
                if not patch.is_complete:
                    self._table.drop(patch)

    async def _make_pieces(self, patch: Patch, target: Record, old: CopyReader, new: CopyReader) -> None:
        encoder = delta.BlockEncoder(old, old.recipe, new, new.recipe)
        start = 0
        while start < len(new.sums):
            if not self._is_wanted(target):
                raise ObjectLostError("its target has been deleted")
            start, data = await self._work.run_codec([old, new], _encode_piece, encoder, new.sums, start)
            await trio.lowlevel.checkpoint_if_cancelled()
            if data:
                with self._registry.pin([self._registry.learn(await self._store_piece(data))]) as pin:
                    await trio.lowlevel.checkpoint_if_cancelled()
                    self._table.add_piece(patch, pin.records[0])

    def _is_wanted(self, target: Record) -> bool:
        """False if only the making of patches keeps it, and no node that is behind will pass through it."""
        id = target.descriptor.id
        if target.names or target.refs or target.holds or self._bases.is_in_a_line(id):
            return True
        patches = [*self._table.leading_to(id), *self._table.leading_from(id)]
        return target.pins > sum(not patch.is_complete for patch in patches)

    async def _store_piece(self, data: bytes) -> Descriptor:
        descriptor = Descriptor(self._registry.new_id(), len(data), 0, PIECE_KIND, b"", self._registry.name)
        if len(data) >= limits.SMALL_BYTES:
            with await self._store.reserve(descriptor, kept=False) as draft:
                await draft.fill(Encoded(PIECE_KIND, b"", len(data), [data]), lambda done: None)
                return self._store.seal(draft)
        descriptor = replace(descriptor, checksum=checksum(data))
        add_later = self._store.add_small([(descriptor, data)], kept=False)
        if add_later is not None:
            await add_later()
        return descriptor

    # Handing out.

    def _find(self, base: bytes, target: bytes) -> Patch:
        patch = self._table.find(base, target)
        if patch is None:
            raise ObjectLostError("the patch has been given up")
        return patch

    async def _on_ask_pieces(self, peer: Peer, message: AskPieces) -> Pieces:
        patch = self._find(message.base, message.target)
        while len(patch.pieces) <= message.start and not patch.is_complete:
            await patch.changed.park()
            patch = self._find(message.base, message.target)
        self._table.use(patch)
        end = message.start + _PIECES_PER_ANSWER
        pieces = [piece.descriptor for piece in patch.pieces[message.start : end]]
        return Pieces(pieces, is_last=patch.is_complete and end >= len(patch.pieces))


def _encode_piece(encoder: delta.BlockEncoder, sums: Sequence[int], start: int) -> tuple[int, bytes]:
    """Runs in a thread. Returns where the next piece starts, and this one, which is empty if nothing gained."""
    blocks = []
    size = 0
    end = start
    while end < min(len(sums), start + _MOST_BLOCKS):
        record = encoder.encode(end)
        if record is not None:
            blocks.append(delta.PatchedBlock(end, sums[end], record))
            size += len(record)
        end += 1
        if len(blocks) >= _FEWEST_BLOCKS and size >= _PIECE_SHARE * limits.BLOCK_BYTES:
            break
    return end, delta.pack_piece(blocks) if blocks else b""
