"""Kills a node at random moments, and checks after each restart that all it acknowledged is there, whole.

python -m tools.crash [--kills 200] [--seed N]

A round that hangs fails the run, which then prints what each thread of this process and of the node is doing.
"""

import argparse
import faulthandler
import itertools
import logging
import multiprocessing
import os
import random
import secrets
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NoReturn

import numpy as np

from trionode import TrionodeError, blocking, limits
from trionode.wire.client_messages import AskCluster, ClusterStatus, RollBack, RolledBack

_WRITERS, _NAMES_EACH = 3, 4
_MEMORY = 6 << 20
_SIZES = (0, 100, 100, 60_000, 70_000, 70_000, 1 << 20, 2_500_000, 9 << 20)  # the last goes straight to disk
# A round takes under a second. This is less than peer_timeout, so that a wait for that is caught too.
_HANG_S = 25

Value = tuple[int, int]  # a seed and a size
History = tuple[Value, ...]  # the newest first; empty for a name that is deleted


def _contents(seed: int, size: int) -> bytes:
    return (np.arange(-(-size // 8), dtype="<u8") * 0x9E3779B97F4A7C15 + seed).tobytes()[:size]


def _keep(name: str) -> int:
    return 3 if name.endswith(("0", "1")) else 1


def _serve(folder: Path, secret: str, pipe: Connection, parents_end: Connection) -> None:
    parents_end.close()
    limits.HOLD_S = 0  # A file that a kill left without its name would otherwise wait this long for one.
    with blocking.open_node(data_dir=folder, memory=_MEMORY, secret=secret) as node:
        pipe.send(node.address)
        pipe.poll(None)  # until the parent is gone


def _fail_with_stacks(*signal_arguments: object) -> NoReturn:
    """It exits at once, since an exception would have to wait for the threads that hang."""
    print(f"a round has hung for {_HANG_S} s", file=sys.stderr)
    _show_kernel_waits("this process", os.getpid())
    faulthandler.dump_traceback()
    for victim in multiprocessing.active_children():
        _show_kernel_waits("the node", victim.pid)
        os.kill(victim.pid, signal.SIGUSR1)
        victim.join(1)
        victim.kill()
    os._exit(1)


def _show_kernel_waits(label: str, pid: int) -> None:
    """These tell a slow disk from a slow program. Only Linux has them."""
    waits = []
    with suppress(OSError):
        waits += [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/wchan")]
    print(f"\nthe threads of {label}, which wait in {waits}:", file=sys.stderr, flush=True)


class Trial:
    def __init__(self, folder: Path, seed: int) -> None:
        self.counts = Counter[str]()
        self.longest_round_s = 0.0
        self._folder, self._random, self._secret = folder, random.Random(seed), secrets.token_urlsafe(24)
        self._names = [[f"{writer}/{n}" for n in range(_NAMES_EACH)] for writer in range(_WRITERS)]
        # What each name may hold: the last acknowledged history, and any change that a kill cut short.
        self._possible: dict[str, list[History]] = {name: [()] for name in itertools.chain(*self._names)}

    def run(self, kills: int) -> None:
        signal.signal(signal.SIGALRM, _fail_with_stacks)
        faulthandler.register(signal.SIGUSR1)  # Each victim inherits this.
        for kill in range(kills):
            if kill % 10 == 0:
                with self._victim():
                    time.sleep(self._random.uniform(0, 0.03))  # while it starts
                self.counts["kills during a start"] += 1
            with self._victim() as (process, pipe):
                self._check(address := pipe.recv())
                self._write_and_kill(process, address, as_peer=kill % 3 == 2)
            self.counts["kills"] += 1
        with self._victim() as (_, pipe):
            self._check(pipe.recv())

    @contextmanager
    def _victim(self) -> Iterator[tuple[BaseProcess, Connection]]:
        ours, theirs = multiprocessing.Pipe()
        arguments = self._folder, self._secret, theirs, ours
        process = multiprocessing.get_context("fork").Process(target=_serve, args=arguments)
        started_at = time.monotonic()
        signal.alarm(_HANG_S)  # A watching thread would make the fork unsafe.
        process.start()
        theirs.close()
        try:
            yield process, ours
        finally:
            process.kill()
            process.join()
            ours.close()
            signal.alarm(0)
            self.longest_round_s = max(self.longest_round_s, time.monotonic() - started_at)

    def _check(self, address: str) -> None:
        with blocking.connect(address, secret=self._secret) as client:
            listed = {info.name: info for info in client.ls()}
            assert set(listed) <= set(self._possible), f"unknown names: {listed}"
            large = set()
            for name, possible in self._possible.items():
                infos = client.history(name) if name in listed else []
                found = tuple((info.metadata["seed"], info.size) for info in infos)
                assert found in possible, f"{name} is {found}, and should be one of {possible}"
                for info, value in zip(infos, found, strict=True):
                    data = client.get(client.lookup(name, version=info.version))
                    assert data == _contents(*value), f"wrong bytes in {info}"
                large.update(info.id for info in infos if info.size >= 1 << 16)
                self._possible[name] = [found]
            self._check_files(client, len(large))

    def _check_files(self, client: blocking.Client, large_count: int) -> None:
        """No file is left over. A node that had a peer also keeps bases, for peer_timeout, in case it is back."""
        deadline = time.monotonic() + _HANG_S / 2
        while True:
            (node,) = client._run(lambda it: it._ask(AskCluster(largest=64), ClusterStatus), None).nodes
            bases = [copy for copy in node.largest if copy.spare and copy.on_disk]
            assert len(bases) <= len(self._possible), f"more bases than names: {bases}"
            files = list((self._folder / "objects").iterdir())
            if len(files) == large_count + len(bases):
                return
            assert time.monotonic() < deadline, (
                f"{large_count} large objects, {len(bases)} bases, and {files}"
            )
            time.sleep(0.01)

    def _choose_change(
        self, session: blocking.Session, name: str, rng: random.Random, copies: int
    ) -> tuple[History, Callable[[], object]]:
        """A delete, a rollback or a put, and the history that it leads to."""
        before = self._possible[name][0]
        keep = _keep(name)
        if before and rng.random() < 0.25 / keep:
            return (), lambda: session.delete(name)
        if len(before) > 1 and rng.random() < 0.25:
            message = RollBack(name, None)
            return (before[1], *before)[:keep], lambda: session._run(
                lambda it: it._ask(message, RolledBack), None
            )
        seed = rng.getrandbits(60)
        size = rng.choice(_SIZES)
        return ((seed, size), *before)[:keep], lambda: session.put(
            _contents(seed, size), name=name, replace=True, copies=copies, keep=keep, metadata={"seed": seed}
        )

    def _write_and_kill(self, process: BaseProcess, address: str, *, as_peer: bool) -> None:
        killed = threading.Event()

        def write(names: list[str], rng: random.Random) -> int:
            acknowledged = 0
            while True:
                name = rng.choice(names)
                after, change = self._choose_change(session, name, rng, copies=1 + as_peer)
                self._possible[name].append(after)
                try:
                    change()
                except TrionodeError:
                    if not killed.is_set():
                        raise
                # A client's answer comes from the victim. A peer may have finished without it.
                if killed.is_set():
                    return acknowledged
                self._possible[name] = [after]
                acknowledged += 1

        session: blocking.Session = (
            blocking.open_node(peers=[address], secret=self._secret)
            if as_peer
            else blocking.connect(address, secret=self._secret)
        )
        with ThreadPoolExecutor(_WRITERS) as pool, session:
            writers = [pool.submit(write, own, random.Random(self._random.random())) for own in self._names]
            time.sleep(self._random.uniform(0, 0.25))
            killed.set()
            process.kill()
        self.counts["acknowledged changes"] += sum(writer.result() for writer in writers)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.crash", description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=random.getrandbits(32))
    options = parser.parse_args()
    logging.getLogger("trionode").setLevel(logging.ERROR)
    folder = Path(tempfile.mkdtemp(prefix="trionode-crash-"))
    print(f"seed {options.seed}; a failure leaves the data directory in {folder}", flush=True)
    trial = Trial(folder, options.seed)
    trial.run(options.kills)
    signal.alarm(_HANG_S)
    shutil.rmtree(folder)
    print("nothing was lost:", ", ".join(f"{count} {what}" for what, count in trial.counts.items()))
    print(f"the longest round took {trial.longest_round_s:.1f} s")


if __name__ == "__main__":
    main()
