"""Functions that Paddle writes out in Python, priced whole so that they cost what PyTorch's do."""

from __future__ import annotations

from collections.abc import Callable
from math import comb, prod
from typing import Any, NamedTuple

import numpy as np
import paddle

from flopcore import shapes as shape_of
from flopcore.formulas.attention import CAUSAL, flash_band
from flopcore.formulas.einsum import tensordot_equation
from flopcore.formulas.elementwise import Dropout, Elementwise, gated, variance
from flopcore.formulas.interpolation import roi_align
from flopcore.formulas.linear import Bias
from flopcore.formulas.loss import cosine_similarity, distance
from flopcore.formulas.norm import LocalResponseNorm, rescaling
from flopcore.formulas.rnn import Recurrent
from flopcore.trace.errors import ShapeError
from flopcore_paddle.internals import children_of
from flopcore_paddle.model.weights import is_absent_bias
from flopcore_paddle.operators import elementwise, fused, linalg, losses
from flopcore_paddle.operators.call import Describer, OpCall, Priced, each, specs_in
from flopcore_paddle.operators.contractions import (
    CELLS,
    attention,
    cell_weights,
    conv_entry,
    deformable_conv,
    einsum_of,
    linear_layer,
    product,
    qkv,
    recurrent,
)
from flopcore_paddle.spec import Spec

Seen = tuple[tuple[Any, ...], dict[str, Any]] | None


class CompositeOp(NamedTuple):
    name: str
    describe: Describer
    # From the function's bound arguments to those that `describe` is given; None leaves this call
    # to be priced operator by operator.
    arguments: Callable[..., Seen] | None = None
    # Whether those arguments decide the results' shapes, and it has no other effect.
    pure: bool = True
    # Whether the layers that it calls are part of it.
    hides_layers: bool = False
    # Its results as `Spec`s, if its own code cannot run on stand-ins.
    predict: Callable[[OpCall], Any] | None = None
    # The name that a rule knows it by, if that depends on the call.
    rename: Callable[[OpCall], str] | None = None
    # From its positional arguments, the layers whose work it leaves to their own rows. Unless all
    # are layers of the model, the call is priced operator by operator.
    parts: Callable[[Any], list[Any]] | None = None
    # A rule for one of these operators has the call priced operator by operator.
    kernels: frozenset[str] = frozenset()


def _conv(layout_at: int, transposed: bool = False) -> CompositeOp:
    def name(call: OpCall) -> str:
        return f"conv{len(call.output.shape) - 2}d{'_transpose' * transposed}"

    return CompositeOp("conv", conv_entry(layout_at, transposed, bias=True), rename=name)


def _deformable_conv(call: OpCall) -> Priced:
    x, offset, weight = call.tensor(0, "x"), call.get(1, "offset"), call.get(2, "weight")
    steps = deformable_conv(call._replace(args=(x, offset, weight, call.get(9, "mask"))))
    return [*steps, Bias(call.output.size, "conv")] if call.has(3, "bias") else steps


def _transposed_linear(call: OpCall) -> Priced:
    return linear_layer(call._replace(kwargs={**call.kwargs, "transpose_weight": True}))


def _scaled_dot_product(call: OpCall) -> Priced:
    dropout = call.get(4, "dropout_p", 0) > 0 and call.get(6, "training", True)
    band = CAUSAL if call.get(5, "is_causal") else None
    return [attention(*qkv(call), call.get(3, "attn_mask"), band, dropout)]


def _flash_attention(call: OpCall) -> Priced:
    dropout = call.get(3, "dropout", 0) > 0 and call.kwargs.get("training", True)
    return [attention(*qkv(call), None, flash_band(call.get(4, "causal")), dropout)]


def _flashmask_attention(call: OpCall) -> Priced:
    options, window = call.kwargs, call.kwargs.get("window_size")
    sides = window if isinstance(window, (tuple, list)) else (window, window)
    band = flash_band(options.get("causal", False), *sides)
    dropout = options.get("dropout", 0) > 0 and options.get("training", True)
    return [attention(*qkv(call), call.has(3, "startend_row_indices") or None, band, dropout)]


def _flashmask_results(call: OpCall) -> Any:
    q, k, v = qkv(call)
    options, ends = call.kwargs, call.get(3, "startend_row_indices")
    if (
        {len(q.shape), len(k.shape)} != {4}
        or k.shape[:3] != v.shape[:3]
        or q.shape[3] != k.shape[3]
    ):
        raise ShapeError(f"a query of {q.shape} does not fit a key of {k.shape} and its value")
    spans = (1, 2) if options.get("causal") else (2, 4)
    if ends is not None and ends.shape[2:] not in [(k.shape[1], n) for n in spans]:
        raise ShapeError(f"startend_row_indices of {ends.shape} do not fit a key of {k.shape}")
    batch, queries, heads, _ = q.shape
    results = [Spec((batch, queries, heads, v.shape[-1]), q.dtype)]
    if options.get("return_softmax_lse"):
        # The kernel works on whole tiles of 128 queries.
        results.append(Spec((batch, heads, -(-queries // 128) * 128), "float32"))
    if options.get("return_seed_offset"):
        results.append(Spec((2,), "int64"))
    return results if results[1:] else results[0]


def _multi_head_arguments(layer: Any, *args: Any, **kwargs: Any) -> Seen:
    # A subclass that prepares its heads in its own way may do more work there.
    stock = paddle.nn.MultiHeadAttention
    for name in ("_prepare_qkv", "compute_kv"):
        if getattr(getattr(layer, name), "__func__", None) is not getattr(stock, name):
            return None
    if any("forward" in vars(inner) for inner in children_of(layer).values()):
        return None
    mask = args[3] if len(args) > 3 else kwargs.get("attn_mask")
    return (mask, bool(layer.dropout and layer.training)), {}


def _projections(args: Any) -> list[Any]:
    return [getattr(args[0], f"{name}_proj", None) for name in ("q", "k", "v", "out")]


def _multi_head(call: OpCall) -> Priced:
    """Prices the attention between the projections, which are layers of their own."""
    scores, mixing = (inner.inputs for inner in call.inner if inner.name == "matmul")
    mask, dropout = call.args
    return [attention(scores[0], scores[1], mixing[1], mask, None, dropout, heads_first=True)]


def _weights(cell: Any) -> tuple[Any, ...]:
    biases = [bias for bias in (cell.bias_ih, cell.bias_hh) if not is_absent_bias(bias)]
    projection = cell.weight_ho if getattr(cell, "proj_size", 0) else None
    return cell.weight_ih, cell.weight_hh, projection, biases


def _first_pass(mode: str, x: Any, sequences: int, states: Any, weights: Any) -> Recurrent:
    hidden, projection = weights[1], weights[2]
    width, projected = projection.shape if projection else (hidden.shape[1], 0)
    needs_gradient = any(state.gradient for state in specs_in([states])[:1])
    tokens = prod(x.shape[:-1])
    return Recurrent(
        CELLS[mode], tokens, sequences, x.shape[-1], width, projected,
        cell_weights(*weights), x.gradient, needs_gradient,
    )  # fmt: skip


def _cell(mode: str) -> CompositeOp:
    def arguments(cell: Any, inputs: Any, states: Any = None) -> Seen:
        return (inputs, states, _weights(cell)), {}

    def describe(call: OpCall) -> Priced:
        x, states, weights = call.args
        return [_first_pass(mode, x, prod(x.shape[:-1]), states, weights)]

    return CompositeOp("rnn_cell", describe, arguments)


def _layer_arguments(
    layer: Any, inputs: Any, initial_states: Any = None, sequence_length: Any = None
) -> Seen:
    both = layer.num_directions == 2
    cells = [(level.cell_fw, level.cell_bw) if both else (level.cell,) for level in layer]
    weights = [[_weights(cell) for cell in level] for level in cells]
    settings = layer.mode, layer.time_major, bool(layer.dropout and layer.training)
    return (inputs, initial_states, sequence_length, weights, *settings), {}


def _recurrent_layer(call: OpCall) -> Priced:
    x, states, lengths, weights, mode, time_major, dropout = call.args
    first = _first_pass(mode, x, x.shape[1 if time_major else 0], states, weights[0][0])
    layers = [[cell_weights(*cell) for cell in level] for level in weights]
    return recurrent(first, lengths, layers, dropout)


def _channel_dropout_arguments(
    x: Any, p: Any = 0.5, axis: Any = None, training: Any = True, *_: Any, **__: Any
) -> Seen:
    return None if axis is None else ((x, p, training), {})


def _dropout(call: OpCall) -> Priced:
    active = call.get(1, "p", 0.5) != 0 and call.get(2, "training", True)
    return [Dropout(call.output.size)] if active else ()


def _normalize(call: OpCall) -> Priced:
    shape, axis = call.inputs[0].shape, call.get(2, "axis", 1) if call.output.shape[1:] else 0
    groups = prod(shape_of.reduction(shape, [axis] if isinstance(axis, int) else axis, False))
    return rescaling(call.output.size, groups, call.get(1, "p", 2))


def _pairwise_distance(call: OpCall) -> Priced:
    return distance(call.broadcast_size, call.output.size, call.get(2, "p", 2))


def _all_distances(order_at: int) -> Describer:
    def describe(call: OpCall) -> Priced:
        pairs = call.output.size
        return distance(pairs * call.inputs[0].shape[-1], pairs, call.get(order_at, "p", 2))

    return describe


def _adaptive_roi_arguments(
    x: Any, boxes: Any, boxes_num: Any, output_size: Any, spatial_scale: float = 1.0,
    sampling_ratio: int = -1, aligned: bool = True, name: Any = None,
) -> Seen:  # fmt: skip
    # Each bin takes about one sample per pixel that it covers.
    if sampling_ratio > 0:
        return None
    corners = np.asarray(boxes).reshape(-1, 4) * np.float32(spatial_scale)
    sides = np.maximum(corners[:, 2:] - corners[:, :2], 0 if aligned else 1)
    per_bin = np.ceil(sides / np.broadcast_to(output_size, 2)[::-1].astype(sides.dtype))
    return (x, boxes, int(per_bin.astype(int).prod(axis=1).sum())), {}


def _adaptive_roi_align(call: OpCall) -> Priced:
    return roi_align(call.args[2] * prod(call.output.shape[1:]))


def _pairs(call: OpCall) -> Spec:
    x = call.tensor(0, "x")
    if len(x.shape) != 2:
        raise ShapeError("pdist needs a matrix")
    return Spec((comb(x.shape[0], 2),), x.dtype)


def _tensordot_arguments(x: Any, y: Any, axes: Any = 2, name: Any = None) -> Seen:
    def listed(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else value

    axes = listed(axes)
    if isinstance(axes, int):
        return (x, y, tuple(range(-axes, 0)), tuple(range(axes))), {}
    # One list serves both operands, and a shorter one goes on as the other does.
    lists = [axes] if not axes or np.ndim(axes[0]) == 0 else axes
    left, right = (tuple(listed(one)) for one in (lists[0], lists[:2][-1]))
    return (x, y, left + right[len(left) :], right + left[len(right) :]), {}


def _tensordot(call: OpCall) -> Priced:
    x, y, *axes = call.args
    return einsum_of(tensordot_equation(len(x.shape), len(y.shape), *axes), (x, y))


def _inner(call: OpCall) -> Priced:
    x, y = call.inputs[:2]
    axes = (-1,) if x.shape and y.shape else ()
    return _tensordot(call._replace(args=(x, y, axes, axes)))


def _inner_product(call: OpCall) -> Priced:
    """Prices it as a contraction, though Paddle writes it as a product and a sum."""
    x, y = call.inputs[:2]
    inner = call.broadcast_size // max(call.output.size, 1)
    return [product(x._replace(shape=(inner,)), y._replace(shape=(inner,)), call.output)]


_TRANSFORMS = frozenset(name for name in linalg.TABLE if name.startswith("fft"))
_FACTORINGS = frozenset(linalg.TABLE) - _TRANSFORMS
# By module, the functions that need nothing but a price.
_SIMPLE: dict[str, dict[str, Describer]] = {
    "fft": each("fftfreq rfftfreq", lambda _: ()),
    "compat.nn.functional": {"linear": _transposed_linear},
    "nn.functional.sdpa": {"scaled_dot_product_attention": _scaled_dot_product},
    "nn.functional.flash_attention": {
        "scaled_dot_product_attention": _scaled_dot_product,
        "flash_attention": _flash_attention,
    },
    "tensor.einsum": {"einsum": lambda call: einsum_of(call.get(0, "equation"), call.inputs)},
    "tensor.stat": each("var std", lambda call: variance(call.inputs[0].size)),
    "tensor.math": {
        **each("outer sinc frac", elementwise.TABLE["multiply"]),
        "logaddexp": lambda call: [Elementwise(call.output.size, 4)],
        "nan_to_num": lambda _: (),
        "inner": _inner,
        "nansum": elementwise.TABLE["nansum"],
    },
    "tensor.linalg": {"cdist": _all_distances(2), "vecdot": _inner_product},
    "nn.functional.activation": {"glu": lambda call: gated("sigmoid", call.output.size)},
    "nn.functional.common": {
        **each("alpha_dropout feature_alpha_dropout", _dropout),
        "cosine_similarity": lambda call: cosine_similarity(call.broadcast_size, call.output.size),
    },
    "nn.functional.norm": {
        "normalize": _normalize,
        "local_response_norm": lambda c: [LocalResponseNorm(c.output.size, c.get(1, "size"))],
    },
    "nn.functional.distance": {"pairwise_distance": _pairwise_distance},
    "nn.functional.loss": losses.FUNCTIONS,
}

# `module:function` or `module:Class.method` → how to price it.
FUNCTIONS: dict[str, CompositeOp] = {
    "paddle.nn.functional.conv:_conv_nd": _conv(8),
    "paddle.nn.functional.conv:conv1d": _conv(7),
    "paddle.nn.functional.conv:conv1d_transpose": _conv(9, True),
    "paddle.nn.functional.conv:conv2d_transpose": _conv(9, True),
    "paddle.nn.functional.conv:conv3d_transpose": _conv(9, True),
    "paddle.vision.ops:deform_conv2d": CompositeOp("deformable_conv", _deformable_conv),
    "paddle.vision.ops:roi_align": CompositeOp(
        "roi_align", _adaptive_roi_align, _adaptive_roi_arguments, pure=False
    ),
    "paddle.nn.layer.rnn:SimpleRNNCell.forward": _cell("RNN_TANH"),
    "paddle.nn.layer.rnn:GRUCell.forward": _cell("GRU"),
    "paddle.nn.layer.rnn:LSTMCell.forward": _cell("LSTM"),
    "paddle.nn.layer.rnn:RNNBase.forward": CompositeOp(
        "rnn_layer", _recurrent_layer, _layer_arguments, hides_layers=True
    ),
    "paddle.nn.layer.transformer:MultiHeadAttention.forward": CompositeOp(
        "multi_head_attention", _multi_head, _multi_head_arguments, pure=False, parts=_projections
    ),
    "paddle.nn.functional.common:dropout": CompositeOp(
        "dropout", _dropout, _channel_dropout_arguments, pure=False
    ),
    "paddle.nn.layer.loss:MSELoss.forward": CompositeOp(
        "mse_loss",
        losses.FUNCTIONS["mse_loss"],
        lambda layer, input, label: ((input, label, layer.reduction), {}),
    ),
    "paddle.nn.utils.weight_norm_hook:_weight_norm": CompositeOp(
        "weight_norm", lambda call: rescaling(call.inputs[0].size, call.inputs[1].size)
    ),
    "paddle.compat.nn:Linear.forward": CompositeOp(
        "linear", _transposed_linear, lambda layer, input: ((input, layer.weight, layer.bias), {})
    ),
    "paddle.tensor.manipulation:tensordot": CompositeOp(
        "tensordot", _tensordot, _tensordot_arguments
    ),
    "paddle.nn.functional.distance:pdist": CompositeOp("pdist", _all_distances(1), predict=_pairs),
    "paddle.incubate.nn.functional.fused_transformer:fused_multi_head_attention": CompositeOp(
        "fused_attention", fused.multi_head_attention, predict=fused.attention_results
    ),
    "paddle.incubate.nn.functional.fused_transformer:fused_feedforward": CompositeOp(
        "fused_feedforward", fused.feedforward, predict=fused.feedforward_result
    ),
    "paddle.nn.functional.flash_attention:flashmask_attention": CompositeOp(
        "flashmask_attention", _flashmask_attention, predict=_flashmask_results
    ),
    "paddle.fft:fftn_r2c": CompositeOp("fft_r2c", linalg.real_transform_of_any_rank),
    "paddle.signal:stft": CompositeOp("stft", linalg.stft, kernels=_TRANSFORMS),
    "paddle.signal:istft": CompositeOp(
        "istft", linalg.inverse_stft, predict=linalg.inverse_stft_result, kernels=_TRANSFORMS
    ),
    # How many products it takes depends on the matrix's norm, and on the framework.
    "paddle.tensor.linalg:matrix_exp": CompositeOp(
        "matrix_exp", lambda _: None, predict=lambda call: Spec(*call.inputs[0][:2])
    ),
    **{
        f"paddle.tensor.linalg:{name}": CompositeOp(name, describe, kernels=_FACTORINGS)
        for name, describe in linalg.FUNCTIONS.items()
    },
    **{
        f"paddle.{module}:{name}": CompositeOp(name, describe)
        for module, table in _SIMPLE.items()
        for name, describe in table.items()
    },
    # These check their operands' values, which an answer from memory would skip.
    "paddle.nn.functional.loss:gaussian_nll_loss": CompositeOp(
        "gaussian_nll_loss", losses.FUNCTIONS["gaussian_nll_loss"], pure=False
    ),
    **{
        f"paddle.tensor.math:{name}": CompositeOp(name, elementwise.TABLE["gammaincc"], pure=False)
        for name in ("gammainc", "gammaincc")
    },
}
# An in-place form costs what the plain one does.
FUNCTIONS |= {
    f"{path}_": whole._replace(name=f"{whole.name}_")
    for path, whole in FUNCTIONS.items()
    if hasattr(paddle, f"{path.partition(':')[2]}_")
}
