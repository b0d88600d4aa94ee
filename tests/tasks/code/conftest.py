import sys

import pytest

import trionode
from tests.support import SECRET


@pytest.fixture
def connect(farm):
    return lambda **options: trionode.connect(farm.address, secret=SECRET, **options)


@pytest.fixture(autouse=True)
def own_imports(tmp_path, monkeypatch):
    """What a test imports from its projects is forgotten afterwards."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    before = set(sys.modules)
    yield
    new = {name: vars(sys.modules[name]) for name in set(sys.modules) - before}
    places = {name: f"{found.get('__file__')}{found.get('__path__')}" for name, found in new.items()}
    for name, place in places.items():
        if str(tmp_path) in place:
            del sys.modules[name]
