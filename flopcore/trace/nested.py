"""Tensors inside the tuples, lists, mappings and dataclasses that models pass around."""

from __future__ import annotations

import copy
import dataclasses
from collections import deque
from collections.abc import Callable, Iterator, Mapping, MutableMapping, ValuesView
from contextlib import suppress
from itertools import chain
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from flopcore.trace.tensors import Shape

ATOMS = frozenset({int, float, bool, str, bytes, complex, type(None), slice, type(...)})
# Deeper than any real input, and a stop for containers that hold themselves.
MAX_DEPTH = 12
EMPTY: Any = object()
# What these hold is no part of a value, and nor are a layer's weights.
_CODE = type, FunctionType, MethodType, ModuleType


def find(value: Any, wanted: type, *, in_objects: bool = False) -> list[Any]:
    """Every `wanted` in `value`, in order. `in_objects` also looks at attributes and in sets."""
    found: list[Any] = []
    _collect((value,), wanted, in_objects, found, MAX_DEPTH)
    return found


def _collect(items: Any, wanted: type, in_objects: bool, found: list[Any], depth: int) -> None:
    for item in items:
        if (kind := type(item)) in ATOMS:
            continue
        if isinstance(item, wanted):
            found.append(item)
            continue
        if not depth:
            continue
        if isinstance(item, (tuple, list)):
            _collect(item, wanted, in_objects, found, depth - 1)
        elif isinstance(item, Mapping):
            _collect(item.values(), wanted, in_objects, found, depth - 1)
        elif hasattr(kind, "__dataclass_fields__"):
            values = [getattr(item, field.name, None) for field in dataclasses.fields(item)]
            _collect(values, wanted, in_objects, found, depth - 1)
        if in_objects and kind not in (tuple, list, dict):
            more: list[Any] = []
            _collect(_held_by(item), wanted, True, more, depth // 2)
            if more:
                # A container's attributes may only hold its items again.
                known = set(map(id, found))
                found += [one for one in more if id(one) not in known]


def _held_by(item: Any) -> list[Any]:
    """Return what an object holds in its attributes and its slots, or as a set does."""
    if isinstance(item, _CODE) or hasattr(type(item), "forward"):
        return []
    held = [*item] if isinstance(item, (set, frozenset, deque, ValuesView)) else []
    held += [slot_value(slot, item) for slot in slots_of(type(item))]
    with suppress(AttributeError):
        held += object.__getattribute__(item, "__dict__").values()
    return held


def slots_of(kind: type) -> list[Any]:
    members = (vars(base).values() for base in kind.__mro__ if "__slots__" in vars(base))
    return [slot for slot in chain(*members) if isinstance(slot, MemberDescriptorType)]


def slot_value(slot: Any, owner: Any) -> Any:
    """Return what a slot or a cell holds, or `EMPTY`."""
    try:
        return slot.__get__(owner)
    except (AttributeError, ValueError):
        return EMPTY


def leaves(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield what tuples, lists and mappings hold in the end, each with the keys that lead to it."""
    if len(path) < MAX_DEPTH and isinstance(value, (tuple, list, Mapping)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            if type(item) not in ATOMS:
                yield from leaves(item, (*path, key))
    else:
        yield path, value


def shapes_in(value: Any, tensor_type: type) -> tuple[Shape, ...]:
    return tuple([tuple(tensor.shape) for tensor in find(value, tensor_type)])


def replace(value: Any, change: Callable[[Any], Any], depth: int = MAX_DEPTH) -> Any:
    """`value` with `change` applied to its leaves. Only containers that change are copied."""
    if depth and isinstance(value, (tuple, list)):
        items = [replace(item, change, depth - 1) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return getattr(value, "_make", type(value))(items)
    if depth and isinstance(value, Mapping):
        entries = {key: replace(item, change, depth - 1) for key, item in value.items()}
        if all(entries[key] is item for key, item in value.items()):
            return value
        if not isinstance(value, MutableMapping):
            return entries
        changed = copy.copy(value)
        for key, item in entries.items():
            changed[key] = item
        return changed
    return change(value)
