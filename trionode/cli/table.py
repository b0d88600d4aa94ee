"""Rows as aligned lines of text.

rich is not used here. It takes about eighty times as long over a long ``ls``, a command in a pipe would have
to import it, and on a narrow terminal it cuts or wraps cells, where a name must stay whole to be copied.
"""

from collections.abc import Iterable, Sequence

from .output import Line, Styled, terminal_width, text_width

_GAP = "  "
_SHORT_CELL = 12  # A first cell of this width is never folded.


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[Line]:
    """A heading that starts with ``>`` aligns right. A narrow terminal loses columns from the right."""
    heading_row = [Styled(heading.lstrip(">"), bold=True) for heading in headings]
    all_rows = [heading_row, *rows]
    widths = _column_widths(all_rows)
    return [_align(row, headings, widths) for row in all_rows]


def folded_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[Line]:
    """Like ``table``, but a first cell that would cost the table a column takes a line of its own."""
    all_rows = [[heading.lstrip(">") for heading in headings], *rows]
    other_columns = list(zip(*all_rows, strict=True))[1:]
    others_width = sum(len(_GAP) + max(map(text_width, column)) for column in other_columns)
    room = max(_SHORT_CELL, terminal_width() - others_width)
    heading, *lines = table(headings, [row if text_width(row[0]) <= room else ["", *row[1:]] for row in rows])
    folded = [heading]
    for row, line in zip(rows, lines, strict=True):
        if text_width(row[0]) > room:
            folded.append(row[0])
        folded.append(line)
    return folded


def _column_widths(rows: Sequence[Sequence[str]]) -> list[int]:
    """The widths of the columns that fit. The first two are always shown."""
    room = terminal_width()
    widths = [max(map(text_width, column)) for column in zip(*rows, strict=True)]
    while len(widths) > 2 and sum(widths) + len(_GAP) * (len(widths) - 1) > room:
        widths.pop()
    if sum(widths) + len(_GAP) > room:
        # One long name must not push every row onto two lines, so only its own row overflows.
        widths[0] = max(0, room - len(_GAP) - widths[1])
    return widths


def _align(row: Sequence[str], headings: Sequence[str], widths: Sequence[int]) -> Line:
    pieces: list[str] = []
    for heading, cell, width in zip(headings, row, widths, strict=False):
        padding = " " * (width - text_width(cell))
        if heading.startswith(">"):
            pieces += [padding, cell, _GAP]
        else:
            pieces += [cell, padding, _GAP]
    while pieces and not pieces[-1].strip(" "):
        pieces.pop()
    return pieces
