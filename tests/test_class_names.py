"""A class name means one thing in the whole package, so that a search for it finds that thing."""

import ast
from collections import defaultdict
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "trionode"
TWINS = {"Session", "Node", "Client", "SessionBase", "NodeBase", "ClientBase"}


def test_no_two_public_classes_share_a_name():
    files_by_name = defaultdict(list)
    for path in sorted(PACKAGE.rglob("*.py")):
        file = str(path.relative_to(PACKAGE))
        for node in ast.walk(ast.parse(path.read_text())):
            if not isinstance(node, ast.ClassDef) or node.name.startswith("_"):
                continue
            if node.name in TWINS and file.startswith(("blocking/", "asyncio/")):
                continue
            files_by_name[node.name].append(file)
    assert {name: files for name, files in files_by_name.items() if len(files) > 1} == {}
