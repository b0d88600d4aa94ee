"""Run one workload with a network, a home and a time limit of its own, so that it harms no other."""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from tools import netns
from tools.bench import workloads
from tools.bench.machine import ROOT
from tools.bench.results import Outcome, Row
from tools.bench.rounds import Run

LOG_LINES = 60


def run_isolated(name: str, run: Run, setting: dict[str, str]) -> Outcome:
    limit_s = workloads.limit_s(name)
    # A short prefix, because Ray's socket paths go under it and may not pass 107 bytes.
    with tempfile.TemporaryDirectory(prefix="tb", ignore_cleanup_errors=True) as scratch:
        rows_file, log_file = Path(scratch, "rows"), Path(scratch, "log")
        rows_file.touch()
        encoded_run = msgspec.json.encode(run).decode()
        command = netns.private([sys.executable, "-m", __name__, name, encoded_run, str(rows_file)])
        started = time.monotonic()
        try:
            with log_file.open("w") as log:
                streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                done = subprocess.run(command, cwd=ROOT, env=_environ(scratch), timeout=limit_s, **streams)
            error = f"exit status {done.returncode}" if done.returncode else None
        except subprocess.TimeoutExpired:
            error = f"still running after {limit_s} s"
        if error:
            error = "\n".join([error, *log_file.read_text(errors="replace").splitlines()[-LOG_LINES:]])
        rows = msgspec.json.Decoder(Row).decode_lines(rows_file.read_bytes())
        return Outcome(name, run.quick, setting, time.monotonic() - started, rows, error)


def _environ(scratch: str) -> dict[str, str]:
    """The caller's environment, less whatever would change a system's defaults or reach the real home."""
    dropped = ("TRIONODE_", "RAY_", "DASK_", "XDG_")
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(dropped)}
    return inherited | {
        "HOME": scratch,
        "TMPDIR": scratch,
        "PYTHONPATH": str(ROOT),
        "TRIONODE_SECRET": secrets.token_hex(16),
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "RAY_USAGE_STATS_ENABLED": "0",
    }


def _measure(name: str, run: str, rows_file: str) -> None:
    netns.require_private()
    # Unbuffered, so that the rows before a failure are kept.
    with open(rows_file, "ab", buffering=0) as rows:
        for row in workloads.load(name).measure(msgspec.json.decode(run, type=Run)):
            if row.samples:
                rows.write(msgspec.json.encode(row) + b"\n")


if __name__ == "__main__":
    _measure(*sys.argv[1:])
