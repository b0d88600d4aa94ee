"""Draw the main figures beside those of the other systems, for the performance page. Needs matplotlib."""

import math
from pathlib import Path
from statistics import median
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tools.bench.results import Outcome, Row
from tools.bench.table import QUICK_WARNING, rounded

OURS = "#2a7ab0"
THEIRS = "#a9b1b9"
COLUMNS = 2
PANEL_INCHES = 1.55

# The sides that are drawn beside ours, and what a reader calls them.
PEERS = {
    "ray": "Ray",
    "dask": "Dask",
    "gloo": "Gloo",
    "rsync -z": "rsync -z",
    "ProcessPoolExecutor": "ProcessPool",
}


class Panel(NamedTuple):
    workload: str
    label: str
    title: str


PANELS = [
    Panel("version-dict", "time", "A model's next version, at 400 Mbit/s"),
    Panel("broadcast", "time", "128 MiB to eight nodes, at 400 Mbit/s"),
    Panel("bulk", "rate", "A 1 GiB array from another node"),
    Panel("small-get", "median latency", "A 1 KiB array from another node"),
    Panel("tasks", "by submit, blocking client", "10,000 empty tasks"),
    Panel("actors", "at once", "10,000 calls of an actor"),
    Panel("version-folder", "time until written out", "One changed byte in a 160 MB folder"),
    Panel("executor", "no-ops by submit", "Empty calls by an executor's submit"),
]


def draw(outcomes: list[Outcome], path: Path) -> None:
    """A panel whose workload was not run is left out."""
    rows = {(outcome.workload, row.label): row for outcome in outcomes for row in outcome.rows}
    panels = [panel for panel in PANELS if (panel.workload, panel.label) in rows]
    if not panels:
        wanted = ", ".join(panel.workload for panel in PANELS)
        raise SystemExit(f"there is nothing to plot: run one of {wanted}")
    lines = math.ceil(len(panels) / COLUMNS)
    figure = Figure(figsize=(10, PANEL_INCHES * lines), layout="constrained")
    figure.get_layout_engine().set(hspace=0.12, wspace=0.08)
    for place, panel in enumerate(panels, 1):
        axes = figure.add_subplot(lines, COLUMNS, place)
        _draw_panel(axes, panel.title, rows[panel.workload, panel.label])
    if any(outcome.quick for outcome in outcomes):
        figure.suptitle(QUICK_WARNING)
    figure.savefig(path, dpi=110)


def _draw_panel(axes: Axes, title: str, row: Row) -> None:
    names = {row.subject: "trionode"} | PEERS
    figures = {name: median(row.samples[side]) for side, name in names.items() if side in row.samples}
    colours = [OURS if name == "trionode" else THEIRS for name in figures]
    bars = axes.barh(list(figures), list(figures.values()), height=0.7, color=colours)
    axes.bar_label(bars, [f"{rounded(value)} {row.unit}" for value in figures.values()], padding=4)
    better = "more" if row.unit.endswith("/s") else "less"
    axes.set_title(f"{title} ({better} is better)", loc="left", fontsize=10, fontweight="bold")
    axes.set_xlim(0, 1.3 * max(figures.values()))
    axes.set_ylim(2.5, -0.5)  # Room for three bars, so that all are equally thick.
    axes.set_xticks([])
    axes.tick_params(left=False)
    axes.spines[:].set_visible(False)
