"""Pickle recipes for the user's own code in a stored value: ``__main__`` and uninstalled modules.

Each function, class and module travels by value, with its address if it has one; ``rebuild`` chooses between
the two. cloudpickle's own switch for this is global to the process, so it is left alone.
"""

import enum
import importlib
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .. import class_builder, rebuild
from . import classes, keys, origins, recipes
from .recipes import Call, Recipe

_IDENTITY = "__name__", "__package__", "__file__"
_LOADING_METHODS = "__setstate__", "__hash__", "__eq__"


class CodeReducer:
    """Makes the recipes for the code in one pickle.

    ``keep`` filters the attributes of modules, what annotations name, and what tasks have cached in their
    submitter's code. With ``by_name``, what has an address travels as only that.
    """

    def __init__(self, *, keep: Callable[[object], bool] | None = None, by_name: bool = False) -> None:
        self.may_prune = False  # Whether we met something that `keep` or `by_name` would send less of.
        # What we met that this process would load as itself, and not as a copy.
        self.originals: list[object] = []
        self._keep = keep
        self._by_name = by_name
        self._shells: dict[int, Call] = {}  # By the id() of a module's namespace.

    def reduce(self, obj: Any) -> Recipe | None:
        cls = type(obj)
        if cls is object:
            return None
        if issubclass(cls, ModuleType):
            return self._module(obj)
        if issubclass(cls, enum.Enum):
            return self._member(obj)
        if self._goes_by_name(obj):
            return None
        address = origins.address_of(obj)
        if address is not None:
            self.may_prune = True
        if cls in recipes.DECLARED:
            return recipes.declaration(obj, address)
        address = rebuild.sent_here.get(obj, address)
        if issubclass(cls, type):
            return self._class(obj, address)
        if address is not None:
            self.originals.append(obj)
        if cls is FunctionType:
            return self._function(obj, address)
        return rebuild.cached_function, (address, obj.__wrapped__, obj.cache_parameters())

    def _goes_by_name(self, obj: object) -> bool:
        return origins.goes_by_name(obj) or (self._by_name and origins.address_of(obj) is not None)

    def _shell(self, namespace: dict[str, Any]) -> Call:
        """The module in which the copies of one module's functions and attributes meet."""
        if id(namespace) not in self._shells:
            identity = {key: namespace[key] for key in _IDENTITY if key in namespace}
            self._shells[id(namespace)] = Call(rebuild.shell, identity)
        return self._shells[id(namespace)]

    def _module(self, module: ModuleType) -> Recipe:
        name = module.__name__
        named = origins.module_of(vars(module)) is module and name not in origins.MAIN_MODULES
        if origins.goes_by_name(module) or (named and self._by_name):
            return importlib.import_module, (name,)
        everything = origins.module_attributes(vars(module))
        attributes = self._pruned(everything)
        left_out = [key for key in everything if key not in attributes]
        shell = self._shell(vars(module))
        state = shell, attributes, left_out
        return rebuild.module, (name if named else None, shell), state, None, None, rebuild.fill_module

    def _function(self, fn: FunctionType, address: origins.Address) -> Recipe:
        used, names = origins.names_in(fn.__code__)
        namespace = fn.__globals__
        home: object = origins.library_of(fn)
        variables = {}
        if home is None:
            home = self._shell(namespace)
            variables = {name: namespace[name] for name in used if name in namespace}
        cells = {}
        for index, cell in enumerate(fn.__closure__ or ()):
            try:
                cells[index] = cell.cell_contents
            except ValueError:  # The variable is not assigned yet.
                continue
        if origins.computes_annotations(fn):
            variables, cells = self._annotation_scope(fn.__code__, variables, cells)
        elif fn in rebuild.sent_here:
            variables = self._pruned(variables)
        attributes = [
            origins.unevaluated_annotations(fn) if key == "__annotations__" else getattr(fn, key)
            for key in rebuild.FUNCTION_ATTRIBUTES
        ]
        imports = origins.submodules([*variables.values(), *cells.values()], names)
        # All that can lead back to the function is in the state, which is pickled after the function exists.
        state = variables, cells, attributes, imports
        return rebuild.function, (address, fn.__code__, home), state, None, None, rebuild.fill_function

    def _annotation_scope(
        self, code: CodeType, variables: dict[str, Any], cells: dict[int, Any]
    ) -> tuple[dict[str, Any], dict[int, Any]]:
        """What travels with a function that computes annotations: only what they name, and can be pickled.

        The annotated code runs without the rest. Only asking for its annotations would miss it.
        """
        kept_cells = {}
        for index, value in cells.items():
            if code.co_freevars[index] == origins.CLASS_SCOPE:
                kept_cells[index] = self._pruned(origins.named_in_class(code, value))
            elif self._keep is None or self._keep(value):
                kept_cells[index] = value
        return self._pruned(variables), kept_cells

    def _pruned(self, variables: dict[str, Any]) -> dict[str, Any]:
        self.may_prune = True
        return {name: value for name, value in variables.items() if self._keep is None or self._keep(value)}

    def _class(self, cls: type, address: origins.Address) -> Recipe:
        key = keys.of(cls)
        attributes = classes.attributes(cls)
        if cls in rebuild.sent_here:
            attributes = self._pruned(attributes)
        else:
            address = rebuild.copies.get(cls, address)
            rebuild.classes[key] = cls
        self.originals.append(cls)
        in_order = sorted(attributes.items(), key=_turn)
        state = [Call(rebuild.class_attribute, cls, name, value) for name, value in in_order]
        args = address, key, class_builder.empty_class, classes.outline(cls)
        return rebuild.klass, args, state, None, None, rebuild.finish_class

    def _member(self, member: enum.Enum) -> Recipe | None:
        if self._goes_by_name(type(member)) or not classes.is_member(member):
            return None
        state = classes.member_attributes(member)
        return class_builder.member, classes.member_outline(member), state, None, None, rebuild.fill_member


def _turn(attribute: tuple[str, object]) -> int:
    """An attribute may lead to instances of its own class, through a method's globals most often.

    So what it takes to load an instance is set first, and the other methods last.
    """
    name, value = attribute
    if name in _LOADING_METHODS:
        return 0
    if name == "__new__":  # That of a singleton looks at the attribute that its instance is loaded for.
        return 2
    return 3 if type(value) in (FunctionType, staticmethod, classmethod, property) else 1
