"""Five real nodes and their clients under mixed work, while nodes are killed, frozen, cut off and restarted.

    python -m tools.soak [--minutes 20] [--seed 1]

It runs in a private network. It fails on a wrong byte, a lost acknowledged object, a call that hangs, a
traceback in a node's log, memory left after everything is deleted, growth in the node that is never killed, or
if no version travelled as a patch.
"""

import argparse
import contextlib
import os
import random
import secrets
import shutil
import signal
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import trio

import trionode
from tools import netns
from trionode.store.disk.rows import OBJECT_ROWS
from trionode.wire.client_messages import AskCluster, ClusterStatus, RollBack, RolledBack

NODES = 5
NAMES = 12  # of each writer
MODEL = "model"  # Each writer's further name, whose versions differ a little.
VERSIONS = 1 << 40  # The seeds from here on stand for those. Their low 20 bits count the steps.
KEPT = "kept"  # Each writer's name that keeps several versions.
KEEP = 3
HANG_S = 120
PEER_TIMEOUT_S = 6
# What a fault may cause. Anything else, CorruptObjectError above all, fails the run.
EXPECTED = (
    trionode.PeerUnreachableError,
    trionode.ObjectNotFoundError,
    trionode.ObjectLostError,
    trionode.PushError,
    trionode.WorkerCrashedError,
    trionode.UnschedulableError,
)


def make(seed):
    """An array that says which seed made it. A few are larger than a node's memory."""
    if seed >= VERSIONS:
        return make_version(seed)
    rng = np.random.default_rng(seed)
    items = rng.choice([2, 500, 20_000, 500_000, 5_000_000], p=[0.3, 0.3, 0.25, 0.14, 0.01])
    return np.arange(items + rng.integers(100), dtype="u8") * (seed | 1) + seed


def make_version(seed):
    """Its model's weights with a few changed. Some versions also have a new part, which shifts the rest."""
    model = np.random.default_rng(seed >> 20)
    items = model.choice([40_000, 500_000, 1_500_000, 4_500_000], p=[0.3, 0.4, 0.25, 0.05])
    array = model.integers(0, 1 << 63, items, "u8")
    rng = np.random.default_rng(seed)
    array[rng.integers(items, size=items // 50)] += 1
    if rng.random() < 0.3:
        part = rng.integers(0, 1 << 63, rng.choice([1, items // 10]), "u8")
        array = np.insert(array, rng.integers(items), part)
    array[0] = seed
    return array


def check(array):
    seed = int(array[0])
    assert np.array_equal(array, make(seed)), f"wrong bytes in the object of seed {seed}"
    return seed


def halves(array):
    return array[: len(array) // 2], array[len(array) // 2 :]


class Machine:
    def __init__(self, number, folder):
        self.name, self.folder = f"n{number}", folder
        self.host = netns.add_host()
        self.address = f"{self.host.address}:7470"
        self.process = None
        self.version = None  # the seed of its model's latest version
        self.recent = []  # the seed of each of the last changes of its kept name, or None for one that failed
        self.possible = {}  # name → the acknowledged seed (None if deleted), then those of calls that failed

    def start(self, peers):
        options = f"--name {self.name} --listen {self.address} --peers {peers} --memory 32MiB --workers 1"
        options += f" --peer-timeout {PEER_TIMEOUT_S} --data-dir {self.folder / self.name}"
        with open(self.folder / f"{self.name}.log", "a") as log:
            command = self.host.command([sys.executable, "-m", "trionode", "run", *options.split()])
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

    def sizes_awaiting_a_name(self):
        """The node has its index locked, so this reads a copy."""
        with tempfile.TemporaryDirectory() as folder:
            for path in (self.folder / self.name).glob("index.sqlite*"):
                shutil.copy(path, folder)
            with contextlib.closing(sqlite3.connect(Path(folder, "index.sqlite"))) as index:
                rows = [
                    OBJECT_ROWS.unpack(record) for (record,) in index.execute("SELECT record FROM objects")
                ]
        return [row.descriptor.size for row in rows if row.awaiting_name and row.done == row.descriptor.size]

    def measure(self):
        process = psutil.Process(self.process.pid)
        memory = process.memory_info()
        return (memory.rss - memory.shared) / 2**20, process.num_fds(), process.num_threads()


class Soak:
    def __init__(self, folder, seed):
        self.rng = random.Random(seed)
        self.machines = [Machine(number, folder) for number in range(NODES)]
        self.peers = ",".join(machine.address for machine in self.machines)
        self.counts = Counter()
        self.samples = []
        self.left = []
        self.running = True

    def any_name(self):
        return f"{self.rng.choice(self.machines).name}/{self.rng.randrange(NAMES)}"

    async def write(self, client, machine):
        name = f"{machine.name}/{self.rng.randrange(NAMES)}"
        seed = None if self.rng.random() < 0.15 else self.rng.getrandbits(40)
        await self.change(client, machine, name, seed)

    async def change(self, client, machine, name, seed):
        machine.possible.setdefault(name, [None]).append(seed)
        if seed is None:
            await client.delete(name)
        else:
            await client.put(make(seed), name=name, replace=True, copies=self.rng.choice([1, 2]))
        machine.possible[name] = [seed]

    async def revise(self, client, machine):
        name = f"{machine.name}/{MODEL}"
        if machine.version is None or self.rng.random() < 0.05:
            machine.version = VERSIONS + (self.rng.getrandbits(20) << 20)
        machine.version += 1
        await self.change(client, machine, name, machine.version)
        if self.rng.random() < 0.3:
            await client.push(name, [other.name for other in self.rng.sample(self.machines, 2)])
        elif self.rng.random() < 0.05:
            await self.change(client, machine, name, None)

    async def keep(self, client, machine):
        """Put a version, or roll back to the one before."""
        name = f"{machine.name}/{KEPT}"
        can_roll_back = len(machine.recent) > 1
        machine.recent = [None, *machine.recent][:KEEP]
        if can_roll_back and self.rng.random() < 0.25:
            seed = (await client._ask(RollBack(name, None), RolledBack)).info.metadata["seed"]
        else:
            seed = self.rng.getrandbits(40)
            copies = self.rng.choice([1, 2])
            metadata = {"seed": seed}
            await client.put(make(seed), name=name, replace=True, copies=copies, keep=KEEP, metadata=metadata)
        machine.recent[0] = seed

    async def audit_history(self, clients, machine, names):
        """Every node has one history for its kept name, with the last versions that were acknowledged."""
        infos = {}
        for name in names:
            if name.startswith(f"{machine.name}/{KEPT}"):
                histories = [await client.history(name) for client in clients]
                assert len({tuple((info.version, info.id) for info in it) for it in histories}) == 1, (
                    histories
                )
                infos |= {info.metadata["seed"]: info for info in histories[0]}
        for seed in filter(None, machine.recent):
            assert seed in infos, f"the version of seed {seed} is not among {infos}"
            ref = await clients[0].lookup(infos[seed].name, version=infos[seed].version)
            assert check(await clients[0].get(ref)) == seed

    async def follow(self, client, machine):
        """Each node follows two models, and misses many of their versions."""
        writer = self.machines[self.machines.index(machine) - self.rng.choice([1, 2])]
        name = f"{writer.name}/{MODEL}"
        way = self.rng.choice(["get", "get", "watch", "task"])
        if way == "get":
            check(await client.get(name))
        elif way == "watch":
            with trio.move_on_after(1):
                async with client.watch(name) as versions:
                    async for ref in versions:
                        check(await client.get(ref))
        else:
            result = await client.submit(check, await client.lookup(name), on=machine.name)
            assert await client.get(result) >= VERSIONS
        saved = (await client.statistics()).bytes_saved
        self.counts["most bytes saved by a node"] = max(saved, self.counts["most bytes saved by a node"])

    async def get(self, client, machine):
        check(await client.get(self.any_name()))

    async def hold(self, client, machine):
        ref = await client.lookup(self.any_name())
        view = await client.get(ref)
        await self.write(client, machine)
        assert check(view) == check(await client.get(ref))

    async def push(self, client, machine):
        data = make(self.rng.getrandbits(40)).tobytes()
        refs = await client.put_many([data, *range(50)])
        await client.push(refs, [other.name for other in self.rng.sample(self.machines, 3)])
        offset = self.rng.randrange(len(data))
        assert await client.read(refs[0], offset, 5000) == data[offset : offset + 5000]

    async def task(self, client, machine):
        seed = self.rng.getrandbits(40)
        parts = await client.submit(halves, await client.submit(make, seed), returns=2)
        whole = await client.submit(np.concatenate, parts, on=self.rng.choice([None, machine.name]))
        assert check(await client.get(whole)) == seed

    async def work(self, machine, actions):
        while self.running:
            with contextlib.suppress(trionode.PeerUnreachableError):
                async with trionode.connect(machine.address) as client:
                    while self.running:
                        await self.act(self.rng.choice(actions), client, machine)
            await trio.sleep(0.5)

    async def act(self, action, client, machine):
        with trio.fail_after(HANG_S):
            try:
                await action(client, machine)
                self.counts[action.__name__] += 1
            except EXPECTED as error:
                self.counts[f"failed with {type(error).__name__}"] += 1
                await client.peers()  # raises if it was the host that failed
        await trio.sleep(self.rng.uniform(0, 0.2))

    async def disturb(self, seconds):
        deadline = trio.current_time() + seconds
        while trio.current_time() < deadline:
            await trio.sleep(self.rng.uniform(2, 8))
            self.samples.append(self.machines[0].measure())
            fault = self.rng.choice(["kill", "freeze", "cut off"])
            victim = self.rng.choice(self.machines[fault == "kill" :])
            assert victim.process.poll() is None, f"{victim.name} has died"
            strike, mend = {
                "kill": (victim.process.kill, lambda v=victim: (v.process.wait(), v.start(self.peers))),
                "freeze": [
                    lambda v=victim, s=s: v.process.send_signal(s) for s in (signal.SIGSTOP, signal.SIGCONT)
                ],
                "cut off": (victim.host.unplug, victim.host.plug),
            }[fault]
            strike()
            await trio.sleep(self.rng.uniform(0.2, 2 * PEER_TIMEOUT_S))
            mend()
            self.counts[f"fault: {fault}"] += 1
        self.running = False

    async def settle(self, condition):
        with trio.fail_after(HANG_S):
            while not await condition():
                await trio.sleep(0.5)

    async def audit(self):
        await trio.sleep(PEER_TIMEOUT_S)  # the last victim restarts
        async with contextlib.AsyncExitStack() as stack:
            clients = [await stack.enter_async_context(trionode.connect(m.address)) for m in self.machines]

            async def agreed():
                views = {tuple((row.name, row.id) for row in await client.ls()) for client in clients}
                alive = [peer.alive for client in clients for peer in await client.peers()]
                return len(views) == 1 and sum(alive) == NODES * (NODES - 1)

            async def emptied():
                """All but the transfers and the puts that a kill cut short, which wait for ten minutes."""
                nodes = (await clients[0]._ask(AskCluster(largest=5), ClusterStatus)).nodes
                waiting = {machine.name: machine.sizes_awaiting_a_name() for machine in self.machines}
                self.left = [
                    (node.name, node.statistics, node.largest)
                    for node in nodes
                    if node.statistics.objects != len(waiting[node.name])
                    or node.statistics.memory_used
                    or node.statistics.disk_used != node.unfinished_bytes + sum(waiting[node.name])
                ]
                self.counts["copies waiting for a name"] = sum(map(len, waiting.values()))
                self.counts["bytes waiting to resume"] = sum(node.unfinished_bytes for node in nodes)
                return len(nodes) == NODES and not self.left

            await self.settle(agreed)
            found = {row.name: check(await clients[0].get(row.name)) for row in await clients[0].ls()}
            for machine in self.machines:
                for name, possible in machine.possible.items():
                    versions = {found.get(name), *(v for n, v in found.items() if n.startswith(name + "."))}
                    assert versions & set(possible), f"{name} is {versions}, and should be one of {possible}"
                await self.audit_history(clients, machine, found)
            for name in found:
                await clients[0].delete(name)
            await trio.sleep(PEER_TIMEOUT_S)  # An index that is being written cannot be copied.
            await self.settle(emptied)

    def check_flat(self):
        quarter = len(self.samples) // 4
        # The codec's buffers come and go, and malloc keeps some for each thread.
        for index, (what, slack) in enumerate([("private MiB", 32), ("descriptors", 8), ("threads", 6)]):
            early, late = (
                statistics.median(sample[index] for sample in part)
                for part in (self.samples[quarter : 2 * quarter + 1], self.samples[3 * quarter :])
            )
            print(f"{what}: {early:.0f} in the second quarter, {late:.0f} in the last")
            assert late <= early + slack, f"{what} grew"

    async def run(self, seconds):
        for machine in self.machines:
            machine.start(self.peers)
        try:
            async with trio.open_nursery() as nursery:
                for machine in self.machines:
                    # Each name has one writer.
                    nursery.start_soon(self.work, machine, [self.write, self.hold, self.revise, self.keep])
                    nursery.start_soon(self.work, machine, [self.get, self.push, self.task, self.follow])
                await self.disturb(seconds)
            self.check_flat()
            await self.audit()
            assert self.counts["most bytes saved by a node"], "no version travelled as a patch"
        finally:
            for machine in self.machines:
                machine.process.kill()
                machine.process.wait()
            for left in self.left:
                print("never freed:", *left)
            print(*(f"{what}: {count}" for what, count in sorted(self.counts.items())), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.inside:
        sys.exit(
            subprocess.call(netns.private([sys.executable, "-m", "tools.soak", *sys.argv[1:], "--inside"]))
        )
    os.environ["TRIONODE_SECRET"] = secrets.token_urlsafe()
    with tempfile.TemporaryDirectory() as folder:
        try:
            trio.run(Soak(Path(folder), args.seed).run, 60 * args.minutes)
        finally:
            logs = [log.read_text() for log in Path(folder).glob("*.log")]
            crashes = [text[text.index("Traceback") :][:4000] for text in logs if "Traceback" in text]
            print(*crashes, sep="\n")
    sys.exit("a node logged a traceback" if crashes else 0)


if __name__ == "__main__":
    main()
