"""The transfers under way as lines of text, for ``top``."""

from collections.abc import Sequence

from ..web.cluster import Arriving, arriving, other_arrivals, shares, unseen_pushes, unsent
from ..wire.status import NodeStatus, PushStatus, TransferStatus
from ..wording import counted, format_size
from .output import Line, Styled, terminal_width, text_width
from .status_text import gauge

_RECEIVERS = 8  # Objects are shown while their receivers add up to this. The rest are only counted.
_SOURCE_LINES = 16  # The receivers of one object share about this many lines, to list their sources on.
_GAUGE_WIDTH = 20
_STALLED = Styled(" stalled", fg="yellow")


def transfer_lines(nodes: Sequence[NodeStatus]) -> list[Line]:
    pushes = unseen_pushes(nodes)
    lines = [line for sender, push in pushes[:_RECEIVERS] for line in _push_lines(sender, push)]
    if len(pushes) > _RECEIVERS:
        lines.append(f"and {len(pushes) - _RECEIVERS:,} more pushes that failed or have no answer")
    for node, count in unsent(nodes):
        lines.append(
            Styled(f"{counted(count, 'object')} on the way to {node}, which does not answer", fg="yellow")
        )
    objects = arriving(nodes, _RECEIVERS)
    lines += [line for found in objects for line in _object_lines(found)]
    others = [f"{count:,} at {node}" for node, count in other_arrivals(nodes, objects)]
    if others:
        others[0] = f"{'other ' if objects else ''}objects yet to arrive: {others[0]}"
        lines += _wrap(others, terminal_width())
    return ["", Styled("TRANSFERS", bold=True), *lines] if lines else []


def _progress(receiver: str, done: int, size: int, colour: str) -> list[str]:
    bar = gauge(done, size, min(_GAUGE_WIDTH, terminal_width() // 10))
    return [f"  to {receiver} {100 * done // max(size, 1):3}% ", Styled(bar, fg=colour)]


def _push_lines(sender: str, push: PushStatus) -> list[Line]:
    more = f" and {push.objects - 1:,} more" if push.objects > 1 else ""
    heading = f"{push.name or push.id}{more}  {format_size(push.size)}"
    if push.error is not None:
        row = [*_progress(push.target, push.done, push.size, "red"), Styled(" failed", fg="red")]
        return [heading, [*row, f", pushed by {sender}"], f"    {push.error}"]
    if push.stalled:
        row = [*_progress(push.target, push.done, push.size, "yellow"), _STALLED]
        return [heading, [*row, f", pushed by {sender}"]]
    return [heading, [*_progress(push.target, push.done, push.size, "cyan"), f" pushed by {sender}"]]


def _object_lines(found: Arriving) -> list[Line]:
    lines: list[Line] = [f"{found.name or found.id}  {format_size(found.size)}"]
    name_width = max(text_width(node) for node in found.receivers)
    most_lines = max(1, _SOURCE_LINES // len(found.receivers))
    for node, transfer in found.receivers.items():
        padded = node + " " * (name_width - text_width(node))
        row = _progress(padded, transfer.done, found.size, "yellow" if transfer.stalled else "cyan")
        if transfer.stalled:
            why = f"{transfer.source} sends nothing" if transfer.source else "no holder answers"
            lines.append([*row, _STALLED, f": {why}"])
        elif not transfer.done:
            lines.append([*row, f" asked {transfer.source}"])
        else:
            indent = text_width("".join(row) + " from ")
            if 2 * indent > terminal_width() + _GAUGE_WIDTH:  # Long names of nodes leave no room beside them.
                lines.append(row)
                row = ["   "]
                indent = len("    from ")
            first, *rest = _source_lines(transfer, terminal_width() - indent, most_lines)
            lines.append([*row, f" from {first}"])
            lines += [" " * indent + line for line in rest]
    return lines


def _source_lines(transfer: TransferStatus, room: int, most_lines: int) -> list[str]:
    """Each source with its share of what has arrived. The smallest are added up, if not all of them fit."""
    sources = shares(transfer)
    rest_label = "(patch)" if transfer.patched else "(earlier)"
    items = [f"{name or rest_label} {_share(size, transfer.done)}" for name, size in sources]
    lines = _wrap(items, room)
    for named in reversed(range(1, len(sources) - 1)):
        if len(lines) <= most_lines:
            break
        rest_bytes = sum(size for _, size in sources[named:])
        rest = f"{len(sources) - named} more {_share(rest_bytes, transfer.done)}"
        lines = _wrap([*items[:named], rest], room)
    return lines


def _share(size: int, done: int) -> str:
    """Rounding must not make a source seem to have sent nothing, or everything."""
    percent = 100 * size / done
    if percent < 1:
        return "<1%"
    return f"{min(round(percent), 99 if size < done else 100)}%"


def _wrap(items: Sequence[str], room: int) -> list[str]:
    """The items with commas between them, none split over two lines."""
    lines = [items[0]]
    for item in items[1:]:
        if text_width(f"{lines[-1]}, {item},") <= room:
            lines[-1] += f", {item}"
        else:
            lines[-1] += ","
            lines.append(item)
    return lines
