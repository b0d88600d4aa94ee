"""Names' states and metadata, from a peer or a disk."""

import json

from trionode.cli.object_info import metadata_text
from trionode.cli.output import render
from trionode.names import history, table
from trionode.records import ObjectInfo
from trionode.store.disk.rows import NAME_ROWS, NameRow
from trionode.wire import client_messages, frames
from trionode.wire.messages import Dialect, encode
from trionode.wire.metadata import check_metadata, decode_metadata, encode_metadata
from trionode.wire.objects import Descriptor, EarlierVersion, NameState, Version

CLIENT_DIALECT = Dialect(client_messages)
DESCRIPTOR = Descriptor(bytes(16), 5, 7, "bytes", b"", "a")
METADATA = encode_metadata({"step": 7, "loss": 0.5, "tags": ["a b", None, True, {"\x1b": -1}]})
EARLIER = EarlierVersion(DESCRIPTOR, 1, 1, None, METADATA)
STATE = NameState("n", ((1, 2),), (Version(1, 2, DESCRIPTOR, 1, False, 2, 1e9, METADATA, 3, (EARLIER,)),))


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
    (received,) = CLIENT_DIALECT.decode(sent)[1].infos
    assert json.dumps(received.metadata) == json.dumps(info.metadata)
    assert render(metadata_text(received)).isprintable()


def metadata_samples():
    return [METADATA]
