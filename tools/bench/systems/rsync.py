"""rsync: a daemon on one host, and a client on another that sends to it. Neither encrypts or syncs."""

import socket
import subprocess
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools import netns
from tools.bench import files
from tools.bench.actor import Actor

CONFIG = """\
use chroot = no
reverse lookup = no
socket options = TCP_NODELAY
[module]
path = {path}
read only = no
"""
CLIENT = [
    "rsync",
    "--recursive",
    "--times",
    "--modify-window=-1",  # Or it would skip a file that changed within the same second and kept its size.
    "--sockopts=TCP_NODELAY",  # Or its short messages would wait for delayed acknowledgements.
]
# As root, the daemon would change its groups, which the root of a user namespace may not do.
AS_A_USER = ["unshare", "--map-user=1000", "--map-group=1000"]


@dataclass(frozen=True)
class Mirror:
    """One file or folder, ``target``, that the daemon keeps."""

    client: Actor
    daemon: Actor
    url: str
    target: Path

    def update(self, source: Path, options: Sequence[str]) -> float:
        """Seconds to make the target equal to ``source``."""
        slash = "/" if source.is_dir() else ""
        return self.client.call(_time_command, [*CLIENT, *options, f"{source}{slash}", self.url])


@dataclass(frozen=True)
class _Daemon:
    address: tuple[str, int]


@contextmanager
def mirror(near: netns.Host, far: netns.Host) -> Iterator[Mirror]:
    netns.require_private()
    with files.scratch() as root, Actor(near, blocking=True) as client, Actor(far, blocking=True) as daemon:
        client.call(nullcontext)
        host, port = daemon.call(_serve, far.address, root)
        yield Mirror(client, daemon, f"rsync://{host}:{port}/module/target", root / "target")


@asynccontextmanager
async def _serve(host: str, root: Path) -> AsyncIterator[_Daemon]:
    with socket.create_server((host, 0)) as placeholder:
        address = placeholder.getsockname()
    config = root / "rsyncd.conf"
    config.write_text(CONFIG.format(path=root))
    options = [f"--config={config}", f"--address={host}", f"--port={address[1]}", "--log-file=/dev/null"]
    command = [*AS_A_USER, "rsync", "--daemon", "--no-detach", *options]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        while not _listens(address):
            if process.poll() is not None:
                raise RuntimeError(f"the rsync daemon ended with status {process.returncode}")
            time.sleep(0.01)
        yield _Daemon(address)
        process.terminate()


def _listens(address: tuple[str, int]) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


async def _time_command(_: Any, command: Sequence[str]) -> float:
    """Timed on the host, so that entering its namespace is left out."""
    started = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - started
