"""How a blocking or an asyncio client goes to another process: as its address and its options."""

from typing import Any, Self, cast

from ..api.environment import Environment
from ..client.connect import Client, ClientOptions
from ..net.addresses import parse_address
from .portal import Portal

NODE_REFUSAL = (
    "a node cannot be pickled: give the other process a client of it, "
    "trionode.{module}.connect(node.address), or let a fork inherit it"
)


class PicklableClient:
    """Such a pickle may be stored, so its state is a dict of built-in types, which may only gain optional keys."""

    _options: ClientOptions
    _closed: bool
    _portal: Portal | None
    _known_host: str | None  # Its name when this client last had a link, which may be in another process.

    @property
    def host(self) -> str:
        """The name of the host. One that restarts may have another."""
        if self._portal is None:
            return cast(str, self._known_host)
        return cast(Client, self._portal.session).host

    def _prepare(self, options: ClientOptions, known_host: str | None) -> None:
        """Make this a client that connects on first use."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        options = self._options
        return {
            "address": str(options.address),
            "tls": options.tls,
            "allow_pickle": options.allow_pickle,
            "environment": options.environment.to_state(),
            "reconnect": options.reconnect,
            "host": self.host,
            "closed": self._closed,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = ClientOptions(
            address=parse_address(state["address"]),
            secret=None,
            tls=state["tls"],
            allow_pickle=state["allow_pickle"],
            environment=Environment.from_state(state["environment"]),
            reconnect=state["reconnect"],
        )
        self._prepare(options, state["host"])
        self._closed = state["closed"]

    # A copy that went by way of a pickle would lose the secret, and cost a thread and a link.

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self
