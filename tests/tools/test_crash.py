"""The tool that kills nodes explains a hang."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

STUCK = """
import threading
from tools import crash

def stuck_round(*args, **kwargs):
    crash.signal.alarm(1)
    threading.Event().wait()

crash.Trial._write_and_kill = stuck_round
crash.main()
"""


@pytest.mark.lengthy
def test_a_round_that_hangs_fails_with_the_stacks_of_both_processes(tmp_path):
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    # This returns only when the node, which has the same pipes, has ended too.
    done = subprocess.run(
        [sys.executable, "-c", STUCK], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 1
    ours, nodes = done.stderr.split("the threads of the node")
    assert "in stuck_round" in ours
    assert "in _serve" in nodes
