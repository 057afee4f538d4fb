"""The layers that a function or another callable object holds, and those that it can reach."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from flopcore.trace.frameworks import ADAPTERS, frameworks_of, imported
from flopcore.trace.nested import ATOMS

# How many containers and objects may lie between a callable and a layer that it holds.
_DEPTH = 4
_GENERATORS = "Generator", "RandomState", "Random"
_PLAIN = dict, list, tuple


class Group(NamedTuple):
    """An object, a list or a dict that holds layers."""

    type: str
    # Layers and further groups, by name.
    members: dict[str, Any]


def is_layer(value: Any) -> bool:
    return hasattr(type(value), "named_parameters") and bool(frameworks_of(type(value)))


def is_tensor(value: Any) -> bool:
    return hasattr(type(value), "shape") and bool(frameworks_of(type(value)))


def layers_in(value: Any) -> list[Any]:
    """Return a layer itself, or the outermost layers that another value holds."""
    if is_layer(value):
        return [value]
    group = value if isinstance(value, Group) else group_of(value)
    return [layer for member in group.members.values() for layer in layers_in(member)]


def has_state(value: Any) -> bool:
    """Return whether a value is or holds a tensor or a random generator, as an optimiser does."""
    level = [value]
    for _ in range(_DEPTH + 2):
        if any(is_tensor(it) or type(it).__name__ in _GENERATORS for it in level):
            return True
        # A data loader's position cannot be put back without its workers'.
        opened = (it for it in level if isinstance(it, _PLAIN) or not isinstance(it, Iterable))
        level = list({id(one): one for it in opened for _, one in _members(it)}.values())
    return False


def owner_of(function: Any) -> Any:
    """Return the object whose method or partial application this is, or else the thing itself."""
    while isinstance(function, (MethodType, partial)):
        function = function.func if isinstance(function, partial) else function.__self__
    return function if (layer := _layer_behind(function)) is None else layer


def _layer_behind(value: Any) -> Any:
    """Return the layer of a method that its framework has compiled, and else None."""
    frameworks = frameworks_of(type(value)) if callable(value) and not is_layer(value) else ()
    return next((imported(ADAPTERS[name]).layer_behind(value) for name in frameworks), None)


def group_of(value: Any) -> Group:
    """Return the layers that a value holds. A function is named after itself, and holds none."""
    seen: set[int] = set()

    def group(value: Any, depth: int) -> Group:
        seen.add(id(value))
        members = {}
        for key, member in _members(value) if depth else ():
            # A method that an object keeps of one of its layers is no further layer.
            member = owner_of(member) if depth == _DEPTH and not callable(value) else member
            if is_layer(member):
                members[str(key).replace(".", "_")] = member
            elif id(member) not in seen and (inner := group(member, depth - 1)).members:
                members[str(key).replace(".", "_")] = inner
        return Group(type(value).__name__, members)

    found = group(value, _DEPTH)
    name = getattr(value, "__name__", None) if inspect.isroutine(value) else None
    return found._replace(type=name.strip("<>")) if name else found


def reached_by(function: Any) -> list[Any]:
    """Return the values that a callable's code names: its object, closure, defaults and globals."""
    found: dict[int, Any] = {}
    pending = [(function, _DEPTH)]
    for value, depth in pending:
        if type(value) not in ATOMS and id(value) not in found:
            found[id(value)] = value
            pending += [(one, depth - 1) for one in _named_by(value, function)] if depth else []
    return list(found.values())


def _members(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        pairs: Any = dict.items(value) if isinstance(value, dict) else value.items()
    elif isinstance(value, (list, tuple)):
        pairs = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    elif isinstance(value, type) or is_tensor(value) or _package(type(value)) in _PROCESS_WIDE:
        pairs = ()
    else:
        slots = (name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()))
        pairs = [(name, getattr(value, name, None)) for name in slots]
        with suppress(AttributeError):
            pairs += object.__getattribute__(value, "__dict__").items()
    return ((key, member) for key, member in pairs if type(member) not in ATOMS)


def _named_by(value: Any, start: Any) -> Iterator[Any]:
    if isinstance(value, partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif isinstance(value, MethodType):
        yield from (value.__self__, value.__func__)
    elif isinstance(value, FunctionType):
        for cell in value.__closure__ or ():
            with suppress(ValueError):
                yield cell.cell_contents
        yield from (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        # A library's globals lead all over the process, and to none of the user's layers.
        if "site-packages" not in value.__code__.co_filename or value is start:
            yield from map(value.__globals__.get, _names_in(value.__code__))
    elif (layer := _layer_behind(value)) is not None:
        yield layer
    elif value is start and not isinstance(value, ModuleType):
        yield inspect.getattr_static(type(value), "__call__", None)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


_PROCESS_WIDE = {"flopcore", *sys.stdlib_module_names} - {"__main__", "types", "argparse", "abc"}
