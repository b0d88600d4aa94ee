"""Beam's DataFrame readers and writers. Each reader is a splittable DoFn with a side input."""

# ruff: noqa: E402

import pytest

beam = pytest.importorskip("apache_beam")

from apache_beam.testing.util import assert_that, equal_to

from tests.integrations.beam.support import pipeline, require_dataframes

pd = require_dataframes()

from apache_beam.dataframe import convert, io

pytestmark = pytest.mark.usefixtures("cluster")

ROWS = [(n % 3, f"word {n}") for n in range(30)]


def halves():
    table = pd.DataFrame(ROWS, columns=["key", "text"])
    return enumerate([table[:15], table[15:]])


def test_csv_and_json_files_are_read_as_rows(tmp_path):
    for number, half in halves():
        half.to_csv(tmp_path / f"{number}.csv", index=False)
        half.to_json(tmp_path / f"{number}.json", orient="records", lines=True)
    with pipeline(partitions=2) as p:
        from_csv = p | beam.io.ReadFromCsv(f"{tmp_path}/*.csv")
        from_json = p | beam.io.ReadFromJson(f"{tmp_path}/*.json")
        assert_that((from_csv, from_json) | beam.Flatten() | beam.Map(tuple), equal_to(ROWS * 2))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["csv", "parquet", "feather", "stata"])
def test_a_frame_is_read_grouped_and_written(kind, tmp_path):
    for number, half in halves():
        getattr(half.reset_index(drop=True), f"to_{kind}")(tmp_path / f"in{number}")
    with pipeline() as p:
        frame = p | getattr(io, f"read_{kind}")(f"{tmp_path}/in*")
        counts = frame.groupby("key").text.count()
        assert_that(convert.to_pcollection(counts), equal_to([10, 10, 10]))
        counts.to_csv(f"{tmp_path}/out")
    written = pd.concat(map(pd.read_csv, tmp_path.glob("out*")))
    assert sorted(written.values.tolist()) == [[0, 10], [1, 10], [2, 10]]
