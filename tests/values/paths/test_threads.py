"""A folder is written and synced in several threads, but does not depend on them."""

import subprocess
import sys
import threading

import pytest

from tests.values.paths.support import copy, make, read
from trionode.values.paths.threads import for_each_in_threads

FILES = {str(number): b"%d" % number for number in range(100)}

AFTER_MAIN = """
import sys, threading
import trionode.blocking

def save():
    with trionode.blocking.open_node() as node:
        folder = node.put_path(sys.argv[1])
        stored.set()
        threading.main_thread().join()
        node.get_path(folder, sys.argv[2])

stored = threading.Event()
threading.Thread(target=save).start()
stored.wait()
"""


def test_a_thread_that_outlives_the_main_one_can_write_a_folder(tmp_path):
    source = make(tmp_path / "source", FILES)
    command = [sys.executable, "-c", AFTER_MAIN, source, tmp_path / "copy"]
    assert subprocess.run(command, capture_output=True, text=True, timeout=60).stderr == ""
    assert read(tmp_path / "copy") == FILES


def test_a_folder_is_written_when_no_thread_can_start(tmp_path, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert read(copy(make(tmp_path / "source", FILES), tmp_path / "copy")) == FILES


def test_an_error_in_another_thread_is_raised():
    both = threading.Barrier(2, timeout=30)

    def work(item):
        both.wait()
        if threading.current_thread() is not threading.main_thread():
            raise OSError("the disk is full")

    with pytest.raises(OSError, match="full"):
        for_each_in_threads(work, "ab", most_threads=2)
