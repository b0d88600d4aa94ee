"""An ordinary package runs on workers that cannot import it from anywhere else."""

import importlib
import sys

import pytest

import trionode.blocking
from tests.support import SECRET
from tests.tasks.code.projects import write

FILES = {
    "shop/__init__.py": "from .model import Item",
    "shop/prices.txt": "3",
    "shop/late/__init__.py": "from ..model import RATE\nDOUBLE = 2 * RATE",
    "shop/model.py": """
        from __future__ import annotations

        import dataclasses, functools, threading
        import msgspec

        RATE = 7
        LOCK = threading.Lock()

        class Order(msgspec.Struct):
            count: int

        class SoldOut(Exception):
            pass

        @dataclasses.dataclass
        class Item:
            order: Order

            def cost(self):
                with LOCK:
                    return RATE * self.order.count

        @functools.singledispatch
        def describe(value):
            return "something"

        @describe.register
        def _(value: Order):
            return "an order"
    """,
    "shop/jobs.py": """
        import importlib.resources, io, multiprocessing, pathlib, pickle, typing
        import msgspec
        from . import model
        from .model import Item, Order

        def import_inside(item):
            from .late import DOUBLE
            return DOUBLE

        def resources(item):
            return importlib.resources.files("shop").joinpath("prices.txt").read_text()

        def beside_file(item):
            return pathlib.Path(__file__).with_name("prices.txt").read_text()

        def lock(item):
            return item.cost()

        def dispatch(item):
            return model.describe(item), model.describe(item.order)

        def struct(item):
            return msgspec.json.decode(msgspec.json.encode(item.order), type=Order)

        def hints(item):
            return typing.get_type_hints(Item)

        def pickled(item):
            return pickle.loads(pickle.dumps(item))

        def torch_saved(item):
            import torch
            file = io.BytesIO()
            torch.save(item, file)
            file.seek(0)
            return torch.load(file, weights_only=False)

        def pool(item, method):
            with multiprocessing.get_context(method).Pool(1) as pool:
                return pool.map(Item.cost, [item])

        def fail():
            raise model.SoldOut("no more")
    """,
}


@pytest.fixture(scope="module")
def shop(farm, tmp_path_factory):
    """Imported only after the farm started, and moved away once the session has opened."""
    root = write(tmp_path_factory.mktemp("project"), FILES)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(root)
        importlib.import_module("shop.jobs")
        with trionode.blocking.connect(farm.address, secret=SECRET, code=["shop"]) as client:
            (root / "shop").rename(root / "gone")
            yield client, sys.modules["shop"]
    for name in [name for name in sys.modules if name.partition(".")[0] == "shop"]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ("import_inside", "14"),
        ("resources", "'3'"),
        ("beside_file", "'3'"),
        ("lock", "14"),
        ("dispatch", "('something', 'an order')"),
        ("struct", "Order(2)"),
        ("hints", "{'order': Order}"),
        ("pickled", "Item(Order(2))"),
        ("torch_saved", "Item(Order(2))"),
    ],
)
def test_it_behaves_as_at_home(shop, job, expected):
    if job == "torch_saved" and importlib.util.find_spec("torch") is None:
        pytest.skip("needs torch")
    client, package = shop
    item = package.Item(package.model.Order(2))
    assert client.get(client.submit(getattr(package.jobs, job), item)) == eval(expected, vars(package.model))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_of_processes_takes_its_classes(shop, method):
    client, package = shop
    assert client.get(client.submit(package.jobs.pool, package.Item(package.model.Order(2)), method)) == [14]


def test_puts_results_and_closures_use_the_same_classes(shop):
    client, package = shop
    order = client.put(package.model.Order(3))
    item = client.submit(lambda order: package.Item(order), order)
    assert client.get(client.submit(package.Item.cost, item)) == 21
    assert client.get(item) == package.Item(package.model.Order(3))


def test_an_error_has_its_own_class_and_its_lines_of_source(shop):
    client, package = shop
    with pytest.raises(trionode.TaskError, match=r'raise model.SoldOut\("no more"\)') as caught:
        client.get(client.submit(package.jobs.fail))
    assert type(caught.value.__cause__) is package.model.SoldOut
