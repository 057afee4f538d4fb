"""What is known about a value without running the graph."""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction
from math import prod
from typing import Any

import numpy as np

from flopcore.formulas.operation import Operand, Pair
from flopcore.graph.stored import Result, Sizes
from flopcore.trace.tensors import Shape, is_inexact

# An operator in the core's terms: a name from `folding` or `lists`, and then its arguments.
Neutral = tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor. A list of tensors is a Python list of these."""

    shape: Sizes | None = None
    dtype: str = ""
    # A NumPy array. One that holds sizes may have None among them.
    data: Any = None
    # Whether it needs a gradient.
    gradient: bool = False
    # The share of its elements that count, if zeros are skipped.
    density: Fraction | int = 1
    # The value whose storage it shares.
    view_of: Value | None = None
    # Where no recorded operator made it, the values that its gradient goes back to.
    sources: tuple[Value, ...] = ()
    # For a number that is not known, how it follows from others. This finds a loop's counter.
    formula: Neutral | None = None

    @property
    def sized(self) -> bool:
        return self.shape is not None and None not in self.shape

    @property
    def size(self) -> int:
        return prod(self.shape or ())

    @property
    def inexact(self) -> bool:
        return is_inexact(self.dtype)

    @property
    def number(self) -> Any:
        """Its only element, or None if that is not known."""
        return self.data.item() if self.data is not None and self.data.size == 1 else None


def declared(result: Result) -> Any:
    if result.items is not None:
        return [declared(item) for item in result.items]
    return Value(result.shape, result.dtype)


def tensors_in(values: Any) -> list[Value]:
    found: list[Value] = []
    for value in values if isinstance(values, list) else (values,):
        if value is not None:
            found += tensors_in(value) if isinstance(value, list) else (value,)
    return found


def shapes_in(values: Any) -> tuple[Shape, ...]:
    return tuple(one.shape or () for one in tensors_in(values) if one.sized)


def needing_gradients(values: Any) -> list[Value]:
    return [tensor for tensor in tensors_in(values) if tensor.gradient]


def detached(value: Any) -> Any:
    """Returns an operand as a view of itself that needs no gradient."""
    if isinstance(value, list):
        return list(map(detached, value))
    needs_one = value is not None and value.gradient
    return replace(value, gradient=False, view_of=value, sources=()) if needs_one else value


def factors(left: Value, right: Value) -> Pair:
    return Operand(left.gradient, left.density), Operand(right.gradient, right.density)


def made_from(parts: list[Value], shape: Sizes | None, data: Any = None) -> Value:
    """Returns a value whose gradient goes back to `parts`."""
    sources = tuple(needing_gradients(parts))
    return Value(shape, parts[0].dtype, data, bool(sources), sources=sources)


def rounded_up(scales: Value) -> Value:
    """Returns scales at their next float: a float32 0.7 is a little less, but 30 times it is 21."""
    if (data := scales.data) is None or not scales.inexact:
        return scales
    return replace(scales, data=np.where(data * 256 % 1, np.nextafter(data, data + 1), data))


def either(one: Any, other: Any) -> Any:
    """Returns what is known of a value that may be either of two."""
    if one is other:
        return one
    if not (isinstance(one, Value) and isinstance(other, Value)):
        return Value()
    shape = None
    if one.shape is not None and other.shape is not None and len(one.shape) == len(other.shape):
        shape = tuple(a if a == b else None for a, b in zip(one.shape, other.shape, strict=True))
    return made_from([one, other], shape)


def knowledge(values: list[Any]) -> list[Any]:
    """Returns what `either` can lose of these values."""
    return [(tensor.shape, tensor.data is None) for tensor in tensors_in(values)]
