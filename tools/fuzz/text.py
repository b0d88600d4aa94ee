"""What people type or keep in a file, and text that is shown to them."""

import contextlib
import tempfile
from pathlib import Path

import click

from trionode.api.checks import check_resources, parse_size
from trionode.cli import arguments
from trionode.cli.output import render
from trionode.cli.preview import _head
from trionode.cli.repl import words
from trionode.errors import TrionodeError
from trionode.net.addresses import parse_address
from trionode.net.auth.secret import Secret
from trionode.tasks.code.ignore import IgnoreRules
from trionode.tasks.executor.stacks import as_tracebacks
from trionode.values.paths.exclusions import Exclusions
from trionode.web import parse_http_address
from trionode.wire.metadata import check_metadata, decode_metadata, encode_metadata

_ARGUMENT_TYPES = [kind for kind in vars(arguments).values() if isinstance(kind, arguments.ParsedType)]
_PATHS = ["a", "build/x.o", "runs/old/a b.log", "caf\xe9/\udcff", "a" * 40]


def _typed(data):
    """As Python gives a program its arguments."""
    return data.decode(errors="surrogateescape")


def address(data):
    """Addresses, sizes and secrets."""
    with contextlib.suppress(TrionodeError):
        parsed = parse_address(_typed(data))
        assert parse_address(str(parsed)) == parsed
    with contextlib.suppress(TrionodeError):
        parse_size(_typed(data))
    Secret(data)


def address_samples():
    return [b"wss://host.example:443/a/b", b"[fe80::1%eth0]:7470", b"1.5 GiB"]


def argument(data):
    """As the value of each kind of option. What ``--meta`` accepts arrives unchanged."""
    text = _typed(data)
    for kind in _ARGUMENT_TYPES:
        with contextlib.suppress(click.BadParameter):
            kind.convert(text, None, None)
    with contextlib.suppress(TrionodeError):
        parse_http_address(text)
    with contextlib.suppress(click.BadParameter, TrionodeError):
        check_resources(arguments.RESOURCES.convert(text, None, None))
    with contextlib.suppress(click.BadParameter):
        metadata = dict([arguments.PAIR.convert(text, None, None)])
        encoded = encode_metadata(metadata)
        check_metadata(encoded)
        assert decode_metadata(encoded) == metadata


def argument_samples():
    return [b"step=7", b"gpu=1,cpu=0.5", b"a, b", b"all", b"12", b"~/out", b"http://[::1]:7471/", b"2GiB"]


def shell_line(data):
    """A line splits or is refused, and what completion types for a word gives that word."""
    text = _typed(data)
    with contextlib.suppress(click.UsageError):
        words.split(text)
    for quote in "", "'", '"':
        if text:
            assert words.split(f"get {quote}{words.escape(text, quote)}{quote}") == ["get", text]


def shell_line_samples():
    return [
        b"""trionode put a\\ b --name "c \\" d" --meta 'k=v' # note""",
        "get \u201ca b\u201d | x".encode(),
    ]


def gitignore(data):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, ".gitignore").write_bytes(data)
        rules = IgnoreRules().inside(folder)
        for path in _PATHS:
            for is_folder in False, True:
                rules.ignores(f"{folder}/{path}", is_folder=is_folder)


def excludes(data):
    """Each line is a glob."""
    with tempfile.TemporaryDirectory() as folder:
        exclusions = Exclusions(_typed(data).split("\n"), folder)
    for path in _PATHS:
        for is_directory in False, True:
            exclusions.match(path.encode(errors="surrogateescape"), is_directory)


def pattern_samples():
    return [b"*.o\n!build/\n/runs/**/*.log", b"# note\n[a-c]?\\ \n./runs/old\n~/x/y\n**/a/**"]


def preview(data):
    """The start of any file is shown as lines that cannot drive a terminal."""
    for size in len(data), len(data) + 1:
        lines, _ = _head(data, size)
        assert all(render(line).isprintable() for line in lines)


def preview_samples():
    return [b"one\r\n\ttwo \x1b[2J", "caf\xe9".encode("utf-16"), bytes(range(40))]


def stacks(data):
    """A worker may be killed at any point of its dump, and the names in one are the user's."""
    dump = data.decode(errors="replace")
    if dump.strip() and "\n\n\n" not in dump:  # faulthandler writes one empty line between threads.
        as_tracebacks(dump)


def stack_samples():
    thread = b'Thread 0x01 (most recent call first):\n  File "a.py", line 3 in f\n'
    return [thread + b"\n" + thread]
