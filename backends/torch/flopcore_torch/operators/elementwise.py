"""Arithmetic per element: activations, dropout, softmax, reductions and scatters."""

from __future__ import annotations

from itertools import zip_longest
from math import prod
from typing import Any

from flopcore.formulas.elementwise import (
    Activation,
    Dropout,
    Elementwise,
    Reduction,
    Softmax,
    gated,
    log_sum_exp,
    variance,
)
from flopcore.formulas.norm import vector_norm
from flopcore.shapes import broadcast
from flopcore_torch.internals import transforms_active
from flopcore_torch.model.weights import stored_values
from flopcore_torch.operators.table import POINTWISE, TABLE, AtenCall, Operations, prices
from flopcore_torch.schema import tensors_in

_ACTIVATION_NAMES = {
    "_prelu_kernel": "prelu",
    "log_sigmoid_forward": "log_sigmoid",
    "rrelu_with_noise": "rrelu",
    "rrelu_with_noise_functional": "rrelu",
}
# The steps of operators that fuse several.
_STEPS = {
    "addcmul": 2, "addcdiv": 2, "lerp": 3, "xlogy": 2, "special_xlog1py": 2, "hypot": 4,
    "logaddexp": 4, "logaddexp2": 4, "polar": 4, "linalg_cross": 3, "addr": 2, "_add_relu": 2,
}  # fmt: skip


def _stored(tensor: Any) -> int:
    return int(stored_values(tensor).numel())


@prices("floor_divide " + " ".join(_STEPS))
@prices("isfinite isclose python::__rdiv__ python::__rtruediv__", whole=True)
def _arithmetic(call: AtenCall, /, *_: Any, **options: Any) -> Operations:
    scalings = sum(options.get(name, 1) != 1 for name in ("alpha", "beta", "value"))
    steps = _STEPS.get(call.key, 1) + scalings
    return [Elementwise(_stored(call.output), steps)] if call.floating else ()


TABLE[POINTWISE] = _arithmetic


@prices("prims::add prims::sub prims::mul prims::div")
def _with_zero_tangent(call: AtenCall, /, *_: Any) -> Operations | None:
    # PyTorch runs these on meta tensors, for the shape of a result that needs no arithmetic.
    return () if transforms_active() or call.output.is_meta else None


@prices("relu leaky_relu elu celu gelu silu mish sigmoid tanh hardswish hardsigmoid softplus")
@prices("softshrink hardshrink threshold " + " ".join(_ACTIVATION_NAMES))
@prices("selu python::softsign python::tanhshrink", whole=True)
def _activation(call: AtenCall, /, *_: Any, **__: Any) -> Operations:
    name = _ACTIVATION_NAMES.get(call.key, call.key.removeprefix("python::"))
    return [Activation(name, _stored(call.output))] if call.floating else ()


@prices("hardtanh")
def _hardtanh(call: AtenCall, _input: Any, min_val: float = -1, max_val: float = 1) -> Operations:
    name = "relu6" if (min_val, max_val) == (0, 6) else "hardtanh"
    return [Activation(name, call.outputs)] if call.floating else ()


@prices("glu")
def _glu(call: AtenCall, *_: Any) -> Operations:
    return gated("sigmoid", call.outputs)


@prices("native_dropout")
@prices("dropout feature_dropout alpha_dropout feature_alpha_dropout", whole=True)
def _dropout(call: AtenCall, input: Any, p: float, train: bool | None) -> Operations:
    return [Dropout(call.outputs)] if p > 0 and train is not False else ()


@prices(
    "_softmax _log_softmax _safe_softmax _sparse_softmax _sparse_log_softmax softmax log_softmax"
)
def _softmax(call: AtenCall, input: Any, dim: int, *_: Any, **__: Any) -> Operations:
    return [Softmax(_stored(input), input.size(dim) if input.dim() else 1, "log" in call.key)]


@prices("sum nansum mean prod amax amin max min argmax argmin equal allclose")
@prices("cumsum cumprod cummax cummin _sparse_sum _sparse_csr_sum segment_reduce")
@prices("_cummax_helper _cummin_helper bincount col2im")
def _reduction(call: AtenCall, input: Any, *_: Any, dtype: Any = None, **__: Any) -> Operations:
    # With a dtype, the input is cast first.
    floating = call.floating if dtype is None else dtype.is_floating_point or dtype.is_complex
    return [Reduction(_stored(input))] if floating else ()


@prices("c10d::allreduce c10d::reduce c10d::reduce_scatter c10d::_reduce_scatter_base")
@prices("_c10d_functional::all_reduce _c10d_functional::reduce_scatter_tensor")
@prices("_c10d_functional_autograd::reduce_scatter_tensor")
def _reduction_across_ranks(call: AtenCall, /, *args: Any, **_: Any) -> Operations:
    # This rank's part. The forms that scatter take their result first.
    sent = tensors_in(
        [args[1] if call.key.startswith("c10d") and "scatter" in call.key else args[0]]
    )
    return [Reduction(sum(tensor.numel() for tensor in sent))] if call.floating else ()


@prices("histogram _histogramdd_from_bin_cts _histogramdd_from_bin_tensors")
def _histogram(_call: AtenCall, /, *_: Any, weight: Any = None, **__: Any) -> Operations:
    return () if weight is None else [Reduction(weight.numel())]


@prices("aminmax _aminmax")
def _both_extremes(call: AtenCall, input: Any, *_: Any, **__: Any) -> Operations:
    return [Reduction(input.numel(), steps=2)] if call.floating else ()


@prices("trace")
def _trace(call: AtenCall, input: Any) -> Operations:
    return [Reduction(min(input.shape))] if call.floating else ()


@prices("var std var_mean std_mean")
def _variance(_call: AtenCall, input: Any, *_: Any, **__: Any) -> Operations:
    return variance(input.numel())


@prices("logsumexp logcumsumexp _logcumsumexp")
def _log_sum_exp(call: AtenCall, input: Any, *_: Any, **__: Any) -> Operations:
    return log_sum_exp(input.numel(), call.outputs)


@prices("linalg_vector_norm norm native_norm")
def _norm(call: AtenCall, input: Any, order: float | None = 2, *_: Any, **__: Any) -> Operations:
    return vector_norm(_stored(input), call.outputs, 2 if order is None else order)


@prices("linalg__powsum powsum")
def _sum_of_powers(call: AtenCall, input: Any, *_: Any, **__: Any) -> Operations:
    return vector_norm(input.numel(), call.outputs, 1)


def _accumulated(call: AtenCall, elements: int) -> Operations:
    return [Reduction(elements)] if call.floating else ()


@prices("scatter scatter_add scatter_reduce")
def _scatter(
    call: AtenCall, _input: Any, _dim: int, index: Any, *_: Any, reduce: str = "", **__: Any
) -> Operations:
    return _accumulated(call, index.numel()) if reduce or call.key != "scatter" else ()


@prices("index_add index_reduce")
def _index_add(
    call: AtenCall, _input: Any, _dim: int, _index: Any, source: Any, *_: Any, **__: Any
) -> Operations:
    return _accumulated(call, source.numel())


@prices("index_put _index_put_impl _unsafe_index_put put")
def _index_put(
    call: AtenCall, input: Any, indices: Any, values: Any, accumulate: bool = False, *_: Any
) -> Operations:
    if not accumulate:
        return ()
    if call.key == "put":
        return _accumulated(call, values.numel())
    # The values broadcast to what the indices select.
    picks, axes = [], []
    for index in indices:
        masks = index is not None and index.dtype.itemsize == 1
        axes += [index is not None] * (index.dim() if masks else 1)
        if masks:
            picks.append((int(call.with_values(index, "a boolean index").sum()),))
        elif index is not None:
            picks.append(index.shape)
    rest = [size for size, picked in zip_longest(input.shape, axes) if not picked]
    return _accumulated(call, prod(broadcast(*picks)) * prod(rest))


@prices("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(call: AtenCall, table: Any, indices: Any, *_: Any, **__: Any) -> Operations:
    looked_up = indices.numel() * table.shape[1]
    weighted = len(call.inputs) > 3
    return [Elementwise(looked_up), Reduction(looked_up)] if weighted else [Reduction(looked_up)]


@prices("embedding_renorm")
def _embedding_renorm(
    _call: AtenCall, table: Any, indices: Any, _limit: float, order: float
) -> Operations:
    looked_up = indices.numel() * table.shape[1]
    return [*vector_norm(looked_up, indices.numel(), order), Elementwise(looked_up)]


@prices("renorm")
def _renorm(call: AtenCall, input: Any, order: float, dim: int, _limit: float) -> Operations:
    return [*vector_norm(call.outputs, input.shape[dim], order), Elementwise(call.outputs)]
