"""Answers a session's calls that tidy the cluster: dropping copies, and stopping and forgetting nodes."""

from ..mesh.forgetting import Forgetting
from ..mesh.router import Routes
from ..objects.registry import Record
from ..upkeep.drop import Dropper
from ..upkeep.stopping import Stopper
from ..wire import client_messages as ask
from .account import Caller
from .resolver import Resolver


class UpkeepCalls:
    def __init__(
        self, resolver: Resolver, dropper: Dropper, stopper: Stopper, forgetting: Forgetting
    ) -> None:
        self.routes: Routes[Caller] = {
            ask.DropCopies: self._on_drop_copies,
            ask.DrainToStop: lambda caller, message: stopper.drain_to_stop(),
            ask.ForgetNode: lambda caller, message: forgetting.forget(message.name),
        }
        self._resolver = resolver
        self._dropper = dropper

    async def _on_drop_copies(self, caller: Caller, message: ask.DropCopies) -> ask.CopiesDropped:
        async def drop(records: list[Record]) -> ask.CopiesDropped:
            return ask.CopiesDropped(await self._dropper.drop(records, message.names, message.nodes))

        return await self._resolver.using(message.ids, drop, reads=False)
