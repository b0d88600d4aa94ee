"""The same code, run here and on a worker that cannot import it, gives the same results.

Each file of ``corpus`` has functions named ``probe_*``, and a list of ``VALUES``.
"""

import random
import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

import trionode
import trionode.blocking

CORPUS = Path(__file__).with_name("corpus")
FILES = sorted(path.name for path in CORPUS.glob("*.py"))
if sys.version_info >= (3, 12):
    FILES.append("type_statements.txt")

ONLY_IN_TASKS = (
    "probe_sibling_closures_share_their_variable",  # Each stored function has its own copy of that,
    "probe_globals_by_name",  # only the globals that it names,
    "probe_a_large_global_is_writable",  # and read-only arrays.
)


@pytest.fixture(scope="module")
def node():
    with trionode.blocking.open_node(workers=1) as node:
        yield node


@pytest.fixture
def load(monkeypatch):
    def load(source, name="unimportable"):
        module = ModuleType(name)
        module.__file__ = f"/nowhere/{name}.py"
        monkeypatch.setitem(sys.modules, name, module)
        exec(source, vars(module))
        return module

    return load


def outcome(probe):
    try:
        return repr(probe())
    except Exception as error:
        return f"{type(error).__qualname__}: {error}"


def probes(source):
    return re.findall(r"^def (probe_\w+)", source, re.MULTILINE)


@pytest.mark.parametrize("name", ["unimportable", "__main__"])
@pytest.mark.parametrize("file", FILES)
def test_the_corpus_behaves_as_at_home(node, load, file, name):
    source = (CORPUS / file).read_text()
    at_home = {}
    on_the_worker = {}
    for probe in probes(source):
        function = getattr(load(source, name), probe)
        on_the_worker[probe] = node.get(node.submit(outcome, function))
        at_home[probe] = outcome(function)
    assert at_home and on_the_worker == at_home


@pytest.mark.parametrize("file", FILES)
def test_the_corpus_behaves_as_at_home_after_it_was_stored(node, load, file):
    source = (CORPUS / file).read_text()
    at_home = {}
    on_the_worker = {}
    for probe in set(probes(source)).difference(ONLY_IN_TASKS):
        function = getattr(load(source), probe)
        node.put(function, name="probe", replace=True)
        on_the_worker[probe] = node.get(node.submit(outcome, node.lookup("probe")))
        at_home[probe] = outcome(function)
    assert at_home and on_the_worker == at_home


@pytest.mark.parametrize("file", FILES)
def test_values_are_the_same_whichever_way_they_come_and_go(node, load, file):
    values = load((CORPUS / file).read_text()).VALUES
    returned = node.submit(lambda: values)
    assert node.get(returned) == values
    for way in values, node.put(values), returned:
        assert node.get(node.submit(lambda given: given == values, way))


NOTEBOOK = """
import functools
RATE = 1
ITEMS = []
ALIAS = ITEMS

class Settings:
    scale = 1
    def apply(self, x):
        return x * self.scale * RATE + len(ITEMS)

def helper(x, offset=0):
    return x + offset + RATE

def make(step):
    def move(x):
        return x + step
    def change(new):
        nonlocal step
        step = new
    return move, change

move, change = make(1)
settings = Settings()
"""
EDITS = [
    "RATE = {n}",
    "RATE = float({n})",
    "globals().pop('RATE', None)",
    "Settings.scale = {n}",
    "Settings.extra = [{n}]",
    "if 'extra' in vars(Settings): del Settings.extra",
    "Settings.apply = lambda self, x: x - {n} - self.scale",
    "class Settings(Settings):\n  scale = -{n}",
    "settings = Settings()",
    "settings.scale = {n}",
    "ITEMS.append({n})",
    "ITEMS = [{n}]",
    "ALIAS = ITEMS",
    "ALIAS = list(ITEMS)",
    "helper.__defaults__ = ({n},)",
    "def helper(x, offset={n}): return x * offset",
    "change({n})",
    "move, change = make({n})",
]
CALLS = [
    "helper, 1",
    "move, 1",
    "settings.apply, 2",
    "functools.partial(helper, 3),",
    "lambda: (Settings().apply(1), getattr(Settings, 'extra', None)),",
    "lambda: (ITEMS, ALIAS, ALIAS is ITEMS),",
    "lambda given: (given.apply(1), type(given) is Settings), settings",
    "lambda given: given.apply(1), stored",
    "lambda given: given.apply(1), result",
    "lambda function: function(helper(0)), move",
]


@pytest.mark.parametrize("seed", range(8))
def test_edits_and_submits_in_any_order(node, load, seed):
    rng = random.Random(seed)
    notebook = vars(load(NOTEBOOK, "__main__"))
    notebook["stored"] = node.put(notebook["Settings"]())
    notebook["result"] = node.submit(notebook["Settings"])
    expected = []
    refs = []
    for _ in range(150):
        if rng.random() < 0.5:
            exec(rng.choice(EDITS).format(n=rng.randrange(3)), notebook)
            continue
        call = rng.choice(CALLS)
        fn, *args = eval(f"({call})", notebook)
        refs.append((call, node.submit(lambda fn, *args: outcome(lambda: fn(*args)), fn, *args)))
        args = [node.get(arg) if isinstance(arg, trionode.Ref) else arg for arg in args]
        expected.append((call, outcome(lambda: fn(*args))))  # noqa: B023
    assert [(call, node.get(ref)) for call, ref in refs] == expected
