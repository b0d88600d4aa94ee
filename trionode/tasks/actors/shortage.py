"""Tells a submitter when its task waits for resources that actors or waiting tasks hold, since that may be for ever."""

from collections.abc import Callable

from ...wire.work import LogEntry
from ..logs import warning_entry
from ..owner.placement import Placement
from ..owner.task import Task

_PATIENCE_S = 3.0  # An actor that is just ending frees its resources well within this.


class ShortageWarnings:
    """Warns once for each task. ``print_output`` takes the submitter's number."""

    def __init__(self, placement: Placement, print_output: Callable[[int, str | LogEntry], None]) -> None:
        self._placement = placement
        self._print_output = print_output
        self._warn_at: dict[Task, float | None] = {}  # For those that are kept out now. None once warned.

    def review(self, waiting: list[Task], now: float) -> None:
        kept_out = [task for task in waiting if self._is_kept_out(task)]
        self._warn_at = {task: self._warn_at.get(task, now + _PATIENCE_S) for task in kept_out}
        for task, moment in self._warn_at.items():
            if moment is not None and now >= moment:
                self._warn_at[task] = None
                self._warn(task)

    def _is_kept_out(self, task: Task) -> bool:
        nodes = self._placement.eligible(task)
        return bool(nodes) and not any(node.has_spare_for(task) for node in nodes)

    def _warn(self, task: Task) -> None:
        needs = ", ".join(f"{name}={amount:g}" for name, amount in task.spec.resources.items() if amount)
        text = (
            f"{task.spec.label} needs {needs}, and on every node that could run it, actors hold too much, "
            "or tasks that wait for other tasks do. It waits until one of them ends, or another node joins"
        )
        self._print_output(task.submitter, warning_entry(text))
