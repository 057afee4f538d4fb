"""Giving a function's wrapper the names that were bound to it before, as by `from … import …`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import partial
from types import ModuleType
from typing import Any

from flopcore.guard.undo import Undo

Function = Callable[..., Any]
Namespace = dict[str, Any]
_Binding = tuple[Namespace, str]


class Wrappers:
    """The wrappers of a library's functions. `spared` tells which modules keep the originals."""

    def __init__(self, spared: Callable[[str], bool]) -> None:
        self._spared = spared
        # By the id of each function that has been wrapped: the function and its wrapper.
        self._made: dict[int, tuple[Function, Function]] = {}
        self._scanned: set[str] = set()
        self._modules = 0
        self._in_modules: list[_Binding] = []

    def of(self, function: Function, wrap: Function, what: Any) -> Function:
        """Return `wrap(what, function)`, which is made only once."""
        if (known := self._made.get(id(function))) is None:
            known = self._made[id(function)] = function, wrap(what, function)
        return known[1]

    def bind_in(self, namespaces: Iterable[Namespace], undo: Undo) -> None:
        """Put the wrappers in place of their functions, and of partial applications of those."""
        self._rebind(self._bindings(namespaces), undo)

    def bind_in_modules(self, undo: Undo) -> None:
        """Do that in the modules that are loaded. Each is searched once."""
        if len(sys.modules) != self._modules:
            modules = sys.modules.copy()
            for name, module in modules.items():
                if name not in self._scanned and isinstance(module, ModuleType):
                    if not (_is_unrelated(name) or self._spared(name)):
                        namespace = object.__getattribute__(module, "__dict__")
                        self._in_modules += self._bindings([namespace])
                    self._scanned.add(name)
            self._modules = len(modules)
        self._rebind(self._in_modules, undo)

    def _bindings(self, namespaces: Iterable[Namespace]) -> list[_Binding]:
        found = []
        for space in namespaces:
            values = list(space.values())
            if not self._made.keys().isdisjoint(map(id, values)) or partial in map(type, values):
                found += [(space, key) for key, it in space.copy().items() if self._substitute(it)]
        return found

    def _substitute(self, value: Any) -> Any:
        if wrapped := self._made.get(id(value)):
            return wrapped[1]
        if type(value) is partial and id(value.func) in self._made:
            return partial(self._made[id(value.func)][1], *value.args, **value.keywords)
        return None

    def _rebind(self, bindings: Iterable[_Binding], undo: Undo) -> None:
        changes: list[tuple[Namespace, str, Any, Any]] = []
        undo.add(_bind_back, changes)
        for namespace, key in bindings:
            value = namespace.get(key)
            if substitute := self._substitute(value):
                changes.append((namespace, key, value, substitute))
                namespace[key] = substitute


def _is_unrelated(module: str) -> bool:
    package = module.partition(".")[0]
    return package in sys.stdlib_module_names or package.startswith("flopcore")


def _bind_back(changes: Iterable[tuple[Namespace, str, Any, Any]]) -> None:
    for namespace, key, value, substitute in changes:
        if namespace.get(key) is substitute:
            namespace[key] = value
