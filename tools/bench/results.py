"""Figures, the targets that judge them, and their JSON form."""

from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Literal

import msgspec


@dataclass(frozen=True)
class Target:
    """A bound on a figure or, given a baseline, on its ratio to that side's figure."""

    kind: Literal["at least", "at most", "faster"]
    bound: float
    baseline: str | None = None


def at_least(bound: float, baseline: str | None = None) -> Target:
    return Target("at least", bound, baseline)


def at_most(bound: float, baseline: str | None = None) -> Target:
    return Target("at most", bound, baseline)


def faster(times: float, baseline: str) -> Target:
    """For durations: the baseline takes at least ``times`` as long."""
    return Target("faster", times, baseline)


def flat(baseline: str) -> Target:
    """For time per unit of work: within a quarter of what it is at a smaller size."""
    return at_most(1.25, baseline)


@dataclass(frozen=True)
class Row:
    """One quantity, with a sample a round from each side. The targets judge the side named ``subject``."""

    label: str
    unit: str
    subject: str
    samples: dict[str, list[float]]
    targets: list[Target]

    def reached(self, target: Target) -> float | None:
        """The number to compare with the target's bound, or ``None`` if a side did not run."""
        if any(side and side not in self.samples for side in (self.subject, target.baseline)):
            return None
        figure = median(self.samples[self.subject])
        if target.baseline is None:
            return figure
        ratio = figure / median(self.samples[target.baseline])
        return 1 / ratio if target.kind == "faster" else ratio

    def score(self, target: Target) -> float | None:
        """How many times better than the target: it is met from 1 up."""
        reached = self.reached(target)
        if reached is None:
            return None
        if target.kind == "at most":
            return target.bound / reached if reached > 0 else float("inf")
        return reached / target.bound


@dataclass(frozen=True)
class Outcome:
    """One run of one workload. It carries its own setting, so that runs can be merged."""

    workload: str
    quick: bool
    setting: dict[str, str]
    duration_s: float
    rows: list[Row]
    error: str | None


def save(outcomes: list[Outcome], path: Path) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(outcomes), indent=1) + b"\n")


def load(paths: list[Path]) -> list[Outcome]:
    """Merge files. A later run of a workload replaces an earlier one whole: ratios never span runs."""
    runs = (msgspec.json.decode(path.read_bytes(), type=list[Outcome]) for path in paths)
    return list({outcome.workload: outcome for run in runs for outcome in run}.values())
