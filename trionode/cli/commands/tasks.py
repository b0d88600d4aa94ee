"""``trionode tasks``."""

import dataclasses
from collections import Counter
from typing import TYPE_CHECKING

import click

from ...errors import ObjectNotFoundError
from ...records import TaskInfo
from ...wire import client_messages
from ..arguments import json_option
from ..command_classes import Command
from ..output import Line, note, say, say_json
from ..table import table

if TYPE_CHECKING:
    from ...api.session import Session

# More of these would scroll the running ones, which come first, off the terminal.
_MOST_SHOWN = {"queued": 20, "waiting": 20, "failed": 10}


@click.command(cls=Command)
@click.option("--stack", "task_id", metavar="ID", help="Print the Python stack of this running task.")
@json_option
async def tasks(session: "Session", task_id: str | None, as_json: bool) -> None:
    """List the cluster's unfinished tasks and recent failures."""
    found = await session.tasks()
    if task_id is not None:
        await _show_stack(session, _running_task(found, task_id), as_json)
    elif as_json:
        await say_json([dataclasses.asdict(task) for task in found])
    elif found:
        await say(*_lines(found))
    else:
        note("No task is unfinished, and none has failed lately.")


def _lines(found: list[TaskInfo]) -> list[Line]:
    counts = Counter[str]()
    shown = []
    for task in found:
        counts[task.state] += 1
        if counts[task.state] <= _MOST_SHOWN.get(task.state, len(found)):
            shown.append(task)
    heading, *rows = table(["ID", "STATE", "NAME", ">SECONDS", "NODE", ">PID"], map(_cells, shown))
    lines = [heading]
    for task, row in zip(shown, rows, strict=True):
        lines.append(row)
        if task.error is not None:  # As a column, it would be the first that a narrow terminal loses.
            lines.append(f"  {task.error}")
    total = ", ".join(f"{count:,} {state}" for state, count in counts.items())
    if len(shown) < len(found):
        total += " (--json lists them all)"
    return [*lines, total]


def _cells(task: TaskInfo) -> tuple[str, ...]:
    seconds = f"{task.seconds:.1f}" if task.seconds else "-"
    return task.id, task.state, task.name, seconds, task.node or "-", str(task.pid or "-")


def _running_task(found: list[TaskInfo], task_id: str) -> TaskInfo:
    for task in found:
        if task.id == task_id and task.state == "running":
            return task
        if task.id == task_id:
            raise ObjectNotFoundError(f"task {task_id} has no stack, since its state is {task.state}")
    for task in found:
        if task.name == task_id and task.state == "running":
            raise ObjectNotFoundError(f"--stack takes an id: the longest-running {task.name!r} has {task.id}")
    raise ObjectNotFoundError(f"no unfinished task has the id {task_id!r}: `trionode tasks` lists them")


async def _show_stack(session: "Session", task: TaskInfo, as_json: bool) -> None:
    assert task.node is not None
    answer = await session._ask(client_messages.ReadStack(task.node, task.id), client_messages.Stack)
    if as_json:
        await say_json({**dataclasses.asdict(task), "stack": answer.text})
    else:
        heading = f"{task.name} has run for {task.seconds:.1f} s on {task.node}, in process {task.pid}."
        await say(heading, *answer.text.splitlines())
