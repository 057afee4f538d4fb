"""Paddle's own shape inference, asked through a program of one operator."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from typing import Any

import paddle

from flopcore.trace.errors import ShapeError
from flopcore_paddle.internals import PROGRAM_OPERATORS, DataType, Place, building
from flopcore_paddle.operators.call import OpCall, each
from flopcore_paddle.spec import PLACE, Spec
from flopcore_paddle.tensors import DTYPE_TYPES, DTYPES, dtype_of

# The insertion point belongs to the process.
_lock = threading.RLock()
_data = PROGRAM_OPERATORS.data
_NARROW = ("float16", "bfloat16")
# How many operands these have. A tensor among the lists of numbers that follow kills the process.
_OPERANDS = {
    **each("all any amax amin logsumexp transpose flip roll slice strided_slice", 1),
    **each("set_value_with_tensor yolo_box", 2),
    "yolo_loss": 4,
}


class Unknown(Exception):
    """The shapes of the results do not follow from those of the operands."""


def infer(function: Callable[..., Any], call: OpCall) -> Any:
    """Return the results as `Spec`s, nested as the operator returns them."""
    if getattr(function, "__self__", None) is not PROGRAM_OPERATORS:
        raise Unknown
    if count := _OPERANDS.get(call.name.rstrip("_")):
        named = {key: _numbers(value) for key, value in call.kwargs.items()}
        args = *call.args[:count], *map(_numbers, call.args[count:])
        call = call._replace(args=args, kwargs=named)
    # Integer tensors may be data, or sizes and axes. They are tried as numbers first, because a
    # number is refused cleanly where data is wanted, but an axis with no value can abort.
    known = [spec for spec in call.inputs if spec.values is not None]
    for numbers in ("all", "scalars", "listed", "") if known else ("",):
        try:
            with _lock, building(paddle.pir.Program()):
                return _Trial(call, numbers).run(function)
        except Unknown:
            continue
        except (ValueError, TypeError, RuntimeError, IndexError, OSError) as error:
            if re.search("/infermeta/|/kernels/funcs/", str(error)) and not known:
                raise ShapeError(_gist(error)) from None
    raise Unknown


def _numbers(setting: Any, listed: bool = False) -> Any:
    """Return a setting with its values in place of each tensor or array."""
    if type(setting) is tuple:
        return tuple([_numbers(item, True) for item in setting])
    if type(setting) is not Spec:
        return setting
    if setting.values is None:
        raise Unknown
    return setting.values[0] if listed or not setting.shape else setting.values


def _gist(error: Exception) -> str:
    text = re.split(r"\[Hint:|\(at /", str(error))[0]
    return " ".join(re.sub(r"^\s*\(\w+\)", "", text).split())


class _Trial:
    """Half precision goes in as float32, since a program refuses dtypes that have no kernel."""

    def __init__(self, call: OpCall, numbers: str) -> None:
        self._call = call
        self._numbers = numbers
        first = next((spec.dtype for spec in call.inputs if spec.inexact), "")
        chosen = any(
            isinstance(value, DTYPE_TYPES) and value in DTYPES.values()
            for value in (*call.args, *call.kwargs.values())
        )
        self._float = first if first in _NARROW and not chosen else "float32"

    def run(self, function: Callable[..., Any]) -> Any:
        args = [self._given(value, False) for value in self._call.args]
        kwargs = {key: self._given(value, False) for key, value in self._call.kwargs.items()}
        return self._result(function(*args, **kwargs), True)

    def _given(self, value: Any, listed: bool) -> Any:
        if type(value) is not Spec:
            if isinstance(value, tuple):
                return [self._given(item, True) for item in value]
            return Place() if value is PLACE else value
        if value.values is not None and self._numbers and (listed or self._numbers != "listed"):
            alone = listed or not value.shape or self._numbers == "scalars"
            return value.values[0] if alone and len(value.values) == 1 else list(value.values)
        dtype = "float32" if value.dtype in _NARROW else value.dtype
        return _data("x", list(value.shape), getattr(DataType, dtype.upper()), Place())

    def _result(self, value: Any, needed: bool) -> Any:
        if isinstance(value, list):
            return [self._result(item, needed) for item in value]
        if isinstance(value, tuple):
            # Later results are often scratch space, whose size only the kernel knows.
            return tuple(self._result(item, needed and not at) for at, item in enumerate(value))
        if value is not None and value.initialized() and min(value.shape, default=0) >= 0:
            dtype = dtype_of(value)
            return Spec(tuple(value.shape), self._float if dtype == "float32" else dtype)
        if needed:
            raise Unknown
        return None
