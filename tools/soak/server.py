"""One ``trionode run``, on a host of its own."""

import sys
from contextlib import suppress

import trio

import trionode
from tools import netns

from .scenario import HANG_S, PEER_TIMEOUT_S


class Server:
    """Its name, address and data directory outlast its process."""

    def __init__(self, name, folder):
        self.name = name
        self.host = netns.add_host()
        self.address = f"{self.host.address}:7470"
        self.data_dir = folder / "data" / name
        self.process = None
        self.starts = 0
        self._log = folder / "logs" / f"{name}.log"

    async def start(self, cluster):
        options = [
            f"--name={self.name}",
            f"--listen={self.address}",
            f"--peers={','.join(server.address for server in cluster)}",
            f"--peer-timeout={PEER_TIMEOUT_S}",
            f"--data-dir={self.data_dir}",
            "--memory=32MiB",
            "--disk=700MiB",
            "--workers=1",
        ]
        command = self.host.command([sys.executable, "-m", "tools.soak.server_main", "run", *options])
        with self._log.open("a") as log:
            self.process = await trio.lowlevel.open_process(command, stdout=log, stderr=log)
        self.starts += 1
        await self.wait_until_it_answers()

    async def wait_until_it_answers(self):
        with trio.fail_after(HANG_S):
            while not await self._answers():
                self.check_running()
                await trio.sleep(0.2)

    async def _answers(self):
        with suppress(trionode.PeerUnreachableError):
            async with trionode.connect(self.address) as client:
                await client.statistics()
                return True
        return False

    def check_running(self):
        assert self.process.poll() is None, f"{self.name} has ended with status {self.process.returncode}"
