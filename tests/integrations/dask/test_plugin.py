import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import SECRET
from tests.test_public_surface import parameters
from tools import netns
from trionode import ConfigError

pytest.importorskip("distributed")

from trionode.integrations import dask
from trionode.integrations.dask import TrionodePlugin, get_session


@pytest.fixture
def run_scenario(tmp_path, monkeypatch):
    if reason := netns.why_unavailable():
        pytest.skip(reason)
    monkeypatch.delenv("TRIONODE_SECRET")  # the plugin must hand one over

    def run(name):
        done = subprocess.run(
            netns.private([sys.executable, str(Path(__file__).with_name("plugin_scenarios.py")), name]),
            env={**os.environ, "TMPDIR": str(tmp_path), "PYTHONPATH": str(Path(__file__).parents[3])},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, done.stdout
        assert SECRET not in done.stdout
        assert not list(Path.home().rglob("secret"))

    return run


@pytest.mark.lengthy
def test_each_machine_has_one_node_as_workers_come_and_go(run_scenario):
    run_scenario("machines")


@pytest.mark.lengthy
def test_a_node_outlives_a_restart_of_its_only_worker_and_ends_with_the_plugin(run_scenario):
    run_scenario("restarts")


def test_the_manuals_example_runs_and_leaves_nothing_behind(run_scenario):
    run_scenario("manual")


@pytest.mark.parametrize("options", [{"memory": "lots"}, {"disk": "x"}, {"port": 70000}, {"secret": "short"}])
def test_a_bad_option_is_refused_before_any_worker_sees_it(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        TrionodePlugin(**options)


def test_the_promised_names_and_signatures():
    """Add to these, and never take away."""
    assert dask.__all__ == ["TrionodePlugin", "get", "get_session"]
    assert parameters(TrionodePlugin) == "*, memory=None, disk=None, port=0, tls=False, secret=None"
    assert parameters(get_session) == "client=None"
    assert TrionodePlugin.name == "trionode"


def test_a_session_needs_a_dask_cluster():
    with pytest.raises(ConfigError, match="Dask client"):
        get_session()
