"""Progress bars, on standard error if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING

from ..records import Progress
from .output import safe

if TYPE_CHECKING:
    import rich.progress


Bars = AbstractContextManager[Callable[[Progress], None] | None]


def show_target_bars() -> Bars:
    """For a put or a push: a bar for each node that receives."""
    return _show_bars(lambda peer: f"to {peer}")


def show_get_bars(node: str, last_step: str) -> Bars:
    """For a get: a bar while ``node`` fetches the object, and one for what is then done with its copy.

    The first names no source. Its ``Progress.peer`` is only the holder that was asked, and changes if that fails.
    """
    return _show_bars(lambda peer: last_step if peer == node else "fetching")


@contextmanager
def _show_bars(label_of: Callable[[str], str]) -> Iterator[Callable[[Progress], None] | None]:
    """Gives what to pass as ``progress=``. The bars appear when something is under way, and leave no trace."""
    display: rich.progress.Progress | None = None
    rows: dict[str, rich.progress.TaskID] = {}

    def update(progress: Progress) -> None:
        nonlocal display
        if display is None:
            if progress.done_bytes == progress.total_bytes:
                return
            from .progress_display import make_display

            display = stack.enter_context(make_display())
        label = label_of(progress.peer)
        if label not in rows:
            rows[label] = display.add_task(
                safe(label), total=progress.total_bytes, completed=progress.done_bytes
            )
        display.update(rows[label], completed=progress.done_bytes, total=progress.total_bytes)

    with ExitStack() as stack:
        yield update if sys.stderr.isatty() else None
