"""``trionode run``: a node, until a signal or ``trionode stop`` drains it."""

import contextlib
import os
from typing import Any

import click
import trio

from ... import limits, linux
from ...concurrency import open_background
from ...errors import TrionodeError
from ...net.addresses import DEFAULT_PORT, parse_address
from ...web import open_status_server, parse_http_address, require_extra
from ..arguments import ADDRESSES, PATH, RESOURCES, SIZE, merged, setting
from ..command_classes import Command
from ..connection import no_delta_option, read_secret, secret_option
from ..logs import log, start_logging
from ..output import PipeClosed, say
from ..signals import INTERRUPTED, exit_at_once, on_signals


@click.command(cls=Command)
@setting(
    "--listen",
    type=ADDRESSES,
    multiple=True,
    metavar="ADDR",
    help=f"By default port {DEFAULT_PORT}: on loopback, or on all interfaces if a peer is elsewhere.",
)
@setting("--advertise", type=ADDRESSES, multiple=True, metavar="ADDR", help="What others should dial.")
@setting("--peers", type=ADDRESSES, multiple=True, help="Any nodes of the cluster; the rest are learned.")
@setting("--name", metavar="NAME", help="Unique in the cluster; generated if omitted.")
@setting("--memory", type=SIZE, help="The memory budget; by default 30% of what is available.")
@setting("--disk", type=SIZE, help="The disk budget; by default 80% of what is free.")
@setting("--data-dir", type=PATH, help="Keep named objects here, across restarts.")
@setting("--workers", type=click.IntRange(0), default=0, metavar="N", help="Processes that run tasks.")
@setting("--resources", type=RESOURCES, multiple=True, help="What tasks may ask for, such as gpu=1.")
@setting("--peer-timeout", type=float, default=30, metavar="S", help="Give up on a silent peer after this.")
@setting("--tls", is_flag=True, help="Encrypt links, with keys derived from the secret.")
@no_delta_option
@setting("--http", metavar="ADDR", help="Serve a status page, /metrics and /healthz.")
@secret_option
async def run(
    listen: tuple[list[str], ...],
    advertise: tuple[list[str], ...],
    peers: tuple[list[str], ...],
    resources: tuple[dict[str, float], ...],
    no_delta: bool,
    http: str | None,
    secret_file: str | None,
    **options: Any,
) -> int:
    """Run a node.

    It prints `NAME listening on ADDRESS` when it is ready, and logs to standard error. `trionode stop`,
    SIGTERM or Ctrl-C hands its named objects to other nodes and exits; a second signal exits at once.
    """
    from ...node import check_options, run_node, serve_until_stopped
    from ...world import World

    start_logging(as_service=True)
    addresses = merged(listen) or [_default_listen(merged([*peers, *advertise]))]
    options |= {
        "listen": addresses,
        "advertise": merged(advertise),
        "peers": merged(peers),
        "resources": {name: amount for given in resources for name, amount in given.items()},
        "delta": not no_delta,
    }
    _check(options, http)
    settings = check_options(secret=read_secret(secret_file), server=True, **options)
    opening = run_node(settings, World(), stoppable=True)
    starting = trio.CancelScope()
    serving = trio.CancelScope()
    ready = False

    def stop() -> None:
        """The first signal drains the node, or abandons its start. The second exits."""
        if serving.cancel_called:
            exit_at_once()
        serving.cancel()
        if not ready:
            starting.cancel()

    async with on_signals(stop):
        with starting:
            async with opening as node, contextlib.AsyncExitStack() as stack:
                if http is not None:
                    url = await stack.enter_async_context(open_status_server(node, http))
                    log.info("status page: %s", url)
                if not advertise and all(parse_address(address).is_loopback for address in addresses):
                    _explain_loopback(node.address, durable=options["data_dir"] is not None)
                ready = True
                with contextlib.suppress(PipeClosed):
                    await say(f"{node.name} listening on {node.address}")
                with serving:
                    async with open_background() as background:
                        background.start_soon(_keep_heap_trimmed)
                        await serve_until_stopped(node)
                if serving.cancelled_caught:
                    log.info("draining; a second signal exits at once")
                    await node.drain()
    return 0 if ready else INTERRUPTED


async def _keep_heap_trimmed() -> None:
    """Each thread that has handled blocks keeps megabytes. A node inside a program leaves that heap alone."""
    while True:
        await trio.sleep(limits.HEAP_TRIM_S)
        linux.trim_heap()


def _check(options: dict[str, Any], http: str | None) -> None:
    """Refuse wrong usage before the node joins a cluster or makes a data directory."""
    from ...node import check_options

    try:
        # A bad secret is a failure and not wrong usage, so a throwaway one is checked in its place.
        check_options(secret=os.urandom(16).hex(), **options)
        if http is not None:
            parse_http_address(http)
    except TrionodeError as error:
        click.get_current_context().fail(str(error))
    if http is not None:
        require_extra()


def _default_listen(others: list[str]) -> str:
    """The library's choice of interface, on the well-known port."""
    elsewhere = [address for address in map(parse_address, others) if not address.is_loopback]
    if not elsewhere:
        return "127.0.0.1"
    return "[::]" if any(":" in address.host for address in elsewhere) else "0.0.0.0"


def _explain_loopback(address: str, *, durable: bool) -> None:
    port = parse_address(address).port
    log.info(
        "only this machine can reach this node. To let others in, restart it with --listen 0.0.0.0%s, "
        "and give them the secret: `trionode secret` here, `trionode secret --set` there%s",
        "" if port == DEFAULT_PORT else f":{port}",
        "" if durable else ". Its objects outlast a restart only with --data-dir",
    )
