"""Beam runs only in a private network. So a second pytest, inside one, runs these tests as the first asks.

The first passes on each report as its own: selecting, ``-x`` and ``-n`` work as usual. Under
``python -m tools.netns -- pytest`` the tests simply run in place.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from tests.support import SECRET
from tools import netns
from trionode import blocking

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def nodes():
    """The driver's host, which has no workers, and two nodes with one each. Importing Beam is slow."""
    netns.require_private()
    with ExitStack() as stack:
        nodes = [stack.enter_context(blocking.open_node(name="host", secret=SECRET))]
        for name in "ab":
            peers = [node.address for node in nodes]
            node = blocking.open_node(name=name, peers=peers, workers=1, memory="32MiB", secret=SECRET)
            nodes.append(stack.enter_context(node))
        yield nodes


@pytest.fixture
def cluster(nodes, private_home, monkeypatch):
    monkeypatch.setenv("TRIONODE_NODE", nodes[0].address)
    return nodes


def pytest_configure(config):
    config.addinivalue_line("markers", "it_validatesrunner: Beam's own, on cases of its suite")


@cache
def why_unavailable():
    return netns.why_unavailable()


def is_forwarded(item):
    try:
        netns.require_private()
    except RuntimeError:
        return item.path.is_relative_to(HERE)
    return False


def pytest_collection_modifyitems(items):
    for item in filter(is_forwarded, items):
        item.add_marker(pytest.mark.timeout(0), append=False)  # the second pytest keeps the time
        if reason := why_unavailable():
            item.add_marker(pytest.mark.skip(reason=reason))


@cache
def start_second(config):
    stack = ExitStack()
    config.add_cleanup(stack.close)
    home = stack.enter_context(tempfile.TemporaryDirectory())
    log = Path(home, "log")
    ours, theirs = socket.socketpair()
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "TRIONODE_", "XDG_"))}
    options = [
        "-m",
        "",
        "-p",
        "no:cacheprovider",
        f"--basetemp={home}/tests",
        f"--tb={config.option.tbstyle}",
    ]
    with ours, theirs, log.open("w") as output:
        process = subprocess.Popen(
            netns.private([sys.executable, __file__, str(HERE), *options]),
            cwd=config.rootpath,
            env=inherited | {"HOME": home, "PYTHONPATH": str(config.rootpath)},
            stdin=theirs,
            stdout=output,
            stderr=output,
        )
        stack.callback(process.wait)
        return stack.enter_context(ours.makefile("rw")), log


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    if not is_forwarded(item) or why_unavailable():
        return None
    channel, log = start_second(item.config)
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    try:
        print(item.nodeid, file=channel, flush=True)
        reports = json.loads(channel.readline())
    except (OSError, ValueError):
        why = f"the pytest in the private network has ended:\n{log.read_text()}"
        item.ihook.pytest_runtest_logreport(
            report=pytest.TestReport(item.nodeid, item.location, {}, "failed", why, "call")
        )
    else:
        for data in reports:
            report = item.config.hook.pytest_report_from_serializable(config=item.config, data=data)
            if isinstance(report.longrepr, list):  # a skip's, which was a tuple before JSON
                report.longrepr = tuple(report.longrepr)
            item.ihook.pytest_runtest_logreport(report=report)
    item.session._setupstate.teardown_exact(nextitem)  # what the test before left standing for this one
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


class Second:
    """The plugin that runs the tests named on a channel, and answers with their reports."""

    def __init__(self, channel):
        self.channel, self.reports = channel, []

    def pytest_runtest_logreport(self, report):
        self.reports.append(report)

    def pytest_runtestloop(self, session):
        config, items = session.config, {item.nodeid: item for item in session.items}
        while nodeid := self.channel.readline().rstrip("\n"):
            config.hook.pytest_runtest_protocol(item=items[nodeid], nextitem=session)  # keeps the cluster
            data = [config.hook.pytest_report_to_serializable(config=config, report=r) for r in self.reports]
            self.reports.clear()
            print(json.dumps(data), file=self.channel, flush=True)
        return True


if __name__ == "__main__":
    sys.path.remove(str(HERE))
    sys.exit(pytest.main(sys.argv[1:], plugins=[Second(socket.socket(fileno=os.dup(0)).makefile("rw"))]))
