"""The benchmarks of versions run, and count what they say. Their timings mean nothing here."""

import shutil

import pytest

from tools import netns
from tools.bench import workloads
from tools.bench.isolation import run_isolated
from tools.bench.rounds import Run
from tools.bench.versions import KILOBYTES

NAMES = [name for name in workloads.names() if name.startswith("version-")]


@pytest.fixture(autouse=True)
def no_trained_weights(tmp_path, monkeypatch):
    if reason := netns.why_unavailable():
        pytest.skip(reason)
    if not shutil.which("rsync"):
        pytest.skip("rsync is not installed")
    monkeypatch.setenv("BENCH_WEIGHTS", str(tmp_path))


def test_rsync_sends_one_changed_byte_as_a_difference():
    outcome = run_isolated("version-folder", Run(["rsync"], quick=True), {})
    assert outcome.error is None, outcome.error
    [row] = [row for row in outcome.rows if row.label == KILOBYTES]
    for side in "rsync", "rsync -z":
        [kilobytes] = row.samples[side]
        assert 1 < kilobytes < 40  # The changed file alone has 160.


def test_a_full_run_without_weights_says_how_to_make_them():
    outcome = run_isolated("version-dict", Run(["trionode"], quick=False), {})
    assert "make the weights with python -m tools.bench.train" in outcome.error


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_quick_run_needs_no_weights_and_judges_every_target(name):
    pytest.importorskip("safetensors.torch")
    outcome = run_isolated(name, Run(["trionode", "rsync"], quick=True), {})
    assert outcome.error is None, outcome.error
    assert outcome.rows
    for row in outcome.rows:
        assert row.subject in row.samples
        assert None not in [row.reached(target) for target in row.targets]
