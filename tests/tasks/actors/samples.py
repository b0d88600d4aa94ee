"""The classes that the tests of actors start."""

import os

from tests.tasks.support import where


class Counter:
    def __init__(self, count=0, gate=None):
        if gate is not None:
            gate.enter()
        self.count = count
        self.seen = []

    def add(self, amount=1):
        self.count += amount
        return self.count

    def note(self, value):
        self.seen.append(value if isinstance(value, int) else int(value[0]))

    def notes(self):
        return self.seen

    def apply(self, function, *arguments):
        return function(*arguments)

    def hold(self, gate):
        gate.enter()
        return self.add()

    def crash(self, gate=None):
        if gate is not None:
            gate.enter()
        os._exit(3)

    def pid(self):
        return os.getpid()

    def node(self):
        return where()
