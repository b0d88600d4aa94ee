"""The submitter's side of its tasks' logging. ``worker/logs.py`` has the other."""

import logging

from ..wire.work import LogEntry

# Not a level that anyone logs at. See ``Levels.read``.
_MARK = -7


class Levels:
    """Which records this process wants, so that workers need not send the rest."""

    def __init__(self) -> None:
        self._levels: tuple[int, dict[str, int] | None] = (logging.WARNING, None)

    def read(self) -> tuple[int, dict[str, int] | None]:
        """The root logger's level, and the loggers that want more than that, if there are any."""
        # Looking at every logger would slow each submit. But any change of a level empties the cache in which
        # the root logger remembers what it is enabled for, so an entry of our own shows that there was none.
        cache = logging.root._cache  # type: ignore[attr-defined]
        if _MARK not in cache:
            cache[_MARK] = False
            self._levels = _find_levels()
        return self._levels


def _find_levels() -> tuple[int, dict[str, int] | None]:
    root_level = logging.root.level
    lower = {}
    for name, logger in logging.root.manager.loggerDict.copy().items():
        if isinstance(logger, logging.Logger) and logging.NOTSET < logger.level < root_level:
            lower[name] = logger.level
    return root_level, lower or None


LEVELS = Levels()


def warning_entry(text: str) -> LogEntry:
    """A node's own warning, to be logged by a submitter."""
    return LogEntry("trionode", logging.WARNING, text, {"levelname": "WARNING"})


def emit(entry: LogEntry) -> None:
    """Handle a task's record as if it had been logged here."""
    logger = logging.getLogger(entry.logger)
    if logger.isEnabledFor(entry.level):
        fields = {**entry.details, "name": entry.logger, "levelno": entry.level, "msg": entry.text}
        logger.handle(logging.makeLogRecord(fields))
