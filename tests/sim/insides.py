"""What the ledger cannot learn from callers: where copies are, what a node knows, and whom it can reach."""

from collections import deque
from typing import NamedTuple

import msgspec

from trionode.names.history import kept_versions, versions_in
from trionode.names.table import merge
from trionode.objects.push_log import PushLog
from trionode.store.disk.rows import NAME_ROWS, OBJECT_ROWS
from trionode.wire.objects import ATTEMPT_BYTES, Descriptor, NameState, public_id

TRANSIENT, SERVER, DATA_DIRECTORY = range(3)

# An object names its owner for as long as it lives, and the status page shows the last few pushes that failed.
_EXEMPT = Descriptor | PushLog


def rank(life):
    if life.disk.durable:
        return DATA_DIRECTORY
    return SERVER if life.machine.settings.server else TRANSIENT


def is_linked(life, other):
    if life.node is None or other.node is None:  # It is still starting.
        return False
    peer = life.services.cluster.peers.get(other.name)
    return bool(peer and peer.usable and peer.synced and peer.member.incarnation == other.incarnation)


# Objects, by their public ids.


def _key(id):
    """Right for all but a task's results, which the workload never names."""
    return bytes.fromhex(id) + bytes(ATTEMPT_BYTES)


def copies(life):
    """Whether each copy is kept, or only cached."""
    return {public_id(copy.descriptor.id): copy.kept for copy in life.services.store.copies.values()}


def keeps(life, id):
    copy = life.services.store.copies.get(_key(id))
    return copy is not None and copy.kept


def has_saved(life, id):
    """Whether what its disk shows is the copy that it keeps now, and not one that is about to be erased."""
    return life.services.saver.is_saved(_key(id)) and is_on_disk(life.machine.disk, id)


def is_on_disk(disk, id):
    """Whether the whole object would be there after a power cut."""
    record = disk.objects.get(_key(id))
    if record is None or not disk.durable:
        return False
    row = OBJECT_ROWS.unpack(record)
    return row.done == row.descriptor.size and (not row.file or disk.is_synced(row.file))


# Names.


def state_in_memory(life, name):
    return life.services.name_service.table.state(name)


def state_on_disk(disk, name):
    record = disk.names.get(name)
    return NameState(name, (), ()) if record is None else NAME_ROWS.unpack(record).load()


def ids(*states):
    """The objects that a name would have, as its own or as conflicts, once these states had met."""
    state = states[0] if len(states) == 1 else merge(*states)
    return {public_id(version.descriptor.id) for version in state.versions}


class Row(NamedTuple):
    """One kept version."""

    version: int
    id: str
    created: float
    metadata: bytes

    @classmethod
    def of(cls, version):
        return cls(version.number, public_id(version.descriptor.id), version.created, version.metadata)


def kept_rows(*states):
    """As for ``ids``, with the earlier versions too."""
    state = states[0] if len(states) == 1 else merge(*states)
    return set(map(Row.of, versions_in(state)))


def kept_ids(state):
    return {row.id for row in kept_rows(state)}


def history(life, name):
    current = life.services.name_service.table.resolve(name)
    return [] if current is None else list(map(Row.of, kept_versions(current)))


def resolve(life, name):
    version = life.services.name_service.table.resolve(name)
    return version and public_id(version.descriptor.id)


def versions(life):
    return {
        name: version for bucket in life.services.name_service.table.listing() for name, version in bucket
    }


def all_versions(life):
    """Each kept version, with the name under which it is listed."""
    return [(name, kept) for name, current in versions(life).items() for kept in kept_versions(current)]


# Everything.


def mentions(life, words):
    """Each of ``words`` that can be reached from the node's own objects, with the way to it."""
    seen = set()
    todo = deque([(life.node, "node")])
    while todo:
        thing, path = todo.popleft()
        if isinstance(thing, str):
            if thing in words:
                yield f"{thing} in {path}"
        elif id(thing) not in seen:
            seen.add(id(thing))
            todo += [(part, path + step) for step, part in _parts(thing, words) if not isinstance(part, int)]


def _parts(thing, words):
    if isinstance(thing, dict):
        return [("[]", part) for part in [*thing, *thing.values()]]
    if isinstance(thing, list | tuple | set | frozenset | deque):
        return [("[]", part) for part in thing]
    if isinstance(thing, _EXEMPT) or not type(thing).__module__.startswith("trionode."):
        return []
    if isinstance(thing, msgspec.Struct):
        fields = thing.__struct_fields__
    else:
        fields = [*getattr(thing, "__dict__", ()), *getattr(thing, "__slots__", ())]
    parts = {field: getattr(thing, field, None) for field in fields}
    hints = parts.get("holders")
    if isinstance(hints, tuple) and len(words.intersection(hints)) == 1:
        del parts["holders"]  # The last hint lets an error say where the object was.
    return [(f".{field}", part) for field, part in parts.items()]
