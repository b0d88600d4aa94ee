"""What is pinned here is promised for every later release. Add to it, and never take away."""

import pytest

pytest.importorskip("apache_beam")

from apache_beam.options.pipeline_options import PipelineOptions

from tests.test_public_surface import parameters
from trionode.integrations import beam
from trionode.integrations.beam.result import TrionodePipelineResult


def test_the_exported_names():
    assert beam.__all__ == ["TrionodeRunner"]
    assert parameters(beam.TrionodeRunner) == ""


def test_the_options():
    def ours(*flags):
        options = PipelineOptions(list(flags)).get_all_options()
        return {name: value for name, value in options.items() if name.startswith("trionode")}

    assert ours() == {"trionode_node": None, "trionode_partitions": None, "trionode_code": None}
    given = ours("--trionode_node=a:1", "--trionode_partitions=2", "--trionode_code=a", "--trionode_code=b")
    assert given == {"trionode_node": "a:1", "trionode_partitions": 2, "trionode_code": ["a", "b"]}


def test_the_result():
    methods = {
        name: parameters(method)
        for name, method in vars(TrionodePipelineResult).items()
        if not name.startswith("_")
    }
    assert methods == {
        "wait_until_finish": "duration=None",
        "cancel": "",
        "metrics": "",
        "monitoring_metrics": "",
    }
