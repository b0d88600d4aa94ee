"""What other releases rely on in our messages and stored pickles. Add to it, and never take away."""

import importlib
import pickle
import struct
import zlib
from array import array
from pathlib import Path

import msgspec
import pytest
from xxhash import xxh3_64_intdigest

import trionode
from tests.test_public_surface import parameters
from trionode import limits
from trionode.api.actor import load_actor
from trionode.store.disk import rows
from trionode.store.disk.data_dir import FORMAT_VERSION
from trionode.wire import client_messages, frames, messages, objects, peer_messages, status, work
from trionode.wire.handshake import PROTOCOL_VERSION

# Stored pickles call these.
LOADERS = {
    "rebuild.code": "python, marshalled",
    "rebuild.code_with_slices": "python, marshalled",
    "rebuild.shell": "identity",
    "rebuild.module": "name, shell",
    "rebuild.fill_module": "target, state",
    "rebuild.missing": "module, left_out, name",
    "rebuild.function": "address, code, home",
    "rebuild.fill_function": "fn, state",
    "rebuild.klass": "address, key, make, args",
    "rebuild.fill_class": "cls, state",
    "rebuild.cached_function": "address, fn, parameters",
    "rebuild.new_type": "address, home, name, base",
    "rebuild.type_variable": "address, home, name, constraints, options",
    "rebuild.forward_reference": "text, options, extra_names",
    "rebuild.type_alias": "address, home, declaration, scope",
    "rebuild.fill_type_alias": "alias, state",
    "rebuild.class_attribute": "cls, name, value",
    "rebuild.finish_class": "cls, state",
    "rebuild.fill_member": "member, attributes",
    "rebuild.type_parameter": "address, kind, home, args, options",
    "rebuild.plain_type_alias": "address, home, name, value, parameters",
    "class_builder.empty_class": "metaclass, name, bases, body",
    "class_builder.member": "cls, name, base, args",
    "reducers.load_array": "buffer, dtype, shape, fortran",
    "reducers.load_masked": "data, mask, fill_value, hard",
    "reducers.load_frozen": "array, state",
    "tensors.load_span": "start, buffer",
    "tensors.load_tensor": "span, dtype, start, shape, strides, requires_grad, parameter",
    "tensors.load_attributes": "tensor, attributes",
    "tensors.load_places": "places",
    "tensors.load_bytes": "span, buffer",
    "tensors.load_empty": "dtype, shape, strides, requires_grad, parameter",
    "tensors.load_storage": "span, dtype",
    "tensors.load_by_torch": "rebuild, span, dtype, start, shape, strides, rest",
    "tensors.load_sparse": "rebuild, args",
}


def test_the_versions():
    assert (FORMAT_VERSION, PROTOCOL_VERSION) == (1, 2)


def test_the_limits_that_the_other_side_enforces():
    """A node of this release ends the link of one that goes past these, so to raise one takes a feature."""
    enforced = {
        "BLOCK_BYTES": 2**20,
        "SMALL_BYTES": 2**16,
        "META_BYTES": 1024,
        "HANDSHAKE_FRAME_BYTES": 4096,
        "CONTROL_FRAME_BYTES": 2**20,
        "MESSAGE_BYTES": 2**25,
        "PAGE_ITEMS": 1000,
        "OBJECT_BYTES": 2**40,
        "NAME_BYTES": 1024,
        "NODE_NAME_BYTES": 128,
        "KEPT_VERSIONS": 100,
        "METADATA_BYTES": 4096,
        "WINDOW_BYTES": 2**25,
        "SMALL_WINDOW_BYTES": 2**22,
        "TASK_REFS": 100_000,
        "TASK_RETURNS": 10_000,
    }
    assert {name: getattr(limits, name) for name in enforced} == enforced


def test_the_bytes_of_a_frame():
    body = bytes.fromhex("92 07 92 a663616e63656c 05")
    fields = struct.pack("<BIQQQ", 1, len(body), 0, 0, xxh3_64_intdigest(body))
    assert messages.encode(7, messages.Cancel(5)) == fields + struct.pack("<I", zlib.crc32(fields)) + body
    assert (frames.FRAGMENT, frames.CHUNK) == (2, 3)


def test_the_checksum_of_an_object():
    assert objects.root_checksum(array("Q", [5])) == 5
    assert objects.root_checksum(array("Q", [5, 6])) == xxh3_64_intdigest(struct.pack("<QQ", 5, 6))


def test_the_endings_of_a_job():
    endings = "done failed retryable crashed argument_missing not_set_up not_started"
    assert {ending.value for ending in peer_messages.JobEnding} >= set(endings.split())


def test_the_defaults_that_a_task_leaves_out():
    spec = msgspec.msgpack.decode(msgspec.msgpack.encode(["f", 0, 1, None, {}]), type=work.Spec)
    defaults = None, None, 30, None, False, None, False, False, None, None, None, 0
    assert msgspec.structs.astuple(spec)[5:17] == defaults


def test_stored_pickles_find_their_loaders():
    for name, expected in LOADERS.items():
        module, function = name.split(".")
        assert parameters(getattr(importlib.import_module(f"trionode.values.{module}"), function)) == expected
    assert parameters(load_actor) == "node, id, label"


@pytest.mark.parametrize(
    ("kind", "fields"),
    [(trionode.ObjectInfo, ["id", "x", 1, "bytes", "00", "a", ("a",)]), (trionode.Statistics, [0] * 10)],
)
def test_a_record_that_the_first_release_pickled_gets_the_newer_fields(kind, fields):
    class Released:
        def __reduce__(self):
            return object.__new__, (kind,), fields

    assert pickle.loads(pickle.dumps(Released())) == kind(*fields)


def records():
    for module in rows, client_messages, messages, objects, peer_messages, status, work:
        for kind in vars(module).values():
            if getattr(kind, "__struct_fields__", None) is not None and kind.__module__ == module.__name__:
                tag = kind.__struct_config__.tag
                if tag or kind.__struct_fields__:
                    yield f"{module.__name__.rpartition('.')[2]} {tag or kind.__name__}", kind


def test_messages_and_rows_keep_their_tags_and_only_grow_at_their_end():
    """Fields travel by position, so one that is added must come last, and have a default."""
    kinds = dict(records())
    for line in Path(__file__).with_name("pinned_fields.txt").read_text().splitlines():
        module, tag, *pinned = line.split()
        kind = kinds.pop(f"{module} {tag}")
        assert list(kind.__struct_fields__[: len(pinned)]) == pinned, line
        assert len(kind.__struct_fields__) - len(kind.__struct_defaults__) <= len(pinned), line
    assert not kinds, "pin these too"
