"""The fuzzer is not part of the checks, so this keeps its targets in step with the code that they call."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("fsspec")
pytest.importorskip("prometheus_client")

from tools.fuzz import queries
from tools.fuzz.targets import TARGETS


@pytest.fixture(autouse=True)
def close_the_node():
    yield
    if queries._node.cache_info().currsize:
        queries._node().close()
        queries._node.cache_clear()


@pytest.mark.lengthy
@pytest.mark.parametrize("name", TARGETS)
def test_a_target_takes_its_first_sample(name):
    target, samples = TARGETS[name]
    target(next(iter(samples())))
