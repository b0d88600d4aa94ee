"""A peer-to-peer object store on trio. It moves data at the speed of the link, and runs functions where it is."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import (
    ActorDiedError,
    AuthenticationError,
    ClosedError,
    ConfigError,
    CorruptObjectError,
    LimitError,
    NameTakenError,
    ObjectLostError,
    ObjectNotFoundError,
    PeerUnreachableError,
    PickleRefusedError,
    ProtocolError,
    PushError,
    StoreFullError,
    TaskCancelledError,
    TaskError,
    TaskTimeoutError,
    TrionodeError,
    UnschedulableError,
    WorkerCrashedError,
)
from .records import Entry, ObjectInfo, PeerInfo, Progress, Statistics, TaskInfo

if TYPE_CHECKING:
    from .api.actor import Actor
    from .api.ref import Ref
    from .api.session import Session
    from .client.connect import Client, connect
    from .node import Node, open_node

__all__ = [
    "Actor",
    "ActorDiedError",
    "AuthenticationError",
    "Client",
    "ClosedError",
    "ConfigError",
    "CorruptObjectError",
    "Entry",
    "LimitError",
    "NameTakenError",
    "Node",
    "ObjectInfo",
    "ObjectLostError",
    "ObjectNotFoundError",
    "PeerInfo",
    "PeerUnreachableError",
    "PickleRefusedError",
    "Progress",
    "ProtocolError",
    "PushError",
    "Ref",
    "Session",
    "Statistics",
    "StoreFullError",
    "TaskCancelledError",
    "TaskError",
    "TaskInfo",
    "TaskTimeoutError",
    "TrionodeError",
    "UnschedulableError",
    "WorkerCrashedError",
    "connect",
    "open_node",
]

# The module of each name that is imported on first use, so that a worker or `trionode --help` does not pay for
# what it never runs.
_LAZY_MODULES = {
    "Actor": "api.actor",
    "Client": "client.connect",
    "connect": "client.connect",
    "Node": "node",
    "open_node": "node",
    "Ref": "api.ref",
    "Session": "api.session",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("asyncio", "blocking", "testing"):
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(f"{__name__}.{_LAZY_MODULES[name]}")
        value = getattr(module, name)
        globals()[name] = value  # The next use finds it without calling this.
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, "asyncio", "blocking", "testing"})
