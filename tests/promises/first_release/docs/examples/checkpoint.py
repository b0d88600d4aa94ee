"""Ships a checkpoint folder to every node, each with less memory than the folder's size."""

import filecmp
import os
import tempfile
from pathlib import Path

import trio

from trionode.testing import open_cluster


async def main(root: Path) -> None:
    folder = root / "step-1000"
    folder.mkdir()
    (folder / "config.json").write_text('{"layers": 12}')
    (folder / "weights.bin").write_bytes(os.urandom(24 << 20))

    # On real machines, each of these is `trionode run --peers trainer --memory 2GiB --data-dir ...`.
    async with open_cluster(3, memory="8MiB") as (trainer, *servers):
        await trainer.put_path(folder, name="checkpoints/latest", copies="all")
        for server in servers:
            await server.get_path("checkpoints/latest", root / server.name)
            assert filecmp.cmp(folder / "weights.bin", root / server.name / "weights.bin", shallow=False)
        sent = (await trainer.statistics()).bytes_sent
        print(f"{len(servers)} nodes have it, and the trainer sent {sent >> 20} MiB")


with tempfile.TemporaryDirectory() as root:
    trio.run(main, Path(root))
