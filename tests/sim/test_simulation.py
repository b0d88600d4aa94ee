import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sim.bugs import BUGS
from tests.sim.simulation import simulate


def assert_passes(seed, **scenario):
    report = simulate(seed, **scenario)
    assert report.failure is None, "\n".join([f"seed {seed}, {scenario}", *report.trace, report.failure])
    return report


@pytest.mark.parametrize("seed", range(24))
def test_a_cluster_keeps_its_promises_under_faults(seed):
    assert_passes(seed)


@pytest.mark.lengthy
@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(383, id="a script that was a go-between is forgotten"),
        pytest.param(2135, id="a drain that begins during a put leaves no surplus copy"),
        pytest.param(3632, id="a copy that one side of a conflict freed is made again"),
    ],
)
def test_a_seed_that_has_found_a_bug(seed):
    assert_passes(seed)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("calls", "faults"),
    [
        pytest.param(["deliver"], ["stall"], id="cancelled deliveries leave no hold"),
        pytest.param(["put_named"], ["blackout", "stall"], id="a quick restart is no duplicate"),
        pytest.param(["tasks"], ["crash", "kill_worker"], id="task graphs survive losses"),
        pytest.param(["put_named"], ["drain", "script"], id="drains beside scripts lose nothing"),
        pytest.param(["keep", "roll_back", "ls"], ["partition", "blackout"], id="kept versions survive"),
        pytest.param(["publish", "delete"], ["fill_disk", "stick_disk"], id="bad disks break no promise"),
        pytest.param(
            ["put_named", "race_to_drop"], ["forget"], id="drops and a forget", marks=pytest.mark.lengthy
        ),
    ],
)
def test_a_cluster_keeps_its_promises_under_one_kind_of_stress(seed, calls, faults):
    assert_passes(seed, calls=calls, faults=faults)


@pytest.mark.parametrize("faults", [["flaky", "flip"], ["crash", "pause"]])
def test_versions_travel_as_patches_under_faults(faults):
    report = assert_passes(3, calls=["revise", "ls", "ls", "ls"], faults=faults)
    assert report.saved_bytes > 0


@pytest.mark.lengthy
@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    owner, attribute, replacement, complaints, scenario, first_seed = BUGS[bug]
    monkeypatch.setattr(owner, attribute, replacement)
    failures = (simulate(seed, **scenario).failure or "" for seed in range(first_seed, first_seed + 60))
    assert any(failure.startswith(complaints) for failure in failures)


def test_a_seed_replays_exactly_in_another_process(caplog):
    simulate(6)  # what ran before must not matter
    caplog.set_level(logging.DEBUG, "a.library.that.another.test.has.imported")
    trace = simulate(7).trace
    replay = subprocess.run(
        [sys.executable, "-m", "tools.simulate", "--seed", "7"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "12345"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert replay.stdout == "\n".join([*trace, "passed", ""])
    assert any("fault:" in line for line in trace) and len(trace) > 50
