"""Undoing what a forward pass does to Python objects and to Python's random state."""

from __future__ import annotations

import random
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import is_
from types import SimpleNamespace
from typing import Any

from flopcore._nested import ATOMS
from flopcore._threads import Shared

# How far below an attribute to look: a cache object, its list, an entry, the entry's dict.
_DEPTH = 6
# Locks, queues, loggers and process groups belong to others, and must not be wound back.
_NOT_THE_MODELS = sys.stdlib_module_names - {"__main__"} | {"torch", "paddle", "numpy", "_pytest"}


class Snapshot:
    """Shallow copies of containers and of objects' attributes, which `restore` puts back in place.

    Tensors met on the way are listed in `tensors`; keeping their values is the adapter's job.
    """

    def __init__(self, tensor_type: type, layer_type: type) -> None:
        self.tensors: list[Any] = []
        self._tensor_type = tensor_type
        self._layer_type = layer_type
        self._seen: set[int] = set()
        self._dicts: list[tuple[dict[Any, Any], dict[Any, Any]]] = []
        self._others: list[tuple[Any, list[Any]]] = []

    def keep_entries(self, entries: dict[Any, Any]) -> None:
        """Remember one dict without looking at its values."""
        self._dicts.append((entries, dict(entries)))

    def keep_items(self, container: Any) -> None:
        """Remember one list, set or deque without looking at its items."""
        self._others.append((container, list(container)))

    def keep(self, values: Iterable[Any], depth: int = _DEPTH) -> None:
        """Remember the contents of these values, other than layers."""
        for value in values:
            kind = type(value)
            if kind in ATOMS or id(value) in self._seen:
                continue
            if kind is tuple:
                self.keep(value, depth)
                continue
            self._seen.add(id(value))
            if isinstance(value, self._tensor_type):
                self.tensors.append(value)
            elif depth and not isinstance(value, (self._layer_type, type)):
                self.keep(self._contents(value), depth - 1)

    def _contents(self, value: Any) -> Iterable[Any]:
        if isinstance(value, tuple):
            return value
        if isinstance(value, (list, set, deque)):
            self.keep_items(value)
            return self._others[-1][1]
        if not isinstance(value, dict):
            package = str(type(value).__module__).partition(".")[0]
            if package in _NOT_THE_MODELS and not isinstance(value, SimpleNamespace):
                return ()
            value = getattr(value, "__dict__", None)
            if not isinstance(value, dict):
                return ()
        self.keep_entries(value)
        return self._dicts[-1][1].values()

    def restore(self) -> None:
        for entries, saved in self._dicts:
            if (entries or saved) and not (
                len(entries) == len(saved)
                and all(map(is_, entries.values(), saved.values()))
                and all(map(is_, entries, saved))
            ):
                _restore_dict(entries, saved)
        for container, items in self._others:
            if len(container) != len(items) or (items and not all(map(is_, container, items))):
                container.clear()
                (container.update if isinstance(container, set) else container.extend)(items)


def _restore_dict(entries: dict[Any, Any], saved: dict[Any, Any]) -> None:
    # Not emptied unless the order changed: another thread may be running the model.
    if list(entries) != list(saved):
        for key in entries.keys() - saved.keys():
            del entries[key]
        if list(entries) != list(saved):
            entries.clear()
    if type(entries) is dict:
        entries.update(saved)
        return
    for key, value in saved.items():
        entries[key] = value


@contextmanager
def _kept_random_state() -> Iterator[None]:
    numpy_random = sys.modules.get("numpy.random")
    python_state = random.getstate()
    numpy_state = numpy_random.get_state() if numpy_random else None
    try:
        yield
    finally:
        random.setstate(python_state)
        if numpy_random:
            numpy_random.set_state(numpy_state)


kept_random_state = Shared(_kept_random_state)
