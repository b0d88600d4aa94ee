import fsspec
import pytest

import trionode.blocking
from tests.support import SECRET


@pytest.fixture(scope="package")
def shared_node():
    with trionode.blocking.open_node(name="host", secret=SECRET, memory="256MiB") as node:
        yield node


@pytest.fixture
def node(shared_node, private_home, monkeypatch):
    """The default node, with no names."""
    monkeypatch.setenv("TRIONODE_NODE", shared_node.address)
    yield shared_node
    for row in shared_node.ls():
        shared_node.delete(row.name)


@pytest.fixture
def fs(node):
    return fsspec.filesystem("trionode")


@pytest.fixture
def put_folder(node, tmp_path_factory):
    def put(name, files):
        folder = tmp_path_factory.mktemp("folder")
        for key, data in files.items():
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(data)
        return node.put_path(folder, name=name, replace=True).id

    return put
