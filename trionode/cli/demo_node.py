"""One of the demo's nodes: ``python -m trionode.cli.demo_node NAME MEMORY [--no-delta]``, and peers on standard input.

It ends with its standard input, and so with the demo, however that ends.
"""

import sys

import trio

from ..node import open_node
from .error_report import report
from .output import read, say


async def _serve(name: str, memory: str, delta: bool) -> None:
    line = await read()
    async with open_node(name=name, memory=memory, peers=line.decode().split(), delta=delta) as node:
        await say(node.address)
        await read()


if __name__ == "__main__":
    try:
        trio.run(_serve, sys.argv[1], sys.argv[2], "--no-delta" not in sys.argv)
    except Exception as error:
        sys.exit(report(error))
