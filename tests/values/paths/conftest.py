import os
import shutil
import tempfile
from pathlib import Path

import pytest

_NOBODY = 65534


@pytest.fixture(autouse=True)
def usual_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


@pytest.fixture
def user_path(tmp_path):
    """A folder in which permissions bind, which they do not for root."""
    if os.geteuid():
        yield tmp_path
        return
    path = Path(tempfile.mkdtemp(dir="/tmp"))
    os.chown(path, _NOBODY, -1)
    os.seteuid(_NOBODY)
    try:
        yield path
    finally:
        os.seteuid(0)
        shutil.rmtree(path)
