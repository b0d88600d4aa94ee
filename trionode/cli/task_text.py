"""The cluster's tasks as lines of text, for ``top``."""

from collections.abc import Sequence

from ..records import TaskInfo
from ..web.cluster import TaskCounts, latest_failures, longest_running, task_counts
from ..wire.status import NodeStatus
from .output import Line, Styled, format_duration, safe
from .table import folded_table

_TIME_WIDTH = 12

# One task must not fill the screen. Its id tells it from the others, and `trionode tasks` has the whole text.
_NAME_CHARACTERS = 80
_ERROR_CHARACTERS = 240


def task_lines(nodes: Sequence[NodeStatus], most: int) -> list[Line]:
    """The counts, then up to ``most`` running tasks and as many failures."""
    return [*_count_table(nodes), *_running_lines(nodes, most), *_failure_lines(nodes, most)]


def _count_table(nodes: Sequence[NodeStatus]) -> list[Line]:
    columns = list(TaskCounts._fields)
    if not any(node.tasks.actors for node in nodes):
        columns.remove("actors")
    rows = []
    for node in nodes:
        counts = task_counts(node.tasks)
        if any(counts):
            rows.append([node.name, *[f"{getattr(counts, column):,}" for column in columns]])
    if not rows:
        return []
    headings = ["TASKS", *[f">{column.upper()}" for column in columns]]
    return ["", *folded_table(headings, rows)]


def _running_lines(nodes: Sequence[NodeStatus], most: int) -> list[Line]:
    lines = [
        _row(f"{task.seconds:,.1f} s", task, f"on {task.node}, pid {task.pid}")
        for task in longest_running(nodes, most)
    ]
    if not lines:
        return []
    hint = Styled("  `trionode tasks --stack ID` shows where one is", dim=True)
    return ["", [Styled("RUNNING LONGEST", bold=True), hint], *lines]


def _failure_lines(nodes: Sequence[NodeStatus], most: int) -> list[Line]:
    lines: list[Line] = []
    for failure in latest_failures(nodes, most):
        task = failure.task
        details = "not sent to a node" if task.node is None else f"on {task.node}"
        if task.seconds:
            details += f", ran {task.seconds:,.1f} s"
        lines.append(_row(f"{format_duration(failure.age_s)} ago", task, details))
        error = _shortened(task.error or "", _ERROR_CHARACTERS)
        lines.append([" " * (_TIME_WIDTH + 2), Styled(error, fg="red")])
    if not lines:
        return []
    return ["", Styled("LATEST FAILURES", bold=True), *lines]


def _row(time: str, task: TaskInfo, details: str) -> Line:
    """It has no columns, so that a narrow terminal folds it and loses nothing."""
    name = _shortened(task.name, _NAME_CHARACTERS)
    return [f"{time:>{_TIME_WIDTH}}  {task.id}  {name}  ", Styled(details, dim=True)]


def _shortened(text: str, most_characters: int) -> str:
    text = safe(text)
    if len(text) <= most_characters:
        return text
    return text[: most_characters - 3] + "..."
