"""Normalisation of activations and of weights."""

from __future__ import annotations

from typing import Any

from flopcore.formulas.elementwise import Elementwise, variance
from flopcore.formulas.norm import LocalResponseNorm, Norm, rescaling
from flopcore_torch.operators.table import AtenCall, Operations, prices


def _norm(call: AtenCall, family: Any, weight: Any, bias: Any, stored: bool = False) -> Operations:
    return [Norm(family, call.outputs, weight is not None, bias is not None, stored)]


@prices("batch_norm", whole=True)
@prices("native_batch_norm cudnn_batch_norm miopen_batch_norm")
def _batch_norm(
    call: AtenCall, input: Any, weight: Any, bias: Any, running_mean: Any, running_var: Any,
    training: bool, *_: Any, **__: Any,
) -> Operations:  # fmt: skip
    return _norm(call, "batch", weight, bias, stored=not training)


@prices("_native_batch_norm_legit _native_batch_norm_legit_functional")
def _traced_batch_norm(
    call: AtenCall, _input: Any, weight: Any, bias: Any, *options: Any
) -> Operations:
    # Its overloads differ before the last three: training, momentum and eps.
    return _norm(call, "batch", weight, bias, stored=not options[-3])


@prices("_native_batch_norm_legit_no_training _batch_norm_no_update")
@prices("_batch_norm_with_update _batch_norm_with_update_functional")
def _fixed_batch_norm(call: AtenCall, _input: Any, weight: Any, bias: Any, *_: Any) -> Operations:
    return _norm(call, "batch", weight, bias, stored="with_update" not in call.key)


@prices("batch_norm_stats batch_norm_update_stats")
def _batch_statistics(_call: AtenCall, input: Any, *_: Any) -> Operations:
    return variance(input.numel())


@prices("batch_norm_elemt")
def _normalise(call: AtenCall, _input: Any, weight: Any, bias: Any, *_: Any) -> Operations:
    # With the statistics, it comes to what a whole batch norm costs.
    return [Elementwise(call.outputs, 2 + (weight is not None) + (bias is not None))]


@prices("instance_norm", whole=True)
def _instance_norm(
    call: AtenCall, input: Any, weight: Any, bias: Any, running_mean: Any, running_var: Any,
    use_input_stats: bool, *_: Any, **__: Any,
) -> Operations:  # fmt: skip
    return _norm(call, "instance", weight, bias, stored=not use_input_stats)


@prices("native_layer_norm")
@prices("layer_norm group_norm", whole=True)
def _layer_or_group_norm(
    call: AtenCall, input: Any, _sizes: Any = None, weight: Any = None, bias: Any = None,
    *_: Any, **__: Any,
) -> Operations:  # fmt: skip
    return _norm(call, "group" if call.key == "group_norm" else "layer", weight, bias)


@prices("rms_norm _fused_rms_norm", whole=True)
def _rms_norm(
    call: AtenCall, input: Any, normalized_shape: Any, weight: Any = None, *_: Any, **__: Any
) -> Operations:
    return _norm(call, "rms", weight, None)


@prices("native_group_norm")
def _native_group_norm(call: AtenCall, _input: Any, weight: Any, bias: Any, *_: Any) -> Operations:
    return _norm(call, "group", weight, bias)


@prices("python::local_response_norm", whole=True)
def _local_response_norm(call: AtenCall, input: Any, size: int, *_: Any, **__: Any) -> Operations:
    return [LocalResponseNorm(call.outputs, int(size))]


@prices("_weight_norm", whole=True)
@prices("_weight_norm_interface")
def _weight_norm(_call: AtenCall, v: Any, g: Any, dim: int = 0) -> Operations:
    return rescaling(v.numel(), g.numel())
