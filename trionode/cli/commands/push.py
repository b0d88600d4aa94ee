"""``trionode push``."""

from typing import TYPE_CHECKING

import click
import trio

from ...wording import counted
from ..arguments import NAME, NODES, json_option, merged
from ..command_classes import Command
from ..connection import node_name
from ..output import note, say, say_json
from ..progress_bars import show_target_bars
from ..savings import sent_json, size_and_sent

if TYPE_CHECKING:
    from ...api.session import Session


@click.command(cls=Command, one_of=["chosen", "everyone"])
@click.argument("names", type=NAME, nargs=-1, required=True, metavar="NAME...")
@click.option(
    "--to", "chosen", type=NODES, multiple=True, help="The names of the nodes, as `peers` lists them."
)
@click.option("--all", "everyone", is_flag=True, help="Every live node.")
@click.option("--inbox", type=NAME, help="Deliver to this inbox on each, waiting until it is open.")
@json_option
async def push(
    session: "Session",
    names: tuple[str, ...],
    chosen: tuple[list[str], ...],
    everyone: bool,
    inbox: str | None,
    as_json: bool,
) -> None:
    """Make other nodes keep copies of objects.

    Ends when each has verified its copies.
    """
    from ...api.push import push as push_objects

    refs = [await session.lookup(name) for name in names]
    size = sum([(await session.stat(ref)).size for ref in dict.fromkeys(refs)])
    to = list(dict.fromkeys(merged(chosen)))
    if everyone:
        peers = await session.peers()
        alive = [peer.name for peer in peers if peer.alive]
        to = sorted([node_name(session), *alive])
        left_out = sorted(peer.name for peer in peers if not peer.alive)
        if left_out:
            note(
                f"warning: left out {', '.join(left_out)}, which {node_name(session)} does not hear from: "
                "push again later, or with --node through a node that does"
            )
        if not alive:
            note(f"warning: {to[0]} has no live peers; start one with `trionode run --peers ADDRESS`")
    start = trio.current_time()
    with show_target_bars() as progress:
        receipts = await push_objects(session._context, refs, to, inbox, progress)
    seconds = trio.current_time() - start
    if as_json:
        await say_json({"names": names, "to": to, "size": size, "seconds": seconds} | sent_json(receipts))
    else:
        what = names[0] if len(names) == 1 else counted(len(names), "object")
        await say(f"pushed {what} to {', '.join(to)}: {size_and_sent(size, seconds, receipts)}, verified")
