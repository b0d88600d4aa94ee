"""How the progress bars look. It imports rich, which is slow, so it is imported only when a bar is shown."""

from collections.abc import Callable

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, Task
from rich.table import Column
from rich.text import Text

from ..wording import format_size


def make_display() -> Progress:
    """A narrow terminal loses the size first, then the bar, then the speed."""
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    columns: list[ProgressColumn] = [_PlainColumn(lambda task: task.description, console.width // 4)]
    if console.width >= 50:
        columns.append(BarColumn(None, table_column=Column(ratio=1)))
    columns.append(_PlainColumn(lambda task: f"{int(task.percentage):3}%"))
    if console.width >= 76:
        columns.append(_PlainColumn(lambda task: f"of {format_size(task.total or 0)}"))
    if console.width >= 40:
        columns.append(_PlainColumn(lambda task: _speed(task).rjust(12)))
    columns.append(_PlainColumn(lambda task: _time_left(task).rjust(10)))
    return Progress(
        *columns, console=console, transient=True, expand=True, redirect_stdout=False, speed_estimate_period=5
    )


class _PlainColumn(ProgressColumn):
    """Unlike rich's own columns, this never takes a name for markup."""

    def __init__(self, text_of: Callable[[Task], str], max_width: int | None = None) -> None:
        super().__init__(Column(no_wrap=True, max_width=max_width))
        self._text_of = text_of

    def render(self, task: Task) -> Text:
        return Text(self._text_of(task))


def _speed(task: Task) -> str:
    return f"{format_size(task.speed)}/s" if task.speed else ""


def _time_left(task: Task) -> str:
    if task.finished:
        return "done"
    if task.time_remaining is None:
        return ""
    minutes, seconds = divmod(int(task.time_remaining), 60)
    return f"{minutes:2}:{seconds:02} left"
