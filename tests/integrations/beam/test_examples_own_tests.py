"""Beam's own tests of its batch examples and of the snippets in its guide, which hold the right answers.

They reach the transforms of the examples whose scripts need BigQuery. None here reads from the cloud.
"""

# ruff: noqa: E402

import importlib
import sys
import tempfile
import unittest
from pathlib import Path

import pytest

beam = pytest.importorskip("apache_beam")

from apache_beam.options.pipeline_options import StandardOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from trionode.integrations.beam import TrionodeRunner

pytestmark = [pytest.mark.usefixtures("cluster"), pytest.mark.slow, pytest.mark.timeout(600)]

EXAMPLES = Path(beam.__file__).parent / "examples"
NEED_A_SERVICE_OR_A_MODEL = {"enrichment_test", "mltransform_test", "runinference_test"}
# How the names of the cases that are left out begin.
LEFT_OUT = (
    "test_pardo_dofn_methods",  # It expects a worker's prints on the driver's standard output.
    "test_deterministic_key",  # It adds a class to an installed module, in the driver alone.
    # These name places in the cloud.
    "test_construct_pipeline",
    "test_examples_ptransforms_templated",
    "test_examples_wordcount",
    "test_model_bigqueryio",
    "test_model_datastoreio",
    "test_pipeline_options_remote",
    # These are streaming pipelines.
    "test_model_composite_triggers",
    "test_model_early_late_triggers",
    "test_model_other_composite_triggers",
    "test_model_setting_trigger",
    "test_side_input_slow_update",
)
MODULES = [
    "complete.game.game_stats_test",
    "complete.game.hourly_team_score_test",
    "complete.game.leader_board_test",
    "cookbook.bigquery_side_input_test",
    "cookbook.bigquery_tornadoes_test",
    "cookbook.combiners_test",
    "cookbook.filters_test",
    "cookbook.ordered_window_elements.batch_test",
    "snippets.snippets_test",
    *(
        f"snippets.transforms.{path.parent.name}.{path.stem}"
        for path in sorted(EXAMPLES.glob("snippets/transforms/*/*_test.py"))
        if path.stem not in NEED_A_SERVICE_OR_A_MODEL
    ),
]


def create_runner(name):
    """Beam asks for DirectRunner by name to evaluate ``a_list | transform``, which only works in process."""
    return FnApiRunner() if name == "DirectRunner" else TrionodeRunner()


@pytest.mark.parametrize("name", MODULES)
def test_beams_tests_pass(name, tmp_path, monkeypatch):
    monkeypatch.setattr(StandardOptions, "DEFAULT_RUNNER", "TrionodeRunner")
    monkeypatch.setattr(beam.pipeline, "create_runner", create_runner)
    monkeypatch.setattr(sys, "argv", [name])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))  # Some cases leave their files behind.
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(f"apache_beam.examples.{name}")
    suite = unittest.TestSuite()
    for cases in unittest.defaultTestLoader.loadTestsFromModule(module):
        suite.addTests(case for case in cases if not case.id().rpartition(".")[2].startswith(LEFT_OUT))
    # It is skipped without Go, for the sake of Prism.
    if name.endswith("ordered_window_elements.batch_test"):
        monkeypatch.setattr(module.OrderedWindowElementsTest, "__unittest_skip__", False, raising=False)
    result = suite.run(unittest.TestResult())
    assert result.wasSuccessful(), "\n".join(
        f"{test}\n{text}" for test, text in result.errors + result.failures
    )
    assert result.testsRun > len(result.skipped)
