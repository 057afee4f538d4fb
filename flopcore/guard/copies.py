"""Shallow copies of containers, attributes and slots, which can be put back in place."""

from __future__ import annotations

import array
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import chain
from operator import is_
from typing import Any

from flopcore.trace.nested import EMPTY, slot_value

SEQUENCES = list, set, deque, bytearray, array.array
_flat = chain.from_iterable


class Copies:
    """What one walk has found, and how it was. Add to its lists, and then call `take`."""

    def __init__(self) -> None:
        self.empty: list[Any] = []
        self.dicts: list[Any] = []
        self.ordered: list[Any] = []
        # Those of subclasses of `dict` and `OrderedDict`.
        self.mappings: list[Any] = []
        self.lists: list[Any] = []
        self.objects: list[Any] = []
        self.arrays: list[Any] = []
        self.classes: dict[type, dict[str, Any]] = {}
        self.steps: list[Callable[[], object]] = []
        # The objects' own dicts, and their copies.
        self.attributes: list[dict[str, Any]] = []
        self._attributes: list[dict[str, Any]] = []

    def keep_attributes(self, attributes: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Remember the own dicts of some objects, and return the copies."""
        copies = list(map(dict.copy, attributes))
        self.attributes += attributes
        self._attributes += copies
        return copies

    def take(self) -> None:
        self._entries = list(map(dict.copy, self.dicts))
        self._entries += map(dict, map(OrderedDict.items, self.ordered))
        self._entries += map(_copied, self.mappings)
        self._items = list(map(list, self.lists))
        self._types = list(map(type, self.objects))

    def restore(self) -> None:
        """Put it all back. Most counts change nothing, which one pass over each kind can show."""
        for step in self.steps:
            step()
        self._restore_attributes()
        # Copying the list brings them all into the processor's cache at once.
        for container in filter(None, self.empty.copy()):
            container.clear()
        self._restore_dicts()
        if not _same_items(self.lists, self._items):
            for container, items in zip(self.lists, self._items, strict=True):
                if not same_objects(container, items):
                    _restore_items(container, items)
        if list(map(type, self.objects)) != self._types:
            for value, kind in zip(self.objects, self._types, strict=True):
                if type(value) is not kind:
                    object.__setattr__(value, "__class__", kind)
        for kind, members in self.classes.items():
            _restore_class(kind, members)

    def _restore_attributes(self) -> None:
        # To write the values is quicker than to compare them. Names, unlike other keys, can safely
        # be compared by equality, which is quicker too.
        deque(map(dict.update, self.attributes, self._attributes), 0)
        if list(_flat(self.attributes)) != list(_flat(self._attributes)):
            for own, saved in zip(self.attributes, self._attributes, strict=True):
                if list(own) != list(saved):
                    _restore_dict(own, saved)

    def _restore_dicts(self) -> None:
        dicts = [*self.dicts, *self.ordered, *self.mappings]
        keys = [*self.dicts, *self.ordered, *map(_copied, self.mappings)]
        if _same_items(keys, self._entries):
            deque(map(dict.update, dicts, self._entries), 0)
            return
        for entries, current, saved in zip(dicts, keys, self._entries, strict=True):
            if same_objects(current, saved):
                dict.update(entries, saved)
            else:
                _restore_dict(entries, saved)


def keep_slots(slots: list[Any], owner: Any, copies: Copies) -> Iterable[Any]:
    """Remember an object's slots, and return their values."""
    saved = {slot: slot_value(slot, owner) for slot in slots}
    copies.steps.append(partial(_restore_slots, owner, saved))
    return saved.values()


def same_objects(now: Collection[Any], saved: Collection[Any]) -> bool:
    """Return whether two containers yield the very same objects, in the same order."""
    return len(now) == len(saved) and all(map(is_, now, saved))


def _base(entries: Any) -> Any:
    """Return the built-in class of a dict. A subclass's own methods may refuse, or do more."""
    return OrderedDict if isinstance(entries, OrderedDict) else dict


def _copied(entries: Any) -> dict[Any, Any]:
    return dict(_base(entries).items(entries))


def _same_items(now: list[Any], saved: list[Any]) -> bool:
    """Return whether containers yield the very objects that their copies do: for dicts, keys."""
    same_sizes = list(map(len, now)) == list(map(len, saved))
    return same_sizes and all(map(is_, _flat(now), _flat(saved)))


def _restore_dict(entries: Any, saved: dict[Any, Any]) -> None:
    base = _base(entries)
    for key in dict.keys(entries) - saved.keys():
        base.__delitem__(entries, key)
    # It is emptied only if the order changed, as another thread may be running the model.
    if list(base.keys(entries)) != list(saved):
        base.clear(entries)
    for key, value in saved.items():
        base.__setitem__(entries, key, value)


def _restore_items(container: Any, items: list[Any]) -> None:
    base: Any = next(base for base in SEQUENCES if isinstance(container, base))
    if base is array.array:
        del container[:]
    else:
        base.clear(container)
    (base.update if base is set else base.extend)(container, items)


def _restore_slots(owner: Any, saved: dict[Any, Any]) -> None:
    for slot, value in saved.items():
        if slot_value(slot, owner) is not value:
            slot.__delete__(owner) if value is EMPTY else slot.__set__(owner, value)


def _restore_class(kind: type, saved: dict[str, Any]) -> None:
    members = vars(kind)
    if same_objects(members.values(), saved.values()):
        return
    for name in members.keys() - saved.keys():
        type.__delattr__(kind, name)
    for name, value in saved.items():
        if members.get(name, EMPTY) is not value:
            type.__setattr__(kind, name, value)
