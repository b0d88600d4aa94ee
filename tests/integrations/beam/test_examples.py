"""The batch examples that ship with Beam, run as scripts, give what they do on Beam's own FnApiRunner.

Each is given local files, by relative paths, in place of any default in the cloud.
"""

# ruff: noqa: E402

import json
import logging
import pickle
import re
import runpy
import sys
from pathlib import Path

import pytest

beam = pytest.importorskip("apache_beam")

import fastavro
import pyarrow.parquet

from tests.integrations.beam import example_inputs as inputs
from tests.integrations.beam.support import RUNNER, require_dataframes

pytestmark = pytest.mark.usefixtures("cluster")

THEIRS = "--runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner"
WORDS = "--input=../text* --output=out"


# Each of these reads what an example left, and leaves out what Beam does not promise: shards and order.
def lines(paths, printed):
    return sorted(line for path in paths for line in path.read_text().splitlines())


def csv_rows(paths, printed):
    shards = [path.read_text().splitlines() for path in paths]
    return {shard[0] for shard in shards}, sorted(row for shard in shards for row in shard[1:])


def avro_rows(paths, printed):
    rows = []
    for path in paths:
        with path.open("rb") as file:
            rows += map(repr, fastavro.reader(file))
    return sorted(rows)


def points(paths, printed):
    return sorted(sorted(re.findall(r"\(.*?\)", line)) for line in lines(paths, printed))


def pi_roughly(paths, printed):
    """The trials are random. Ten million of them miss by 0.0005 as a rule, and it takes 0.008 to change this."""
    return [(trials, round(pi, 1)) for trials, _, pi in map(json.loads, lines(paths, printed))]


def text_and_parquet_rows(paths, printed):
    tables = [path for path in paths if "parquet" in path.name.lower()]
    rows = [repr(row) for path in tables for row in pyarrow.parquet.read_table(path).to_pylist()]
    return sorted(rows), lines(set(paths) - set(tables), printed)


def trained_models(paths, printed):
    models = []
    for path in paths:
        with path.open("rb") as file:
            while file.peek():
                models.append(pickle.load(file)["m"].tree_.n_node_samples[0])
    return sorted(models)


def cluster_sizes(paths, printed):
    """The clusters are numbered at random."""
    import joblib

    (latest,) = (path for path in paths if path.name == "latest.checkpoint")
    return sorted(joblib.load(latest).cluster_centers_.round(-1).tolist())


def printed_objects(paths, printed):
    return sorted(re.sub(r'"latency_ms": [^,]*', "", line) for line in re.findall(r'\{".*\}', printed))


def example(name, make_inputs, flags, read=lines, *, needs=None, slow=True):
    return pytest.param(name, make_inputs, flags, read, needs, id=name, marks=[pytest.mark.slow] * slow)


EXAMPLES = [
    example("wordcount", inputs.prose, WORDS),
    example("wordcount_minimal", inputs.prose, WORDS),
    example("wordcount_debugging", inputs.prose, WORDS),
    example("wordcount_with_metrics", inputs.prose, WORDS),
    example("wordcount_dataframe", inputs.prose, WORDS, csv_rows, needs="pandas"),
    example("avro_nyc_trips", inputs.trips, "--input=../trips --output=out", avro_rows),
    example(
        "matrix_power",
        inputs.matrix,
        "--input_matrix=../matrix --input_vector=../vector --exponent=3 --output=out",
    ),
    example(
        "per_entity_training",
        inputs.census,
        "--input=../census --output-dir=out",
        trained_models,
        needs="sklearn",
    ),
    example(
        "california_housing_clustering",
        inputs.districts,
        "--input=../districts --checkpoints_path=out",
        cluster_sizes,
        needs="sklearn",
    ),
    example("complete.autocomplete", inputs.prose, WORDS),
    example("complete.distribopt", inputs.crops, "--input=../crops --output=out", needs="sklearn"),
    example("complete.estimate_pi", inputs.nothing, "--output=out", pi_roughly),
    example("complete.game.user_score", inputs.games, "--input=../games --output=out"),
    example(
        "complete.juliaset.juliaset_main",
        inputs.nothing,
        "--grid_size=12 --coordinate_output=out",
        points,
    ),
    example("complete.tfidf", inputs.prose, "--uris=../text* --output=out"),
    example(
        "complete.top_wikipedia_sessions",
        inputs.edits,
        "--input=../edits --output=out --sampling_threshold=2",
        slow=False,
    ),
    example("cookbook.coders", inputs.matches, "--input=../matches --output=out"),
    example("cookbook.custom_ptransform", inputs.prose, WORDS),
    example("cookbook.group_with_coder", inputs.players, "--input=../players --output=out", slow=False),
    example(
        "cookbook.mergecontacts",
        inputs.contacts,
        "--input_email=../email --input_phone=../phone --input_snailmail=../snailmail "
        "--output_tsv=out --output_stats=stats",
    ),
    example("cookbook.multiple_output_pardo", inputs.prose, WORDS),
    example("dataframe.wordcount", inputs.prose, WORDS, csv_rows, needs="pandas"),
    example("dataframe.taxiride", inputs.rides, "--input=../rides* --output=out", csv_rows, needs="pandas"),
    example(
        "dataframe.taxiride",
        inputs.rides,
        "--input=../rides* --zone_lookup=../zones --pipeline=borough_enrich --output=out",
        csv_rows,
        needs="pandas",
    ),
    example("sinks.test_write_bounded", inputs.nothing, "", text_and_parquet_rows),
    example("inference.decision_models.fraud_review", inputs.nothing, "--model=local", printed_objects),
    example(
        "inference.sklearn_mnist_classification",
        inputs.digits,
        "--input=../digits --model_path=../model --output=out",
        needs="sklearn",
    ),
    example(
        "inference.sklearn_japanese_housing_regression",
        inputs.houses,
        "--input=../houses --model_path=../ --output=out",
        needs="sklearn",
    ),
    example(
        "inference.table_row_inference",
        inputs.digits,
        "--mode=batch --input_file=../table --model_path=../model --feature_columns=x,y --output_file=out",
        needs="sklearn",
    ),
]


@pytest.fixture(autouse=True)
def root_log_level():
    """The scripts set it."""
    level = logging.root.level
    yield
    logging.root.setLevel(level)


@pytest.mark.parametrize(("name", "make_inputs", "flags", "read", "needs"), EXAMPLES)
def test_an_example(name, make_inputs, flags, read, needs, tmp_path, monkeypatch, capfd):
    if needs:
        require_dataframes()
        pytest.importorskip(needs)
    make_inputs(tmp_path)

    def run(folder, *runner_flags):
        folder.mkdir()
        monkeypatch.chdir(folder)
        monkeypatch.setattr(sys, "argv", [name, *flags.split(), *runner_flags])
        script = Path(beam.__file__).parent.joinpath("examples", *name.split(".")).with_suffix(".py")
        runpy.run_path(str(script), run_name="__main__")
        paths = [path for path in folder.rglob("*") if path.is_file()]
        return read(paths, "".join(capfd.readouterr()))

    theirs = run(tmp_path / "theirs", THEIRS)
    assert theirs
    assert run(tmp_path / "ours", RUNNER, "--trionode_partitions=3") == theirs
