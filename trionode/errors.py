"""Every error that trionode raises, sorted by cause."""

from collections.abc import Mapping
from typing import Any


class TrionodeError(Exception):
    """The base of all of trionode's errors."""

    _about = b""  # the id of the object that could not be fetched


class ObjectNotFoundError(TrionodeError):
    """No object has this name, or this ref was released."""


class ObjectLostError(TrionodeError):
    """The object existed, but no node has a copy and it cannot be rebuilt."""


class CorruptObjectError(TrionodeError):
    """The object's bytes fail their checksum, and no holder has a good copy."""


class NameTakenError(TrionodeError):
    """The name or inbox is in use."""


class StoreFullError(TrionodeError):
    """Neither the memory nor the disk budget has room for the object."""


class PeerUnreachableError(TrionodeError):
    """A node that the call depends on is unknown, gone or silent."""


class AuthenticationError(TrionodeError):
    """The two sides do not share a secret."""


class ProtocolError(TrionodeError):
    """The other side does not speak this protocol, or broke its rules."""


class LimitError(TrionodeError):
    """The call goes past one of the documented limits."""


class ConfigError(TrionodeError, ValueError):
    """A setting or an argument cannot be used as given."""


class ClosedError(TrionodeError):
    """The node or client is closed, or the node is draining."""


class PickleRefusedError(TrionodeError):
    """The value needs pickle, and this session has ``allow_pickle=False``."""


class PushError(TrionodeError):
    """Some nodes did not get their copy. ``failures`` maps each to its cause; the others have theirs."""

    def __init__(self, failures: Mapping[str, TrionodeError]) -> None:
        self.failures = dict(failures)
        super().__init__("; ".join(f"push to {peer} failed: {cause}" for peer, cause in failures.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.failures,)


class TaskError(TrionodeError):
    """A task raised. The original exception is ``__cause__``, and the message has the remote traceback."""

    _pickled_cause = b""  # only the caller's session may unpickle it


class WorkerCrashedError(TrionodeError):
    """A task's worker or node died on every attempt."""


class TaskCancelledError(TrionodeError):
    """The task was cancelled."""


class TaskTimeoutError(TrionodeError):
    """The task ran for longer than its ``time_limit``, and its worker was killed.

    It is not a ``TimeoutError``, which says that the caller stopped waiting and may wait again.
    """


class UnschedulableError(TrionodeError):
    """No node can run the task."""


class ActorDiedError(TrionodeError):
    """The actor crashed, was stopped, or ended with its session or its node. The call may have begun."""
