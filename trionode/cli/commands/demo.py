"""``trionode demo``: three nodes in processes of their own, and data moving between them."""

import contextlib
import math
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click
import trio

from ... import limits, ulimits
from ...wording import format_size
from ..arguments import PATH, json_option
from ..command_classes import Command
from ..connection import no_delta_option, open_client, read_secret
from ..error_report import CommandError
from ..output import Line, Styled, note, say, say_json
from ..progress_bars import show_get_bars, show_target_bars
from ..repl.loop import run_shell

if TYPE_CHECKING:
    from ...client.connect import Client

T = TypeVar("T")
Printer = Callable[..., Awaitable[None]]  # It takes lines, as ``say`` does.

_NAMES = ("alpha", "beta", "gamma")
_ROUNDS = {"cold": "the system has to find fresh memory", "warm": "the nodes use theirs again"}
_MOST_BYTES = 1024 * limits.MiB
_MOST_PATCHED_BYTES = 32 * limits.MiB  # On loopback, a much larger object arrives sooner whole.
_CHANGED_SHARE = 0.02  # About what one training step changes of bfloat16 weights.
_EXIT_S = 10


@click.command(cls=Command)
@click.option("--shell", is_flag=True, help="Open a shell on the nodes instead.")
@click.option("--secret-file", type=PATH, help="Give them this secret, so that other clients can attach.")
@no_delta_option
@json_option
async def demo(shell: bool, secret_file: str | None, no_delta: bool, as_json: bool) -> int:
    """Start three local nodes, and move data between them.

    They have a throwaway secret unless given one, and leave nothing behind.
    """
    from ...ulimits import available_memory

    available = available_memory()
    tell = _tell_nothing if as_json else say
    secret = read_secret(secret_file) or os.urandom(32).hex()
    # Under a ulimit, this one process must have room to map all three nodes.
    memory = min(math.ceil(available / 5), ulimits.fit_memory(available, workers=True) // 2)
    async with _open_nodes(memory, secret, no_delta, tell) as clients:
        if shell:
            note("Try: put --random 256MiB --name big, push big --all, ls, stats")
            return await run_shell(clients[0], remember=False, as_json=as_json)
        # This process and each node have a copy, which together take half of the memory at most.
        most = min(_MOST_BYTES, memory * 5 // 8)
        size = max(1, most // limits.MiB) * limits.MiB
        results = await _show(clients, size, tell)
    if as_json:
        await say_json({"size": size, **results})
    return 0


async def _tell_nothing(*lines: Line) -> None:
    pass


@contextlib.asynccontextmanager
async def _open_nodes(
    memory: int, secret: str, no_delta: bool, tell: Printer
) -> AsyncIterator[list["Client"]]:
    """Start the nodes, each with those before it as peers, and yield a client of each."""
    from ...tasks.executor.templates import boot_path

    environment = os.environ | {"TRIONODE_SECRET": secret, "PYTHONPATH": os.pathsep.join(boot_path())}
    flags = ["--no-delta"] if no_delta else []
    processes: list[trio.Process] = []
    addresses: list[str] = []
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(_stop, processes)
        for name in _NAMES:
            process = await trio.lowlevel.open_process(
                [sys.executable, "-P", "-m", "trionode.cli.demo_node", name, str(memory), *flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
                start_new_session=True,  # Ctrl-C is for the command that is running, not for the nodes.
            )
            processes.append(process)
        for name, process in zip(_NAMES, processes, strict=True):
            assert process.stdin and process.stdout
            with contextlib.suppress(trio.BrokenResourceError):
                await process.stdin.send_all(f"{' '.join(addresses)}\n".encode())
            line = await process.stdout.receive_some()
            address = line.decode().strip()
            if not address:
                raise CommandError(f"the node {name} did not start: see its error above")
            addresses.append(address)
            await tell(f"{name:5} listening on {address} (pid {process.pid})")
        yield [
            await stack.enter_async_context(open_client(address, secret, tls=False)) for address in addresses
        ]


async def _stop(processes: list[trio.Process]) -> None:
    """A node ends when its standard input does. One that takes too long is killed."""
    with trio.CancelScope(shield=True):
        for process in processes:
            assert process.stdin
            await process.stdin.aclose()
        for process in processes:
            with trio.move_on_after(_EXIT_S):
                await process.wait()
            process.kill()
            await process.wait()


async def _show(clients: list["Client"], size: int, tell: Printer) -> dict[str, dict[str, float]]:
    """Run the rounds, and return the seconds that each step took in each, and the figures of the patch."""
    import numpy as np

    data = await trio.to_thread.run_sync(np.random.SFC64().random_raw, size // 8)
    rounds = {}
    for name, why in _ROUNDS.items():
        await tell("", Styled(f"{name.title()}: {why}. An array of {format_size(size)}:", bold=True))
        rounds[name] = await _round(clients, data, tell)
        with trio.move_on_after(_EXIT_S):  # The next round is warm only once this one's copies are freed.
            for client in clients:
                while (await client.statistics()).objects:
                    await trio.sleep(0.01)
    # A node needs room for both versions, or it evicts the first.
    rounds["patch"] = await _send_next_version(clients, min(size // 4, _MOST_PATCHED_BYTES), tell)
    moved = sum([(await client.statistics()).bytes_received for client in clients])
    await tell("", f"{format_size(moved)} moved between processes over TCP, all verified.")
    await tell("Next: `trionode demo --shell` to try it by hand, or `trionode run` on your machines.")
    return rounds


async def _round(clients: list["Client"], data: Any, tell: Printer) -> dict[str, float]:
    from xxhash import xxh3_128_digest as digest

    took = {}

    async def timed(step: str, where: str, call: Callable[..., Awaitable[T]], *args: object) -> T:
        bars = show_get_bars("gamma", "reading") if step == "get" else show_target_bars()
        with bars as progress:
            start = trio.current_time()
            result = await call(*args, progress=progress)
            seconds = trio.current_time() - start
        took[step] = seconds
        await tell(
            [
                f"  {step:6}{where:16}{seconds:6.2f} s  ",
                Styled(f"{format_size(data.nbytes / seconds)}/s", fg="cyan"),
            ]
        )
        return result

    alpha, beta, gamma = clients
    ref = await timed("put", "into alpha", alpha.put, data)
    await timed("push", "alpha -> beta", alpha.push, ref, "beta")
    copies = {"gamma": await timed("get", "on gamma", gamma.get, ref), "beta": await beta.get(ref)}
    ref.release()
    for name, copy in copies.items():
        if digest(copy) != digest(data):
            raise CommandError(f"the copy on {name} differs from what was put")
    await tell(Styled("  verified: beta and gamma have the bytes that were put", fg="green"))
    return took


async def _send_next_version(clients: list["Client"], size: int, tell: Printer) -> dict[str, float]:
    import numpy as np

    alpha, beta, _ = clients
    random = np.random.default_rng()
    weights = random.integers(0, 1 << 16, size // 2, np.uint16)

    async def send(step: str) -> int:
        before = await beta.statistics()
        await alpha.put(weights, name="weights", replace=True)
        if not np.array_equal(await beta.get("weights"), weights):
            raise CommandError("the copy on beta differs from what was put")
        sent_bytes = (await beta.statistics()).bytes_received - before.bytes_received
        sent = Styled(f"{format_size(sent_bytes)} sent", fg="cyan")
        await tell([f"  {step:6}{'alpha -> beta':16}{format_size(size)}, ", sent])
        return sent_bytes

    title = f"Only what changed: a name's next version, in which {_CHANGED_SHARE:.0%} of the numbers differ:"
    await tell("", Styled(title, bold=True))
    await send("first")
    weights[random.choice(len(weights), int(_CHANGED_SHARE * len(weights)), replace=False)] += 1
    sent_bytes = await send("next")
    await tell(Styled("  verified: beta has the new version, bit for bit", fg="green"))
    return {"size": size, "sent": sent_bytes}
