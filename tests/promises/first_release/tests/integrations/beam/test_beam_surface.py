"""What is pinned here is promised for every later release. Add to it, and never take away."""

import pytest

pytest.importorskip("apache_beam")

from apache_beam import Create
from apache_beam.options.pipeline_options import PipelineOptions

from tests.integrations.beam.support import pipeline
from tests.test_public_surface import assert_accepts
from trionode.integrations import beam


def test_the_exported_names():
    assert set(beam.__all__) >= {"TrionodeRunner"}
    assert_accepts(beam.TrionodeRunner, "")


def test_the_options():
    def ours(*flags):
        options = PipelineOptions(list(flags)).get_all_options()
        return {
            name: value for name, value in options.items() if name in ("trionode_node", "trionode_partitions")
        }

    assert ours() == {"trionode_node": None, "trionode_partitions": None}
    given = ours("--trionode_node=a:1", "--trionode_partitions=2")
    assert given == {"trionode_node": "a:1", "trionode_partitions": 2}


def test_the_result(cluster):
    with pipeline() as p:
        p | Create([1])
    for name, released in {
        "wait_until_finish": "duration=None",
        "cancel": "",
        "metrics": "",
        "monitoring_metrics": "",
    }.items():
        assert_accepts(getattr(p.result, name), released)
