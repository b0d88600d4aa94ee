"""The disk's budget, and the files that count against it. No I/O."""

from collections import deque
from collections.abc import Iterable

from ...wording import format_size
from ..copy import Copy, DeadFile, ObjectFile

_DEFAULT_SHARE = 0.8  # The default budget is this much of the room that the node has or could have.


class DiskSpace:
    """Counts the bytes that objects take on disk, and numbers their files. Only the event loop calls it.

    A file counts in full from before its first write until it has been deleted. A small object counts from
    when its row is queued until it is erased, or until the commit of that row fails.
    """

    def __init__(self) -> None:
        self.budget_bytes = 0
        self.has_default_budget = False  # Then it is the file system that bounds it, and no option.
        self.used_bytes = 0
        self._last_number = 0
        self._unwritten: dict[int, int] = {}  # How many bytes each unfinished file lacks, by its number.
        self._dead: deque[DeadFile] = deque()  # A file adds itself, from whichever thread lets go of it last.

    @property
    def free_bytes(self) -> int:
        """It is negative if an earlier run had a larger budget, and used it."""
        return self.budget_bytes - self.used_bytes

    def fits(self, size: int) -> bool:
        return self.used_bytes + size <= self.budget_bytes

    @property
    def written_bytes(self) -> int:
        """The part of ``used_bytes`` that the file system has given up already."""
        return self.used_bytes - sum(self._unwritten.values())

    def raise_default_budget(self, room_bytes: int) -> None:
        """``room_bytes`` is what the file system would have free without this node's objects."""
        self.budget_bytes = max(self.budget_bytes, int(room_bytes * _DEFAULT_SHARE))

    def describe(self) -> str:
        return f"disk has {format_size(self.used_bytes)} of {format_size(self.budget_bytes)} in use"

    # Small objects.

    def add_small(self, copy: Copy) -> None:
        if not copy.in_disk_budget:
            copy.in_disk_budget = True
            self.used_bytes += copy.descriptor.size

    def remove_small(self, copy: Copy) -> None:
        if copy.in_disk_budget:
            copy.in_disk_budget = False
            self.used_bytes -= copy.descriptor.size

    # Files.

    def new_file(self, size: int) -> ObjectFile:
        file = self.add_file(self._last_number + 1, size)
        self._unwritten[file.number] = size
        return file

    def note_written(self, number: int, size: int) -> None:
        lacking = self._unwritten.pop(number, 0) - size
        if lacking > 0:
            self._unwritten[number] = lacking

    def add_file(self, number: int, size: int) -> ObjectFile:
        self.skip_number(number)
        self.used_bytes += size
        return ObjectFile(number, size, self._dead)

    def skip_number(self, number: int) -> None:
        """Make sure that no new file gets this number."""
        self._last_number = max(self._last_number, number)

    @property
    def has_dead_files(self) -> bool:
        return bool(self._dead)

    def take_dead_files(self) -> list[DeadFile]:
        """The caller must pass each of them either to ``deleted`` or to ``delete_later``."""
        return [self._dead.popleft() for _ in range(len(self._dead))]

    def delete_later(self, files: Iterable[DeadFile]) -> None:
        self._dead.extend(files)

    def deleted(self, file: DeadFile) -> None:
        self.used_bytes -= file.size
        self._unwritten.pop(file.number, None)
