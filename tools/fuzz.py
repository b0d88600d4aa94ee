"""Fuzzes each of our parsers with atheris: any input parses, or raises our own error.

    pip install atheris torch
    python -m tools.fuzz [TARGET...] [--seconds 180]

An input that breaks the rule is printed and saved as ``crash-*`` in the working folder.
"""

import argparse
import contextlib
import json
import struct
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import atheris
import msgspec
import numpy as np
from xxhash import xxh3_64_digest

with atheris.instrument_imports(include=["trionode"]):
    from trionode import delta, values
    from trionode.api import part_reads
    from trionode.api.checks import parse_size
    from trionode.cli.object_info import metadata_text
    from trionode.cli.output import render
    from trionode.errors import TrionodeError
    from trionode.names import history, table
    from trionode.net.addresses import parse_address
    from trionode.net.auth.secret import Secret
    from trionode.records import ObjectInfo
    from trionode.store.disk.rows import NAME_ROWS, OBJECT_ROWS, NameRow, ObjectRow
    from trionode.values.parts import outline, selection
    from trionode.values.parts.assembly import Assembly
    from trionode.values.paths import staging
    from trionode.wire import client_messages, frames, peer_messages, worker_messages
    from trionode.wire.handshake import Handshake, Identity
    from trionode.wire.messages import Dialect, ErrorReport, encode
    from trionode.wire.metadata import check_metadata, decode_metadata, encode_metadata
    from trionode.wire.objects import Descriptor, EarlierVersion, Located, NameState, Version
    from trionode.wire.work import Blob, Spec

DIALECTS = [Dialect(module) for module in (peer_messages, client_messages, worker_messages)]
DESCRIPTOR = Descriptor(bytes(16), 5, 7, "bytes", b"", "a")
METADATA = encode_metadata({"step": 7, "loss": 0.5, "tags": ["a b", None, True, {"\x1b": -1}]})
EARLIER = EarlierVersion(DESCRIPTOR, 1, 1, None, METADATA)
STATE = NameState("n", ((1, 2),), (Version(1, 2, DESCRIPTOR, 1, False, 2, 1e9, METADATA, 3, (EARLIER,)),))
KINDS = ["bytes", "array", "plain", "file", "folder"]  # a pickle runs code, by design


def frame(data):
    """Once as it is, and once behind a valid guard, which a fuzzer would never find."""
    size = frames.HEADER_BYTES
    if len(data) >= size:
        with contextlib.suppress(TrionodeError):
            frames.parse_header(data[:size])
        body = data[size:]
        header = frames.pack_header(data[0], int.from_bytes(data[1:5], "little"), 0, 0, frames.checksum(body))
        frames.Assembler().add(frames.parse_header(header), body)


def message(data):
    for dialect in DIALECTS:
        with contextlib.suppress(TrionodeError):
            found = dialect.decode(data)[1]
            if isinstance(found, ErrorReport):
                found.exception()


def new_handshake(side):
    return Handshake(side, bytes(16), Identity("node", side, 1), bytes(32), encrypted=False)


def handshake(data):
    for side in "dialler", "listener":
        shake, rest = new_handshake(side), data
        with contextlib.suppress(TrionodeError):
            while shake.peer is None and rest:
                part, rest = rest[: shake.wanted_bytes], rest[shake.wanted_bytes :]
                shake.receive(part)


def split(data):
    return data[1 : 1 + data[0]], data[1 + data[0] :]


def joined(payload):
    payload.read_into(0, body := memoryview(bytearray(payload.size)))
    return bytes([len(payload.meta)]) + payload.meta + bytes(body)


def value(data):
    if len(data) > 1:
        values.decode(KINDS[data[0] % len(KINDS)], *split(data[1:]), allow_pickle=False, copy=data[0] > 127)


def part(data):
    """List an object, and make all its items, and some rows of each."""
    if len(data) < 2:
        return
    kind = KINDS[data[0] % len(KINDS)]
    meta, body = split(data[1:])
    whole = outline.parse(kind, meta, len(body), body[: outline.head_bytes(kind, meta, len(body))])
    keys = list(whole) if isinstance(whole, Mapping) else None
    if keys is not None:
        selection.entries(whole)
    for rows in None, slice(1, None, 2), slice(None, None, -1):
        try:
            assembly = Assembly(selection.pick(whole, keys, rows))
        except (TypeError, KeyError):  # It has no rows, or a key that does not equal itself.
            return
        reads, supplies = part_reads.plan(assembly.wants)
        for read in reads:
            assert 0 <= read.start < read.end <= len(body)
            read.deliver(memoryview(body)[read.start : read.end])
        assembly.build(supplies, copy=data[0] > 127)


def folder(data):
    """Whatever the listing says, nothing changes outside the destination, to which its old links lead."""
    if not data:
        return
    meta, body = split(data)
    values.decode("folder", meta, body)
    with tempfile.TemporaryDirectory() as outer:
        outside = Path(outer, "outside")
        outside.mkdir()
        (outside / "file").write_text("contents")
        out = Path(outer, "out")
        out.mkdir()
        (out / "sub").symlink_to("../outside")
        (out / "again").symlink_to("../outside/file")
        (out / "old").write_text("contents")
        before = changes(outside)
        with contextlib.suppress(OSError):  # a name that this file system refuses
            writer = values.PathWriter("folder", meta, len(body), out, replace=True)
            writer.write(body)
            writer.commit()
        assert sorted(Path(outer).iterdir()) == [out, outside]
        assert changes(outside) == before
        staging.remove(out)  # TemporaryDirectory would change modes through its links.


def changes(root):
    statuses = {path: path.lstat() for path in [root, *root.iterdir()]}
    return {path: (status.st_ctime_ns, status.st_nlink, status.st_size) for path, status in statuses.items()}


def folder_samples():
    with tempfile.TemporaryDirectory() as root:
        Path(root, "sub", "empty").mkdir(parents=True)
        Path(root, "sub", "file").write_text("contents")
        Path(root, "old").write_text("contents")
        Path(root, "again").symlink_to("sub/file")
        Path(root, "suc").symlink_to("../outside")  # One bit away from the name of a directory.
        for links in "follow", "keep":
            yield joined(values.open_path(root, links=links))
    first_release = struct.pack("<BQH3s", 2, 0, 3, b"sub") + struct.pack("<BQH8s", 1, 2, 8, b"sub/file")
    yield struct.pack("<BQ", 8, len(first_release)) + first_release + b"hi"


def record(data):
    for rows in OBJECT_ROWS, NAME_ROWS:
        for candidate in data, xxh3_64_digest(data) + data:
            with contextlib.suppress(TrionodeError):
                row = rows.unpack(candidate)
                if isinstance(row, NameRow):
                    use_name(row.load())


def use_name(state):
    """A state that passes the checks merges, is stored again unchanged, and gives its versions."""
    names = table.NameTable()
    names.apply(STATE)
    table.check(state)
    history.check_new_metadata(state, names)
    assert NAME_ROWS.unpack(NAME_ROWS.pack(NameRow.of(state))).load() == state
    names.apply(state)
    for label, current in names.page("", "", 100):
        for version in history.kept_versions(current):
            decode_metadata(version.metadata)
        history.rollback_target(label, current, None)


def metadata(data):
    """What a node accepts reaches a client, and is shown as JSON and as text that cannot drive a terminal."""
    check_metadata(data)
    info = ObjectInfo("id", "n", 0, "bytes", "", "a", (), metadata=decode_metadata(data))
    sent = encode(1, client_messages.Infos([info]))[frames.HEADER_BYTES :]
    (received,) = DIALECTS[1].decode(sent)[1].infos
    assert json.dumps(received.metadata) == json.dumps(info.metadata)
    assert render(metadata_text(received)).isprintable()


class MemorySource:
    def __init__(self, data):
        self.data = memoryview(data)
        self.size = len(data)

    def read(self, offset, length):
        assert 0 <= offset <= offset + length <= self.size
        return self.data[offset : offset + length]


def patch(data):
    """As a piece, and as the record of a block."""
    with contextlib.suppress(TrionodeError):
        assert delta.pack_piece(delta.parse_piece(data)) == data
    delta.decode_block(memoryview(data), PATCH_BASE, memoryview(bytearray(PATCH_BASE.size)))


def patch_samples():
    recipe = delta.Recipe("bytes", b"")
    old = np.frombuffer(PATCH_BASE.data, "<u4")
    steps = np.arange(len(old), dtype="<u4")
    for new in old, old + steps % 3, old + steps * (steps % 9 == 0), np.append(steps[:150] % 5, old[:-150]):
        record = delta.BlockEncoder(PATCH_BASE, recipe, MemorySource(new.tobytes()), recipe).encode(0)
        yield record
        yield delta.pack_piece([delta.PatchedBlock(1, 2, record)])


PATCH_BASE = MemorySource(np.random.default_rng(0).bytes(2048))


def text(data):
    """What people type: addresses, sizes and secrets."""
    typed = data.decode(errors="surrogateescape")
    with contextlib.suppress(TrionodeError):
        assert parse_address(str(address := parse_address(typed))) == address
    with contextlib.suppress(TrionodeError):
        parse_size(typed)
    Secret(data)


def message_samples():
    spec = Spec("f", b"digest", Blob("plain", b"", b"x"), 2, {"cpu": 1.0})
    located = [Located(DESCRIPTOR, ("a",))]
    for sample in (
        peer_messages.Keep(located, {bytes(16): ("b",)}, True, 0),
        peer_messages.Pull(1, [(bytes(16), 1 << 22)], [(0, 2), (3, 4)], 2, True, True),
        peer_messages.Names([STATE], {}),
        peer_messages.Run([peer_messages.JobRequest([bytes(16)], spec, located, 1, True)], {}, False),
        client_messages.Get([bytes(16), ("name",)], True),
        client_messages.Publish(bytes(16), "n", True, "all"),
        ErrorReport("PushError", "text", b"", {"b": ("StoreFullError", "full")}),
    ):
        yield encode(1, sample)[frames.HEADER_BYTES :]


def value_samples():
    import torch

    state = torch.nn.BatchNorm1d(3).state_dict(keep_vars=True)
    state["view"] = state["weight"].detach()[::2]
    tensors = {"a": torch.ones(4, 3).bfloat16().T, "b": torch.empty(0, 2)}
    records = np.zeros(2, [("a", "<i4", (2,)), ("b", "M8[s]")])
    for sample in (
        b"x",
        np.ones((2, 3)).T,
        records,
        state,
        tensors,
        {1: (2**70, np.int8(1), [records, "\ud800"])},
    ):
        payload = values.encode(sample)
        yield bytes([KINDS.index(payload.kind)]) + joined(payload)


TARGETS = {
    "frames": (frame, lambda: [frames.frame_message(b"body")]),
    "messages": (message, message_samples),
    "handshake": (handshake, lambda: [new_handshake("dialler").take_outgoing()]),
    "values": (value, value_samples),
    "folders": (folder, folder_samples),
    "parts": (
        part,
        lambda: [*value_samples(), *(bytes([KINDS.index("folder")]) + sample for sample in folder_samples())],
    ),
    "records": (record, lambda: map(msgspec.msgpack.encode, [STATE, ObjectRow(DESCRIPTOR, 1, [1], 5, True)])),
    "metadata": (metadata, lambda: [METADATA]),
    "patches": (patch, patch_samples),
    "addresses": (text, lambda: [b"wss://host.example:443/a/b", b"[fe80::1%eth0]:7470", b"1.5 GiB"]),
}


def fuzz(name, corpus, seconds):
    target, samples = TARGETS[name]
    for number, sample in enumerate(samples()):
        Path(corpus, str(number)).write_bytes(sample)

    def attempt(data):
        with contextlib.suppress(TrionodeError):
            target(data)

    limits = [f"-max_total_time={seconds}", "-max_len=1024", "-timeout=10", "-rss_limit_mb=1024"]
    atheris.Setup([sys.argv[0], corpus, *limits, "-verbosity=0", "-print_final_stats=1"], attempt)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=180, help="for each target")
    parser.add_argument("--corpus", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.targets) - set(TARGETS):
        parser.error(f"no such target: {', '.join(unknown)}")
    if args.corpus:  # libFuzzer ends its process, so each target has its own
        return fuzz(args.targets[0], args.corpus, args.seconds)
    failed = 0
    for name in args.targets or TARGETS:
        with tempfile.TemporaryDirectory() as corpus:
            command = [
                sys.executable,
                "-m",
                "tools.fuzz",
                name,
                f"--seconds={args.seconds}",
                f"--corpus={corpus}",
            ]
            run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
        counts = [line.split()[-1] for line in run.stdout.splitlines() if "number_of_executed_units" in line]
        print(
            f"{name}: {'FAILED' if run.returncode else 'ok'} after {counts[0] if counts else '?'} inputs",
            flush=True,
        )
        if run.returncode:
            failed += 1
            print(run.stdout[-3000:], flush=True)
    return sys.exit(failed)


if __name__ == "__main__":
    main()
