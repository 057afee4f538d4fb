"""From an operator's live arguments to a `OpCall` that can be hashed, priced and remembered."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from fractions import Fraction
from math import prod
from typing import Any, NamedTuple

import numpy as np
import paddle

from flopcore_paddle.internals import Place
from flopcore_paddle.operators.call import OpCall, specs_in
from flopcore_paddle.spec import PLACE, Span, Spec
from flopcore_paddle.stand_in import StandIn
from flopcore_paddle.tensors import DTYPE_TYPES, dtype_of, lacks_storage

_ATOMS = frozenset({int, float, bool, str, complex, type(None), type(...), *DTYPE_TYPES})
_Tensor, _new = paddle.Tensor, tuple.__new__
_LONGEST_ARRAY = 64


class Reader(NamedTuple):
    """What a run wants to know about tensors."""

    gradients: bool = False
    # Integer vectors up to this length keep their values.
    longest: int = 0
    # Whether a real tensor's contents are out of date, if any can be.
    stale: Callable[[Any], bool] | None = None
    # The share of a tensor's elements that count, if zeros are skipped.
    density: Callable[[Any], Fraction | int] | None = None


class Arguments:
    """One pass over the arguments of a call."""

    __slots__ = ("_reader", "call", "plain", "specs", "tensors", "valueless")

    def __init__(
        self, name: str, args: Iterable[Any], kwargs: dict[str, Any], reader: Reader
    ) -> None:
        self._reader = reader
        self.tensors: list[Any] = []
        self.specs: list[Spec] = []
        self.valueless = False
        # Whether the call says all there is to say about them.
        self.plain = True
        # These come first, so that `tensors` is in the parameters' order however the call is spelt.
        positional = self._all(args)
        named = kwargs and {
            key: it if type(it) in _ATOMS else self._one(it)
            for key, it in kwargs.items()
            if key != "out"
        }
        self.call = _new(OpCall, (name, positional, named, (), ()))

    def key(self, function: Callable[..., Any]) -> Hashable:
        """Return None if the call is not to be remembered. The types are there as 1 equals 1.0."""
        if not self.plain:
            return None
        args, kwargs = self.call.args, self.call.kwargs
        return function, args, tuple(kwargs.items()), tuple(map(type, args))

    def _all(self, values: Iterable[Any]) -> tuple[Any, ...]:
        return tuple([one if type(one) in _ATOMS else self._one(one) for one in values])

    def _one(self, value: Any) -> Any:
        kind = type(value)
        if kind is StandIn:
            self.tensors.append(value)
            self.specs.append(value._spec)
            self.valueless = True
            if self._reader.gradients and not value.stop_gradient:
                return value._spec._replace(gradient=True)
            return value._spec
        if kind is list and _ATOMS.issuperset(map(type, value)):
            return tuple(value)
        if isinstance(value, _Tensor):
            return self._real(value)
        if isinstance(value, (list, tuple, range)):
            return self._all(value)
        if kind is slice:
            return Span(*self._all((value.start, value.stop, value.step)))
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray):
            # Sizes and axes can come as an array, and Paddle's inference aborts without them.
            known = value.dtype.kind in "iu" and value.ndim < 2 and 0 < value.size <= _LONGEST_ARRAY
            values = tuple(value.reshape(-1).tolist()) if known else None
            return Spec(value.shape, value.dtype.name, values=values)
        if isinstance(value, Place) or kind.__name__.endswith("Place"):
            return PLACE
        self.plain = False
        return value

    def _real(self, tensor: Any) -> Spec:
        self.tensors.append(tensor)
        gradients, longest, stale, counted = self._reader
        shape, dtype = tuple(tensor.shape), dtype_of(tensor)
        density: Fraction | int = 1
        values = None
        if tensor.is_sparse():
            density = Fraction(prod(tensor.values().shape), max(prod(shape), 1))
        elif lacks_storage(tensor) or (stale and stale(tensor)):
            # An operator's scratch state has no storage either, but also no shape.
            self.valueless = self.valueless or bool(shape) or dtype != "uint8"
        elif dtype[0] == "i" and len(shape) < 2 and 0 < prod(shape) <= longest:
            values = tuple(tensor.numpy().reshape(-1).tolist())
        elif counted:
            density = counted(tensor)
        spec = _new(Spec, (shape, dtype, gradients and not tensor.stop_gradient, density, values))
        self.specs.append(spec)
        return spec


def outputs_of(result: Any) -> list[Spec]:
    return specs_in(Arguments("", (result,), {}, Reader()).call.args)
