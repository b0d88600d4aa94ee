"""Other libraries' callers expect a task's own exception, not a ``TaskError``."""

from ..errors import TaskError


def as_itself(error: BaseException) -> BaseException:
    """What the task raised, if that came home. Its cause is then ``error``, which has the worker's traceback."""
    original = error.__cause__
    if not isinstance(error, TaskError) or original is None:
        return error
    error.__cause__ = None
    original.__cause__ = error.with_traceback(None)
    return original
