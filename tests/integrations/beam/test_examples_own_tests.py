"""Beam's own tests of its batch examples and of the snippets in its guide, which hold the right answers.

They reach the transforms of the examples whose scripts need BigQuery. None here reads from the cloud.
"""

# ruff: noqa: E402

import importlib
import sys
import unittest
from pathlib import Path

import pytest

beam = pytest.importorskip("apache_beam")

from trionode.integrations.beam import TrionodeRunner

pytestmark = [pytest.mark.usefixtures("cluster"), pytest.mark.slow]

EXAMPLES = Path(beam.__file__).parent / "examples"
NEED_A_SERVICE_OR_A_MODEL = {"enrichment_test", "mltransform_test", "runinference_test"}
EXPECTS_PRINTS_IN_THE_DRIVER = "ParDoStdoutTest.test_pardo_dofn_methods"
MODULES = [
    "complete.game.game_stats_test",
    "complete.game.hourly_team_score_test",
    "complete.game.leader_board_test",
    "cookbook.bigquery_side_input_test",
    "cookbook.bigquery_tornadoes_test",
    "cookbook.combiners_test",
    "cookbook.filters_test",
    "cookbook.ordered_window_elements.batch_test",
    *(
        f"snippets.transforms.{path.parent.name}.{path.stem}"
        for path in sorted(EXAMPLES.glob("snippets/transforms/*/*_test.py"))
        if path.stem not in NEED_A_SERVICE_OR_A_MODEL
    ),
]


@pytest.mark.parametrize("name", MODULES)
def test_beams_tests_pass(name, tmp_path, monkeypatch):
    monkeypatch.setattr(beam.pipeline, "create_runner", lambda _: TrionodeRunner())
    monkeypatch.setattr(sys, "argv", [name])
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(f"apache_beam.examples.{name}")
    suite = unittest.TestSuite()
    for cases in unittest.defaultTestLoader.loadTestsFromModule(module):
        suite.addTests(case for case in cases if not case.id().endswith(EXPECTS_PRINTS_IN_THE_DRIVER))
    if name.endswith(
        "ordered_window_elements.batch_test"
    ):  # It is skipped without Go, for the sake of Prism.
        monkeypatch.setattr(module.OrderedWindowElementsTest, "__unittest_skip__", False, raising=False)
    result = suite.run(unittest.TestResult())
    assert result.wasSuccessful(), "\n".join(
        f"{test}\n{text}" for test, text in result.errors + result.failures
    )
    assert result.testsRun > len(result.skipped)
