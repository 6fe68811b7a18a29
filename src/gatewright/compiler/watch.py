"""Notices when something that a module's step reads has changed since it was traced."""

import copy
import dis
import functools
import sys
from collections.abc import Iterable, Sequence
from itertools import chain
from operator import is_
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

_PLAIN = (type(None), bool, int, float, str)
_LIBRARIES = {"gatewright", "torch", "numpy", *sys.stdlib_module_names} - {"__main__", "test"}
_MODULE_OWN = frozenset(vars(Module())) - {
    "training",
    "_parameters",
    "_buffers",
    "_modules",
    "_forward_hooks",
    "_forward_pre_hooks",
    "_backward_hooks",
    "_backward_pre_hooks",
}
_MOST_ITEMS = 1000  # A larger container is data, such as a corpus; only its identity is watched.
_MOST_DEPTH = 4


class Watch:
    """A snapshot of a module's attributes, and of the globals, closures and class attributes its code names.

    Two snapshots with equal `key` trace alike. The module's own `tensors` are left out of the key: they
    are a kernel's arguments.
    """

    def __init__(self, module: Module) -> None:
        self.module = module
        self.tensors: list[Tensor] = []
        self._containers: list[Iterable[Any]] = []
        self._lookups: list[tuple[Any, str]] = []
        self._visited: set[int] = set()
        self._key: list[Any] = [torch.get_default_dtype()]
        self._visit(module, owned=True, depth=0)
        self.key = tuple(self._key)
        self._values = self._read()
        places = {id(tensor): place for place, tensor in enumerate(self.tensors)}
        self.places = {name: places[id(tensor)] for name, tensor in module.named_parameters()}

    def unchanged(self) -> bool:
        values = self._read()
        return len(values) == len(self._values) and all(map(is_, values, self._values))

    def rebound(self, tensors: Sequence[Tensor]) -> Module:
        """A copy of the module that holds `tensors` in place of its own."""
        return rebind(self.module, self.tensors, tensors)

    def _read(self) -> list[Any]:
        values = [torch.get_default_dtype(), *chain.from_iterable(self._containers)]
        values += [space.get(name) for space, name in self._lookups]
        return values

    def _visit(self, value: Any, owned: bool, depth: int) -> None:
        if isinstance(value, _PLAIN):
            self._key.append((type(value), value))
        elif isinstance(value, Tensor) and owned:
            if not any(value is tensor for tensor in self.tensors):
                self.tensors.append(value)
            self._key.append([value is tensor for tensor in self.tensors].index(True))
        elif isinstance(value, list | tuple | dict | set) and len(value) <= _MOST_ITEMS:
            self._key.append((type(value), len(value)))
            if self._first_visit(value):
                self._visit_all(value.values() if isinstance(value, dict) else value, owned, depth)
        elif isinstance(value, np.generic):
            self._key.append((type(value), value.tobytes()))
        else:
            self._key.append(_Same(value))
            if depth <= _MOST_DEPTH and self._first_visit(value):
                self._visit_inside(value, owned, depth)

    def _first_visit(self, value: Any) -> bool:
        first = id(value) not in self._visited
        self._visited.add(id(value))
        return first

    def _visit_all(self, values: Iterable[Any], owned: bool, depth: int) -> None:
        self._containers.append(values)
        for value in values:
            self._visit(value, owned, depth)

    def _visit_inside(self, value: Any, owned: bool, depth: int) -> None:
        if isinstance(value, Module):
            self._containers.append(vars(value).values())
            for name, attribute in vars(value).items():
                if name not in _MODULE_OWN:
                    self._visit(attribute, owned, depth)
            self._visit(type(value), False, depth)
        elif isinstance(value, FunctionType):
            if _is_users(value):
                self._visit_function(value, depth + 1)
        elif isinstance(value, MethodType | staticmethod | classmethod):
            self._visit(value.__func__, False, depth)
        elif isinstance(value, property):
            self._visit(value.fget, False, depth)
        elif isinstance(value, functools.partial):
            self._visit((value.func, value.args, value.keywords), owned, depth + 1)
        elif isinstance(value, type):
            for base in filter(_is_users, value.__mro__):
                self._containers.append(vars(base).values())
                for name, attribute in list(vars(base).items()):
                    if not name.startswith("__") or name == "__call__":
                        self._visit(attribute, False, depth)
        elif hasattr(value, "__dict__") and not isinstance(value, Tensor | ModuleType):
            if _is_users(type(value)) or "Namespace" in type(value).__name__:
                self._visit_all(vars(value).values(), owned, depth + 1)
                self._visit(type(value), False, depth + 1)
        elif _is_users(type(value)):
            for name in getattr(type(value), "__slots__", ()):
                self._look_up(_Attributes(value), name, depth + 1)

    def _visit_function(self, function: FunctionType, depth: int) -> None:
        loads = _loads(function.__code__)
        attributes = {name for kind, name in loads if kind != "LOAD_GLOBAL"}
        for name in sorted(
            {name for kind, name in loads if kind == "LOAD_GLOBAL"} & function.__globals__.keys()
        ):
            value = function.__globals__[name]
            if not isinstance(value, ModuleType):
                self._look_up(function.__globals__, name, depth)
            elif value.__name__.partition(".")[0] not in _LIBRARIES:
                for attribute in sorted(vars(value).keys() & attributes):
                    self._look_up(vars(value), attribute, depth)
        for cell in function.__closure__ or ():
            self._look_up(_Attributes(cell), "cell_contents", depth)

    def _look_up(self, space: Any, name: str, depth: int) -> None:
        self._lookups.append((space, name))
        self._visit(space.get(name), False, depth)


def rebind(module: Module, old: Sequence[Tensor], new: Sequence[Tensor]) -> Module:
    """A deep copy of a module, with each of its `old` tensors replaced by the `new` one."""
    return copy.deepcopy(module, {id(tensor): other for tensor, other in zip(old, new, strict=True)})


class _Same:
    """Compares by identity, and keeps its object alive so that the identity is not reused."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


class _Attributes:
    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def get(self, name: str) -> Any:
        try:
            return getattr(self.owner, name)
        except (AttributeError, ValueError):  # A slot or a closure's cell that is still empty.
            return None


def _is_users(definition: type | FunctionType) -> bool:
    return str(definition.__module__).partition(".")[0] not in _LIBRARIES


@functools.lru_cache(1024)
def _loads(code: CodeType) -> frozenset[tuple[str, str]]:
    """The globals and attributes that code reads, each with the instruction that reads it."""
    own = {(step.opname, step.argval) for step in dis.get_instructions(code) if step.opcode in dis.hasname}
    return frozenset(own).union(*(_loads(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
