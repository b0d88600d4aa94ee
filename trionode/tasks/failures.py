"""The failures of tasks that are not their own doing."""

import logging

from ..errors import ActorDiedError, TaskError, TrionodeError
from ..wire.messages import ErrorReport
from ..wire.work import Spec

log = logging.getLogger("trionode")


def failure_from(error: Exception, spec: Spec, node_name: str) -> ErrorReport:
    """One of trionode's errors is passed on as it is. Any other is a bug, which must not leave the task hanging."""
    if isinstance(error, TrionodeError):
        return ErrorReport.of(error)
    log.error("an internal error failed task %s", spec.label, exc_info=error)
    return ErrorReport.of(
        TaskError(
            f"task {spec.label} failed for an internal error on node {node_name!r}: {error!r}. "
            "That node's log has the traceback, for a bug report"
        )
    )


def lost_actor(spec: Spec, cause: str) -> ActorDiedError:
    return ActorDiedError(f"{spec.label} has lost its actor: {cause}. Start another")
