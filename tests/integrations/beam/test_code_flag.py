"""``--trionode_code`` sends the pipeline's own modules to workers that do not have them."""

# ruff: noqa: E402

import importlib
import sys
from pathlib import Path

import pytest

beam = pytest.importorskip("apache_beam")

from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions

from tests.integrations.beam.support import pipeline
from trionode import ConfigError, TaskError
from trionode.integrations.beam import TrionodeRunner, folder
from trionode.integrations.beam.code_copy import refusing_output_to_code

pytestmark = pytest.mark.usefixtures("cluster")

STEPS = """
from importlib.resources import files

def greet(_):
    import punctuation
    return files("greeter").joinpath("greeting.txt").read_text() + punctuation.END
"""


@pytest.fixture
def greet(cluster, tmp_path, monkeypatch):
    """Runs a pipeline that needs a package, its data file and a module, and returns what it wrote."""
    monkeypatch.chdir(tmp_path)
    Path("src/greeter").mkdir(parents=True)
    Path("src/greeter/__init__.py").write_text(STEPS)
    Path("src/greeter/greeting.txt").write_text("hello")
    Path("src/punctuation.py").write_text("END = '!'")
    # Briefly, or the nodes in this process would pass it to their workers.
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path / "src")
        greeter = importlib.import_module("greeter")
        importlib.import_module("punctuation")

    def run(*flags):
        with pipeline(*flags, partitions=1) as p:
            p | beam.Impulse() | beam.Map(greeter.greet) | beam.Map(Path("out").write_text)
        return Path("out").read_text()

    yield run
    del sys.modules["greeter"], sys.modules["punctuation"]


def test_code_is_sent_afresh_for_each_pipeline_and_output_stays_in_the_drivers_folder(greet):
    assert greet("--trionode_code=greeter,punctuation") == "hello!"
    Path("src/punctuation.py").write_text("END = '??'")
    assert greet("--trionode_code=./src") == "hello??"


def test_a_missing_module_points_to_the_flag(greet):
    with pytest.raises(
        TaskError, match=r"\. Install it[^.]*, or send the driver's copy with --trionode_code=greeter\n"
    ):
        greet()


@pytest.fixture
def far_away(tmp_path, monkeypatch):
    """The workers do not share the driver's folder, so they work in their copies of it."""
    monkeypatch.setattr(folder, "_machine", lambda: "another machine")
    monkeypatch.chdir(tmp_path)
    return lambda: pipeline("--trionode_code=.", partitions=1)


def test_a_sink_that_would_write_into_the_copy_is_refused(far_away):
    with (
        pytest.raises(TaskError, match=r"the output '.*out.*' would be lost.*absolute path"),
        far_away() as p,
    ):
        p | beam.Create(["row"]) | beam.io.WriteToText("out/rows")


@pytest.mark.slow
def test_a_file_left_in_the_copy_is_named_and_an_absolute_output_is_kept(far_away, tmp_path, caplog):
    Path("in").write_text("row")
    with far_away() as p:
        rows = p | beam.io.ReadFromText("in")
        rows | beam.io.WriteToText(str(tmp_path / "kept"), shard_name_template="")
        rows | beam.Map(Path("lost").write_text)
    assert Path("kept").read_text() == "row\n"
    assert "the pipeline wrote 'lost' on" in caplog.text


@pytest.mark.parametrize("write", ["create", "mkdirs", "copy", "rename"])
def test_each_way_that_beam_writes_is_checked(write, tmp_path):
    source = tmp_path / "source"
    source.touch()
    target = str(tmp_path / "trionode-code-1-x" / "out")
    arguments = ([str(source)], [target]) if write in ("copy", "rename") else (target,)
    with refusing_output_to_code(), pytest.raises(ConfigError, match="would be lost"):
        getattr(FileSystems, write)(*arguments)
    FileSystems.create(target).close()


@pytest.mark.parametrize("given", ["./nowhere", ["json", "./nowhere"], Path("nowhere")])
def test_code_that_is_not_there_is_refused(given):
    p = beam.Pipeline(TrionodeRunner(), PipelineOptions([], trionode_code=given))
    with pytest.raises(ConfigError, match="there is no folder"):
        p.run()
