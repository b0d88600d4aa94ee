"""Move a folder of 10,000 small files to another node and write it out, against tar through a socket."""

import socket
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter

from tools.bench import data, files, steps
from tools.bench.results import Row, at_most
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from tools.bench.transfers import free
from trionode.limits import KiB


def measure(run: Run) -> Iterator[Row]:
    with files.scratch() as source:
        for number in range(run.scale(10_000, 300)):
            path = source / str(number // 100) / str(number)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(data.small_array(number, 4 * KiB))
        sides = {"bare tar": copies(source, tar_copy), "trionode": through_nodes(source)}
        yield run.take_turns(sides, rounds=3).row("time", "s", at_most(1, "bare tar"))


def contents(folder: Path) -> dict[Path, bytes]:
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def copies(source: Path, copy: Callable[[Path, Path], None]) -> Side:
    expected = contents(source)
    while True:
        with files.scratch() as root:
            started = perf_counter()
            copy(source, root / "copy")
            seconds = perf_counter() - started
            data.verify(contents(root / "copy"), expected)
        yield {"time": seconds}


def tar_copy(source: Path, target: Path) -> None:
    target.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(listener.getsockname()) as sock:
            packer = subprocess.Popen(["tar", "-cf", "-", "-C", source, "."], stdout=sock)
        with listener.accept()[0] as sock:
            subprocess.run(["tar", "-xf", "-", "-C", target], stdin=sock, check=True)
            data.verify(packer.wait(), 0)


def through_nodes(source: Path) -> Side:
    with cluster("trionode", [0, 0]) as (sender, receiver):

        def copy(source: Path, target: Path) -> None:
            sender.call(steps.time_method, "put_path", source, name="folder")
            receiver.call(steps.invoke, "get_path", "folder", target)

        for figures in copies(source, copy):
            free([sender], ["folder"])
            yield figures
