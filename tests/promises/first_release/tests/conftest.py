import logging
import os

import pytest
from hypothesis import settings

from tests.support import SECRET

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """No test, nor any process that it starts, sees the real home folder or the user's settings."""
    home = tmp_path_factory.mktemp("home")
    for name in [name for name in os.environ if name.startswith(("TRIONODE_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("TRIONODE_SECRET", SECRET)
    return home


@pytest.fixture(autouse=True)
def no_internal_errors():
    """A link survives a bug in a handler by closing, so without this a test could pass over one."""
    crashes = []
    handler = logging.Handler()
    handler.emit = lambda record: record.exc_info and crashes.append(handler.format(record))
    logger = logging.getLogger("trionode")
    logger.addHandler(handler)
    yield crashes
    logger.removeHandler(handler)
    assert not crashes, "\n".join(crashes)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("NO_SKIPS") and "not applicable" not in str(report.longrepr):
        if not hasattr(report, "wasxfail"):
            report.outcome, report.longrepr = (
                "failed",
                f"NO_SKIPS is set, and this skipped: {report.longrepr}",
            )
    return report
