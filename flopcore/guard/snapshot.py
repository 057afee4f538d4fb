"""Putting back every Python object that a model can reach.

The walk follows containers, attributes and slots to any depth, and the objects that bound methods
and partial functions carry. It stops at functions, whose closures have a guard of their own, and at
what belongs to the process: modules, and the standard library's locks, queues, files and loggers.
"""

from __future__ import annotations

import random
import sys
import threading
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache, partial
from itertools import chain, filterfalse
from operator import attrgetter
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

from flopcore.guard.arrays import keep_arrays
from flopcore.guard.copies import SEQUENCES, Copies, keep_slots
from flopcore.guard.undo import Undo
from flopcore.trace.nested import ATOMS, replace, slots_of

_CONTAINERS = frozenset({dict, OrderedDict, list, set})
# The parts of the standard library whose objects are plain data, or bases of the user's classes.
_DATA_MODULES = frozenset({
    "__main__", "abc", "argparse", "array", "builtins", "collections", "contextlib", "functools",
    "types", "typing", "weakref", "_weakrefset",
})  # fmt: skip
_flat = chain.from_iterable


class Kinds(NamedTuple):
    """A framework's tensors and layers."""

    tensor_type: type
    layer_type: type


class Snapshot:
    """Shallow copies of containers and attributes, which `undo` puts back in place.

    The tensors, layers and functions met on the way are listed. A tensor's values are the
    adapter's to keep. So are an array's, if `copy_arrays` is None.
    """

    def __init__(self, kinds: Kinds, undo: Undo, copy_arrays: bool | None) -> None:
        self.tensors: list[Any] = []
        self.layers: list[Any] = []
        self.functions: list[FunctionType] = []
        # The ids of those tensors.
        self.held: set[int] = set()
        # The ids of what has been kept. Add one to leave that object out.
        self.seen: set[int] = set()
        self._kinds = kinds
        self._undo = undo
        self._copy_arrays = copy_arrays
        self._copies: list[Copies] = []

    def keep(self, values: Iterable[Any]) -> None:
        """Remember these values, and all that they reach and that is not yet remembered."""
        copies, pending = Copies(), _Pending()
        pending.add(list(values))
        while pending:
            groups, pending = pending, _Pending()
            for kind in filterfalse(ATOMS.__contains__, groups):
                self._keep_all(kind, groups[kind], copies, pending)
        copies.take()
        self._copies.append(copies)
        self._undo.add(copies.restore)
        if copies.arrays and self._copy_arrays is not None:
            keep_arrays(copies.arrays, self._undo, self._copy_arrays)

    def of_others(self, values: Iterable[Any], undo: Undo) -> Snapshot:
        """Return a snapshot of what these values reach and this one lacks, without its arrays."""
        other = Snapshot(self._kinds, undo, None)
        other.seen = self.seen.copy()
        other.keep(values)
        return other

    def substitute(self, twins: Mapping[int, Any]) -> None:
        """Put each twin in the place of the tensor with that id, in all that was remembered."""

        def swapped(value: Any) -> Any:
            if type(value) is tuple and not ATOMS.issuperset(map(type, value)):
                return replace(value, swapped)
            return twins.get(id(value), value)

        kinds = {tuple, *map(type, self.tensors)}
        for copies in self._copies:
            dicts = *copies.attributes, *copies.dicts, *copies.ordered, *copies.mappings
            places = [(entries, entries.items()) for entries in dicts]
            places += [(items, enumerate(items)) for items in copies.lists if type(items) is list]
            for container, items in places:
                for key, value in [it for it in items if type(it[1]) in kinds]:
                    if (twin := swapped(value)) is not value:
                        container[key] = twin

    def _keep_all(self, kind: Any, values: list[Any], copies: Copies, pending: _Pending) -> None:
        """Remember values of one type, and add what they lead to to `pending`."""
        if kind is tuple:
            pending.add(list(_flat(values)))
            return
        if kind in _CONTAINERS:
            full = list(filter(None, values))
            copies.empty += filterfalse(None, values) if full else values
            values = full
        if not (values := self._unseen(values)):
            return
        if kind is dict or kind is OrderedDict:
            (copies.dicts if kind is dict else copies.ordered).extend(values)
            pending.add(list(_flat(map(dict.values, values))))
        elif kind is list:
            copies.lists += values
            pending.add(list(_flat(values)))
        elif kind is FunctionType:
            self.functions += values
        else:
            self._keep_objects(_plan(kind, self._kinds), values, copies, pending)

    def _keep_objects(
        self, plan: _Plan, values: list[Any], copies: Copies, pending: _Pending
    ) -> None:
        if plan.is_tensor:
            self.tensors += values
            self.held.update(map(id, values))
        elif plan.is_layer:
            self.layers += values
        if plan.attributes_of:
            copies.objects += values
            attributes = list(map(plan.attributes_of, values))
            if attributes[0] and set(map(type, attributes)) == {dict}:
                pending.add_rows(copies.keep_attributes(attributes))
            else:
                pending.add(attributes)
        found: list[Any] = []
        for keep in plan.steps:
            for value in values:
                found += keep(value, copies) or ()
        for base in plan.classes:
            if base not in copies.classes:
                members = copies.classes[base] = dict(vars(base))
                found += [value for name, value in members.items() if name[:2] != "__"]
        pending.add(found)

    def _unseen(self, values: list[Any]) -> list[Any]:
        """Return, once each, the values that are not yet remembered, and mark them as seen."""
        ids = set(map(id, values))
        if ids <= self.seen:
            return []
        if len(ids) < len(values) or not ids.isdisjoint(self.seen):
            values = list({id(it): it for it in values if id(it) not in self.seen}.values())
        self.seen |= ids
        return values


class _Pending(defaultdict[Any, list[Any]]):
    """Values by their type. A model has thousands, but of few types, each dealt with in bulk."""

    def __init__(self) -> None:
        super().__init__(list)

    def add(self, values: list[Any]) -> None:
        types = list(map(type, values))
        if values and types.count(types[0]) == len(types):
            self[types[0]] += values
        else:
            # `self[type(value)].append(value)` for each value, without a loop in Python.
            deque(map(list.append, map(self.__getitem__, types), values), 0)

    def add_rows(self, rows: list[dict[str, Any]]) -> None:
        """Add the attributes of objects of one class, whose types mostly agree column by column."""
        values = list(_flat(map(dict.values, rows)))
        types, width = list(map(type, values)), len(rows[0])
        if types == types[:width] * len(rows):
            for at, kind in enumerate(types[:width]):
                if kind not in ATOMS:
                    self[kind] += values[at::width]
        else:
            self.add(values)


# Remembers one side of an object, and returns the values that it leads to.
_Step = Callable[[Any, Copies], Iterable[Any] | None]


class _Plan(NamedTuple):
    """What there is to remember about the objects of one type."""

    steps: Collection[_Step] = ()
    attributes_of: Callable[[Any], Any] | None = None
    is_tensor: bool = False
    is_layer: bool = False
    classes: Collection[type] = ()


@lru_cache(maxsize=4096)
def _plan(kind: type, kinds: Kinds) -> _Plan:
    is_tensor, is_layer = issubclass(kind, kinds.tensor_type), issubclass(kind, kinds.layer_type)
    if not (is_tensor or is_layer):
        if step := _special_step(kind):
            return _Plan([step])
        if _belongs_to_the_process(kind):
            return _Plan()
    steps: list[_Step] = []
    if issubclass(kind, dict):
        steps.append(_keep_entries)
    elif issubclass(kind, SEQUENCES):
        steps.append(_keep_items)
    elif issubclass(kind, (tuple, frozenset)):
        steps.append(lambda value, _: value)
    if slots := slots_of(kind):
        steps.append(partial(keep_slots, slots))
    classes = _own_classes(kind, kinds.layer_type) if is_layer else []
    # A proxy's own `__getattribute__` could run any code.
    is_proxy = isinstance(kind.__getattribute__, FunctionType)
    attributes_of = _own_attributes if is_proxy else attrgetter("__dict__")
    # From Python 3.12 on, a few built-in classes have attributes that they do not show.
    shown = kind.__dictoffset__ and any("__dict__" in vars(base) for base in kind.__mro__)
    return _Plan(steps, attributes_of if shown else None, is_tensor, is_layer, classes)


def _own_attributes(proxy: Any) -> Any:
    return object.__getattribute__(proxy, "__dict__")


def _special_step(kind: type) -> _Step | None:
    names = {base.__name__ for base in kind.__mro__}
    if kind is MethodType or kind is BuiltinMethodType:
        return lambda method, _: [method.__self__]
    if kind is CellType:
        return partial(keep_slots, [vars(CellType)["cell_contents"]])
    if issubclass(kind, weakref.ref):
        return lambda reference, _: [reference()]
    if kind in weakref.ProxyTypes:
        return _behind_proxy
    if issubclass(kind, partial):
        return lambda function, _: [function.func, function.args, function.keywords]
    if issubclass(kind, threading.local):
        return lambda local, _: [vars(local)]
    if "ndarray" in names:
        return _keep_array
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return lambda it, copies: copies.steps.append(partial(it.setstate, it.getstate()))
    if "BitGenerator" in names:
        return lambda it, copies: copies.steps.append(partial(setattr, it, "state", it.state))
    if "Generator" in names and hasattr(kind, "bit_generator"):
        return lambda generator, _: [generator.bit_generator]
    if names & {"Generator", "RandomState"} and hasattr(kind, "set_state"):
        return lambda it, copies: copies.steps.append(partial(it.set_state, it.get_state()))
    return None


def _behind_proxy(proxy: Any, _: Copies) -> Iterable[Any]:
    try:
        return [proxy.__sizeof__.__self__]
    except (ReferenceError, AttributeError):
        return ()


def _belongs_to_the_process(kind: type) -> bool:
    if issubclass(kind, (type, ModuleType, FunctionType, BaseException)):
        return True
    packages = set(map(package_of, kind.__mro__))
    return "flopcore" in packages or bool(packages & sys.stdlib_module_names - _DATA_MODULES)


def package_of(owner: Any) -> str:
    """Return the top-level package of a class or a function."""
    return str(owner.__module__).partition(".")[0]


def _own_classes(kind: type, layer_type: type) -> list[type]:
    """Return the classes of a layer that are not the framework's, whose attributes it may set."""
    others = {package_of(layer_type), *sys.stdlib_module_names} - {"__main__"}
    return [base for base in kind.__mro__ if package_of(base) not in others]


def _keep_entries(entries: Any, copies: Copies) -> Iterable[Any]:
    copies.mappings.append(entries)
    return dict.values(entries)


def _keep_items(container: Any, copies: Copies) -> Iterable[Any]:
    copies.lists.append(container)
    return container if isinstance(container, (list, set, deque)) else ()


def _keep_array(values: Any, copies: Copies) -> Iterable[Any]:
    copies.arrays.append(values)
    return values.flat if values.dtype == object else ()
