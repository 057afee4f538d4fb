"""One op's results: by rule, and as the graph declares them where no rule can tell."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from flopcore.graph.folding import with_contents
from flopcore.graph.inputs import Declared
from flopcore.graph.operators import Operators
from flopcore.graph.stored import Op, Result
from flopcore.graph.values import Value, declared, needing_gradients, tensors_in
from flopcore.shapes import NO_ANSWER
from flopcore.trace.errors import InputError, ShapeError


def results_of(op: Op, operands: list[Any], operators: Operators) -> list[Any]:
    shapes = _shapes(op, operands, operators)
    results = [
        _as_described(it.described, operators)
        if it.described and at not in shapes
        else _with_shape(it, shapes.get(at))
        for at, it in enumerate(op.results)
    ]
    if results and op.name in operators.folds:
        with suppress(*NO_ANSWER):
            results = with_contents(results, operators.folds[op.name](op, operands))
    if needing_gradients(operands):
        results = [
            value if result.stop_gradient else _with_gradient(value)
            for result, value in zip(op.results, results, strict=True)
        ]
    if results and isinstance(results[0], Value) and (tensors := tensors_in(operands)):
        if op.name in operators.same_elements:
            results[0] = replace(results[0], density=tensors[0].density)
        if op.overwrites:
            results[0] = replace(results[0], view_of=operands[op.operands.index(op.overwrites)])
        elif op.name in operators.views:
            results[0] = replace(results[0], view_of=tensors[0])
    return results


def _shapes(op: Op, operands: list[Any], operators: Operators) -> Mapping[int, Any]:
    try:
        return operators.shapes(op, operands)
    except ShapeError:
        # A size that is not known fits anything.
        if all(tensor.sized for tensor in tensors_in(operands)):
            raise
    except InputError:
        raise
    except NO_ANSWER:
        pass
    return {}


def _as_described(value: Declared, operators: Operators) -> Value:
    """Returns an unknown operator's result. Fixed sizes may be those of another input."""
    shape = tuple(operators.sizes.get(name, fixed) for fixed, name in value.dimensions())
    trusted = not value.any_rank and (operators.static or any(value.names))
    return Value(shape if trusted else None, value.dtype)


def _with_shape(result: Result, shape: Any) -> Any:
    if isinstance(shape, Value):
        return shape
    if isinstance(shape, list) and result.items is None and not result.dtype:
        return shape if all(isinstance(it, Value) for it in shape) else declared(result)
    if isinstance(shape, list):
        items = result.items or ()
        return [*map(_with_shape, items, shape)] if len(items) == len(shape) else declared(result)
    if shape is None or not all(
        size is None or (type(size) is int and size >= 0) for size in shape
    ):
        return declared(result)
    if (shape, result.shape) == ((), (1,)):
        # Old formats have no scalars.
        return declared(result)
    if result.shape is not None and len(result.shape) == len(shape):
        pairs = zip(shape, result.shape, strict=True)
        shape = tuple(fixed if size is None else size for size, fixed in pairs)
    return Value(shape, result.dtype)


def _with_gradient(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_gradient, value))
    return replace(value, gradient=True) if value.inexact else value
