"""Each script copies this into its ``code=`` folder, the only place from which a worker can import it by that name."""

from pathlib import Path


def read_note():
    return Path("note.txt").read_text()


class Tally:
    def __init__(self):
        self.total = 0

    def add(self, amount):
        self.total += amount
        return self.total
