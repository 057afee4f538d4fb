"""Writes a report's JSON form. Version 1 is frozen: keys may be added, never changed."""

from __future__ import annotations

from typing import Any

from flopcore.results.data import Layer, ReportData

FORMAT_VERSION = 1
TOTALS = ("macs", "flops", "params", "trainable_params", "param_bytes")
# These are saved only if they are on.
SWITCHES = "skip_masked", "serving"
BACKWARD = ("backward_macs", "backward_flops")
LAYER_FIGURES = ("calls", "params", "macs", "flops", "own_params", "own_macs", "own_flops")
LAYER_BACKWARD = (*BACKWARD, "own_backward_macs", "own_backward_flops")


def header(kind: str) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "kind": kind}


def report_json(report: ReportData) -> dict[str, Any]:
    return {
        **header("report"),
        "model": report._model,
        "framework": report._framework,
        **{name: getattr(report, name) for name in TOTALS + BACKWARD},
        **({} if report._active_params is None else {"active_params": report.active_params}),
        "complete": report.complete,
        "uncounted": {operator: list(paths) for operator, paths in report.uncounted.items()},
        "mode": report.mode,
        "ignored": list(report._ignored),
        "skip_zeros": report._skip_zeros,
        **{name: True for name in SWITCHES if getattr(report, f"_{name}")},
        **({"notes": list(report.notes)} if report.notes else {}),
        "inputs": [
            {"name": name, "shape": list(shape), "dtype": dtype}
            for name, shape, dtype in report._inputs
        ],
        "versions": {name: str(version) for name, version in report._versions.items()},
        "by_op": {
            kind: {"macs": cost.macs, "flops": cost.flops} for kind, cost in report.by_op.items()
        },
        "under": dict(report._prices),
        "layers": [_layer_json(layer) for layer in report.layers],
    }


def _layer_json(layer: Layer) -> dict[str, Any]:
    return {
        "name": layer.name,
        "type": layer.type,
        "parent": layer._parent,
        "aliases": list(layer._aliases),
        "input_shapes": [list(shape) for shape in layer.input_shapes],
        "output_shapes": [list(shape) for shape in layer.output_shapes],
        **{name: getattr(layer, name) for name in LAYER_FIGURES + LAYER_BACKWARD},
        "step": layer._step,
        "attention": layer._attention,
        "traits": dict(layer._traits),
        "contractions": [[macs, times] for macs, times in layer._contractions.items()],
        **({"tie_shift": layer._tie_shift} if layer._tie_shift else {}),
    }
