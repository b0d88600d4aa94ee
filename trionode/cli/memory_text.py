"""What uses each node's memory, as lines of text, for ``stats`` and ``top``."""

from collections.abc import Sequence

from ..wire.status import CopyStatus, MemoryStatus, NodeStatus
from ..wording import format_size
from .output import Line, Styled
from .status_text import held_by, whereabouts

_SIZE_WIDTH = 12


def memory_lines(nodes: Sequence[NodeStatus], most_copies: int) -> list[Line]:
    """The fullest node is first, since a screen may not have room for them all."""
    lines: list[Line] = []
    for node in sorted(nodes, key=lambda node: -node.statistics.memory_used):
        memory = node.memory
        if memory is None or not (node.largest or memory.pins or node.statistics.memory_used):
            continue
        lines += ["", [Styled(f"ON {node.name}", bold=True), f"  {_uses(memory)}"]]
        for pin in memory.pins:
            where = "in memory" if pin.in_memory else "on disk"
            text = f"removed, but pinned {where} by views in {pin.reader}"
            lines.append(Styled(f"{format_size(pin.size):>{_SIZE_WIDTH}}  {text}", fg="yellow"))
        for copy in node.largest[:most_copies]:
            lines += _copy_lines(copy)
    return lines


def _uses(memory: MemoryStatus) -> str:
    sizes = {
        "kept": memory.kept,
        "cached": memory.cached,
        "for patches": memory.spare,
        "pinned": memory.pinned,
        "in transit": memory.other,
    }
    parts = [f"{format_size(size)} {use}" for use, size in sizes.items() if size]
    return f"memory: {', '.join(parts) or 'none used'}"


def _copy_lines(copy: CopyStatus) -> list[Line]:
    """The name has no column after it to push aside, however long it is."""
    label = copy.names[0] if copy.names else copy.id
    size = f"{format_size(copy.size):>{_SIZE_WIDTH}}"
    lines: list[Line] = [[f"{size}  {label}  ", Styled(whereabouts(copy), dim=True)]]
    # If one name is all that holds the copy, its row has said so.
    if len(copy.names) != 1 or copy.refs or copy.holds or copy.views:
        lines.append(Styled(f"{'':{_SIZE_WIDTH}}  held by: {held_by(copy)}", dim=True))
    return lines
