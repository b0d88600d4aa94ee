"""A user's short script, as a client or as a transient node. ``scripts.py`` starts these, and reads what they print.

Each line is one of ``putting NAME SEED``, ``acknowledged NAME SEED``, ``did STEP`` and ``failed with ERROR``.
"""

import argparse
import faulthandler
import importlib
import random
import shutil
import sys
from pathlib import Path

from trionode import blocking

from .arrays import check, make
from .scenario import EXPECTED, HANG_S, LANDMARK, LANDMARK_BYTES, PEER_TIMEOUT_S, SHARED_ACTOR


class Script:
    """It keeps its refs, views and actor to the end, so that the cluster has to free them."""

    def __init__(self, options):
        self._options = options
        self._rng = random.Random(options.seed)
        self._note = f"from the script of seed {options.seed}"
        self._held = []
        options.folder.mkdir(exist_ok=True)
        (options.folder / "note.txt").write_text(self._note)
        shutil.copy(Path(__file__).with_name("shipped.py"), options.folder)
        sys.path.insert(0, str(options.folder))
        self._shipped = importlib.import_module("shipped")

    def run(self):
        steps = [self.put, self.get, self.use_landmark, self.task, self.own_actor, self.shared_actor]
        with self._open() as session:
            for step in self._rng.sample(steps, len(steps)):
                try:
                    step(session)
                    _say("did", step.__name__)
                except EXPECTED as error:
                    _say("failed with", type(error).__name__)
            sys.stdin.read()  # A script that is to be killed must not end first.

    def _open(self):
        options = self._options
        if options.kind == "client":
            return blocking.connect(options.nodes[0], code=[options.folder])
        return blocking.open_node(
            peers=options.nodes,
            memory="32MiB",
            disk="200MiB",
            workers=int(self._rng.random() < 0.25),
            peer_timeout=PEER_TIMEOUT_S,
            drain=self._rng.random() < 0.5,
            code=[options.folder],
        )

    def put(self, session):
        name = self._rng.choice(self._options.names)
        seed = self._rng.getrandbits(40)
        _say("putting", name, seed)
        # A transient node's own copy goes with it.
        copies = 1 if self._options.kind == "client" else 2
        self._held.append(session.put(make(seed), name=name, replace=True, copies=copies))
        _say("acknowledged", name, seed)

    def get(self, session):
        ref = session.lookup(self._rng.choice(session.ls()).name)
        value = session.get(ref)
        self._held += [ref, value]
        if isinstance(value, memoryview | bytes):
            assert value == LANDMARK_BYTES
        else:
            check(value)

    def use_landmark(self, session):
        if self._options.kind == "node":
            session.push(LANDMARK, [session.name])  # The servers now count it among the holders.
        assert session.get(LANDMARK) == LANDMARK_BYTES

    def task(self, session):
        refs = [session.submit(self._shipped.read_note) for _ in range(3)]
        self._held += refs
        assert session.get_many(refs) == [self._note] * 3

    def own_actor(self, session):
        tally = session.start_actor(self._shipped.Tally)
        assert session.get_many(session.map(tally.add, [1, 2, 3])) == [1, 3, 6]

    def shared_actor(self, session):
        empty_dict = session.lookup_actor(SHARED_ACTOR)
        assert session.get(session.submit(empty_dict.get, "key", self._note)) == self._note


def _say(*words):
    sys.stdout.write(" ".join(map(str, words)) + "\n")  # In one write, so that a kill cannot cut a line.
    sys.stdout.flush()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=["client", "node"])
    parser.add_argument("--nodes", nargs="+", help="its peers; a client's host is the first")
    parser.add_argument("--names", nargs="+", help="those that it may write")
    parser.add_argument("--folder", type=Path, help="for its code")
    parser.add_argument("--seed", type=int)
    faulthandler.dump_traceback_later(0.9 * HANG_S)
    try:
        Script(parser.parse_args()).run()
    except EXPECTED as error:
        _say("failed with", type(error).__name__)


if __name__ == "__main__":
    main()
