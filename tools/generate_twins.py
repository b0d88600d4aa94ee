"""Writes the twins of the trio API: the same methods, overloads and docstrings, for callers without trio.

    python -m tools.generate_twins

A twin is a package. Its ``__init__.py`` is generated, and each method there passes its call on to one of the
classes in ``base.py``, which is written by hand. To add a twin, write its ``base.py``, and add it to ``TWINS``.
"""

import ast
import builtins
import copy
import importlib.util
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent

Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Twin:
    """How one twin differs from the trio API."""

    package: str
    docstring: str
    blocks: bool
    """Whether its methods are plain functions that take ``timeout``, and not coroutines."""
    iterator_type: str
    """What ``watch`` and the like return, with ``{}`` for the type of an item."""
    imports: str
    """What ``iterator_type`` needs, and what the methods take from ``base.py``."""
    rewording: dict[str, str]
    """Replacements to make in every docstring."""
    notes: dict[str, str]
    """A paragraph to add to the description of a class or a function, by its name."""


PICKLING = (
    "It can be pickled, as its address and its options. The copy connects on first use, with the default\n"
    "secret of its own process."
)

BLOCKING = Twin(
    package="trionode.blocking",
    docstring="""The same sessions, for programs that do not use trio.

Each method is that of ``trionode.Session`` without ``await``, and raises ``TimeoutError`` after ``timeout``
seconds. A session may be used from several threads, inside an asyncio loop, and after a fork.""",
    blocks=True,
    iterator_type="AbstractContextManager[Iterator[{}]]",
    imports=(
        "from collections.abc import Iterator\n"
        "from contextlib import AbstractContextManager\n"
        "from .base import NEEDS_LOOP"
    ),
    rewording={
        "async with ": "with ",
        "async for ": "for ",
        "await ": "",
        "trionode.connect(": "trionode.blocking.connect(",
        "trionode.open_node(": "trionode.blocking.open_node(",
        "Any task of the trio run that opened it may call it. Time limits are the caller's cancel scopes.": (
            "Any thread may call it. A call is cancelled by its ``timeout``, or by Ctrl-C."
        ),
        "A context manager that gives the ``Client``, and closes it when the block ends.": "The ``Client``.",
        "A context manager that gives the ``Node``, and closes it when the block ends.": "The ``Node``.",
    },
    notes={
        "Client": PICKLING,
        "get": "With ``timeout=0``, this gives a value that is there now, and waits for no task or name.",
        "get_many": "With ``timeout=0``, this gives the values if they are all there now, and waits for no task.",
        "submit": "``timeout`` limits this call, and not the task: that is ``time_limit``.",
        "wait": "With ``timeout=0``, this returns if ``count`` tasks have ended already, and otherwise raises.",
        "Session": "Use it in a ``with`` block, or ``close`` it. Otherwise it closes when it is garbage collected.",
        "Node": (
            "It runs in a thread, so it answers its peers whatever the program does, short of holding the GIL.\n"
            "In a forked child, this object is a client of the parent's node."
        ),
    },
)

ASYNCIO = Twin(
    package="trionode.asyncio",
    docstring="""The same sessions, for programs that use asyncio.

Each method is that of ``trionode.Session``, with asyncio's cancellation. A session has one thread of its own,
however many calls are under way, and its work never runs on the caller's event loop.""",
    blocks=False,
    iterator_type="AbstractAsyncContextManager[AsyncIterator[{}]]",
    imports="from collections.abc import AsyncIterator\nfrom contextlib import AbstractAsyncContextManager",
    rewording={
        "trionode.connect(": "trionode.asyncio.connect(",
        "trionode.open_node(": "trionode.asyncio.open_node(",
        "Any task of the trio run that opened it may call it. Time limits are the caller's cancel scopes.": (
            "Any task of the event loop may call it. For a time limit, use ``asyncio.timeout``."
        ),
    },
    notes={
        "Client": PICKLING,
        "Node": "It runs in a thread, so it answers its peers even while the program's event loop is busy.",
    },
)

TWINS = [BLOCKING, ASYNCIO]

TIMEOUT_ARGUMENT = "timeout: How many seconds this may take. None is no limit."
TIMEOUT_OF_ITERATOR = (
    "timeout: How many seconds to wait for each ref. None is no limit. A time-out or Ctrl-C loses\n"
    "    nothing, and leaves the iterator usable."
)
TIMEOUT_ERROR = "TimeoutError: ``timeout`` ran out."
SECTIONS = ("Args:", "Returns:", "Raises:")


class Module:
    """A module of trionode, read and not imported: what is generated may be broken or missing."""

    def __init__(self, name: str) -> None:
        self.name = name
        path = ROOT / f"{name.replace('.', '/')}.py"
        self.tree = ast.parse(path.read_text())

    def find(self, name: str) -> ast.ClassDef | Function:
        for node in self.tree.body:
            if isinstance(node, ast.ClassDef | Function) and node.name == name:
                return node
        raise LookupError(f"{self.name} does not define {name}")

    def origin(self, name: str) -> str:
        """The module that this one has ``name`` from, which may be itself."""
        package = self.name.rpartition(".")[0]
        for node in self.tree.body:
            if isinstance(node, ast.Import) and name in [alias.name for alias in node.names]:
                return name
            if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
                return importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        return self.name


class Generator:
    """Makes the source of one twin."""

    def __init__(self, twin: Twin) -> None:
        self._twin = twin
        self._imports = {twin.imports, "from .base import ClientBase, NodeBase, SessionBase"}
        self._overloaded = set()
        session_base = Module(f"{twin.package}.base").find("SessionBase")
        self._base_methods = {node.name: node for node in session_base.body if isinstance(node, Function)}

    def source(self) -> str:
        session = Module("trionode.api.session")
        client = Module("trionode.client.connect")
        node = Module("trionode.node")
        definitions = [
            self._class(session, "Session", "SessionBase"),
            self._class(client, "Client", "Session, ClientBase"),
            self._class(node, "Node", "Session, NodeBase"),
            self._opener(client, "connect", "Client"),
            self._opener(node, "open_node", "Node"),
        ]
        parts = [
            "# Generated from the trio API by `python -m tools.generate_twins`. Do not edit.",
            f'"""{self._twin.docstring}\n"""',
            *sorted(self._imports),
            '__all__ = ["Client", "Node", "Session", "connect", "open_node"]',
            *definitions,
        ]
        return "\n".join(parts)

    def _class(self, module: Module, name: str, bases: str) -> str:
        definition = module.find(name)
        members = [self._docstring(definition)]
        for member in definition.body:
            if not isinstance(member, Function) or member.name.startswith("_"):
                continue
            if "property" not in map(ast.unparse, member.decorator_list):  # The base has those.
                members.append(self._method(module, name, member))
        return f"class {name}({bases}):\n" + indent("\n".join(members))

    def _method(self, module: Module, class_name: str, method: Function) -> str:
        decorators = [ast.unparse(decorator) for decorator in method.decorator_list]
        if not isinstance(method, ast.AsyncFunctionDef):
            raise ValueError(f"{method.name} is not async, so it has no twin: teach this tool what to do")
        if "asynccontextmanager" in decorators:
            item_type = ast.unparse(method.returns.slice.slice)
            head = self._head(module, method, self._twin.iterator_type.format(item_type), is_async=False)
            body = [
                self._docstring(method, TIMEOUT_OF_ITERATOR),
                *draw_iterables(method),
                f"return {self._pass_on('_iterate', f'lambda session: session.{call(method)}')}",
            ]
            return head + "\n" + indent("\n".join(body))

        self._import_names(module, method.returns)
        head = self._head(module, method, ast.unparse(method.returns), is_async=not self._twin.blocks)
        if "overload" in decorators:
            self._imports.add("from typing import overload")
            self._overloaded.add(method.name)
            return f"@overload\n{head} ..."
        for decorator in method.decorator_list:
            self._import_names(module, decorator)
            head = f"@{ast.unparse(decorator)}\n{head}"
        body = [self._docstring(method), *self._try_first(method), *draw_iterables(method)]
        if method.args.vararg is not None and "Iterable" in ast.unparse(method.args.vararg.annotation):
            self._imports.add("from ..api.map import drawn_together")
            body.append(f"{method.args.vararg.arg} = drawn_together({method.args.vararg.arg})")
        if class_name == "Node":
            run = self._pass_on("_run_on_node", repr(method.name), f"lambda node: node.{call(method)}")
        elif not self._twin.blocks and "progress" in [parameter.arg for parameter in parameters(method)]:
            # The callback must run on the caller's event loop, so the method is given one that relays to it.
            run = self._pass_on(
                "_run_reporting", f"lambda session, progress: session.{call(method)}", "progress"
            )
        else:
            run = self._pass_on("_run", f"lambda session: session.{call(method)}")
        if not self._twin.blocks:
            run = f"await {run}"
        if method.name in self._overloaded and isinstance(method.returns, ast.BinOp):
            # Inside a lambda, mypy infers ``object`` for a union of the overloads' results.
            self._imports.add("from typing import cast")
            run = f"cast({ast.unparse(method.returns)!r}, {run})"
        body.append(run if ast.unparse(method.returns) == "None" else f"return {run}")
        return head + "\n" + indent("\n".join(body))

    def _pass_on(self, base_method: str, *arguments: str) -> str:
        if self._twin.blocks:
            arguments += ("timeout",)
        return f"self.{base_method}({', '.join(arguments)})"

    def _try_first(self, method: Function) -> list[str]:
        """Call the base's ``_try_`` method, if it has one, unless that would ignore an argument."""
        shortcut = self._base_methods.get(f"_try_{method.name}")
        if shortcut is None:
            return []
        taken = [parameter.arg for parameter in parameters(shortcut)]
        conditions = []
        for parameter in parameters(method):
            if parameter.arg not in taken:
                conditions.append(has_default(method, parameter))
        attempt = f"result = self.{shortcut.name}({', '.join(taken)})\nif result is not NEEDS_LOOP:\n    return result"
        if not conditions:
            return [attempt]
        return [f"if {' and '.join(conditions)}:", indent(attempt)]

    def _opener(self, module: Module, name: str, class_name: str) -> str:
        function = module.find(name)
        names = [parameter.arg for parameter in parameters(function)]
        if self._twin.blocks:
            names.append("timeout")
        arguments = ", ".join(f"{name}={name}" for name in names)
        session = f"{class_name}({arguments})"
        returns = class_name
        if not self._twin.blocks:
            session += "._opened()"
            returns = f"AbstractAsyncContextManager[{class_name}]"
        body = [self._docstring(function), f"return {session}"]
        return self._head(module, function, returns, is_async=False) + "\n" + indent("\n".join(body))

    def _head(self, module: Module, function: Function, returns: str, *, is_async: bool) -> str:
        self._import_names(module, function.args)
        signature = copy.deepcopy(function.args)
        if self._twin.blocks:
            signature.kwonlyargs.append(ast.arg("timeout", ast.parse("float | None", mode="eval").body))
            signature.kw_defaults.append(ast.Constant(None))
        keyword = "async def" if is_async else "def"
        return f"{keyword} {function.name}({ast.unparse(signature)}) -> {returns}:"

    def _import_names(self, module: Module, tree: ast.AST) -> None:
        for node in ast.walk(tree):
            if not isinstance(node, ast.Name) or hasattr(builtins, node.id):
                continue
            origin = module.origin(node.id)
            if origin == node.id:
                self._imports.add(f"import {origin}")
            else:
                self._imports.add(f"from {origin.replace('trionode.', '..')} import {node.id}")

    def _docstring(self, definition: ast.ClassDef | Function, timeout: str = TIMEOUT_ARGUMENT) -> str:
        text = ast.get_docstring(definition)
        if text is None:
            raise ValueError(f"{definition.name} is public, so it needs a docstring")
        for old, new in self._twin.rewording.items():
            text = text.replace(old, new)
        description = []
        sections = {heading: [] for heading in SECTIONS}
        for paragraph in text.split("\n\n"):
            heading, _, entries = paragraph.partition("\n")
            if heading in sections:
                sections[heading].append(entries)
            else:
                description.append(paragraph)
        if definition.name in self._twin.notes:
            description.append(self._twin.notes[definition.name])
        if self._twin.blocks and isinstance(definition, Function):
            sections["Args:"].append(indent(timeout))
            sections["Raises:"].append(indent(TIMEOUT_ERROR))
        filled = ["\n".join([heading, *entries]) for heading, entries in sections.items() if entries]
        return '"""' + "\n\n".join(description + filled) + '\n"""'


def parameters(function: Function) -> list[ast.arg]:
    """Those that have a name of their own, so not ``self`` or ``*args``."""
    named = [*function.args.args, *function.args.kwonlyargs]
    return [parameter for parameter in named if parameter.arg != "self"]


def draw_iterables(method: Function) -> list[str]:
    """The lines that run the caller's generators before the call leaves its thread."""
    names = [
        parameter.arg for parameter in parameters(method) if "Iterable" in ast.unparse(parameter.annotation)
    ]
    return [f"{name} = self._drawn({name})" for name in names]


def call(method: Function) -> str:
    """A call of the method that hands on each of its parameters."""
    signature = method.args
    arguments = [parameter.arg for parameter in signature.args[1:]]
    if signature.vararg is not None:
        arguments.append(f"*{signature.vararg.arg}")
    arguments += [f"{parameter.arg}={parameter.arg}" for parameter in signature.kwonlyargs]
    if signature.kwarg is not None:
        arguments.append(f"**{signature.kwarg.arg}")
    return f"{method.name}({', '.join(arguments)})"


def has_default(method: Function, parameter: ast.arg) -> str:
    """A condition that holds if the caller left out this keyword-only parameter."""
    default = ast.unparse(method.args.kw_defaults[method.args.kwonlyargs.index(parameter)])
    operator = "is" if default in ("None", "True", "False") else "=="
    return f"{parameter.arg} {operator} {default}"


def indent(text: str) -> str:
    return textwrap.indent(text, "    ")


def path_of(twin: Twin) -> Path:
    return ROOT / twin.package.replace(".", "/") / "__init__.py"


def generate(twin: Twin) -> str:
    """What the twin's ``__init__.py`` should hold, with its imports sorted and its lines wrapped by ruff."""
    source = Generator(twin).source()
    for command in (["check", "--select", "I", "--fix"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--quiet", "--stdin-filename", str(path_of(twin))]
        source = subprocess.check_output(ruff, input=source, text=True, cwd=ROOT)
    return source


def main() -> None:
    for twin in TWINS:
        path_of(twin).write_text(generate(twin))


if __name__ == "__main__":
    main()
