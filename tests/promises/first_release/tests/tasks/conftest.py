import itertools

import pytest

import trionode
import trionode.blocking
from tests.support import SECRET
from tests.tasks.support import Gate


@pytest.fixture(scope="module")
def farm():
    """A node with two workers and a GPU, in a thread, which a module's tests share."""
    with trionode.blocking.open_node(name="farm", workers=2, resources={"gpu": 1}, secret=SECRET) as node:
        yield node


@pytest.fixture
async def driver(farm):
    """A node with no workers, linked to the farm."""
    async with trionode.open_node(peers=[farm.address], secret=SECRET) as node:
        yield node


@pytest.fixture
async def farm_client(farm):
    async with trionode.connect(farm.address, secret=SECRET) as client:
        yield client


@pytest.fixture
def new_gate(tmp_path):
    numbers = itertools.count()
    return lambda: Gate(tmp_path / f"gate{next(numbers)}")


@pytest.fixture
def gate(new_gate):
    return new_gate()
