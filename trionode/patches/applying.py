"""The receiver's side: fills what it can of a draft from a base and patches. The rest then comes as whole blocks."""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack

import trio

from .. import delta, limits
from ..concurrency import for_each
from ..errors import CorruptObjectError, ProtocolError
from ..mesh.peer import Peer
from ..net.addresses import is_loopback_host
from ..objects.fetch import Fetch, Fetcher
from ..objects.registry import Record, Registry
from ..store.draft import Draft
from ..store.reading import Reading
from ..transfer.arrivals import Arrival
from ..transfer.traffic import TrafficTable
from ..wire.frames import checksum
from ..wire.objects import PIECE_KIND, Descriptor
from ..wire.peer_messages import AskPatch, AskPieces, PatchPlan, PatchStep, Pieces
from . import payoff
from .bases import Bases
from .readers import CopyReader, PatchedReader, run_reading
from .table import PatchTable
from .work import PatchWork

_ASKED_HOLDERS = 3  # A holder that joined late has no base, and another may.
_PIECES_AHEAD = 8  # These are fetched while one is applied.
_TRIP_BLOCKS = 8  # These are made in one trip to a thread.


class _Filling:
    """One attempt to patch one draft."""

    def __init__(self, arrival: Arrival, draft: Draft, on_block: Callable[[int], None]) -> None:
        self.arrival = arrival
        self.draft = draft
        self.on_block = on_block
        self.made_bytes = 0
        self.fetched_bytes = 0
        self.held = ExitStack()  # The pins and leases of the pieces.


class PatchApplier:
    """Runs in the task of the object's download, before that starts.

    A block is accepted only if it matches the checksum made at ``put``. So a damaged base or a wrong patch
    costs some whole blocks, and nothing else.
    """

    def __init__(
        self,
        registry: Registry,
        fetcher: Fetcher,
        reading: Reading,
        traffic: TrafficTable,
        bases: Bases,
        table: PatchTable,
        work: PatchWork,
    ) -> None:
        self._registry = registry
        self._store = registry.store
        self._fetcher = fetcher
        self._reading = reading
        self._traffic = traffic
        self._bases = bases
        self._table = table
        self._work = work

    def has_base(self, arrival: Arrival) -> bool:
        record = self._registry.records.get(arrival.descriptor.id)
        return record is not None and bool(self._bases.candidates(record))

    async def patch(
        self, arrival: Arrival, draft: Draft, holder: Peer, on_block: Callable[[int], None]
    ) -> None:
        filling = _Filling(arrival, draft, on_block)
        try:
            await self._work.attempt(self._find_and_apply, filling, holder)
        finally:
            saved_bytes = max(0, filling.made_bytes - filling.fetched_bytes)
            arrival.saved_bytes += saved_bytes
            self._traffic.saved_bytes += saved_bytes

    async def _find_and_apply(self, filling: _Filling, holder: Peer) -> None:
        target = filling.arrival.descriptor
        others = [peer for peer in self._fetcher.usable_holders(filling.arrival) if peer is not holder]
        candidates = self._bases.candidates(self._registry.records[target.id])
        bases = {base.descriptor.id: base for base in candidates}
        with self._registry.pin(candidates), filling.held:
            for peer in [holder, *others][:_ASKED_HOLDERS]:
                plan = await peer.ask(AskPatch(target.id, list(bases), self._expected_rate(peer)), PatchPlan)
                if plan is not None and plan.steps:
                    if plan.steps[0].base not in bases or len(plan.steps) > limits.PATCHES_KEPT:
                        raise ProtocolError("the patches offered do not start at a base that was named")
                    await peer.while_alive(self._apply, filling, peer, plan.steps, bases[plan.steps[0].base])
                if plan is None or plan.has_base:
                    return

    def _expected_rate(self, peer: Peer) -> int:
        is_loopback = peer.link is not None and is_loopback_host(peer.link.stream.remote_host)
        return payoff.expected_rate(self._traffic.by_peer[peer.name].peak_rate, is_loopback=is_loopback)

    async def _apply(self, filling: _Filling, peer: Peer, steps: Sequence[PatchStep], base: Record) -> None:
        *skipped, last = steps
        with CopyReader(self._store, base) as reader:
            source: delta.ByteSource = reader
            for step in skipped:
                blocks: list[delta.PatchedBlock] = []
                for piece in await self._fetch_pieces(filling, peer, step, None):
                    (contents,) = await self._reading.open_all([piece.descriptor.id])
                    blocks += delta.parse_piece(memoryview(filling.held.enter_context(contents).data))
                source = PatchedReader(source, step.size, blocks)

            async def apply_piece(piece: Record) -> None:
                (contents,) = await self._reading.open_all([piece.descriptor.id])
                with contents:
                    await self._make_blocks(
                        filling, reader, source, delta.parse_piece(memoryview(contents.data))
                    )

            await self._fetch_pieces(filling, peer, last, apply_piece)

    # Pieces.

    async def _fetch_pieces(
        self, filling: _Filling, peer: Peer, step: PatchStep, use: Callable[[Record], Awaitable[None]] | None
    ) -> list[Record]:
        """Bring a patch as it is made, and keep it for other nodes. ``use`` is given each piece in turn."""
        started, unused = trio.open_memory_channel[Fetch](_PIECES_AHEAD)
        pieces: list[Record] = []

        async def start_fetches() -> None:
            with started:
                count = 0
                is_last = False
                while not is_last:
                    answer = await peer.call(AskPieces(step.base, step.target, count), Pieces)
                    count += len(answer.pieces)
                    is_last = answer.is_last or not answer.pieces
                    for piece in answer.pieces:
                        await started.send(self._start_fetch(filling, peer, piece))

        async def use_pieces() -> None:
            async for fetch in unused:
                await fetch.wait()
                filling.fetched_bytes += sum(arrival.descriptor.size for arrival in fetch.arrivals)
                pieces.extend(fetch.records)
                if use is not None:
                    await use(pieces[-1])

        await for_each([start_fetches, use_pieces], lambda task: task())
        self._keep(step, pieces)
        return pieces

    def _start_fetch(self, filling: _Filling, peer: Peer, piece: Descriptor) -> Fetch:
        if piece.kind != PIECE_KIND:
            raise ProtocolError("an object of another kind is offered as a piece of a patch")
        record = self._registry.learn(piece, (peer.name,))
        fetch = filling.held.enter_context(self._fetcher.start([record], urgent=filling.arrival.urgent))
        fetch.may_detour = False
        return fetch

    def _keep(self, step: PatchStep, pieces: list[Record]) -> None:
        if self._table.find(step.base, step.target) is None:
            patch = self._table.add(step)
            for piece in pieces:
                self._table.add_piece(patch, piece)
            patch.is_complete = True
            self._bases.on_patch_added(patch)

    # Blocks.

    async def _make_blocks(
        self, filling: _Filling, reader: CopyReader, base: delta.ByteSource, blocks: list[delta.PatchedBlock]
    ) -> None:
        draft = filling.draft
        if blocks and blocks[-1].index >= len(draft.missing):
            raise CorruptObjectError("a patch has a block beyond the end of its target")
        wanted = deque(block for block in blocks if draft.missing[block.index])
        aside = not reader.is_in_memory  # A thread that was left behind must not write to the draft.
        while wanted:
            await draft.wait_until(lambda: draft.room > 0)
            batch = [wanted.popleft() for _ in range(min(len(wanted), draft.room, _TRIP_BLOCKS))]
            places = [draft.place(block.index, aside=aside) for block in batch]
            are_right = await run_reading(self._store, [reader], _decode_blocks, batch, base, places)
            await trio.lowlevel.checkpoint_if_cancelled()
            for block, place, is_right in zip(batch, places, are_right, strict=True):
                if is_right and draft.error is None:
                    draft.accept(block.index, place, block.checksum, aside=aside)
                    filling.made_bytes += len(place)
                    filling.on_block(len(place))


def _decode_blocks(
    blocks: Sequence[delta.PatchedBlock], base: delta.ByteSource, places: Sequence[memoryview]
) -> list[bool]:
    """Runs in a thread. For each block, whether its place now has the right bytes."""
    are_right = []
    for block, place in zip(blocks, places, strict=True):
        try:
            delta.decode_block(memoryview(block.record), base, place)
        except CorruptObjectError:
            are_right.append(False)
        else:
            are_right.append(checksum(place) == block.checksum)
    return are_right
