"""Turns what a task raised into the ``TaskError`` that its submitter sees."""

import errno
import os
import re
import traceback
from types import TracebackType

from ... import limits, ulimits, values
from ...errors import TaskError
from ...wire.work import Spec
from ..code.layout import is_unpacked
from ..code.missing import INSTALL_IT
from . import coroutines

_TRACEBACK_CHARACTERS = 100_000
_SUMMARY_CHARACTERS = 1000
_PASSED_UP = "trionode.errors.TaskError: "

# How NumPy, Cython and Python itself refuse to write to a buffer. A file or an attribute that is read-only
# raises another class, and a copy would not cure it.
_READ_ONLY = re.compile(
    r"^[ |]*(?:ValueError|TypeError|BufferError|RuntimeError): .*(?i:read-?only|read-write|write?able)",
    re.MULTILINE,
)
_OTHER_LIBRARY = re.compile(
    r"must be called from async context|no running event loop|Task got bad yield|unrecognized yield message"
)
_LEFT_OUT = (
    ". If your project has that file, code= did not send it: it leaves out what a .gitignore lists, what is "
    "outside its entries and what is newer than the session. Change that, or put the data and pass its ref"
)


def describe(spec: Spec, stage: str, error: BaseException) -> TaskError:
    """``stage`` says what went wrong, as the rest of a sentence about the task."""
    trace = "".join(traceback.format_exception(type(error), error, _frames_of_task(error)))
    trace = trace[-_TRACEBACK_CHARACTERS:]
    # A syntax error's source comes first, indented, and notes come last.
    lines = traceback.format_exception_only(error)
    summary = next((line for line in lines if not line.startswith(" ")), lines[-1])
    if isinstance(error, TaskError):
        summary = _first_cause(error)
    summary = summary.strip()[:_SUMMARY_CHARACTERS]
    text = f"task {spec.label} {stage}: {summary}{_cure(spec, error, trace)}\n\nOn the worker:\n{trace}"
    # A lone surrogate in the text could not be sent.
    described = TaskError(text.rstrip().encode(errors="backslashreplace").decode())
    pickled = values.encode_exception(error)
    described._pickled_cause = pickled if len(pickled) <= limits.CONTROL_FRAME_BYTES else b""
    return described


def _first_cause(error: TaskError) -> str:
    """A child's error is passed up through any number of parents, whose names must not crowd out its cause."""
    first_line = str(error).partition("\n")[0]
    return _PASSED_UP + first_line.rpartition(_PASSED_UP)[2]


def _frames_of_task(error: BaseException) -> TracebackType | None:
    """The traceback without the runner's frame, and without those of an async task's event loop."""
    first = error.__traceback__ and error.__traceback__.tb_next
    entry = first
    while entry is not None:
        if entry.tb_frame.f_globals is vars(coroutines):
            first = entry.tb_next
        entry = entry.tb_next
    return first


def _may_be_in_code(filename: object) -> bool:
    """Some libraries, such as numpy, do not give the file's name."""
    if not isinstance(filename, str | bytes | os.PathLike):
        return True
    path = os.fsdecode(filename)
    return not os.path.isabs(path) or is_unpacked(path)


def _cure(spec: Spec, error: BaseException, trace: str) -> str:
    """The trace is searched, since a library may wrap the first error in one of its own, or in a group."""
    if isinstance(error, ModuleNotFoundError):
        return f". {INSTALL_IT}"
    if spec.code is not None and isinstance(error, FileNotFoundError) and _may_be_in_code(error.filename):
        return _LEFT_OUT
    if isinstance(error, MemoryError):
        return ulimits.cure(errno.ENOMEM)
    if not spec.copy and _READ_ONLY.search(trace):
        return ". A task's arguments are read-only: to change them, submit it with copy=True"
    if _OTHER_LIBRARY.search(trace):
        return ". To choose its event loop, submit a plain function that calls trio.run or asyncio.run"
    return ""
