"""The generated twins match the trio API, and its docstrings are complete."""

import inspect

import pytest

import trionode
from tools import generate_twins
from trionode import blocking


@pytest.mark.parametrize("twin", generate_twins.TWINS, ids=lambda twin: twin.package)
def test_a_twin_is_up_to_date(twin):
    committed = generate_twins.path_of(twin).read_text()
    assert committed == generate_twins.generate(twin), "run `python -m tools.generate_twins`"


def public_functions(api):
    names = [name for name in dir(trionode.Node) if not name.startswith("_")]
    return [api.connect, api.open_node, *(getattr(api.Node, name) for name in names)]


@pytest.mark.parametrize("api", [trionode, blocking, trionode.asyncio], ids=lambda api: api.__name__)
def test_each_docstring_has_its_arguments_and_errors(api):
    for function in public_functions(api):
        docstring = inspect.getdoc(function)
        assert "\nRaises:\n" in docstring, function
        for name in inspect.signature(function).parameters:
            assert name == "self" or f"\n    {name}: " in docstring, (function, name)


def test_the_blocking_docstrings_do_not_speak_of_trio():
    for public in [blocking.Session, blocking.Client, blocking.Node, *public_functions(blocking)]:
        for phrase in ["async ", "await ", "trio run", "cancel scope", "closes it when the block ends"]:
            assert phrase not in inspect.getdoc(public), public
