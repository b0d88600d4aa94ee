"""The receiver's side: fills what it can of a draft from a base and patches. The rest then comes as whole blocks."""

from collections import deque
from collections.abc import Awaitable, Callable, Container, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import pairwise

import trio

from .. import delta, limits
from ..concurrency import run_together
from ..errors import CorruptObjectError, LimitError, PeerUnreachableError, ProtocolError
from ..mesh.peer import Peer, Timing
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
from .readers import CopyReader, PatchedReader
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
        self.offered_bytes = 0
        self.pieces: list[Record] = []  # All that it has asked for.
        self.held = ExitStack()  # The pins and leases of the pieces.


class PatchApplier:
    """Runs in the task of the object's download, before that starts.

    A block is accepted only if it matches the checksum made at ``put``. So a damaged base or a wrong patch
    costs some whole blocks, and nothing else.
    """

    def __init__(
        self,
        timing: Timing,
        registry: Registry,
        fetcher: Fetcher,
        reading: Reading,
        traffic: TrafficTable,
        bases: Bases,
        table: PatchTable,
        work: PatchWork,
    ) -> None:
        self._timing = timing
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
        arrival.on_hurry = partial(self._hurry, filling)
        try:
            await self._work.attempt(self._find_and_apply, filling, holder)
        finally:
            arrival.on_hurry = None
            arrival.saved_bytes += max(0, filling.made_bytes - filling.fetched_bytes)

    def _hurry(self, filling: _Filling) -> None:
        for piece in filling.pieces:
            arrival = self._fetcher.arrivals.get(piece.descriptor.id)
            if arrival is not None and not arrival.urgent:
                self._fetcher.receiver.hurry(arrival)

    async def _find_and_apply(self, filling: _Filling, holder: Peer) -> None:
        target = filling.arrival.descriptor
        others = [peer for peer in self._fetcher.usable_holders(filling.arrival) if peer is not holder]
        candidates = self._bases.candidates(self._registry.records[target.id])
        bases = {base.descriptor.id: base for base in candidates}
        with self._registry.pin(candidates), filling.held:
            for peer in [holder, *others][:_ASKED_HOLDERS]:
                plan = None
                # The holder could send whole blocks meanwhile, so the others get little time.
                with trio.move_on_after(self._timing.timeout_s if peer is holder else self._timing.tick_s):
                    question = AskPatch(target.id, list(bases), self._expected_rate(peer))
                    plan = await peer.ask(question, PatchPlan)
                if plan is not None and plan.steps:
                    _check_steps(plan.steps, bases, target)
                    await peer.while_alive(self._apply, filling, peer, plan.steps, bases[plan.steps[0].base])
                if plan is None or plan.has_base:
                    return

    def _expected_rate(self, peer: Peer) -> int:
        is_loopback = peer.link is not None and is_loopback_host(peer.link.stream.remote_host)
        traffic = self._traffic.by_peer.get(peer.name)
        return payoff.expected_rate(0 if traffic is None else traffic.peak_rate, is_loopback=is_loopback)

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
                    answer = await self._ask_pieces(peer, step, count)
                    count += len(answer.pieces)
                    if count > len(filling.draft.missing):
                        raise ProtocolError("a patch has more pieces than its target has blocks")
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

        await run_together(start_fetches, use_pieces)
        self._keep(step, pieces)
        return pieces

    async def _ask_pieces(self, peer: Peer, step: PatchStep, start: int) -> Pieces:
        with trio.move_on_after(self._timing.timeout_s):
            return await peer.call(AskPieces(step.base, step.target, start), Pieces)
        raise PeerUnreachableError(f"node {peer.name!r} has made no piece for {self._timing.timeout_s:g} s")

    def _start_fetch(self, filling: _Filling, peer: Peer, piece: Descriptor) -> Fetch:
        known = self._registry.records.get(piece.id)
        # An object that was taken for a piece would become a spare copy, and could be evicted.
        if piece.kind != PIECE_KIND or (known is not None and known.descriptor != piece):
            raise ProtocolError("an object of another kind is offered as a piece of a patch")
        filling.offered_bytes += piece.size
        if filling.offered_bytes > filling.draft.size:
            raise LimitError("the patches are larger than the object itself")
        record = self._registry.learn(piece, (peer.name,))
        filling.pieces.append(record)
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
            for block in batch:
                await draft.make_pages(block.index)
            places = [draft.place(block.index, aside=aside) for block in batch]
            are_right = await self._work.run_codec([reader], _decode_blocks, batch, base, places)
            await trio.lowlevel.checkpoint_if_cancelled()
            for block, place, is_right in zip(batch, places, are_right, strict=True):
                if is_right and draft.error is None:
                    draft.accept(block.index, place, block.checksum, aside=aside)
                    filling.made_bytes += len(place)
                    filling.on_block(len(place))


def _check_steps(steps: Sequence[PatchStep], bases: Container[bytes], target: Descriptor) -> None:
    """They are kept, and offered to other nodes, so they must be what they say."""
    last = steps[-1]
    has_right_ends = steps[0].base in bases and last.target == target.id and last.size == target.size
    is_joined = all(earlier.target == later.base for earlier, later in pairwise(steps))
    if not has_right_ends or not is_joined or len(steps) > limits.PATCHES_KEPT:
        raise ProtocolError("the patches offered do not lead from a base that was named to the object")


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
