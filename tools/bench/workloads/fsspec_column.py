"""pandas reads one column of a 20-column parquet file of 320 MB, which is on another node, through fsspec."""

from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from tools import netns
from tools.bench import data, files, steps
from tools.bench.results import Row, at_most
from tools.bench.rounds import Run, Side
from tools.bench.systems import cluster
from tools.bench.systems.trionode_nodes import client, get_address
from tools.bench.transfers import free

COLUMNS = 20
WANTED = 7
MOVED = "bytes at the interface"


def measure(run: Run) -> Iterator[Row]:
    rows = run.scale(2_000_000, 200_000)
    # With pyarrow's default, a column's piece in each row group is 8 MiB. Other writers make smaller groups.
    for group_rows in 1024 * 1024, 128 * 1024:
        samples = run.take_turns({"trionode": one_column(rows, group_rows)}, warmups=1)
        note = f"row groups of {group_rows:,}"
        yield samples.row(MOVED, "% of the file", at_most(20), note=note)
        yield samples.row("time", "ms", note=note)


def column(number: int, rows: int) -> np.ndarray:
    return np.random.default_rng(number).random(rows)


def one_column(rows: int, group_rows: int) -> Side:
    import pandas as pd

    hosts = [netns.add_host() for _ in range(2)]
    with (
        files.scratch() as scratch,
        cluster("trionode", [0, 0], hosts) as (holder, host),
        client(host, "blocking client", hosts[1]) as reader,
    ):
        path = Path(scratch, "table.parquet")
        frame = pd.DataFrame({str(number): column(number, rows) for number in range(COLUMNS)})
        frame.to_parquet(path, row_group_size=group_rows)
        address = host.call(get_address)
        while True:
            holder.call(steps.time_method, "put_path", path, name="table")
            before = sum(one.sent_bytes() for one in hosts)
            seconds = reader.call(read_column, address, rows)
            moved = sum(one.sent_bytes() for one in hosts) - before
            free([holder], ["table"])
            yield {MOVED: 100 * moved / path.stat().st_size, "time": 1000 * seconds}


async def read_column(_: Any, address: str, rows: int) -> float:
    import pandas as pd

    started = perf_counter()
    frame = pd.read_parquet("trionode://table", columns=[str(WANTED)], storage_options={"node": address})
    seconds = perf_counter() - started
    data.verify(frame[str(WANTED)].to_numpy(), column(WANTED, rows))
    return seconds
