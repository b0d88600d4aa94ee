"""A session's ``code=`` and ``env=``: what the workers that run its tasks are set up with."""

import copy
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from .. import limits
from ..errors import ConfigError, LimitError
from ..store.copy import RunThread
from ..tasks.code.activation import module_files
from ..tasks.code.entries import Code, find_entries
from ..tasks.worker.enclosing import EnclosingTask
from ..values import Encoded
from ..wire.work import UnpackedCode
from .checks import exact_str

if TYPE_CHECKING:
    from ..tasks.code.snapshot import CodeSnapshot


class Environment:
    """Made in the user's thread, where bad options raise. A forked child's session uses its parent's again."""

    def __init__(self, code: Code | None = None, env: Mapping[str, str] | None = None) -> None:
        self.variables = _check_env(env)
        self.snapshot: CodeSnapshot | None = None
        self._entries = find_entries(code)
        self._has_code_option = code is not None
        self._has_env_option = env is not None
        self._inherited_code: UnpackedCode | None = None

    def inside(self, task: EnclosingTask) -> Self:
        """A copy, with the task's own ``code=`` and ``env=`` in place of those that were not given."""
        inner = copy.copy(self)
        if not self._has_env_option:
            inner.variables = task.env
        if not self._has_code_option and self.snapshot is None:
            inner._inherited_code = task.code
        return inner

    @property
    def code(self) -> Encoded | bytes | None:
        """The folder to store, or the id of the object that it is already."""
        if self._inherited_code is not None:
            return self._inherited_code.id
        return None if self.snapshot is None else self.snapshot.payload

    @property
    def shipped_files(self) -> frozenset[str]:
        if self._inherited_code is not None:
            return module_files(self._inherited_code)
        return frozenset() if self.snapshot is None else self.snapshot.modules

    async def take_snapshot(self, run_thread: RunThread) -> None:
        """Call this as the session opens. Later edits do not reach its tasks."""
        if self._entries and self.snapshot is None:
            # Importing pathspec would slow the start of every program that has no code=.
            from ..tasks.code.snapshot import take_snapshot

            self.snapshot = await run_thread(take_snapshot, self._entries)

    def to_state(self) -> dict[str, Any]:
        """For a client's pickle. It has the files themselves, since they may change, or be on another machine."""
        state: dict[str, Any] = {"env": self.variables}
        if self.snapshot is not None:
            payload = self.snapshot.payload
            state["code"] = payload.meta, payload.to_bytes(), sorted(self.snapshot.modules)
        return state

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        environment = cls(env=state["env"])
        if "code" in state:
            from ..tasks.code.snapshot import CodeSnapshot

            meta, data, modules = state["code"]
            environment.snapshot = CodeSnapshot(
                Encoded("folder", meta, len(data), [data]), frozenset(modules)
            )
        return environment


def _check_env(env: Mapping[str, str] | None) -> dict[str, str] | None:
    """Values are often secrets, so no error shows one."""
    if env is None:
        return None
    if not isinstance(env, Mapping):
        raise TypeError(
            f"env maps names to values, as in {{'MODE': 'fast'}}, and is not {type(env).__name__}"
        )
    variables = {}
    for name, value in env.items():
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if not isinstance(name, str):
            raise TypeError(f"the names in env are str, and {name!r} is {type(name).__name__}")
        if not isinstance(value, str):
            raise TypeError(f"the values in env are str, and that of {name!r} is {type(value).__name__}")
        if not name or "=" in name or not _is_plain_text(name):
            raise ConfigError(f"env has {name.partition('=')[0]!r}, and a name is text with no '=' or NUL")
        if not _is_plain_text(value):
            raise ConfigError(f"the value of {name!r} in env has a NUL, or is not valid Unicode")
        variables[exact_str(name)] = exact_str(value)
    size = sum(len(f"{name}={value}".encode()) for name, value in variables.items())
    if size > limits.ENV_BYTES:
        raise LimitError(
            f"env has {size:,} bytes, and the limit is {limits.ENV_BYTES:,}: "
            "pass large values to the tasks as arguments"
        )
    return variables or None


def _is_plain_text(text: str) -> bool:
    try:
        return b"\0" not in text.encode()
    except UnicodeEncodeError:
        return False
