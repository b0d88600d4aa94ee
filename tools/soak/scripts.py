"""Starts one script after another, each a process of its own, and kills some."""

import subprocess
import sys

import trio

from .scenario import HANG_S

SLOTS = 2  # How many scripts run at once.
_NAMES = 3
_STEPS = 6  # Of ``script_main``.
_KILLED_SHARE = 0.4


def names_of(slot):
    """Scripts reuse these, since each new name would leave a tombstone for good."""
    return [f"script{slot}/{number}" for number in range(_NAMES)]


class Scripts:
    """The scripts of one slot, for one quarter."""

    def __init__(self, slot, folder, promises, rng, counts):
        self._names = names_of(slot)
        self._code_folder = folder / "scripts" / str(slot)
        self._log = folder / "logs" / f"script{slot}.log"
        self._promises = promises
        self._rng = rng
        self._counts = counts

    async def run(self, servers, deadline):
        while trio.current_time() < deadline:
            # It shares a server's host, and is cut off with it.
            shuffled = self._rng.sample(servers, len(servers))
            await self.run_one(
                self._rng.choice(["client", "node"]),
                [server.address for server in shuffled],
                shuffled[0].host.command([]),
                kill_after=self._rng.randint(1, _STEPS) if self._rng.random() < _KILLED_SHARE else None,
            )
            await trio.sleep(self._rng.uniform(0, 1))

    async def run_one(self, kind, addresses, on_host, *, kill_after):
        """``kill_after`` is a number of steps, or None to let it end by itself."""
        command = [*on_host, sys.executable, "-m", "tools.soak.script_main", kind]
        command += [f"--folder={self._code_folder}", f"--seed={self._rng.getrandbits(40)}"]
        command += ["--nodes", *addresses, "--names", *self._names]
        stdin = subprocess.DEVNULL if kill_after is None else subprocess.PIPE
        with self._log.open("a") as log:
            process = await trio.lowlevel.open_process(
                command, stdin=stdin, stdout=subprocess.PIPE, stderr=log
            )
        try:
            with trio.move_on_after(HANG_S) as patience:
                await self._follow(process, kill_after)
                await process.wait()
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()
                for pipe in filter(None, [process.stdin, process.stdout]):
                    await pipe.aclose()
        assert not patience.cancelled_caught, f"a script hangs: its stacks are in {self._log}"
        was_killed = kill_after is not None and process.returncode < 0
        assert was_killed or process.returncode == 0, (
            f"a script ended with {process.returncode}: see {self._log}"
        )
        self._counts[f"script: {kind}s that {'were killed' if was_killed else 'ended'}"] += 1

    async def _follow(self, process, kill_after):
        steps = 0
        unfinished = ""
        async for data in process.stdout:
            *lines, unfinished = (unfinished + data.decode()).split("\n")
            for line in lines:
                verb, *words = line.split()
                if verb in ("putting", "acknowledged"):
                    self._note_put(words[0], int(words[1]), is_acknowledged=verb == "acknowledged")
                    continue
                self._counts[f"script: {line}"] += 1
                steps += 1
                if steps == kill_after:
                    await trio.sleep(self._rng.uniform(0, 0.1))  # It is then inside its next step.
                    process.kill()

    def _note_put(self, name, seed, *, is_acknowledged):
        possible = self._promises.possible[name]
        if is_acknowledged:
            # Those in doubt stay so: an earlier script's put may still be waiting in a frozen host.
            possible[0] = possible.pop()
        else:
            possible.append(seed)
