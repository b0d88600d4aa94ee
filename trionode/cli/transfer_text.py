"""The transfers under way as lines of text, for ``top``."""

from collections.abc import Sequence

from ..store.copy import format_size
from ..web.cluster import Arriving, arriving, other_arrivals, shares
from ..wire.status import NodeStatus, TransferStatus
from .output import Line, Styled, safe, terminal_width, text_width
from .status_text import gauge

_RECEIVERS = 8  # Objects are shown while their receivers add up to this. The rest are only counted.
_SOURCE_LINES = 16  # The receivers of one object share about this many lines, to list their sources on.
_GAUGE_WIDTH = 20


def transfer_lines(nodes: Sequence[NodeStatus]) -> list[Line]:
    objects = arriving(nodes, _RECEIVERS)
    lines = [line for found in objects for line in _object_lines(found)]
    others = [f"{count:,} at {node}" for node, count in other_arrivals(nodes, objects)]
    if others:
        others[0] = f"{'other ' if objects else ''}objects yet to arrive: {others[0]}"
        lines += _wrap(others, terminal_width())
    return ["", Styled("TRANSFERS", bold=True), *lines] if lines else []


def _object_lines(found: Arriving) -> list[Line]:
    lines: list[Line] = [f"{found.name or found.id}  {format_size(found.size)}"]
    name_width = max(_width(node) for node in found.receivers)
    gauge_width = min(_GAUGE_WIDTH, terminal_width() // 10)
    most_lines = max(1, _SOURCE_LINES // len(found.receivers))
    for node, transfer in found.receivers.items():
        padding = " " * (name_width - _width(node))
        start = f"  to {node}{padding} {100 * transfer.done // found.size:3}% "
        bar = Styled(gauge(transfer.done, found.size, gauge_width), fg="cyan")
        if not transfer.done:
            lines.append([start, bar, f" asked {transfer.source}"])
            continue
        indent = _width(start) + gauge_width + len(" from ")
        first, *rest = _source_lines(transfer, terminal_width() - indent, most_lines)
        lines.append([start, bar, f" from {first}"])
        lines += [" " * indent + line for line in rest]
    return lines


def _source_lines(transfer: TransferStatus, room: int, most_lines: int) -> list[str]:
    """Each source with its share of what has arrived. The smallest are added up, if not all of them fit."""
    sources = shares(transfer)
    unsent = "(patch)" if transfer.patched else "(earlier)"
    items = [f"{name or unsent} {_share(size, transfer.done)}" for name, size in sources]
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
        if _width(f"{lines[-1]}, {item},") <= room:
            lines[-1] += f", {item}"
        else:
            lines[-1] += ","
            lines.append(item)
    return lines


def _width(text: str) -> int:
    return text_width(safe(text))
