"""The folder in which each of a worker's tasks begins, wherever the last one went."""

import os


class WorkingFolder:
    """Holds a descriptor, which still leads to a folder that has been renamed or removed."""

    def __init__(self) -> None:
        self._fd = _open_current()

    def move_to(self, path: str) -> None:
        os.chdir(path)
        os.close(self._fd)
        self._fd = _open_current()

    def restore(self) -> None:
        try:
            os.fchdir(self._fd)
        except OSError:  # The task closed descriptors that were not its own, or took away the right to enter.
            self._fd = _open_current()


def _open_current() -> int:
    try:
        return os.open(".", os.O_PATH)
    except OSError:  # A node may run in a folder that its user cannot enter.
        return os.open("/", os.O_PATH)
