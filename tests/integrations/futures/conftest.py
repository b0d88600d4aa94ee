import pytest

import trionode.blocking
from tests.support import SECRET
from trionode.integrations.futures import TrionodeExecutor


@pytest.fixture(scope="package")
def host():
    with trionode.blocking.open_node(secret=SECRET, workers=3) as node:
        yield node


@pytest.fixture(scope="package")
def executor(host):
    with TrionodeExecutor(host.address, secret=SECRET) as executor:
        yield executor
