"""Reads results from their JSON form, and checks every value on the way."""

from __future__ import annotations

from collections.abc import Callable
from reprlib import repr as brief
from typing import Any, TypeVar

from flopcore.results.data import Layer
from flopcore.results.generation import Generation
from flopcore.results.report import Report
from flopcore.results.to_json import BACKWARD, LAYER_BACKWARD, LAYER_FIGURES, SWITCHES, TOTALS
from flopcore.results.tree import build_tree
from flopcore.trace.cost import Cost
from flopcore.trace.tensors import Shape

# Far above any real count, and low enough to divide as a float.
_LARGEST = 2**512

T = TypeVar("T")
Reader = Callable[[Any], T]


class DamagedData(Exception):
    """The data is not what flopcore writes. The message says where the fault is."""


def read_report(data: Any) -> Report:
    report = Report(
        **{name: read_key(data, name, read_int) for name in TOTALS},
        **{name: read_key(data, name, optional(read_int)) for name in BACKWARD},
        layers=read_key(data, "layers", list_of(_read_layer)),
        by_op=read_key(data, "by_op", _map_of(_read_cost)),
        uncounted=read_key(data, "uncounted", _map_of(lambda paths: list(_read_texts(paths)))),
        mode=read_key(data, "mode", read_text),
        _model=read_key(data, "model", read_text),
        _framework=read_key(data, "framework", read_text),
        _versions=read_key(data, "versions", _map_of(read_text)),
        _inputs=read_key(data, "inputs", list_of(_read_input)),
        _ignored=read_key(data, "ignored", _read_texts),
        _skip_zeros=read_key(data, "skip_zeros", read_bool),
        **{f"_{name}": read_key(data, name, read_bool) for name in SWITCHES if name in data},
        _prices=read_key(data, "under", _map_of(read_int)),
        notes=list(read_key(data, "notes", _read_texts)) if "notes" in data else [],
        _active_params=read_key(data, "active_params", read_int)
        if "active_params" in data
        else None,
    )
    _check_tree(report.layers)
    _check_totals(report)
    if report.active_params > report.params:
        raise DamagedData("active_params is more than params")
    if read_key(data, "complete", read_bool) != report.complete:
        raise DamagedData("complete disagrees with uncounted")
    return report


def read_generation(data: Any) -> Generation:
    numbers = "kv_cache_bytes", "active_params", "prompt", "new_tokens", "batch"
    return Generation(
        *(read_key(data, name, read_report) for name in ("prefill", "decode")),
        *(read_key(data, name, read_int) for name in numbers),
    )


def _read_layer(data: Any) -> Layer:
    return Layer(
        read_key(data, "name", read_text),
        read_key(data, "type", read_text),
        read_key(data, "input_shapes", list_of(_read_shape)),
        read_key(data, "output_shapes", list_of(_read_shape)),
        **{name: read_key(data, name, read_int) for name in LAYER_FIGURES},
        **{name: read_key(data, name, optional(read_int)) for name in LAYER_BACKWARD},
        _parent=read_key(data, "parent", optional(read_text)),
        _aliases=read_key(data, "aliases", _read_texts),
        _attention=read_key(data, "attention", read_bool),
        _step=read_key(data, "step", read_int),
        _tie_shift=read_key(data, "tie_shift", _read_signed) if "tie_shift" in data else 0,
        _summary=(
            read_key(data, "traits", _map_of(read_text)),
            dict(read_key(data, "contractions", list_of(_read_pair))),
        ),
    )


def _read_cost(data: Any) -> Cost:
    return Cost(read_key(data, "macs", read_int), read_key(data, "flops", read_int))


def _read_input(data: Any) -> tuple[str, Shape, str]:
    return (
        read_key(data, "name", read_text),
        read_key(data, "shape", _read_shape),
        read_key(data, "dtype", read_text),
    )


def _read_shape(data: Any) -> Shape:
    # A graph may give -1 for a size that is known only when it runs.
    return list_of(lambda size: -1 if size == -1 else read_int(size))(data)


def _read_signed(data: Any) -> int:
    return -read_int(-data) if type(data) is int and data < 0 else read_int(data)


def _read_pair(data: Any) -> tuple[int, int]:
    pair = list_of(read_int)(data)
    expect(len(pair) == 2 and all(pair), "two numbers above zero", data)
    return pair[0], pair[1]


def _check_tree(layers: tuple[Layer, ...]) -> None:
    names = {layer.name for layer in layers}
    if not (
        layers
        and (layers[0].name, layers[0]._parent) == ("", None)
        and all(layer._parent in names for layer in layers[1:])
        and sum(1 for _ in build_tree(layers).walk()) == len(layers)
    ):
        raise DamagedData("its layers do not form a tree")


def _check_totals(report: Report) -> None:
    for name in ("macs", "flops", "params", *BACKWARD):
        total = getattr(report, name)
        own = sum(getattr(layer, f"own_{name}") or 0 for layer in report.layers)
        if own != (total or 0) or getattr(report.layers[0], name) != total:
            raise DamagedData(f"{name} is {total}, which is not what its layers add up to")
    shifted = [layer.own_params + layer._tie_shift for layer in report.layers]
    if min(shifted) < 0 or sum(shifted) != report.params:
        raise DamagedData("its layers' tie_shift does not add up")


def read_key(data: Any, key: str, read: Reader[T]) -> Any:
    """Returns `data[key]`, checked and converted by `read`."""
    expect(isinstance(data, dict), "an object", data)
    if key not in data:
        raise DamagedData(f"{key} is missing")
    try:
        return read(data[key])
    except DamagedData as fault:
        raise DamagedData(f"in {key}, {fault}") from None


def read_int(value: Any) -> int:
    expect(type(value) is int and 0 <= value < _LARGEST, "a whole number", value)
    return int(value)


def read_text(value: Any) -> str:
    expect(isinstance(value, str), "text", value)
    return str(value)


def list_of(read: Reader[T]) -> Reader[tuple[T, ...]]:
    def read_all(values: Any) -> tuple[T, ...]:
        expect(isinstance(values, list), "a list", values)
        return tuple(map(read, values))

    return read_all


_read_texts = list_of(read_text)


def read_bool(value: Any) -> bool:
    expect(isinstance(value, bool), "true or false", value)
    return bool(value)


def optional(read: Reader[T]) -> Reader[T | None]:
    return lambda value: None if value is None else read(value)


def _map_of(read: Reader[T]) -> Reader[dict[str, T]]:
    def read_all(values: Any) -> dict[str, T]:
        expect(isinstance(values, dict), "an object", values)
        return {key: read(value) for key, value in values.items()}

    return read_all


def expect(holds: bool, what: str, value: Any) -> None:
    if not holds:
        raise DamagedData(f"{brief(value)} should be {what}")
