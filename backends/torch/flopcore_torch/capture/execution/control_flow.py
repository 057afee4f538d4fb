"""Higher-order operators, run as the plain Python that they stand for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch


def _cond(condition: Any, if_true: Any, if_false: Any, operands: Sequence[Any]) -> Any:
    return (if_true if condition else if_false)(*operands)


def _while_loop(condition: Any, body: Any, carried: Sequence[Any], fixed: Sequence[Any]) -> Any:
    while condition(*carried, *fixed):
        carried = body(*carried, *fixed)
    return tuple(carried)


def _map(body: Any, mapped: Sequence[Any], fixed: Sequence[Any]) -> Any:
    rows = [body(*row, *fixed) for row in zip(*mapped, strict=True)]
    return tuple(map(torch.stack, zip(*rows, strict=True)))


def _scan(
    body: Any, carried: Sequence[Any], scanned: Sequence[Any], fixed: Sequence[Any], **_: Any
) -> Any:
    rows, kept = [], len(carried)
    if not len(scanned[0]):
        # PyTorch too makes one trip, to learn the results' shapes.
        blank = [one.new_zeros(1, *one.shape[1:]) for one in scanned]
        results = _scan(body, carried, blank, fixed)[kept:]
        return *carried, *(None if one is None else one[:0] for one in results)
    for row in zip(*scanned, strict=True):
        results = body(*carried, *row, *fixed)
        carried = results[:kept]
        rows.append(results[kept:])
    columns = zip(*rows, strict=True)
    return *carried, *(None if one[0] is None else torch.stack(one) for one in columns)


def _with_grad(enabled: bool, body: Any, *args: Any) -> Any:
    with torch.set_grad_enabled(enabled):
        return body(*args)


def _with_autocast(
    device: str, dtype: Any, enabled: bool, cached: Any, body: Any, *args: Any
) -> Any:
    with torch.autocast(device, dtype, enabled, cached):
        return body(*args)


PLAIN_FORMS: dict[str, Callable[..., Any]] = {
    "higher_order::cond": _cond,
    "higher_order::while_loop": _while_loop,
    "higher_order::map_impl": _map,
    "higher_order::scan": _scan,
    "higher_order::wrap_with_set_grad_enabled": _with_grad,
    "higher_order::wrap_with_autocast": _with_autocast,
}
