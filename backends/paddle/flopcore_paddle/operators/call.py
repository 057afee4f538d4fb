"""One call of an operator, as shapes, dtypes and attributes. It holds no tensor."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple, TypeVar

from flopcore.shapes import broadcast, channels_first, channels_last
from flopcore.trace.operation import Operation
from flopcore.trace.tensors import Shape
from flopcore_paddle.spec import Spec

_Entry = TypeVar("_Entry")
# No list of sizes or axes is longer.
_MOST_NUMBERS = 2**16


class OpCall(NamedTuple):
    """An operator's arguments, with tensors as `Spec`s and lists as tuples.

    A live call gives the required ones by position, and any keywords in its parameters' order. A
    program gives tensors by position and attributes by name.
    """

    name: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    outputs: Sequence[Spec] = ()
    # For a Python function that is priced whole: the operators that it ran.
    inner: Sequence[OpCall] = ()

    def get(self, index: int, name: str, default: Any = None) -> Any:
        """Returns the argument at a position or under a name."""
        return self.args[index] if index < len(self.args) else self.kwargs.get(name, default)

    def tensor(self, index: int, name: str) -> Spec:
        spec: Spec = self.get(index, name)
        return spec

    def has(self, index: int, name: str) -> bool:
        return self.get(index, name) is not None

    def shape(self, index: int = 0, name: str = "x") -> Shape:
        return tuple(self.get(index, name).shape)

    def shapes(self, index: int = 0, name: str = "x") -> list[Shape]:
        """Returns the shapes in an argument that is a list of tensors."""
        return [tuple(spec.shape) for spec in self.get(index, name)]

    def numbers(self, index: int, name: str) -> list[Any]:
        """Returns a setting that is a number, a tensor or a list of either. None is unknown."""
        return numbers_in(self.get(index, name))

    def integers(self, index: int, name: str) -> list[int]:
        return [int(number) for number in self.numbers(index, name)]

    def integer(self, index: int, name: str) -> int:
        (number,) = self.integers(index, name)
        return number

    @property
    def inputs(self) -> list[Spec]:
        return specs_in((*self.args, *self.kwargs.values()))

    @property
    def output(self) -> Spec:
        return self.outputs[0]

    def broadcast_shape(self, operands: int | None = None) -> Shape:
        """Returns the shape of its operands, or of so many of them, once they are broadcast."""
        return broadcast(*[spec.shape for spec in self.inputs[:operands]])

    @property
    def broadcast_size(self) -> int:
        """How many elements its first two operands have once they are broadcast together."""
        return prod(self.broadcast_shape(2))

    @property
    def inexact(self) -> bool:
        """Whether it is floating-point work, rather than integer bookkeeping."""
        return any(spec.inexact for spec in (*self.outputs[:1], *self.inputs))


# Empty if the call is free, None if it has no price.
Priced = Sequence[Operation] | None
Describer = Callable[[OpCall], Priced]


def specs_in(values: Iterable[Any]) -> list[Spec]:
    found: list[Spec] = []
    for value in values:
        if type(value) is Spec:
            found.append(value)
        elif isinstance(value, (tuple, list)):
            found += specs_in(value)
    return found


def numbers_in(setting: Any) -> list[Any]:
    if setting is None:
        raise LookupError("a setting is missing")
    if type(setting) is not Spec:
        several = isinstance(setting, tuple)
        return [number for part in setting for number in numbers_in(part)] if several else [setting]
    if setting.values is not None:
        return list(setting.values)
    (count,) = setting.shape or (1,)
    return [None] * min(count, _MOST_NUMBERS)


def words(text: str) -> list[str]:
    """Splits a list of names, since long ones read best as text."""
    return text.split()


def each(names: str, entry: _Entry) -> dict[str, _Entry]:
    """Returns a table that has one entry for all the operators in a space-separated list."""
    return dict.fromkeys(names.split(), entry)


def to_channels_first(shape: Shape, data_format: str) -> Shape:
    """Returns the shape of a batch in a layout such as NCHW or NLC, with its channels second."""
    return channels_first(shape) if data_format.endswith("C") and shape[2:] else shape


def from_channels_first(shape: Shape, data_format: str) -> Shape:
    return channels_last(shape) if data_format.endswith("C") else shape
