"""Element-wise arithmetic, activations and reductions. On integers they are bookkeeping."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

from flopcore.formulas.elementwise import (
    Activation,
    Elementwise,
    Reduction,
    gated,
    log_sum_exp,
    variance,
)
from flopcore.formulas.loss import distance
from flopcore.formulas.norm import rescaling, vector_norm
from flopcore.shapes import broadcast
from flopcore_paddle.operators.call import Describer, OpCall, Priced, each, words

_ONE_STEP = """
abs acos acosh add angle asin asinh atan atan2 atanh ceil clip copysign cos cosh digamma div_scale
divide elementwise_pow equal erf erfinv exp expm1 floor floor_divide fmax fmin gammaincc gammaln
greater_equal greater_than heaviside i0 i0e i1 i1e increment isfinite isinf isnan kron less_equal
less_than lgamma log log10 log1p log2 logit maximum minimum multiply nextafter not_equal polygamma
pow reciprocal remainder rint round rsqrt sign sin sinh sqrt square subtract tan trunc trunc_divide
isclose apply_per_channel_scale legacy_elementwise_add sparse_abs sparse_acos sparse_acosh
sparse_add sparse_asin sparse_asinh sparse_atan sparse_atanh sparse_divide sparse_divide_scalar
sparse_expm1 sparse_isnan sparse_log1p sparse_multiply sparse_pow sparse_sin sparse_sinh sparse_sqrt
sparse_square sparse_subtract sparse_tan
"""
_ACTIVATIONS = """
celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu mish prelu relu relu6 rrelu selu
sigmoid silu softplus softshrink softsign stanh tanh logsigmoid swish tanh_shrink thresholded_relu
sparse_relu sparse_relu6 sparse_leaky_relu sparse_tanh
"""
# `nn.BatchNorm(act=...)` runs these.
_LEGACY = """
brelu elu gelu hard_sigmoid hard_swish leaky_relu mish relu relu6 selu sigmoid silu softplus
softsign swish tanh
"""
LEGACY_ACTIVATIONS = [f"legacy_{name}" for name in words(_LEGACY)]
ELEMENTWISE = frozenset(words(_ONE_STEP + _ACTIVATIONS))
_RENAMED = {
    "swish": "silu", "logsigmoid": "log_sigmoid", "tanh_shrink": "tanhshrink",
    "thresholded_relu": "threshold", "brelu": "hardtanh", "hard_sigmoid": "hardsigmoid",
    "hard_swish": "hardswish",
}  # fmt: skip
_REDUCTIONS = """
sum mean mean_all max min amax amin prod nansum argmax argmin max_with_index min_with_index cumsum
cumprod cummax cummin maxout reduce_as fold overlap_add segment_pool equal_all allclose
sparse_sum all_reduce c_allreduce_sum mp_allreduce_sum reduce reduce_scatter
"""


def _floating(describer: Describer) -> Describer:
    return lambda call: describer(call) if call.inexact else ()


def _steps(steps: Callable[[OpCall], int]) -> Describer:
    return lambda call: [Elementwise(call.output.stored, steps(call))]


def _activation(call: OpCall) -> Priced:
    name = call.name.rstrip("_").removeprefix("sparse_").removeprefix("legacy_")
    return [Activation(_RENAMED.get(name, name), call.output.stored)]


def _scale(call: OpCall) -> int:
    return max((call.get(1, "scale", 1) != 1) + (call.get(2, "bias", 0) != 0), 1)


def _size(call: OpCall) -> int:
    return call.tensor(0, "x").stored


def _p_norm(call: OpCall) -> Priced:
    return vector_norm(_size(call), call.output.size, call.get(1, "porder", 2))


def _l2_normalize(call: OpCall) -> Priced:
    length = call.inputs[0].shape[call.get(1, "axis")]
    return rescaling(_size(call), _size(call) // max(length, 1))


def _renorm(call: OpCall) -> Priced:
    return rescaling(_size(call), call.inputs[0].shape[call.get(2, "axis")], call.get(1, "p"))


def _dist(call: OpCall) -> Priced:
    # The kernel lets an empty operand pass, whatever its shape.
    elements = call.broadcast_size if all(spec.size for spec in call.inputs) else 0
    return distance(elements, 1, call.get(2, "p", 2))


def _trace(call: OpCall) -> Priced:
    shape, offset = call.tensor(0, "x").shape, call.get(1, "offset", 0)
    rows, columns = shape[call.get(2, "axis1", 0)], shape[call.get(3, "axis2", 1)]
    length = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    return [Reduction(call.output.size * length)]


def _accumulating(at: int, name: str, adds: Callable[[OpCall], bool] = bool) -> Describer:
    """Returns the entry of a scatter that combines each value with what is there already."""
    return lambda call: [Reduction(call.tensor(at, name).size)] if adds(call) else ()


def _index_put(call: OpCall) -> Priced:
    """Prices an addition for each place that is selected, or None if only a mask's values tell."""
    x, *indices, value = call.inputs
    if not (call.get(3, "accumulate") and x.size):
        return ()
    masks = [index for index in indices if index.dtype == "bool"]
    arrays = [index.shape for index in indices if index.dtype != "bool"]
    rest = x.shape[len(arrays) + sum(len(mask.shape) for mask in masks) :]
    if masks:
        # An index or a value that is not broadcast along the selection shows how long it is.
        arrays.append(value.shape[: max(len(value.shape) - len(rest), 0)])
    picks = broadcast(*arrays)
    return None if masks and picks[-1:] in ((), (1,)) else [Reduction(prod(picks) * prod(rest))]


def _weighted_count(call: OpCall) -> Priced:
    return [Reduction(weights.size) for weights in call.inputs[1:2] if weights.inexact]


def _message_passing(call: OpCall) -> Priced:
    """Prices one message per edge, which is computed, or combined at its target, or both."""
    x, edges = call.inputs[0], next(spec for spec in call.inputs[1:] if not spec.inexact)
    width = call.output.size // max(call.output.shape[0], 1) if x.shape else 1
    return [Elementwise(edges.size * width, 1 + (call.name == "send_ue_recv"))]


TABLE: dict[str, Describer] = {
    name: _floating(describer)
    for name, describer in {
        **each(_ONE_STEP, lambda call: [Elementwise(call.output.stored)]),
        **each(_ACTIVATIONS, _activation),
        **dict.fromkeys(LEGACY_ACTIVATIONS, _activation),
        **each(_REDUCTIONS, lambda call: [Reduction(_size(call))]),
        **each("scale sparse_scale", _steps(_scale)),
        **each("add_n partial_sum", _steps(lambda call: len(call.inputs) - 1)),
        **each("lerp cross", _steps(lambda call: 3)),
        **each("label_smooth add_position_encoding", _steps(lambda call: 2)),
        **each("var std variance", lambda call: variance(_size(call))),
        **each("logsumexp logcumsumexp", lambda call: log_sum_exp(_size(call), call.output.size)),
        **each("l1_norm squared_l2_norm", lambda call: vector_norm(_size(call), 1, 1)),
        **each("send_u_recv send_ue_recv send_uv", _message_passing),
        "swiglu": lambda call: gated("silu", call.output.size),
        "frobenius_norm": lambda call: vector_norm(_size(call), call.output.size, 2),
        "p_norm": _p_norm,
        "norm": _l2_normalize,
        "renorm": _renorm,
        "clip_by_norm": lambda call: rescaling(_size(call), 1),
        "dist": _dist,
        "trace": _trace,
        **each("bincount histogram", _weighted_count),
        "index_add": lambda call: [Reduction(call.inputs[-1].size)],
        "scatter_nd_add": _accumulating(2, "updates"),
        "scatter": _accumulating(2, "updates", lambda call: not call.get(3, "overwrite", True)),
        "index_put": _index_put,
        "put_along_axis": _accumulating(
            1, "indices", lambda call: call.get(4, "reduce", "assign") != "assign"
        ),
    }.items()
}
