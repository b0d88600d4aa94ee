"""The command line as its users meet it: in processes, pipes and terminals."""

import json
import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import pexpect
import trio

import trionode
from tests.support import SECRET, MiB
from tests.support.proxy import open_proxy
from tests.support.waiting import PATIENCE_S

TRIONODE = [sys.executable, "-m", "trionode"]
SMALL_MACHINE = [
    sys.executable,
    "-c",
    "import trionode.cli, trionode.ulimits as u; u.available_memory = lambda: 128 << 20; trionode.cli.main()",
]
HOSTILE = "[red]x\x1b]0;title\x07\x9b\u202e"
SPELT_OUT = r"[red]x\x1b]0;title\x07\x9b\u202e"


def cli(*arguments, status=0, input=b"", env=None, **options):
    done = subprocess.run(
        [*TRIONODE, *map(str, arguments)],
        input=input,
        capture_output=True,
        env=os.environ | (env or {}),
        timeout=PATIENCE_S,
        **options,
    )
    assert done.returncode == status, done.stderr.decode()
    return done


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


def refusal(*arguments, status=1, **options):
    """The error of a command that must fail, in a line or two."""
    done = cli(*arguments, status=status, **options)
    error = done.stderr.decode()
    assert not done.stdout
    assert error.startswith("error: ") and len(error.splitlines()) <= 2 and "bug" not in error, error
    return error


@contextmanager
def started(*arguments, command=TRIONODE, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, *map(str, arguments)], **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(stream, text):
    seen = ""
    while text not in seen:
        line = stream.readline().decode()
        assert line, f"{text!r} is not in {seen!r}"
        seen += line
    return seen


@dataclass
class Running:
    process: subprocess.Popen
    name: str
    address: str

    def call(self, method, *args, **kwargs):
        """One call of the library, through this node."""

        async def call():
            async with trionode.connect(self.address, secret=SECRET) as client:
                return await getattr(client, method)(*args, **kwargs)

        return trio.run(call)


@contextmanager
def running(*arguments, **options):
    with started("run", "--listen", "127.0.0.1:0", *arguments, **options) as process:
        ready = re.fullmatch(r"(.+) listening on (\S+)\n", process.stdout.readline().decode())
        assert ready, process.stderr.read().decode()
        yield Running(process, *ready.groups())


@asynccontextmanager
async def slow_link(**options):
    """A node here, one in a process, and the proxy between them, through which no transfer is quick."""
    with running("--name", "far") as far:
        async with open_proxy(far.address, record=False) as proxy:
            proxy.up.bytes_per_s = proxy.down.bytes_per_s = 2 * MiB
            async with trionode.open_node(name="near", peers=[str(proxy.address)], **options) as near:
                yield near, far, proxy


@contextmanager
def terminal(*arguments, command=TRIONODE, columns=100, env=None):
    environment = {
        name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES", "NO_COLOR")
    }
    environment |= {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1", "PYTHONUTF8": "1", **(env or {})}
    program, *rest = *command, *map(str, arguments)
    child = pexpect.spawn(
        program,
        rest,
        env=environment,
        encoding="utf-8",
        codec_errors="replace",
        timeout=PATIENCE_S,
        dimensions=(40, columns),
    )
    child.delaybeforesend, child.ptyproc.delayafterclose = None, 0.01
    try:
        yield child
    finally:
        child.close(force=True)


def finish(child):
    """The rest of what a terminal shows, and the exit status."""
    child.expect(pexpect.EOF)
    return child.before, child.wait()


def prompt(child):
    """Wait until the shell's editor has the keyboard, and return what came before."""
    child.expect_exact("\x1b[?2004h")  # it turns on bracketed paste
    return child.before


def enter(child, keys):
    child.send(keys + "\r")
    child.expect_exact("\x1b[?2004l")
    return prompt(child)
