"""``trionode top``: the cluster, live."""

import contextlib
import os
import shutil
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click
import trio

from ...concurrency import run_together
from ...errors import PeerUnreachableError
from ...wire.status import NodeStatus
from ...wording import format_size
from .. import status_text
from ..arguments import json_option
from ..command_classes import Command
from ..connection import node_name
from ..memory_text import memory_lines
from ..output import (
    Line,
    Styled,
    can_draw,
    can_draw_blocks,
    fold,
    render,
    say,
    say_json,
    terminal_width,
    write_text,
)
from ..status_json import node_json
from ..task_text import task_lines
from ..transfer_text import transfer_lines

if TYPE_CHECKING:
    from ...api.session import Session

_INTERVAL_S = 1.0
_LATE_S = 3.0  # A picture this old is taken down.
_LISTED = 3  # Of each node's copies, the lost names, the running tasks and the failures.

_CLEAR_SCREEN = "\x1b[H\x1b[J"
_ENTER_FULL_SCREEN = "\x1b[?1049h\x1b[?25l"  # Switches to the alternate screen, and hides the cursor.
_LEAVE_FULL_SCREEN = "\x1b[?25h\x1b[?1049l"


@click.command(cls=Command)
@json_option
async def top(session: "Session", as_json: bool) -> None:
    """Watch nodes, transfers and tasks, live.

    Press q to leave. With --json, or into a pipe, it prints one picture.
    """
    nodes = await status_text.ask_cluster(session)
    if as_json:
        await say_json([node_json(node) for node in nodes])
    elif can_draw():
        await _show_live(session, nodes)
    else:
        await say(status_text.summary(nodes), *_body(nodes, None))


async def _show_live(session: "Session", nodes: Sequence[NodeStatus]) -> None:
    async def leave_on_q() -> None:
        await _wait_for_q()
        showing.cancel()

    async def draw() -> None:
        await _keep_drawing(session, nodes)

    with _whole_screen(), trio.CancelScope() as showing:
        await run_together(leave_on_q, draw)


async def _keep_drawing(session: "Session", nodes: Sequence[NodeStatus]) -> None:
    traffic = _Traffic()
    while True:
        traffic.add(nodes)
        await _draw([_title(status_text.summary(nodes)), traffic.plot(), *_body(nodes, traffic.rates)])
        await trio.sleep(_INTERVAL_S)
        nodes = await _next_status(session)


async def _next_status(session: "Session") -> Sequence[NodeStatus]:
    """While the node is away, the screen says so, in place of a picture that is no longer true."""
    nodes: Sequence[NodeStatus] = []

    async def ask() -> None:
        nonlocal nodes
        while not nodes:
            try:
                nodes = await status_text.ask_cluster(session)
            except PeerUnreachableError:
                await trio.sleep(_INTERVAL_S)  # A client that does not reconnect fails at once.
        asking.cancel()

    async def say_if_late() -> None:
        await trio.sleep(_LATE_S)
        await _draw([_title(f"waiting for {node_name(session)}")])

    with trio.CancelScope() as asking:
        await run_together(ask, say_if_late)
    return nodes


def _title(summary: str) -> Line:
    return [Styled("trionode", bold=True), f"  {summary}  ", Styled("q leaves", dim=True)]


def _body(nodes: Sequence[NodeStatus], rates: status_text.NodeRates | None) -> list[Line]:
    return [
        "",
        *status_text.node_table(nodes, rates),
        *status_text.lost_name_lines(nodes, _LISTED),
        *transfer_lines(nodes),
        *task_lines(nodes, _LISTED),
        *memory_lines(nodes, _LISTED),
    ]


class _Traffic:
    """Rates, from the counters in successive statuses."""

    def __init__(self) -> None:
        self.rates: dict[str, tuple[float, float]] = {}
        # For each node that answered last time: when that was, and the bytes that it had sent and received.
        self._before: dict[str, tuple[float, int, int]] = {}
        self._totals = deque[float](maxlen=60)  # The rate of the whole cluster, for the plot.

    def add(self, nodes: Sequence[NodeStatus]) -> None:
        now = trio.current_time()
        before = self._before
        self._before = {}
        self.rates = {}
        for node in nodes:
            sent = node.statistics.bytes_sent
            received = node.statistics.bytes_received
            then, had_sent, had_received = before.get(node.name, (now - 1, sent, received))
            self._before[node.name] = now, sent, received
            # A node that has restarted counts from zero again.
            sending = max(0, sent - had_sent) / (now - then)
            receiving = max(0, received - had_received) / (now - then)
            self.rates[node.name] = (sending, receiving)
        self._totals.append(sum(received for _, received in self.rates.values()))

    def plot(self) -> Line:
        levels = "▁▂▃▄▅▆▇█" if can_draw_blocks() else "_.-=*#"
        label = f"moving {format_size(self._totals[-1]) + '/s':>12} "
        room = max(1, terminal_width() - len(label))
        totals = list(self._totals)[-room:]
        scale = (len(levels) - 1) / (max(totals) or 1)
        return [label, Styled("".join(levels[round(total * scale)] for total in totals), fg="cyan")]


async def _draw(lines: list[Line]) -> None:
    columns, rows = shutil.get_terminal_size()
    folded = [part for line in lines[:rows] for part in fold(line, columns)]
    await write_text(_CLEAR_SCREEN + "\r\n".join(map(render, folded[:rows])))


@contextlib.contextmanager
def _whole_screen() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if _has_keyboard():
            import termios
            import tty

            stack.callback(termios.tcsetattr, sys.stdin, termios.TCSANOW, termios.tcgetattr(sys.stdin))
            tty.setcbreak(sys.stdin)
        print(_ENTER_FULL_SCREEN, end="", flush=True)
        stack.callback(print, _LEAVE_FULL_SCREEN, end="", flush=True)
        yield


def _has_keyboard() -> bool:
    return os.name == "posix" and sys.stdin.isatty()


async def _wait_for_q() -> None:
    if not _has_keyboard():
        await trio.sleep_forever()
    while True:
        await trio.lowlevel.wait_readable(sys.stdin)
        key = os.read(sys.stdin.fileno(), 1)
        if key in (b"q", b"Q", b"\x04", b""):  # The last two are Ctrl-D, and a terminal that has gone.
            return
