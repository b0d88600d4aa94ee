"""The files of a data directory."""

import contextlib
import functools
import struct
import tempfile
from pathlib import Path

import msgspec
import trio
from msgspec.structs import replace
from xxhash import xxh3_64_digest

from trionode.errors import TrionodeError
from trionode.limits import MiB
from trionode.mesh.absences import AbsenceTable
from trionode.store.copy import block_count
from trionode.store.disk import loading
from trionode.store.disk.data_dir import DataDirectory
from trionode.store.disk.files import Changes, FolderDisk, Inventory
from trionode.store.disk.rows import NAME_ROWS, OBJECT_ROWS, DescriptorRow, NameRow, ObjectRow
from trionode.store.disk.writer import DiskWriter
from trionode.wire import frames, peer_messages
from trionode.wire.messages import Dialect, encode

from .names import DESCRIPTOR, STATE, use_name

_ROW = ObjectRow(DescriptorRow.of(DESCRIPTOR), 1, [1], 5, True)
_EDIT = struct.Struct("<HB")  # Which byte of an index, and its new value.
_NOW = 1e9
_PEER_DIALECT = Dialect(peer_messages)


def record(data):
    for rows in OBJECT_ROWS, NAME_ROWS:
        for candidate in data, xxh3_64_digest(data) + data:
            with contextlib.suppress(TrionodeError):
                row = rows.unpack(candidate)
                if isinstance(row, NameRow):
                    use_name(row.load())


def record_samples():
    return map(msgspec.msgpack.encode, [STATE, _ROW])


def block_table(data):
    """A start takes over a row's checksums and its list of safe blocks only if they fit its object."""
    inventory = Inventory({DESCRIPTOR.id: xxh3_64_digest(data) + data}, [], {1: 8 * MiB})
    for copy, safe in loading._take_over(DiskWriter(None, None), inventory).copies:
        blocks = range(block_count(copy.descriptor.size))
        assert copy.file is None or len(copy.sums) == len(blocks)
        assert safe is None or all(index in blocks for index in safe)
        assert safe is None or safe == sorted(set(safe))


def block_table_samples():
    large = DescriptorRow.of(replace(DESCRIPTOR, size=6 * MiB + 1))
    unfinished = ObjectRow(large, 1, [1, 2], 2 * MiB, True, later=((3, 7), (6, 8)), base_of="n")
    return map(msgspec.msgpack.encode, [_ROW, unfinished, ObjectRow(large, 1, [1] * 7, large.size, True)])


def index(data):
    """A start on a damaged index refuses it, or goes on without what is damaged. An input is a list of edits."""
    sound = _sound_index()
    damaged = bytearray(sound)
    places = _places_in_use(sound)
    for number, byte in _EDIT.iter_unpack(data[: len(data) - len(data) % _EDIT.size]):
        damaged[places[number % len(places)]] = byte
    with _data_directory() as folder:
        (folder / "index.sqlite").write_bytes(damaged)
        with contextlib.closing(FolderDisk(folder)) as disk:
            trio.run(loading.load_earlier_run, DiskWriter(disk, None), _run_at_once, MiB)
            disk.read_small([DESCRIPTOR.id])


def index_samples():
    return [b"", _EDIT.pack(200, 1), _EDIT.pack(500, 255) + _EDIT.pack(700, 0)]


async def _run_at_once(function, *args):
    return function(*args)


@functools.cache
def _sound_index():
    objects = {DESCRIPTOR.id: OBJECT_ROWS.pack(replace(_ROW, file=0))}
    names = {STATE.name: NAME_ROWS.pack(NameRow.of(STATE))}
    with _data_directory() as folder:
        with contextlib.closing(FolderDisk(folder)) as disk:
            disk.commit(Changes(objects, {DESCRIPTOR.id: b"small"}, names))
        return (folder / "index.sqlite").read_bytes()


@functools.cache
def _places_in_use(contents):
    """Most of an index is zeros that nothing reads. The places just before a byte that is not may be in use too."""
    return [place for place in range(len(contents)) if any(contents[place : place + 4])]


@contextlib.contextmanager
def _data_directory(marker=b'{"format": 1}'):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "trionode.json").write_bytes(marker)
        yield Path(folder)


def marker(data):
    """A name that a start takes from ``trionode.json`` is one that its peers accept."""
    with _data_directory(data) as folder, contextlib.closing(DataDirectory(folder)) as directory:
        name = directory.node_name
    if name:
        member = peer_messages.Member(name, 1, (), False, True, 0, {}, "3.11")
        _check_peers_accept(peer_messages.Join(member, False))


def marker_samples():
    return [b'{"format": 1, "node": "a\\u00e9\\ud83d\\ude00", "peers": true}']


def absences(data):
    """What a start takes from ``forgotten.json`` can be told to peers, and saved again."""
    table = AbsenceTable()
    with contextlib.suppress(ValueError):  # The node logs this, and goes on.
        table.load(data, _NOW)
    _check_peers_accept(peer_messages.Absences(table.describe(_NOW)))
    if table.pack():
        again = AbsenceTable()
        again.load(table.pack(), _NOW)
        assert again.forgotten_names() == table.forgotten_names()


def absence_samples():
    table = AbsenceTable()
    for name in "a", "b":
        table.merge(table.propose(name, ["10.0.0.1:7470"]), _NOW)
    return [table.pack()]


def _check_peers_accept(message):
    try:
        _PEER_DIALECT.decode(encode(0, message)[frames.HEADER_BYTES :])
    except TrionodeError as error:
        raise AssertionError(f"a peer would end the link on {message}") from error
