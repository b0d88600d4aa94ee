"""One byte changed in a folder of 1,000 files and 160 MB, at 400 Mbit/s, against the first send and rsync."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path

from tools.bench import files, versions
from tools.bench.results import Row, at_most
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from tools.bench.transfers import free
from tools.bench.versions import KILOBYTES, NAME, TIME, WRITTEN, node_side, rsync_side
from tools.netns import Host

FILE_BYTES = 160_000
FIRST_SEND = "trionode first send"


def measure(run: Run) -> Iterator[Row]:
    count = run.scale(1000, 30)
    hosts = versions.slow_hosts()
    with files.scratch() as scratch:
        sides = {
            FIRST_SEND: first_sends(hosts, edits(scratch / "first", count)),
            "trionode": node_side(hosts, edits(scratch / "trionode", count), as_dict=False),
            "rsync": rsync_side(hosts, edits(scratch / "plain", count)),
            "rsync -z": rsync_side(hosts, edits(scratch / "compressed", count), "-z"),
        }
        samples = run.take_turns(sides, rounds=5, warmups=0, slow={FIRST_SEND: 3})
    yield samples.row(KILOBYTES, "kB", at_most(256))
    yield samples.row(TIME, "s", at_most(0.2, FIRST_SEND))
    yield samples.row(WRITTEN, "s")


def edits(folder: Path, count: int) -> Iterator[Path]:
    """A new folder, and then the same one after each change of one byte. Every side has the same changes."""
    chance = random.Random(0)
    paths = [folder / str(number // 100) / str(number) for number in range(count)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(chance.randbytes(FILE_BYTES))
    files.flush(folder)
    while True:
        yield folder
        path = chance.choice(paths)
        content = bytearray(path.read_bytes())
        content[chance.randrange(FILE_BYTES)] ^= 0xFF
        path.write_bytes(content)


def first_sends(hosts: Sequence[Host], folders: Iterator[Path]) -> Side:
    with cluster("trionode", [0, 0], hosts) as (origin, follower):
        for folder in folders:
            figures = versions.send(origin, follower, folder, as_dict=False)
            free([origin], [NAME])
            yield figures
