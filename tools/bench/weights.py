"""Versions of a model's weights, a training step apart, as safetensors files. ``train.py`` makes them."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.bench import files
from tools.bench.machine import ROOT
from tools.bench.rounds import Run

STEPS = range(9, 14)
RATES = ("1e-5", "1e-6", "1e-4")
DTYPES = {"bf16": "bfloat16", "fp32": "float32"}
TENSOR_SHAPE = (1000, 1000)  # of the weights that are made up


@dataclass(frozen=True)
class Series:
    """One run of training: the precision in which it was saved, and its learning rate."""

    precision: str = "bf16"
    rate: str = "1e-5"

    def path(self, step: int) -> Path:
        return folder() / f"{self.precision}-lr{self.rate}-step{step}.safetensors"


SERIES = [*(Series("bf16", rate) for rate in RATES), Series("fp32")]


def folder() -> Path:
    return Path(os.environ.get("BENCH_WEIGHTS", ROOT / ".bench-weights"))


def trained(run: Run, series: Series, scratch: Path) -> list[Path]:
    """A file for each step. A quick run needs no training: it makes up small ones in ``scratch``."""
    if run.quick:
        return _random_walk(series, scratch)
    paths = [series.path(step) for step in STEPS]
    for path in paths:
        if not path.exists():
            raise SystemExit(f"{path} is missing: make the weights with python -m tools.bench.train")
    return paths


def back_and_forth(paths: Sequence[Path]) -> Iterator[Path]:
    """Versions for any number of rounds, each one step from the one before."""
    return itertools.cycle([*paths, *reversed(paths[1:-1])])


def unrelated(run: Run, scratch: Path) -> list[Path]:
    """Files of 164 MB, like the trained ones, with the same keys in each and random bits for values."""
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    paths = [scratch / f"unrelated-{number}.safetensors" for number in range(3)]
    for path in paths:
        tensors = {}
        for layer in range(run.scale(82, 4)):
            bits = torch.randint(-(2**15), 2**15, TENSOR_SHAPE, dtype=torch.int16)
            tensors[f"layer.{layer}"] = bits.view(torch.bfloat16)
        save_file(tensors, path)
    files.flush(scratch)
    return paths


def _random_walk(series: Series, scratch: Path) -> list[Path]:
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    dtype = getattr(torch, DTYPES[series.precision])
    masters = {f"layer.{layer}": 0.1 * torch.randn(TENSOR_SHAPE) for layer in range(4)}
    paths = [scratch / series.path(step).name for step in STEPS]
    for path in paths:
        for master in masters.values():
            master += 0.2 * float(series.rate) * torch.randn(TENSOR_SHAPE)
        save_file({key: master.to(dtype) for key, master in masters.items()}, path)
    return paths
