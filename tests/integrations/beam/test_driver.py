"""A pipeline means on the workers what it means in its driver: relative paths, and types from ``__main__``."""

# ruff: noqa: E402

import logging
import os
import runpy
import sys
import types
from pathlib import Path

import pytest

beam = pytest.importorskip("apache_beam")

from apache_beam.testing.util import assert_that, equal_to

from tests.integrations.beam.support import RUNNER, note, notes, pipeline
from tests.support.waiting import eventually_blocking
from trionode.integrations.beam import folder

pytestmark = pytest.mark.usefixtures("cluster")


def test_a_relative_path_means_the_drivers_folder(tmp_path, monkeypatch, caplog):
    class Noting(beam.DoFn):
        def setup(self):
            note("log", "setup")

        def process(self, line):
            yield line + Path("suffix").read_text()

        def teardown(self):
            note("log", "teardown")

    for name in ("first", "second"):  # The same workers serve both.
        here = tmp_path / name
        here.mkdir()
        monkeypatch.chdir(here)
        Path("in").write_text(name)
        Path("suffix").write_text("!")
        with pipeline(partitions=1) as p:
            lines = p | beam.io.ReadFromText("in") | beam.ParDo(Noting())
            lines | beam.io.WriteToText("sub/out", shard_name_template="")
        assert (here / "sub/out").read_text() == f"{name}!\n"
        assert [text for _, text in notes(here / "log")] == ["setup", "teardown"]
    assert "relative path" not in caplog.text


def test_on_another_machine_only_a_relative_path_is_warned_of(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(folder, "_machine", lambda: "another machine")
    monkeypatch.chdir(tmp_path)
    Path("only here").write_text("a line")
    with pipeline(partitions=1) as p:
        assert_that(p | beam.io.ReadFromText(str(tmp_path / "only here")), equal_to(["a line"]))
    assert "relative path" not in caplog.text

    with pipeline(partitions=1) as p:
        p | beam.io.ReadFromText("only here")
    eventually_blocking(lambda: "the relative path './only here' means /" in caplog.text)


def test_a_driver_whose_folder_is_gone_still_runs(tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    os.rmdir(tmp_path / "gone")
    with pipeline(partitions=1) as p:
        assert_that(p | beam.Create([1]), equal_to([1]))


REGISTERING = f"""
import fractions, typing
import apache_beam as beam
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.typehints import schemas

class Ratio(schemas.NoArgumentLogicalType[fractions.Fraction, str]):
    urn = classmethod(lambda cls: "test:ratio")
    language_type = classmethod(lambda cls: fractions.Fraction)
    representation_type = classmethod(lambda cls: str)
    to_representation_type = staticmethod(str)
    to_language_type = staticmethod(fractions.Fraction)

class Share(typing.NamedTuple):
    part: fractions.Fraction
    def percent(self):
        return self.part * 100

schemas.LogicalType.register_logical_type(Ratio)
beam.coders.registry.register_coder(Share, beam.coders.RowCoder)
with beam.Pipeline(argv=[{RUNNER!r}, "--trionode_partitions=1"]) as p:
    shares = p | beam.Create([4]) | beam.Map(lambda n: Share(fractions.Fraction(1, n))).with_output_types(Share)
    seen = shares | beam.Reshuffle() | beam.Map(lambda share: (type(share) is Share, share.percent()))
    assert_that(seen, equal_to([(True, 25)]))
"""


def test_types_that_a_script_registers_are_known_to_the_workers(tmp_path):
    (tmp_path / "script.py").write_text(REGISTERING)
    script = runpy.run_path(str(tmp_path / "script.py"), run_name="__main__")
    assert script["p"].result.state == "DONE"


def test_a_registered_type_that_only_the_driver_can_import_stops_nothing(monkeypatch, caplog):
    module = types.ModuleType("only_in_the_driver")
    module.Row = type("Row", (), {"__module__": module.__name__})
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setattr(beam.coders.registry, "custom_types", [module.Row])
    monkeypatch.setitem(beam.coders.registry._coders, module.Row, beam.coders.PickleCoder)
    with pipeline(partitions=1) as p:
        assert_that(p | beam.Create([1]), equal_to([1]))
    eventually_blocking(lambda: "No module named 'only_in_the_driver'" in caplog.text)


def test_what_a_dofn_logs_goes_through_the_drivers_logging(caplog):
    caplog.set_level(logging.INFO, "job")
    with pipeline(partitions=1) as p:
        p | beam.Impulse() | beam.Map(lambda _: logging.getLogger("job").info("a row"))
    (message,) = eventually_blocking(
        lambda: [found.message for found in caplog.records if found.name == "job"]
    )
    assert message.startswith("[task 'run_bundle' on node ")
    assert message.endswith("a row")
