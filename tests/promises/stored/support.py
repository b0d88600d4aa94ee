"""What the writer and the tests share."""

import shutil
import sys
from pathlib import Path

HERE = Path(__file__).parent
RELEASES = [1, 2]
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def archive_path(release, name):
    return HERE / f"release_{release}" / f"{name}.zip"


def unpack(release, name, folder):
    """An archive has a data directory for each of its nodes, under that node's name."""
    shutil.unpack_archive(archive_path(release, name), folder)


def probes(release, namespace):
    """Run the sample code in ``namespace``, and return the probes that this release stores, by name."""
    exec((HERE / "user_code.py").read_text(), namespace)
    if release >= 2 and sys.version_info >= (3, 14):
        exec((HERE / "user_code_3_14.txt").read_text(), namespace)
    found = namespace["FIRST_PROBES"] + (namespace["SECOND_PROBES"] if release >= 2 else ())
    return {probe.__name__: probe for probe in found}
