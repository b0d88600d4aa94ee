"""Finds the user's code that a value leads to, and pickles each variable of it that is no constant."""

import enum
import sys
from collections.abc import Callable, Iterable
from functools import partial
from types import BuiltinFunctionType, CellType, FunctionType, ModuleType
from typing import Any

from .. import pacing, rebuild
from ..by_value import classes, keys, origins, recipes
from . import constants
from .format import CONTENTS, LABEL_NAMES, LABELS
from .graph import Definition, Variable, Vertex
from .mentions import Pickled, key_of

# Anything longer is not worth sending in every header.
_CONSTANT_CHARACTERS = 4096
_CONSTANT_PARTS = 64
_ITEMS_PER_VARIABLE = 30  # As ``pacing`` counts work.


class Walker:
    """Builds the graph of one program. A definition's variables wait in a queue, so that nothing recurses far."""

    def __init__(self) -> None:
        self.vertices: list[Vertex] = []
        self.definitions: list[Definition] = []  # Each after those that it needs.
        self._by_id: dict[int, Vertex | None] = {}  # None for what goes by name.
        self._alive: list[object] = []  # All that is in ``_by_id``, so that no id comes twice.
        self._queue: list[Callable[[], None]] = []
        self.lists_subclasses = False  # Some function calls ``__subclasses__``.

    def __enter__(self) -> "Walker":
        return self

    def __exit__(self, *exception: object) -> None:
        """The graph is full of cycles, which would keep the user's values alive until a collection."""
        self._queue.clear()
        for vertex in self.vertices:
            vars(vertex).clear()

    def mention_all(self, definitions: Iterable[object]) -> list[Vertex]:
        return list(filter(None, map(self._mention, definitions)))

    def finish(self) -> None:
        while self._queue:
            self._queue.pop()()
        if self.lists_subclasses:
            self._want_subclasses()

    def _want_subclasses(self) -> None:
        for definition in self.definitions:  # The list grows as the loop goes.
            if definition.kind == "class":
                definition.wants += self.mention_all(type.__subclasses__(definition.target))
                while self._queue:
                    self._queue.pop()()

    # Variables

    def _variable(self, holder: Definition, name: str, value: object, label: str) -> Variable:
        pacing.spend(_ITEMS_PER_VARIABLE)
        variable = Variable(holder, name, value, label)
        self.vertices.append(variable)
        holder.variables[name] = variable
        if name in constants.TABLES and type(value) is dict:
            value = tuple(value.values())
        if not self._is_constant(value, variable.requires):
            self._pickle(variable)
        return variable

    def _is_constant(self, value: Any, mentioned: list[Vertex]) -> bool:
        cls = type(value)
        if cls is str or cls is bytes:
            return len(value) <= _CONSTANT_CHARACTERS
        if cls in constants.ATOMS:
            return True
        parts = constants.parts(value)
        if parts is not None:
            return len(parts) <= _CONSTANT_PARTS and all(self._is_constant(part, mentioned) for part in parts)
        if cls is BuiltinFunctionType:
            return origins.goes_by_name(value)
        if cls in recipes.DECLARED or not issubclass(cls, origins.CODE_TYPES):
            return False
        vertex = self._mention(value)
        if vertex is not None:
            mentioned.append(vertex)
        return vertex is not None or not issubclass(cls, enum.Enum)

    def _pickle(self, variable: Variable) -> None:
        try:
            variable.pickled = Pickled([variable.value], is_state=True)
        except MemoryError:
            raise
        except Exception as error:
            variable.error = error.with_traceback(None)
        else:
            variable.requires = self.mention_all(variable.pickled.mentioned.values())

    def _require_all(self, holder: Definition, values: dict[str, Any], label: str) -> None:
        """``label`` has a place for the name. Names with underscores around them are details."""
        for name, value in values.items():
            named = "" if name.startswith(("__", "<")) else label.replace("{}", name)
            holder.requires.append(self._variable(holder, name, value, named))

    # Definitions

    def _mention(self, obj: Any) -> Vertex | None:
        """The vertex of one of ``origins.CODE_TYPES``, or None if it is not the user's own."""
        if id(obj) not in self._by_id:
            self._alive.append(obj)
            self._by_id[id(obj)] = self._define(obj)
        return self._by_id[id(obj)]

    def _define(self, obj: Any) -> Vertex | None:
        cls = type(obj)
        key = key_of(obj)
        if key is None:
            return None
        if issubclass(cls, enum.Enum):
            return self._member(key, obj)
        if issubclass(cls, ModuleType):
            return self._module(obj)
        if issubclass(cls, type):
            definition = self._class(key, obj)
        elif cls is FunctionType:
            definition = self._function(key, obj)
        else:
            definition = self._cached_function(key, obj)
        definition.address = origins.address_of(obj)
        self._queue.append(partial(self._want_own_name, definition))
        return definition

    def _add(self, definition: Definition, target: object, *needs: Vertex | None) -> Definition:
        definition.target = target
        definition.needs = [vertex for vertex in needs if vertex is not None]
        definition.requires += definition.needs
        self.vertices.append(definition)
        self.definitions.append(definition)
        return definition

    def _want_own_name(self, definition: Definition) -> None:
        """With that, ``pickle`` can find it on the worker, and the worker knows that it is in use."""
        obj = definition.target
        module = sys.modules.get(getattr(obj, "__module__", None) or "")
        name = getattr(obj, "__qualname__", "")
        if module is not None and vars(module).get(name) is obj and not origins.goes_by_name(module):
            self._use_globals(definition.wants, self._namespace(vars(module), module), (name,))

    def _class(self, key: str, cls: type) -> Definition:
        definition = Definition(key, "class", f"the class {cls.__qualname__}")
        if cls not in rebuild.sent_here:
            rebuild.classes[definition.key] = cls  # A result that names it is then loaded with this one.
        self._add(definition, cls, *map(self._mention, (type(cls), *cls.__bases__)))
        try:
            definition.args = classes.outline(cls)
        except classes.CannotCopy as error:
            definition.error = error
            return definition
        label = f"the attribute {{}} of the class {cls.__qualname__}"
        self._queue.append(partial(self._require_all, definition, classes.attributes(cls), label))
        return definition

    def _member(self, key: str, member: enum.Enum) -> Definition:
        name = f"{type(member).__qualname__}.{member._name_}"
        definition = self._add(Definition(key, "member"), member, self._mention(type(member)))
        definition.args = classes.member_outline(member)
        attributes = classes.member_attributes(member)
        self._queue.append(
            partial(self._require_all, definition, attributes, f"the attribute {{}} of {name}")
        )
        return definition

    def _cached_function(self, key: str, cached: Any) -> Definition:
        definition = self._add(Definition(key, "cached"), cached)
        definition.args = (cached.cache_parameters(),)
        attributes = {name: value for name, value in vars(cached).items() if name != "cache_parameters"}
        self._queue.append(partial(self._require_all, definition, attributes, ""))
        return definition

    def _function(self, key: str, fn: FunctionType) -> Definition:
        library = origins.library_of(fn)
        namespace = None if library is not None else self._namespace(fn.__globals__, fn)
        names = fn.__code__.co_freevars
        cells = [self._cell(cell, fn, name) for cell, name in zip(fn.__closure__ or (), names, strict=True)]
        definition = self._add(Definition(key, "function"), fn, namespace, *cells)
        definition.args = fn.__code__, library
        self._queue.append(partial(self._fill_function, definition, namespace, cells))
        return definition

    def _fill_function(
        self, definition: Definition, namespace: Definition | None, cells: list[Definition]
    ) -> None:
        fn = definition.target
        used, names = origins.names_in(fn.__code__)
        # Code runs without what its annotations name. Only asking for those would miss it.
        uses = definition.wants if origins.computes_annotations(fn) else definition.requires
        values = self._use_cells(uses, cells, fn)
        if namespace is not None:
            self._use_globals(uses, namespace, used)
            values += [fn.__globals__.get(name) for name in used]
            self._use_globals(definition.wants, namespace, origins.evaluated_in(fn.__code__))
            if "globals" in used:
                self._want_all(definition, namespace)
            for module in origins.own_imports(fn):
                imported = self._namespace(vars(module), module)
                self._use_globals(definition.wants, imported, names, modules=False)
        if "__subclasses__" in names:
            self.lists_subclasses = True
        attributes = _function_attributes(fn, origins.submodules(values, names))
        if namespace is None:  # A library made it, so its parts would mean nothing to the user.
            self._require_all(definition, attributes, "")
            return
        self._require_all(definition, attributes, f"the attribute {{}} of the function {fn.__qualname__}")
        for name in "__defaults__", "__kwdefaults__":
            if name in definition.variables:
                definition.variables[name].label = f"a default argument of {fn.__qualname__}"

    def _cell(self, cell: CellType, fn: FunctionType, name: str) -> Definition:
        if name == origins.CLASS_SCOPE:  # Each function gets its own, with only what it names.
            scope = CellType(origins.named_in_class(fn.__code__, cell.cell_contents))
            return self._add(Definition(f"{keys.of(fn)}.scope", "cell"), scope)
        known = self._by_id.get(id(cell))
        key = keys.of_part(cell, fn)
        if isinstance(known, Definition):
            return known
        definition = self._by_id[id(cell)] = self._add(Definition(key, "cell"), cell)
        return definition

    def _use_cells(self, uses: list[Vertex], cells: list[Definition], fn: FunctionType) -> list[object]:
        """Returns their contents."""
        values = []
        for cell, name in zip(cells, fn.__code__.co_freevars, strict=True):
            try:
                contents = cell.target.cell_contents
            except ValueError:  # The variable is not assigned yet.
                continue
            label = f"the variable {name} that {fn.__qualname__} closes over"
            if origins.library_of(fn) is not None:
                label = ""
            uses.append(cell.variables.get(CONTENTS) or self._variable(cell, CONTENTS, contents, label))
            values.append(contents)
        return values

    def _namespace(self, namespace: dict[str, Any], owner: object) -> Definition:
        known = self._by_id.get(id(namespace))
        key = keys.of_part(namespace, owner)
        if isinstance(known, Definition):
            return known
        module = origins.module_of(namespace)
        if module is not None:
            keys.of_part(namespace, module)
        definition = self._by_id[id(namespace)] = self._add(Definition(key, "namespace"), namespace)
        definition.absent = []
        definition.args = namespace.get("__name__"), namespace.get("__package__"), module is not None
        return definition

    def _module(self, module: ModuleType) -> Vertex:
        """Code that has the module itself may use any of its attributes."""
        namespace = self._namespace(vars(module), module)
        whole = Vertex()
        whole.key = namespace.key
        whole.requires.append(namespace)
        self.vertices.append(whole)
        self._queue.append(partial(self._want_all, whole, namespace))
        return whole

    def _want_all(self, user: Vertex, namespace: Definition) -> None:
        self._use_globals(user.wants, namespace, tuple(origins.module_attributes(namespace.target)))
        namespace.absent = None

    def _use_globals(
        self, uses: list[Vertex], namespace: Definition, names: tuple[str, ...], *, modules: bool = True
    ) -> None:
        values = namespace.target
        uses.append(namespace)
        for name in names:
            variable = namespace.variables.get(name)
            if variable is not None:
                uses.append(variable)
            elif name not in values:
                if namespace.absent is not None:
                    namespace.absent.append(name)
            elif modules or not isinstance(values[name], ModuleType):
                label = f"the global {name} of {values.get('__name__')}"
                uses.append(self._variable(namespace, name, values[name], label))


def _function_attributes(fn: FunctionType, submodules: list[ModuleType]) -> dict[str, Any]:
    """Those that it has. The submodules that its code names come with its labels, to be imported."""
    annotations = origins.unevaluated_annotations(fn)
    optional = {
        "__defaults__": fn.__defaults__,
        "__kwdefaults__": fn.__kwdefaults__,
        "__annotate__" if callable(annotations) else "__annotations__": annotations,
        "__type_params__": getattr(fn, "__type_params__", None),
    }
    attributes = {name: value for name, value in optional.items() if value}
    attributes[LABELS] = *[getattr(fn, name) for name in LABEL_NAMES], *submodules
    return attributes | vars(fn)
