"""A script that ends without waiting for its executor."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import atexit
import time

import numpy as np

from trionode.integrations.futures import TrionodeExecutor


def slowly(array):
    time.sleep(0.2)
    return array


@atexit.register
def last():
    print(sorted(future.result(0).size for future in futures))
    try:
        left_open.submit(int)
    except RuntimeError as error:
        print(error)


left_open = TrionodeExecutor()
closed = TrionodeExecutor(max_workers=1)
futures = [left_open.submit(slowly, np.ones(1_000_000)), closed.submit(slowly, np.ones(1))]
closed.shutdown(wait=False)
"""

INTERRUPTED = """
import time

from trionode.integrations.futures import TrionodeExecutor

executor = TrionodeExecutor()
executor.submit(time.sleep, 3600)
raise KeyboardInterrupt
"""


def run(script, host):
    environment = os.environ | {"TRIONODE_NODE": host.address}
    return subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)


def test_its_calls_finish_first_and_no_more_are_taken(host):
    done = run(SCRIPT, host)
    assert done.stdout == "[1, 1000000]\ncannot schedule new futures after interpreter shutdown\n"
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.slow
def test_after_ctrl_c_its_calls_are_not_waited_for(host):
    assert run(INTERRUPTED, host).stderr.endswith("KeyboardInterrupt\n")
