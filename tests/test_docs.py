"""The docs' code runs, their links lead somewhere, and the reference matches the API."""

import importlib.util
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import trionode.blocking
from tests.support import SECRET

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
IN_A_PRIVATE_NETWORK = {"beam.md", "dask.md"}  # the integrations' own tests run these
PROGRAMS = {
    f"examples/{path.name}": path.read_text() for path in sorted((ROOT / "docs/examples").glob("*.py"))
} | {
    f"{page.name}:{number}": code
    for page in PAGES
    if page.name not in IN_A_PRIVATE_NETWORK
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S), 1)
}


@pytest.fixture(scope="module")
def host():
    with trionode.blocking.open_node(name="a", secret=SECRET, workers=2) as node:
        yield node


def case(program):
    if "import torch" not in PROGRAMS[program]:
        return program
    needs_torch = pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="it needs torch")
    return pytest.param(program, marks=[needs_torch, pytest.mark.slow])


@pytest.mark.parametrize("program", list(map(case, PROGRAMS)))
def test_the_code_runs(program, host, tmp_path):
    for row in host.ls():
        host.delete(row.name)
    (tmp_path / "program.py").write_text(PROGRAMS[program])
    environment = os.environ | {"TRIONODE_NODE": host.address}
    run = subprocess.run(
        [sys.executable, "program.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr


def test_links_lead_somewhere():
    targets = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    ]
    assert [(page.name, link) for page, link in targets if not (page.parent / link).exists()] == []
    assert {page.name for page in PAGES[1:]} <= {
        Path(link).name for page, link in targets if page == PAGES[0]
    }


def test_the_reference_names_the_whole_api():
    page = (ROOT / "docs/api.md").read_text()
    names = [*trionode.__all__, *(name for name in dir(trionode.Node) if not name.startswith("_"))]
    assert [name for name in names if not re.search(rf"`(\w+\.)*{name}\b", page)] == []


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_to_sections_lead_to_headings():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text()):
            target = page.parent / path if path else page
            if anchor not in anchors(target):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_reference_has_each_keyword_with_its_default():
    page = (ROOT / "docs/api.md").read_text()
    missing = []
    for name, method in inspect.getmembers(trionode.Session, inspect.isfunction):
        if name.startswith("_") or name in ("map", "delete"):  # Their rows give the keywords in prose.
            continue
        row = re.search(rf"^\| `{name}\(.*?`( †)?", page, re.M)[0]
        for parameter in inspect.signature(method).parameters.values():
            if parameter.default is parameter.empty:
                continue
            written = f"{parameter.name}={parameter.default!r}".replace("'", '"')
            if ("†" if parameter.name == "progress" else written) not in row:
                missing.append(f"{name}: {written}")
    assert missing == []
