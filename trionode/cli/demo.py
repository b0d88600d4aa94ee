"""``trionode demo``: three nodes in processes of their own, and data moving between them."""

import contextlib
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click
import trio

from .. import limits
from ..store.copies import format_size
from .bars import show_bars
from .commands import Command
from .connecting import open_client
from .failures import Failure
from .output import Styled, note, say
from .shell import converse

if TYPE_CHECKING:
    from ..client import Client

T = TypeVar("T")

_NAMES = "alpha", "beta", "gamma"
_MOST_BYTES = 1024 * limits.MiB
_EXIT_S = 10


@click.command(cls=Command)
@click.option("--shell", is_flag=True, help="Open a shell on the nodes instead.")
async def demo(shell: bool) -> int:
    """Start three local nodes, and move data between them.

    They have a throwaway secret, and leave nothing behind.
    """
    from ..settings import available_memory

    available = available_memory()
    async with _open_nodes(available // 5) as clients:
        if shell:
            note("Try: put --random 256MiB --name big, push big --all, ls, stats")
            return await converse(clients[0], remember=False)
        # This process and each node have a copy, which together take half of the memory at most.
        await _show(clients, max(1, min(_MOST_BYTES, available // 8) // limits.MiB) * limits.MiB)
    return 0


@contextlib.asynccontextmanager
async def _open_nodes(memory: int) -> AsyncIterator[list["Client"]]:
    """A client of each."""
    secret = os.urandom(32).hex()
    environment = os.environ | {"TRIONODE_SECRET": secret, "PYTHONPATH": os.pathsep.join(sys.path)}
    processes: list[trio.Process] = []
    addresses: list[str] = []
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(_stop, processes)
        for name in _NAMES:
            process = await trio.lowlevel.open_process(
                [sys.executable, "-P", "-m", f"{__package__}.demo_node", name, str(memory)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
                start_new_session=True,  # Ctrl-C is for the command that is running, not for the nodes
            )
            processes.append(process)
        for name, process in zip(_NAMES, processes, strict=True):
            assert process.stdin and process.stdout
            with contextlib.suppress(trio.BrokenResourceError):
                await process.stdin.send_all(f"{' '.join(addresses)}\n".encode())
            if not (address := (await process.stdout.receive_some()).decode().strip()):
                raise Failure(f"the node {name} did not start: see its error above")
            addresses.append(address)
            await say(f"{name:5} listening on {address} (pid {process.pid})")
        yield [await stack.enter_async_context(open_client(address, secret, False)) for address in addresses]


async def _stop(processes: list[trio.Process]) -> None:
    with trio.CancelScope(shield=True):
        for process in processes:
            assert process.stdin
            await process.stdin.aclose()
        for process in processes:
            with trio.move_on_after(_EXIT_S):
                await process.wait()
            process.kill()
            await process.wait()


async def _show(clients: list["Client"], size: int) -> None:
    import numpy as np

    data = await trio.to_thread.run_sync(np.random.SFC64().random_raw, size // 8)
    for title in "Cold: the system has to find fresh memory", "Warm: the nodes use theirs again":
        await say("", Styled(f"{title}. An array of {format_size(size)}:", bold=True))
        await _round(clients, data)
        with trio.move_on_after(_EXIT_S):  # the next round is warm only once this one's copies are freed
            for client in clients:
                while (await client.statistics()).objects:
                    await trio.sleep(0.01)
    moved = sum([(await client.statistics()).bytes_received for client in clients])
    await say("", f"{format_size(moved)} moved between processes over TCP, all verified.")
    await say("Next: `trionode demo --shell` to try it by hand, or `trionode run` on your machines.")


async def _round(clients: list["Client"], data: Any) -> None:
    from xxhash import xxh3_128_digest as digest

    async def timed(label: str, call: Callable[..., Awaitable[T]], *args: object) -> T:
        with show_bars() as progress:
            start = trio.current_time()
            result = await call(*args, progress=progress)
            seconds = trio.current_time() - start
        await say(
            [f"  {label:22}{seconds:6.2f} s  ", Styled(f"{format_size(data.nbytes / seconds)}/s", fg="cyan")]
        )
        return result

    alpha, beta, gamma = clients
    ref = await timed("put   into alpha", alpha.put, data)
    await timed("push  alpha -> beta", alpha.push, ref, "beta")
    copies = {"gamma": await timed("get   on gamma", gamma.get, ref), "beta": await beta.get(ref)}
    ref.release()
    for name, copy in copies.items():
        if digest(copy) != digest(data):
            raise Failure(f"the copy on {name} differs from what was put")
    await say(Styled("  verified: beta and gamma have the bytes that were put", fg="green"))
