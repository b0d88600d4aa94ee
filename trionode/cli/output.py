"""The standard streams. Text leaves only through here, so that none of it can drive a terminal."""

import contextlib
import json
import os
import re
import select
import shutil
import sys
from collections.abc import Iterator, Sequence
from typing import Any, Self

import click
import trio

from .. import limits
from ..wording import format_size

_TIME_UNITS = (("d", 86_400), ("h", 3600), ("min", 60))


class PipeClosed(Exception):
    """Nobody reads standard output any more."""


class Styled(str):
    """Text that has a colour, or is bold, where that is wanted."""

    style: dict[str, Any]

    def __new__(cls, text: str, **style: Any) -> Self:
        self = super().__new__(cls, text)
        self.style = style
        return self


Line = str | Sequence[str]  # A line is in pieces when they differ in style.


def safe(text: str) -> str:
    """The text, with control characters and invisible ones spelt out as escapes."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def text_width(text: str) -> int:
    """How wide the text is on a terminal, once it is made safe."""
    text = safe(text)
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def terminal_width() -> int:
    """The columns of standard output. A pipe has no limit."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize


def can_draw() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def can_draw_blocks() -> bool:
    """Whether the encoding of standard output has the block characters of gauges and plots."""
    return "utf" in sys.stdout.encoding.lower()


def render(line: Line) -> str:
    """The line made safe, and coloured if that is wanted."""
    pieces = [line] if isinstance(line, str) else line
    parts = []
    for piece in pieces:
        text = safe(piece)
        if isinstance(piece, Styled) and can_draw() and not os.environ.get("NO_COLOR"):
            text = click.style(text, **piece.style)
        parts.append(text)
    return "".join(parts)


def fold(line: Line, columns: int) -> list[Line]:
    """The line as rows of a screen, broken between words if it can be. Cutting it would make names look alike."""
    rows: list[list[str]] = [[]]
    room = columns
    for piece in [line] if isinstance(line, str) else line:
        text = safe(piece)
        for part in [text] if text_width(text) <= room else _unbreakable_parts(text, columns):
            if text_width(part) > room and rows[-1]:
                rows.append([])
                room = columns
                if part == " ":
                    continue
            rows[-1].append(Styled(part, **piece.style) if isinstance(piece, Styled) else part)
            room -= text_width(part)
    return list(rows)


def _unbreakable_parts(text: str, columns: int) -> Iterator[str]:
    """Its spaces and its words, or the characters of a word that no row could hold."""
    for word in re.findall(r"[^ ]+| ", text):
        if text_width(word) <= columns:
            yield word
        else:
            yield from word


async def say(*lines: Line) -> None:
    """Print lines on standard output."""
    await write_text("".join(render(line) + "\n" for line in lines))


async def say_json(value: object) -> None:
    text = json.dumps(value)
    if "NaN" in text or "Infinity" in text:  # Metadata may have such numbers, and JSON has no form for them.
        text = json.dumps(json.loads(text, parse_constant=lambda constant: None))
    await write_text(text + "\n")


async def write_text(text: str) -> None:
    await write(text.encode(sys.stdout.encoding, "backslashreplace"))


async def write(data: bytes | memoryview) -> None:
    """Write to standard output in a thread, so that a slow reader stops neither Ctrl-C nor a node in this process."""
    view = memoryview(data)
    descriptor = sys.stdout.fileno()
    while view:
        try:
            count = await trio.to_thread.run_sync(os.write, descriptor, view, abandon_on_cancel=True)
            view = view[count:]
        except BlockingIOError:  # Another program that shares the pipe has made it non-blocking.
            await trio.lowlevel.wait_writable(descriptor)
        except (BrokenPipeError, ConnectionResetError):
            raise PipeClosed from None


async def read() -> bytes:
    """Some of standard input, or nothing at its end."""

    def read_some() -> bytes:
        while True:
            try:
                return os.read(sys.stdin.fileno(), limits.MiB)
            except BlockingIOError:
                select.select([sys.stdin], [], [])

    return await trio.to_thread.run_sync(read_some, abandon_on_cancel=True)


def note(text: str, end: str = "\n") -> None:
    """Print a line on standard error, unless that can no longer be written to."""
    with contextlib.suppress(OSError):
        sys.stderr.write(safe(text) + end)
        sys.stderr.flush()


def format_duration(seconds: float) -> str:
    """Rounded down, in the largest unit of which it has two."""
    for unit, length_s in _TIME_UNITS:
        if seconds >= 2 * length_s:
            return f"{int(seconds // length_s)} {unit}"
    return f"{int(seconds)} s"


def size_and_speed(size: int, seconds: float) -> str:
    """A size, with the speed if there is enough to measure."""
    if size < limits.MiB or not seconds:
        return format_size(size)
    return f"{format_size(size)} in {seconds:.2f} s, {format_size(size / seconds)}/s"
