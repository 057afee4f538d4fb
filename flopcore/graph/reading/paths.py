"""Scopes from the paths that a graph has kept of its model's layers."""

from __future__ import annotations

import re
import sys
from collections.abc import Container, Mapping

from flopcore.graph.layers import Label, Scope
from flopcore.graph.stored import Origin

Path = tuple[str, ...]


class Paths:
    """Gives scopes without types, which `typed` adds once all are known.

    `owners` are the dotted paths of layers that are sure to exist, as weights are named after them.
    """

    def __init__(self, owners: Container[str]) -> None:
        self._owners = owners
        self._types: dict[Path, str] = {}
        self._guesses: dict[Path, str] = {}
        self._modules: dict[str, str] = {}
        self._called: dict[Path, Scope] = {(): ()}
        self._seen: set[Path] = set()

    def stated(self, origin: Origin) -> Scope | None:
        """Returns the scope that an origin tells, if it tells any."""
        if not origin.paths:
            return None if origin.calls is None else self._of_calls(origin.calls)
        for path, qualified in zip(origin.paths, origin.classes, strict=False):
            module, _, name = qualified.rpartition(".")
            self._types[_split(path)], self._modules[name] = name, module
        return scope_at(origin.paths[-1])

    def _of_calls(self, calls: Path) -> Scope:
        """Returns the scope of nested calls, each named by the end of its layer's path.

        `("layer1", "layer1.0", "relu_1")` is the second call of `layer1.0.relu`.
        """
        if calls not in self._called:
            outer, parts = self._of_calls(calls[:-1]), (*calls[-1].split("."),)
            path = _path(outer)
            repeated = max(n for n in range(len(parts)) if path[len(path) - n :] == parts[:n])
            path += parts[repeated:]
            first = (*path[:-1], re.sub(r"_\d+$", "", path[-1]))
            if first in self._seen and ".".join(path) not in self._owners:
                path = first
            self._seen.add(path)
            self._called[calls] = outer + scope_at(".".join(path[len(outer) :]), calls[-1])
        return self._called[calls]

    def guess_type(self, scope: Scope, name: str) -> None:
        """Notes what to call a layer whose class is not known. The first guess stays."""
        self._guesses.setdefault(_path(scope), name)

    def typed(self, scope: Scope) -> Scope:
        paths = (_path(scope[: depth + 1]) for depth in range(len(scope)))
        types = (self._types.get(path) or self._guesses.get(path, "Module") for path in paths)
        pairs = zip(scope, types, strict=True)
        return tuple(label._replace(type=label.type or kind) for label, kind in pairs)

    def root_type(self, default: str) -> str:
        return self._types.get((), default)

    def class_named(self, name: str) -> type | None:
        """Returns a layer's class if it is loaded. A file must not make anything load."""
        found = getattr(sys.modules.get(self._modules.get(name, "")), "__dict__", {}).get(name)
        return found if isinstance(found, type) else None


def scope_at(path: str, call: str = "") -> Scope:
    """Returns the scope of a dotted path. `call` tells the calls of its layer apart."""
    names = _split(path)
    return tuple(Label(call * (at == len(names)), it, "", True) for at, it in enumerate(names, 1))


def numbered(scope: Scope, calls: Mapping[str, int]) -> Scope:
    """Returns the scope in other calls of its layers, whose numbers are given by path."""
    numbers = (calls.get(".".join(_path(scope[:at]))) for at in range(1, len(scope) + 1))
    pairs = zip(scope, numbers, strict=True)
    return tuple(it._replace(key=f"{it.key}@{number}") if number else it for it, number in pairs)


def within(outer: Scope, scope: Scope) -> Scope:
    """Returns a scope as one inside `outer`, which its path may or may not start with."""
    if not outer:
        return scope
    return outer + (scope[len(outer) :] if _path(scope[: len(outer)]) == _path(outer) else scope)


def _split(path: str) -> Path:
    return tuple(filter(None, path.split(".")))


def _path(scope: Scope) -> Path:
    return tuple([label.stem for label in scope])
