"""A layer imports only from those before it, and no module leads back to itself.

Every import statement counts, also one inside a function or under ``TYPE_CHECKING``.
"""

import ast
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = [
    "errors limits concurrency linux records ulimits wording",
    *"wire values delta store net mesh transfer objects patches names upkeep tasks host api".split(),  # noqa: SIM905
    "settings world",
    "wiring",
    "node client blocking asyncio testing",
    "cli web integrations __main__",
]
RANK = {name: rank for rank, layer in enumerate(LAYERS) for name in layer.split()}


def read_imports(package_folder):
    """For each module of the package, the modules of the package that it imports."""
    paths = {}
    for path in sorted(package_folder.rglob("*.py")):
        parts = path.relative_to(package_folder.parent).with_suffix("").parts
        paths[".".join(parts).removesuffix(".__init__")] = path

    imports = {}
    for module, path in paths.items():
        package = ".".join(path.relative_to(package_folder.parent).parts[:-1])
        imported = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    submodule = f"{base}.{alias.name}"
                    imported.add(submodule if submodule in paths else base)
        imports[module] = imported & paths.keys()
    return imports


def modules_in_circles(imports):
    found = set()
    for start in imports:
        reached = set()
        to_visit = [start]
        while to_visit:
            new = imports[to_visit.pop()] - reached
            reached |= new
            to_visit.extend(new)
        if start in reached:
            found.add(start)
    return found


def layer_of(module):
    """The folder or file directly under ``trionode``. What the package itself exports counts as the top."""
    if module == "trionode":
        return "__main__"
    return module.split(".")[1]


@pytest.fixture(scope="module")
def imports():
    return read_imports(ROOT / "trionode")


def test_imports_point_one_way(imports):
    wrong = [
        (module, other)
        for module in imports
        for other in sorted(imports[module])
        if RANK[layer_of(other)] > RANK[layer_of(module)]
    ]
    assert wrong == []


def test_no_module_leads_back_to_itself(imports):
    assert modules_in_circles(imports) == set()


@pytest.mark.parametrize(
    "way_back",
    [
        "import package.first",
        "from .first import something",
        "def later():\n    from . import first",
        "if TYPE_CHECKING:\n    from .first import Something",
    ],
)
def test_a_circle_is_found_wherever_its_import_stands(tmp_path, way_back):
    package = tmp_path / "package"
    package.mkdir()
    (package / "__init__.py").write_text("from . import first")
    (package / "first.py").write_text("from . import second")
    (package / "second.py").write_text(way_back)
    assert modules_in_circles(read_imports(package)) == {"package.first", "package.second"}


@pytest.mark.parametrize(("side", "other_side"), [("owner", "executor"), ("executor", "owner")])
def test_the_owner_and_the_executor_know_each_other_only_by_messages(imports, side, other_side):
    for module in imports:
        if module.startswith(f"trionode.tasks.{side}"):
            assert not [
                other for other in imports[module] if other.startswith(f"trionode.tasks.{other_side}")
            ]


@pytest.mark.parametrize(
    "integration",
    [
        "beam",
        "fsspec",
        "futures",
        "dask.scheduler",
        "dask.chains",
        "joblib",
        "_cluster",
        "_errors",
        "_sessions",
        "_task_group",
    ],
)
def test_an_integration_uses_only_the_public_api(imports, integration):
    used = set()
    for module in imports:
        if module.startswith(f"trionode.integrations.{integration}"):
            used.update(layer_of(other) for other in imports[module] if other != "trionode")
    assert used <= {"blocking", "errors", "integrations", "testing"}


@pytest.mark.parametrize("statement", ["trionode.open_node", "trionode.blocking", "trionode.asyncio"])
def test_heavy_packages_are_imported_only_where_they_are_used(statement):
    heavy = "cryptography trio_websocket rich prompt_toolkit hypercorn torch pandas pyarrow zstandard".split()  # noqa: SIM905
    program = f"import sys, trionode; {statement}; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).strip() == "[]"
