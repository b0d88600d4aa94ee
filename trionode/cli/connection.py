"""How a command reaches a node: the options for it, and the client that they open."""

from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

import click

from ..net.auth.secret import read_secret_file
from .arguments import ADDRESS, PATH, F, setting
from .command_classes import Command

if TYPE_CHECKING:
    from ..api.session import Session
    from ..client.connect import Client

_FOLLOWERS = ("watch", "top")  # These run until they are stopped, so they outlive a restart of their node.


def node_option(command: F) -> F:
    return setting("--node", type=ADDRESS, help="The node to use; by default 127.0.0.1:7470.")(command)


def tls_option(command: F) -> F:
    return setting("--tls", is_flag=True, help="Refuse a link that is not encrypted.")(command)


def no_delta_option(command: F) -> F:
    """For the commands that run a node."""
    option = setting("--no-delta", is_flag=True, help="Send and receive whole objects, and keep no bases.")
    return option(command)


def secret_option(command: F) -> F:
    return setting("--secret-file", type=PATH, help="Read the cluster's secret from this file.")(command)


def read_secret(path: str | None) -> str | None:
    """The secret in the ``--secret-file``, if one was given."""
    return None if path is None else read_secret_file(path).reveal()


def open_client(
    address: str | None, secret: str | None, tls: bool, *, reconnect: bool = False
) -> "AbstractAsyncContextManager[Client]":
    from ..client.connect import connect

    # No command needs a pickle's value, and looking at an object must not run its code.
    return connect(address, secret=secret, tls=tls or None, allow_pickle=False, reconnect=reconnect)


def node_name(session: "Session") -> str:
    """The name of a node, or of a client's host."""
    return str(getattr(session, "host", None) or getattr(session, "name"))  # noqa: B009


def as_client(command: Command) -> click.Command:
    """Make a command that takes a session into one that connects to a node first."""

    @click.command(
        command.name, cls=type(command), params=[*command.params], help=command.help, one_of=command.one_of
    )
    @node_option
    @tls_option
    @secret_option
    async def connected(node: str | None, tls: bool, secret_file: str | None, **params: Any) -> None:
        assert command.callback is not None
        reconnect = command.name in _FOLLOWERS
        async with open_client(node, read_secret(secret_file), tls, reconnect=reconnect) as client:
            await command.callback(client, **params)

    return connected
