"""From an exception to a line or two, and an exit status."""

import os
import traceback

import click
from click.core import ParameterSource

from ..errors import TrionodeError
from .output import PipeClosed, note
from .signals import INTERRUPTED


class CommandError(TrionodeError):
    """A command cannot do what was asked."""


def report(error: BaseException, where: str = "", *, in_shell: bool = False) -> int:
    """Say what went wrong, after the prefix ``where``, and return the exit status."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, PipeClosed):
        return 0  # Either the reader has all that it wanted, or its own status says that it failed.
    if isinstance(error, click.Abort):
        return INTERRUPTED
    if os.environ.get("TRIONODE_DEBUG"):
        traceback.print_exception(error)
    note(f"error: {where}{describe_error(error)}")
    if not isinstance(error, click.UsageError):
        return 1
    if in_shell:
        note(f"See `help {error.ctx.info_name}`." if error.ctx else "See `help`.")
    elif error.ctx:
        note(f"See `{error.ctx.command_path} --help`.")
    return 2


def describe_error(error: BaseException) -> str:
    if isinstance(error, click.BadParameter) and isinstance(error.param, click.Option) and error.ctx:
        # click would name both the flag and the variable. Name only the one that was given.
        if error.ctx.get_parameter_source(error.param.name or "") is ParameterSource.ENVIRONMENT:
            return f"${error.param.envvar}: {error.message}"
        return f"{error.param.opts[-1]}: {error.message}"
    if isinstance(error, click.ClickException):
        message = error.format_message()
        return message[:1].lower() + message[1:]
    if isinstance(error, TrionodeError):
        return str(error)
    if isinstance(error, OSError):
        reason = error.strerror or str(error)
        return reason if error.filename is None else f"{error.filename}: {reason}"
    if isinstance(error, MemoryError):
        return "this process ran out of memory"
    return f"this is a bug in trionode: {error!r}; TRIONODE_DEBUG=1 shows where"
