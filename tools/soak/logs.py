"""Finds the tracebacks in the logs of servers and scripts."""

from itertools import dropwhile, islice

_LINES = 60


def first_tracebacks(folder):
    """One for each log that has any. No log is read whole, since a node that loops could write gigabytes."""
    for path in sorted(folder.iterdir()):
        with path.open(errors="replace") as log:
            lines = list(islice(dropwhile(lambda line: "Traceback" not in line, log), _LINES))
        if lines:
            yield f"{path.name}:\n{''.join(lines)}"
