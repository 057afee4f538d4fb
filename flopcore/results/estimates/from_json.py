"""Reads an estimate's JSON form, and checks it."""

from __future__ import annotations

import math
from dataclasses import fields
from typing import Any

from flopcore.results.estimates.data import KindEstimate, LayerEstimate, Memory, Peak
from flopcore.results.estimates.estimate import Estimate
from flopcore.results.estimates.hardware import Hardware
from flopcore.results.from_json import (
    DamagedData,
    expect,
    list_of,
    optional,
    read_bool,
    read_generation,
    read_int,
    read_key,
    read_report,
    read_text,
)
from flopcore.trace.errors import InputError


def read_estimate(data: Any) -> Estimate:
    text = optional(read_text)
    setup = {"optimizer": text, "autocast": text, "shards": read_int, "kv_dtype": text}
    estimate = Estimate(
        report=read_key(data, "report", _read_count),
        memory=read_key(data, "memory", _read_memory),
        layers=read_key(data, "layers", list_of(_read_layer)),
        roofline_seconds=read_key(data, "roofline_seconds", _read_number),
        fits=read_key(data, "fits", optional(read_bool)),
        max_batch=read_key(data, "max_batch", optional(read_int)),
        _hardware=read_key(data, "hardware", optional(_read_hardware)),
        _setup={key: read_key(data, key, it) for key, it in setup.items()},
        _peak=read_key(data, "peak", _read_peak),
        _kinds=read_key(data, "kinds", list_of(_read_kind)) if "kinds" in data else (),
        _notes=list(read_key(data, "notes", list_of(read_text))),
        _dtypes=read_key(data, "dtypes", list_of(read_text)),
        first_token_seconds=read_key(data, "first_token_seconds", _read_number),
        tokens_per_second=read_key(data, "tokens_per_second", _read_number),
    )
    names = [layer.name for layer in estimate._count.layers]
    if names != [layer.name for layer in estimate.layers]:
        raise DamagedData("its layers are not those of its report")
    if max(estimate._peak.curve, default=None) != estimate.memory.peak:
        raise DamagedData("its curve of memory does not reach its peak")
    return estimate


def _read_count(data: Any) -> Any:
    is_generation = read_key(data, "kind", read_text) == "generation"
    return read_generation(data) if is_generation else read_report(data)


def _read_memory(data: Any) -> Memory:
    return Memory(*(read_key(data, field.name, read_int) for field in fields(Memory)))


def _read_layer(data: Any) -> LayerEstimate:
    return LayerEstimate(
        name=read_key(data, "name", read_text),
        type=read_key(data, "type", read_text),
        activations=read_key(data, "activations", read_int),
        bytes_moved=read_key(data, "bytes_moved", read_int),
        flops=read_key(data, "flops", read_int),
        seconds=read_key(data, "seconds", _read_number),
        bound=read_key(data, "bound", optional(read_text)),
    )


def _read_kind(data: Any) -> KindEstimate:
    return KindEstimate(
        kind=read_key(data, "kind", read_text),
        macs=read_key(data, "macs", read_int),
        bytes_moved=read_key(data, "bytes_moved", read_int),
        seconds=read_key(data, "seconds", _read_number),
    )


def _read_peak(data: Any) -> Peak:
    return Peak(
        layer=read_key(data, "layer", read_text),
        backward=read_key(data, "backward", read_bool),
        holders=read_key(data, "holders", list_of(_read_holder)),
        curve=read_key(data, "curve", list_of(read_int)),
        turn=read_key(data, "turn", optional(read_int)),
    )


def _read_holder(data: Any) -> tuple[str, int]:
    expect(isinstance(data, list) and len(data) == 2, "a layer and its bytes", data)
    return read_text(data[0]), read_int(data[1])


def _read_hardware(data: Any) -> Hardware:
    given = {key: read_key(data, key, lambda it: it) for key in ("flops", "bandwidth", "memory")}
    try:
        return Hardware(**given, _name=read_key(data, "name", read_text))
    except InputError as error:
        raise DamagedData(str(error).rstrip(".")) from None


def _read_number(value: Any) -> Any:
    """Returns it in the type that it was saved in, so that 0 is not saved again as 0.0."""
    is_number = type(value) in (int, float) and 0 <= value < 1e300 and math.isfinite(value)
    expect(value is None or is_number, "a number", value)
    return value
