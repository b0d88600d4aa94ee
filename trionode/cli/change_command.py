"""``watch --exec``: a shell command that is due from a change of a path until it has succeeded."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import trio

from ..concurrency import open_background
from .followed_folder import mark_beside
from .output import note
from .save import make_folder

_SLOW_S = 60
_GRACE_S = 5  # After SIGTERM, before SIGKILL.
_POLL_S = 0.02


class ChangeCommand:
    """Runs the command. An empty file beside the path, made before the path changes, marks it as due.

    So a watch that was killed before the command succeeded runs it when it is started again. One that finds
    the path right, and no mark, does not.
    """

    def __init__(self, command: str, path: Path, as_json: bool) -> None:
        self._command = command
        self._as_json = as_json
        self._mark = mark_beside(path, "exec-due")
        self._was_due = False

    def expect_change(self) -> None:
        self._was_due = self._mark.exists()
        if not self._was_due:
            make_folder(self._mark.parent)
            self._mark.touch(exist_ok=False)

    def expect_no_change(self) -> None:
        """Undo ``expect_change``."""
        if not self._was_due:
            self._mark.unlink(missing_ok=True)

    async def run_if_due(self) -> None:
        """A failure is only a warning, since the next version may cure it."""
        if not self._mark.exists():
            return
        try:
            status = await self._run()
        except OSError as error:
            note(f"warning: --exec could not start ({error.strerror}); the next version runs it again")
            return
        if status == 0:
            self._mark.unlink(missing_ok=True)
        else:
            ending = f"failed with status {status}" if status > 0 else f"was ended by signal {-status}"
            note(f"warning: --exec {ending}; the next version runs it again, as does a restart")

    async def _run(self) -> int:
        async with open_background() as background:
            background.start_soon(_note_if_slow)
            process = await trio.run_process(
                self._command,
                shell=True,
                check=False,
                stdout=sys.stderr if self._as_json else None,
                start_new_session=True,
                deliver_cancel=_end,
            )
        return process.returncode


async def _note_if_slow() -> None:
    await trio.sleep(_SLOW_S)
    note(f"--exec has run for {_SLOW_S} s, and newer versions wait until it ends.")


async def _end(process: trio.Process) -> None:
    """End the shell with all that it started."""
    if sys.platform == "win32":
        process.kill()
        return
    with suppress(OSError):  # ``killpg`` raises once none of them is left.
        os.killpg(process.pid, signal.SIGTERM)
        # trio cancels this function when the shell has ended, but what the shell started may still run.
        with trio.move_on_after(_GRACE_S, shield=True):
            while True:
                await trio.sleep(_POLL_S)
                os.killpg(process.pid, 0)
        os.killpg(process.pid, signal.SIGKILL)
