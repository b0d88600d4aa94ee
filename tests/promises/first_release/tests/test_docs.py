"""The docs' code runs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import trionode.blocking
from tests.support import SECRET
from tools import netns

DOCS = Path(__file__).parent.parent / "docs"
IN_A_PRIVATE_NETWORK = {"blocks/beam_1.py": "apache_beam", "blocks/dask_1.py": "distributed"}
PROGRAMS = {str(path.relative_to(DOCS)): path.read_text() for path in sorted(DOCS.glob("*/*.py"))}


@pytest.fixture(scope="module")
def host():
    with trionode.blocking.open_node(name="a", secret=SECRET, workers=2) as node:
        yield node


@pytest.mark.parametrize("program", [name for name in PROGRAMS if name not in IN_A_PRIVATE_NETWORK])
def test_the_code_runs(program, host, tmp_path):
    for row in host.ls():
        host.delete(row.name)
    (tmp_path / "program.py").write_text(PROGRAMS[program])
    environment = os.environ | {"TRIONODE_NODE": host.address}
    run = subprocess.run(
        [sys.executable, "program.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("program", IN_A_PRIVATE_NETWORK)
def test_an_integrations_code_runs(program, tmp_path):
    pytest.importorskip(IN_A_PRIVATE_NETWORK[program])
    if reason := netns.why_unavailable():
        pytest.skip(reason)
    (tmp_path / "program.py").write_text(PROGRAMS[program])
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    command = netns.private([sys.executable, "program.py"])
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
