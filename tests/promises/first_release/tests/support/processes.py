"""Nodes in processes of their own, to be killed and frozen."""

import json
import signal
import subprocess
import sys
from contextlib import asynccontextmanager

import trio

_PROGRAM = """
import json, sys, trio, trionode

async def main():
    async with trionode.open_node(**json.loads(sys.argv[1])) as node:
        print(json.dumps([node.name, node.address]), flush=True)
        await trio.lowlevel.wait_readable(sys.stdin)  # ends with the test, however that does

trio.run(main)
"""


class NodeProcess:
    def __init__(self, process, name, address):
        self.process, self.pid, self.name, self.address = process, process.pid, name, address

    async def kill(self):
        self.process.kill()
        await self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


@asynccontextmanager
async def node_process(*, prefix=(), **options):
    """``options`` are those of ``open_node``. ``prefix`` goes before the command."""
    command = [*prefix, sys.executable, "-c", _PROGRAM, json.dumps(options, default=str)]
    process = await trio.lowlevel.open_process(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        line = b""
        while not line.endswith(b"\n"):
            more = await process.stdout.receive_some()
            assert more, "the node did not start"
            line += more
        yield NodeProcess(process, *json.loads(line))
    finally:
        with trio.CancelScope(shield=True):
            process.send_signal(signal.SIGCONT)
            await process.stdin.aclose()
            with trio.move_on_after(10):
                await process.wait()
            process.kill()
            await process.wait()
            await process.stdout.aclose()
