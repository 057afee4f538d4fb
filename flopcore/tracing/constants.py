"""Stand-ins that no input went into, and that can so compute their values when they are needed.

A large mask or table is a stand-in during a count, which keeps long sequences cheap. But the model
may cache it where no count can undo that, as in an `lru_cache`, and its next real call must find
the true values there. So each keeps the steps that would make it.
"""

from __future__ import annotations

import gc
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

from flopcore.trace.nested import find, replace

# While a count runs, a constant is computed only if no step of it gives more elements than this.
COMPUTED_ELEMENTS = 2**26
_clock = count()
_CachedFunction: Any = type(lru_cache(abs))


class _Step(NamedTuple):
    time: int
    function: Callable[..., Any]
    # The arguments and the keyword arguments, with a `Constant` for each stand-in.
    arguments: tuple[Sequence[Any], Mapping[str, Any]]
    results: Sequence[Constant]
    elements: int


class _Memory:
    """What a constant shares with its views."""

    def __init__(self) -> None:
        # The step that made it, and those that have viewed it or written to it since.
        self.steps: list[_Step] = []
        self.computable = True
        self.values: dict[Constant, Any] = {}
        self.shortcuts: dict[Constant, Any] = {}


class Constant:
    """The way to compute one stand-in's values."""

    def __init__(self, shares_with: Constant | None = None) -> None:
        self._memory: _Memory = shares_with._memory if shares_with else _Memory()

    @property
    def computable(self) -> bool:
        return self._memory.computable

    @property
    def shortcut(self) -> Any:
        """An adapter's quicker way to its values, until its memory is next written to."""
        return self._memory.shortcuts.get(self)

    @shortcut.setter
    def shortcut(self, way: Any) -> None:
        self._memory.shortcuts[self] = way

    def abandon(self) -> None:
        """Note that an activation was written into it, and so into all its views."""
        self._memory.computable = False

    def elements(self) -> int:
        """Return the size of the largest tensor that computing it takes."""
        return max(step.elements for step in self._steps())

    def compute(self, tensor_type: type) -> Any:
        """Return its values as they would be now, in a tensor of their own."""
        return self._replay(tensor_type)[self]

    def value(self, tensor_type: type) -> Any:
        """Return its final values, once the count is over. Its views share their memory."""
        memory = self._memory
        if self not in memory.values:
            memory.values = self._replay(tensor_type)
        return memory.values[self]

    def _steps(self) -> list[_Step]:
        """Return the steps that it depends on, in the order in which they ran."""
        steps: dict[int, _Step] = {}
        pending = [(self._memory, next(_clock))]
        while pending:
            memory, before = pending.pop()
            for step in memory.steps:
                if step.time < before and step.time not in steps:
                    steps[step.time] = step
                    pending += [(one._memory, step.time) for one in find(step.arguments, Constant)]
        return [steps[time] for time in sorted(steps)]

    def _replay(self, tensor_type: type) -> dict[Constant, Any]:
        steps, values = self._steps(), dict[Constant, Any]()
        last_use = {one: step for step in steps for one in find(step.arguments, Constant)}
        for step in steps:
            args, kwargs = replace(
                step.arguments, lambda leaf: values[leaf] if type(leaf) is Constant else leaf
            )
            results = find(step.function(*args, **kwargs), tensor_type)
            values.update(zip(step.results, results, strict=False))
            for one in find(step.arguments, Constant):
                if last_use[one] is step and one._memory is not self._memory:
                    values.pop(one, None)
            del args, kwargs, results
        return {one: value for one, value in values.items() if one._memory is self._memory}


def add_step(
    function: Callable[..., Any],
    arguments: tuple[Sequence[Any], Mapping[str, Any]],
    results: Sequence[Constant],
    elements: int,
    written: Sequence[Constant] = (),
) -> None:
    """Note a call that gives `results`, and that writes to the constants in `written`."""
    step = _Step(next(_clock), function, arguments, results, elements)
    for memory in {one._memory for one in (*results, *written)}:
        memory.steps.append(step)
    for constant in written:
        constant._memory.shortcuts.clear()


def drop_from_caches(tensors: Sequence[Any]) -> None:
    """Empty each `lru_cache` that holds one of these, which is cheaper than computing it."""
    holders = list(tensors)
    # The cache itself, or its dict, or a tuple in that.
    for _ in range(3 if holders else 0):
        holders = [
            it for it in gc.get_referrers(*holders) if type(it) in (tuple, dict, _CachedFunction)
        ]
        for cache in holders:
            if type(cache) is _CachedFunction:
                cache.cache_clear()
