"""Sends what a worker's tasks log to their submitter. ``tasks/logs.py`` has the other side."""

import contextlib
import functools
import logging
import os
import sys
from collections.abc import Callable
from typing import Any

from ...wire.work import LogEntry, Spec

_TEXT_CHARACTERS = 100_000  # Of a message, a traceback, or an attribute.
_DETAILS = 64  # With these two bounds, a record of plain text fits in a message.
# These are in the entry's own fields, cannot travel, or count from the start of this process.
_NOT_DETAILS = {"name", "levelno", "msg", "args", "message", "exc_info", "asctime", "relativeCreated"}


class LogForwarder(logging.Handler):
    """The root logger's handler in a worker. ``send`` is given the task's label too, in any thread."""

    def __init__(self, send: Callable[[str, LogEntry], None]) -> None:
        super().__init__()
        self._send = send
        self._pid = os.getpid()
        self._label = ""
        self._root_level = logging.WARNING
        self._logger_levels: dict[str, int] | None = None
        logging.root.addHandler(self)
        self._hide_from_basic_config()

    def createLock(self) -> None:
        """``send`` has its own lock, and a finalizer that logs could take two in either order."""
        self.lock = None

    def _hide_from_basic_config(self) -> None:
        """``basicConfig`` does nothing if the root has a handler, and a task may call it to log to a file."""
        basic_config = logging.basicConfig

        @functools.wraps(basic_config)
        def configure(**options: Any) -> None:
            if not options:  # Libraries such as Beam call it so, only to make sure that there is a handler.
                return
            logging.root.removeHandler(self)
            try:
                basic_config(**options)
            finally:
                logging.root.addHandler(self)

        logging.basicConfig = configure

    def begin_task(self, spec: Spec) -> None:
        """Levels are set only when the submitter's have changed, so those that a task sets last until then."""
        self._label = spec.label
        if spec.log_level != self._root_level:
            self._root_level = spec.log_level
            logging.root.setLevel(spec.log_level)
        if spec.logger_levels != self._logger_levels:
            levels = dict.fromkeys(self._logger_levels or (), logging.NOTSET) | (spec.logger_levels or {})
            for name, level in levels.items():
                logging.getLogger(name).setLevel(level)
            self._logger_levels = spec.logger_levels

    def handle(self, record: logging.LogRecord) -> bool:
        """A record that a task's own handler prints reaches the submitter that way, and must not do so twice."""
        if _is_printed(record):
            return False
        try:
            if os.getpid() == self._pid:
                with contextlib.suppress(OSError):  # The node is gone.
                    self._send(self._label, _describe(record))
            else:  # A task's child has no link to the node.
                print(f"[task {self._label}] {self.format(record)}", file=sys.stderr, flush=True)
        except Exception:
            self.handleError(record)
        return True


def _is_printed(record: logging.LogRecord) -> bool:
    logger: logging.Logger | None = logging.getLogger(record.name)
    while logger is not None:
        for handler in logger.handlers:
            if record.levelno >= handler.level and getattr(handler, "stream", 0) in (sys.stdout, sys.stderr):
                return True
        logger = logger.parent
    return False


def _describe(record: logging.LogRecord) -> LogEntry:
    if record.exc_info and not record.exc_text:
        record.exc_text = logging.Formatter().formatException(record.exc_info)
    details = {}
    for name, value in list(vars(record).items())[:_DETAILS]:
        if name not in _NOT_DETAILS:
            details[name] = _plain(value)
    return LogEntry(record.name, record.levelno, _text(record.getMessage()), details)


def _plain(value: Any) -> str | int | float | bool | None:
    if value is None or type(value) in (bool, float) or (type(value) is int and value.bit_length() < 64):
        return value  # type: ignore[no-any-return]
    return _text(str(value))


def _text(text: str) -> str:
    """A lone surrogate could not be sent."""
    return text[:_TEXT_CHARACTERS].encode(errors="backslashreplace").decode()
