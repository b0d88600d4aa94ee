import pytest

import trionode
from tests.support.sessions import KINDS, open_session


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
async def there():
    async with trionode.open_node(name="there") as node:
        yield node


@pytest.fixture
async def session(kind, there):
    """Each kind of session in turn, on a node named "here" that is linked to ``there``."""
    async with open_session(kind, peers=[there.address]) as session:
        yield session
