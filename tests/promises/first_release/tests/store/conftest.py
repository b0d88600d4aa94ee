import gc
import tempfile

import pytest


@pytest.fixture(autouse=True)
def no_collector():
    """Pins are reference counts, so a cycle that holds one must fail a test, not wait for a collection."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(autouse=True)
def spills(tmp_path_factory, monkeypatch):
    """Where nodes with no data directory make their folders."""
    folder = tmp_path_factory.mktemp("spills")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder
