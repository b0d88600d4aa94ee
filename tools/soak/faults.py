"""What is done to the servers, one fault at a time."""

import itertools
import signal
import sys

import trio

from .scenario import HANG_S, LONGEST_FAULT_S, STEADY


class Faults:
    """Each fault is mended before the next begins, and before ``run`` returns."""

    def __init__(self, servers, rng, counts):
        self._servers = servers
        self._rng = rng
        self._counts = counts
        # Four servers and three ways, so each server meets each way.
        self._next_to_restart = itertools.cycle([server for server in servers if server.name != STEADY])
        self._ways_to_end = itertools.cycle([_kill, _stop, _terminate])

    async def run(self, deadline):
        while trio.current_time() < deadline:
            for fault in self._rng.sample([self._restart, self._restart, self._freeze, self._cut_off], 4):
                await trio.sleep_until(min(deadline, trio.current_time() + self._rng.uniform(2, 8)))
                for server in self._servers:
                    server.check_running()
                if trio.current_time() < deadline:
                    await fault(min(deadline - trio.current_time(), self._rng.uniform(0.2, LONGEST_FAULT_S)))

    async def _restart(self, seconds):
        server = next(self._next_to_restart)
        end = next(self._ways_to_end)
        with trio.fail_after(HANG_S):
            await end(server)
        await trio.sleep(seconds)
        await server.start(self._servers)
        self._counts[f"fault: {end.__name__.lstrip('_')}"] += 1

    async def _freeze(self, seconds):
        server = self._rng.choice(self._servers)
        server.process.send_signal(signal.SIGSTOP)
        await trio.sleep(seconds)
        server.process.send_signal(signal.SIGCONT)
        self._counts["fault: freeze"] += 1

    async def _cut_off(self, seconds):
        server = self._rng.choice(self._servers)
        server.host.unplug()
        await trio.sleep(seconds)
        server.host.plug()
        self._counts["fault: cut off"] += 1


async def _stop(server):
    command = server.host.command([sys.executable, "-m", "trionode", "stop", f"--node={server.address}"])
    done = await trio.run_process(command, capture_stdout=True, capture_stderr=True, check=False)
    # It gives up after ``peer_timeout``, which a busy server may need. That must still end.
    if done.returncode:
        print(f"`trionode stop` of {server.name} said: {done.stderr.decode().strip()}")
    await _wait_for_clean_exit(server)


async def _terminate(server):
    server.process.terminate()
    await _wait_for_clean_exit(server)


async def _kill(server):
    server.process.kill()
    await server.process.wait()


async def _wait_for_clean_exit(server):
    status = await server.process.wait()
    assert status == 0, f"{server.name} drained, and ended with status {status}"
