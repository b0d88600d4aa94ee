"""A disk in memory that can fail, and that keeps across a power cut only what it has promised to."""

import copy
import errno
import os

import numpy as np

from trionode import limits
from trionode.store.disk.files import Inventory
from trionode.store.disk.rows import OBJECT_ROWS
from trionode.store.memory.mapping import Base

# The ways of refusing writes. A nearly full disk still has room for the index, and so for names.
NEARLY_FULL, FULL, READ_ONLY = "nearly full", "full", "read-only"


def _tear(data, synced, rng):
    """Blocks are written in any order, so each that was not synced may be torn or lost, as may the file's end."""
    before = synced.ljust(len(data), b"\0")
    for start in range(0, len(data), limits.BLOCK_BYTES):
        end = min(start + limits.BLOCK_BYTES, len(data))
        tear = rng.choice([start, rng.randint(start, end), end])
        data[tear:end] = before[tear:end]
    if rng.random() < 0.5:
        del data[rng.randint(len(synced), len(data)) :]


class Disk:
    def __init__(self, *, durable):
        self.durable = durable
        self.node_name = None
        self.had_peers = False
        self.absences = b""
        self.troubles = []
        self.stuck_until = 0.0
        self.stuck_at = None  # when an operation first met the latest stall
        self.has_failed = False  # in any of these ways, during this life of its node
        self.on_operation = None  # called first, in the operation's thread, which it may hold up
        self.objects, self.small, self.names = {}, {}, {}
        self.files = {}
        self.unremovable = set()  # files that could not be removed, and may stay until the next start
        self._synced = {}
        self._removed = {}  # files whose folder has not been synced since

    def after_crash(self, rng, *, power_cut):
        """What the next start finds. The crashed node goes on writing to this one, unseen."""
        if not self.durable:
            return Disk(durable=False)
        found = copy.deepcopy(self)
        found.troubles = []
        found.stuck_until = 0.0
        found.has_failed = False
        found.unremovable = set()
        for number, data in found._removed.items() if power_cut else ():
            if rng.random() < 0.3:
                found.files.setdefault(number, bytearray(data))
        for number, data in list(found.files.items()) if power_cut else ():
            synced = found._synced.get(number)
            if synced is None and rng.random() < 0.3:
                del found.files[number]
            elif synced != data:
                _tear(data, synced or b"", rng)
        return found

    def rot(self, rng):
        """Flip a bit in some objects, and yield their ids."""
        for id, record in self.objects.items():
            number = OBJECT_ROWS.unpack(record).file
            if (data := self.files.get(number) or self.small.get(id)) and rng.random() < 0.5:
                data = bytearray(data)
                data[rng.randrange(len(data))] ^= 1
                if number:
                    self.files[number] = data
                    self._synced[number] = bytes(data)
                else:
                    self.small[id] = bytes(data)
                yield id

    def is_synced(self, file):
        return file in self.files and self._synced.get(file) == self.files[file]

    def _operate(self):
        if self.on_operation is not None:
            self.on_operation()

    def _change(self, *refused_when):
        self._operate()
        for trouble in self.troubles:
            if trouble in refused_when:
                code = errno.EROFS if trouble == READ_ONLY else errno.ENOSPC
                raise OSError(code, os.strerror(code))

    def _file(self, number):
        self._operate()
        if number not in self.files:
            raise OSError(errno.ENOENT, "No such file or directory")
        return self.files[number]

    def free_bytes(self):
        self._operate()
        return 1 << 30

    def load(self):
        sizes = {number: len(data) for number, data in self.files.items()}
        return Inventory(dict(self.objects), list(self.names.values()), sizes)

    def remember(self, node_name):
        self.node_name = node_name

    def remember_peers(self, has_peers):
        self.had_peers = has_peers

    def remember_absences(self, packed):
        self.absences = packed

    def commit(self, changes):
        self._change(FULL, READ_ONLY)
        if changes.small:
            self._change(NEARLY_FULL)
        for id, record in changes.objects.items():
            if record is None:
                self.objects.pop(id, None)
                self.small.pop(id, None)
            else:
                self.objects[id] = record
        self.small |= changes.small
        self.names |= changes.names

    def read_small(self, ids):
        self._operate()
        return [self.small.get(id) for id in ids]

    def write(self, file, offset, blocks):
        self._change(NEARLY_FULL, FULL, READ_ONLY)
        data, new = self.files.setdefault(file, bytearray()), b"".join(blocks)
        data.extend(bytes(max(0, offset - len(data))))
        data[offset : offset + len(new)] = new

    def read_into(self, file, offset, target):
        part = self._file(file)[offset : offset + len(target)]
        target[: len(part)] = part
        return len(part)

    def map(self, file, size, owner, *, private):
        data = np.frombuffer(bytearray(self._file(file)), np.uint8)
        if len(data) < size:
            raise OSError(errno.EIO, "the file is cut short")
        return Base(data.ctypes.data, size, private, (data, owner)).view()

    def path(self, file):
        return str(file)

    def sync(self, file):
        self._change(READ_ONLY)
        self._synced[file] = bytes(self._file(file))
        self._removed.clear()

    def remove(self, file):
        if READ_ONLY in self.troubles:
            self.unremovable.add(file)
        self._change(READ_ONLY)
        self.files.pop(file, None)
        if file in self._synced:
            self._removed[file] = self._synced.pop(file)

    def close(self):
        self._operate()
