"""Draw how far each figure is from its target. Needs matplotlib."""

from pathlib import Path

from matplotlib.figure import Figure

from tools.bench.results import Outcome
from tools.bench.table import QUICK_WARNING, describe

MET, MISSED = "#2a7ab0", "#d9622b"
REACH = 16  # bars are cut at this factor either way, so that one outlier does not flatten the rest


def draw(outcomes: list[Outcome], path: Path) -> None:
    scores = {
        f"{outcome.workload}: {row.label} ({describe(target, row.unit)})": score
        for outcome in outcomes
        for row in outcome.rows
        for target in row.targets
        if (score := row.score(target)) is not None
    }
    figure = Figure(figsize=(11, 1.4 + 0.24 * len(scores)), layout="constrained")
    axes = figure.subplots()
    widths = [min(max(score, 1 / REACH), REACH) - 1 for score in scores.values()]
    bars = axes.barh(list(scores), widths, left=1, color=[MET if width >= 0 else MISSED for width in widths])
    axes.bar_label(bars, [f"{s:.2f}" if s <= REACH else f"> {REACH}" for s in scores.values()], padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.set(xlim=(0.5 / REACH, 2 * REACH), ylim=(len(scores), -1))
    axes.xaxis.set_major_formatter("{x:.2g}")
    axes.set_xlabel("times better than the target (met from 1 up)")
    axes.spines[["top", "right"]].set_visible(False)
    quick = any(outcome.quick for outcome in outcomes)
    figure.suptitle(QUICK_WARNING if quick else "trionode against its targets")
    figure.savefig(path, dpi=110)
