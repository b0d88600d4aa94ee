"""Results as text for a terminal, and as Markdown for the docs."""

from collections.abc import Iterator
from statistics import median

from tools.bench.results import Outcome, Row, Target

HEADER = ("workload", "figure", "trionode", "baselines", "target", "reached", "verdict")
LEGEND = "Each figure is the median of its rounds, with the lowest and highest in brackets."
QUICK_WARNING = "QUICK SCALE: these numbers check the code and say nothing about performance."

# One line of the table: each cell is a list of lines.
Cells = list[list[str]]


def text(outcomes: list[Outcome]) -> str:
    lines = [HEADER]
    for cells in _body(outcomes):
        height = max(map(len, cells))
        lines += zip(*(cell + [""] * (height - len(cell)) for cell in cells), strict=True)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    return "\n".join([*table, "", *_notes(outcomes)])


def markdown(outcomes: list[Outcome]) -> str:
    body = (["<br>".join(cell) for cell in cells] for cells in _body(outcomes))
    table = "\n".join(f"| {' | '.join(line)} |" for line in (HEADER, ["---"] * len(HEADER), *body))
    return "\n\n".join([table, *_notes(outcomes)])


def describe(target: Target, unit: str) -> str:
    sign = "≤" if target.kind == "at most" else "≥"
    if target.baseline is None:
        return f"{sign} {target.bound:g} {unit}".rstrip()
    relation = "faster than " if target.kind == "faster" else ""
    return f"{sign} {target.bound:.3g}x {relation}{target.baseline}"


def _body(outcomes: list[Outcome]) -> Iterator[Cells]:
    for outcome in outcomes:
        name = [outcome.workload + (" (quick)" if outcome.quick else "")]
        for row in outcome.rows:
            ours = [_figure(row, row.subject)] if row.subject in row.samples else []
            others = [f"{side}: {_figure(row, side)}" for side in row.samples if side != row.subject]
            targets = [describe(target, row.unit) for target in row.targets]
            reached = [_reached(row, target) for target in row.targets]
            verdicts = [_verdict(row.score(target)) for target in row.targets]
            yield [name, [row.label], ours, others, targets, reached, verdicts]
        if outcome.error:
            yield [name, outcome.error.splitlines()[:1], [], [], [], [], ["FAILED"]]


def _figure(row: Row, side: str) -> str:
    values = row.samples[side]
    spread = f"{rounded(min(values))} to {rounded(max(values))}" if len(values) > 1 else "1 round"
    return " ".join(filter(None, [rounded(median(values)), row.unit, f"({spread})"]))


def _reached(row: Row, target: Target) -> str:
    reached = row.reached(target)
    return "-" if reached is None else rounded(reached) + ("x" if target.baseline else "")


def _verdict(score: float | None) -> str:
    if score is None:
        return "not run"
    return "met" if score >= 1 else "MISSED"


def rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _notes(outcomes: list[Outcome]) -> list[str]:
    settings = (", ".join(f"{key} {value}" for key, value in each.setting.items()) for each in outcomes)
    warning = [QUICK_WARNING] if any(outcome.quick for outcome in outcomes) else []
    return [LEGEND, *(f"Setting: {setting}." for setting in dict.fromkeys(settings)), *warning]
