import pytest

from tests.support import SECRET
from tests.values.support import sessions
from trionode import blocking


@pytest.fixture(scope="module", autouse=True)
def node():
    with (
        blocking.open_node(secret=SECRET) as node,
        blocking.connect(node.address, secret=SECRET, allow_pickle=False) as strict,
    ):
        sessions.update({True: node, False: strict})
        yield node
