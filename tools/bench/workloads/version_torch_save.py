"""The next version of a checkpoint that torch.save wrote, at 400 Mbit/s, against rsync."""

from collections.abc import Iterator

from tools.bench import files, weights
from tools.bench.results import Row
from tools.bench.rounds import Run
from tools.bench.versions import next_version_rows


def measure(run: Run) -> Iterator[Row]:
    import torch
    from safetensors.torch import load_file

    with files.scratch() as scratch:
        paths = []
        for step, source in zip(weights.STEPS, weights.trained(run, weights.Series(), scratch), strict=True):
            paths.append(scratch / f"step{step}.pt")
            # As in a model, each tensor has a storage of its own, which becomes one record of the archive.
            torch.save({key: tensor.clone() for key, tensor in load_file(source).items()}, paths[-1])
        files.flush(scratch)
        yield from next_version_rows(run, paths, as_dict=False)
