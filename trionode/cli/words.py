"""From a script to lines, and from a line to words."""

import codecs
import io
import re
from collections.abc import AsyncGenerator
from typing import NamedTuple

import click

from .. import limits
from .failures import Failure
from .output import read

# As in sh, but with no expansions. Typographic quotes count too: editors put them in unasked.
_PIECE = re.compile(
    r"""'(?P<single>[^']*)'? | "(?P<double>(?:\\.|[^"])*)"? | \u201c(?P<curly>[^\u201d]*)\u201d
    | \\(?P<escaped>[\s\\'"\#|<>&;\u201c]) | (?P<bare>\S)""",
    re.VERBOSE | re.DOTALL,
)


class Word(NamedTuple):
    text: str
    start: int
    end: int
    open_quote: str  # the one that it ends inside, if any


def scan(line: str) -> list[Word]:
    words: list[Word] = []
    for piece in _PIECE.finditer(line):
        kind = piece.lastgroup or ""
        text = re.sub(r'\\(["\\])', r"\1", piece[kind]) if kind == "double" else piece[kind]
        open_quote = piece[0][0] if kind in ("single", "double") and piece.end(kind) == piece.end() else ""
        if words and words[-1].end == piece.start():
            words[-1] = Word(words[-1].text + text, words[-1].start, piece.end(), open_quote)
        elif piece[0] == "#":
            break
        else:
            words.append(Word(text, piece.start(), piece.end(), open_quote))
    return words[1:] if len(words) > 1 and words[0].text == "trionode" else words  # pasted from a terminal


def split(line: str) -> list[str]:
    words = scan(line)
    for word in words:
        if word.open_quote:
            raise click.UsageError(f"a quote is not closed in {line[word.start : word.end][:80]}")
        if line[word.start : word.end] in ("|", ">", ">>", "<", "&", "&&", ";"):
            raise click.UsageError(f"this shell has no {word.text}: write a command a line, and save with -o")
    return [word.text for word in words]


def escape(text: str, open_quote: str = "") -> str:
    """How to type ``text``, bare or inside that quote."""
    if open_quote == "'":
        return text.replace("'", r"'\''")
    return re.sub(r'(["\\])' if open_quote else r"""([\s\\'"#|<>&;\u201c])""", r"\\\1", text)


async def script_lines() -> AsyncGenerator[str, None]:
    """The lines of standard input as they arrive, whichever editor saved them."""
    data = await read()
    while 0 < len(data) < 4 and (more := await read()):
        data += more
    encoding = _encoding(data)
    errors = "surrogateescape" if encoding == "utf-8" else "replace"  # a path may be any bytes
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), translate=True)
    rest = ""
    while True:
        text = decoder.decode(data, final=not data).replace("\ufeff", "").replace("\x1a", "")
        *lines, rest = (rest + text).split("\n")
        for line in lines if data else [*lines, rest]:
            yield line
        if not data:
            return
        if len(rest) > 16 * limits.MiB:
            raise Failure("standard input has a line of over 16 MiB: to store it, use `trionode put -`")
        data = await read()


def _encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return {0: "utf-16-be", 1: "utf-16-le"}.get(start.find(b"\0"), "utf-8")
