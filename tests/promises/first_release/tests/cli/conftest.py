import os
import socket

import pytest

from tests.cli.support import running
from tests.support import SECRET


@pytest.fixture(autouse=True)
def nowhere(private_home, tmp_path, monkeypatch):
    """An address that refuses. It is the default, so that no test reaches a real node on this machine."""
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        monkeypatch.setenv("TRIONODE_NODE", address := f"127.0.0.1:{sock.getsockname()[1]}")
        monkeypatch.setenv("TMPDIR", str(private_home))
        monkeypatch.chdir(tmp_path)
        yield address


@pytest.fixture(scope="session")
def shared_nodes(tmp_path_factory):
    home = str(tmp_path_factory.mktemp("home"))
    env = {name: value for name, value in os.environ.items() if not name.startswith(("TRIONODE_", "XDG_"))}
    env |= {"HOME": home, "TMPDIR": home, "TRIONODE_SECRET": SECRET}
    with (
        open(f"{home}/log", "w") as log,
        running("--name", "alpha", "--memory", "1GiB", env=env, stderr=log) as alpha,
        running("--name", "beta", "--memory", "1GiB", "--peers", alpha.address, env=env, stderr=log) as beta,
    ):
        yield alpha, beta


@pytest.fixture
def alpha(shared_nodes, nowhere, monkeypatch):
    """The node that commands use by default. It has no names, and one peer."""
    alpha = shared_nodes[0]
    monkeypatch.setenv("TRIONODE_NODE", alpha.address)
    yield alpha
    for info in alpha.call("ls"):
        alpha.call("delete", info.name)


@pytest.fixture
def beta(shared_nodes, alpha):
    return shared_nodes[1]
