"""What is where in a folder of code.

Under ``tree/``, each file has the path that it has on the submitter's machine. So entries that overlap
share their files, and a path from one entry to another, such as ``../config``, leads where it does at home.
"""

import json
import os
from typing import NamedTuple

from ...store.disk.temporary import CODE

MANIFEST = "manifest.json"
TREE = "tree"
# For packages whose folder has another name than the one they are imported by, as editable installs allow.
RENAMED = "renamed"
METADATA = "metadata"  # What ``importlib.metadata`` knows of the packages.


class SourceManifest(NamedTuple):
    """How a worker uses the folder. The paths are relative to it, with slashes."""

    import_path: list[str]  # These go at the front of ``sys.path``.
    working_folder: str | None
    modules: list[str]  # Every file of Python source.

    def encode(self) -> bytes:
        return json.dumps(self._asdict()).encode()


def read_manifest(folder: str) -> SourceManifest:
    with open(os.path.join(folder, MANIFEST), "rb") as file:
        return SourceManifest(**json.load(file))


def is_unpacked(path: str) -> bool:
    """On a node: whether the path leads into a folder of code, which goes with its session."""
    return any(part.startswith(CODE.prefix) for part in os.path.realpath(path).split(os.sep))


def in_tree(path: str) -> str:
    """Where an absolute path of this machine's lies in the folder."""
    drive, rest = os.path.splitdrive(path)
    parts = [TREE, *drive.replace(":", "").split(os.sep), *rest.split(os.sep)]
    return "/".join(filter(None, parts))
