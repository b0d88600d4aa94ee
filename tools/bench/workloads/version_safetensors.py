"""The next version of a safetensors file whose header grows, at 400 Mbit/s, against rsync."""

from collections.abc import Iterator

from tools.bench import files, weights
from tools.bench.results import Row
from tools.bench.rounds import Run
from tools.bench.versions import next_version_rows


def measure(run: Run) -> Iterator[Row]:
    from safetensors.torch import load_file, save_file

    with files.scratch() as scratch:
        paths = []
        log = ""
        for step, source in enumerate(weights.trained(run, weights.Series(), scratch)):
            log += f"saved after step {step}; "  # This moves every tensor in the file.
            paths.append(scratch / f"{step}.safetensors")
            save_file(load_file(source), paths[-1], metadata={"log": log})
        files.flush(scratch)
        yield from next_version_rows(run, paths, as_dict=False)
