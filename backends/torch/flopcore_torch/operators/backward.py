"""Backward kernels. Each costs the backward pass of the forward operator that it belongs to.

So a backward pass that really runs agrees with the one that `training=True` derives.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from flopcore.formulas.elementwise import Activation, Dropout, Elementwise, Reduction
from flopcore.formulas.linear import Bias
from flopcore.formulas.norm import Norm
from flopcore.formulas.operation import Backward
from flopcore.formulas.rnn import GATES, Gates
from flopcore.trace.operation import Operation
from flopcore_torch.operators.layers.conv import convolution
from flopcore_torch.operators.table import TABLE, AtenCall, Operations, prices
from flopcore_torch.schema import tensors_in

# From a backward kernel's arguments: the output's gradient, and then the forward's arguments.
_Arguments = Callable[..., Sequence[Any]]


def _backward(
    call: AtenCall, key: str, gradient: Any, *args: Any, **kwargs: Any
) -> Operations | None:
    """Price the backward pass of the operator `key`. The gradient has the shape of its output.

    A kernel finds all gradients, but only those that are needed count, if that can be told.
    """
    operands = tensors_in(args)
    wanted = {id(tensor) for tensor in operands if tensor.requires_grad} or set(map(id, operands))
    steps = call._replace(wanted=wanted).as_if(key, gradient, *args, **kwargs)
    gradients = sum(call.activation(tensor).gradient for tensor in call.inputs)
    return None if steps is None else [Backward(step, gradients) for step in steps]


def _belongs_to(key: str, arguments: _Arguments | None = None) -> Callable[..., Operations | None]:
    return lambda call, /, *args, **kwargs: _backward(
        call, key, *(arguments(*args) if arguments else args), **kwargs
    )


# Their kernels take the gradient, and then what the forward operator's entry needs.
_SAME_ARGUMENTS = """
    glu avg_pool2d avg_pool3d max_pool2d max_pool2d_with_indices max_pool3d_with_indices
    _adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d
    fractional_max_pool2d fractional_max_pool3d grid_sampler_2d grid_sampler_3d mse_loss huber_loss
    smooth_l1_loss soft_margin_loss binary_cross_entropy multi_margin_loss upsample_linear1d
    upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d _upsample_bilinear2d_aa
    _upsample_bicubic2d_aa _upsample_lanczos2d_aa _ctc_loss
"""
_FORWARDS: dict[str, tuple[str, _Arguments | None]] = {
    **{
        f"{key}_backward": (key, (lambda gradient, *_: (gradient,) * 2) if "ups" in key else None)
        for key in _SAME_ARGUMENTS.split()
    },
    "_softmax_backward_data": ("_softmax", None),
    "_log_softmax_backward_data": ("_log_softmax", None),
    "_sparse_softmax_backward_data": ("_softmax", None),
    "_sparse_log_softmax_backward_data": ("_log_softmax", None),
    "nll_loss_backward": ("nll_loss_forward", None),
    "nll_loss2d_backward": ("nll_loss2d_forward", None),
    "_cdist_backward": ("_cdist_forward", None),
    "_pdist_backward": ("_pdist_forward", lambda *args: args[:3]),
    "_weight_norm_interface_backward": ("_weight_norm_interface", lambda *args: args[:3]),
    "_segment_reduce_backward": ("segment_reduce", lambda gradient, _, *args: (gradient, *args)),
    "cudnn_grid_sampler_backward": ("cudnn_grid_sampler", lambda x, grid, it: (it, x, grid)),
    # Attention's, without the forward results and the random state that they take too.
    "_scaled_dot_product_flash_attention_for_cpu_backward": (
        "_scaled_dot_product_flash_attention_for_cpu", lambda *it: (*it[:4], *it[6:8])
    ),
    "_scaled_dot_product_flash_attention_backward": (
        "_scaled_dot_product_flash_attention", lambda *it: (*it[:4], *it[10:12])
    ),
    "_scaled_dot_product_efficient_attention_backward": (
        "scaled_dot_product_attention", lambda *it: (*it[:5], it[9], *it[11:12])
    ),
    "_scaled_dot_product_cudnn_attention_backward": (
        "scaled_dot_product_attention", lambda *it: (*it[:4], it[8], *it[13:15])
    ),
    "_flash_attention_backward": ("_flash_attention_forward", lambda *it: (*it[:4], *it[6:12])),
    "_efficient_attention_backward": (
        "_efficient_attention_forward", lambda *it: (*it[:5], *it[6:10], it[11], it[14])
    ),
    "torch_attn::_varlen_attn_backward": (
        "torch_attn::_varlen_attn", lambda *it: (*it[:4], *it[6:11], *it[12:])
    ),
    # The recurrent layers', whose output stands for its gradient, as that may be missing.
    "mkldnn_rnn_layer_backward": (
        "mkldnn_rnn_layer", lambda *it: (it[7], *it[:7], it[13], it[20], *it[14:18])
    ),
    "_cudnn_rnn_backward": ("_cudnn_rnn", lambda *it: (it[6], *it[:3], None, *it[4:6], *it[10:18])),
}  # fmt: skip
TABLE.update({name: _belongs_to(*forward) for name, forward in _FORWARDS.items()})

_ACTIVATIONS = """
    threshold leaky_relu elu gelu sigmoid tanh hardswish hardsigmoid hardtanh softplus softshrink
    hardshrink log_sigmoid _prelu_kernel rrelu_with_noise
"""


@prices(" ".join(f"{name}_backward" for name in _ACTIVATIONS.split()))
@prices("silu_backward mish_backward", whole=True)
def _activation(call: AtenCall, /, *_: Any, **__: Any) -> Operations:
    return [Backward(Activation(call.key.removesuffix("_backward"), call.outputs))]


@prices("native_dropout_backward")
def _dropout(call: AtenCall, *_: Any) -> Operations:
    return [Backward(Dropout(call.outputs))]


@prices("convolution_backward")
def _convolution(
    call: AtenCall, gradient: Any, input: Any, weight: Any, bias_sizes: Any, *options: Any
) -> Operations:
    # Each gradient is a convolution of the same size, of the output's with the other operand.
    forward = convolution(call._replace(results=[gradient]), input, weight, transposed=options[3])
    (x, kernel), wanted = forward.operands, options[6]
    factors = [kernel] * wanted[0] + [x._replace(density=kernel.density)] * wanted[1]
    steps: list[Operation] = [
        replace(forward, operands=(call.activation(gradient), factor)) for factor in factors
    ]
    biased = wanted[2] or any(bias_sizes or ())
    return [*steps, Backward(Bias(gradient.numel(), "conv"))] if biased else steps


@prices("native_layer_norm_backward")
def _layer_norm(_call: AtenCall, gradient: Any, *args: Any) -> Operations:
    return [Backward(Norm("layer", gradient.numel(), args[4] is not None, args[5] is not None))]


@prices("_fused_rms_norm_backward")
def _rms_norm(_call: AtenCall, gradient: Any, *args: Any) -> Operations:
    return [Backward(Norm("rms", gradient.numel(), args[3] is not None, False))]


# These are not told of a bias. One is taken to come with a weight.
@prices("native_group_norm_backward")
def _group_norm(_call: AtenCall, gradient: Any, *args: Any) -> Operations:
    weight = args[3] is not None
    return [Backward(Norm("group", gradient.numel(), weight, weight or args[-1][2]))]


@prices("native_batch_norm_backward batch_norm_backward")
@prices("cudnn_batch_norm_backward miopen_batch_norm_backward")
def _batch_norm(call: AtenCall, first: Any, _second: Any, weight: Any, *args: Any) -> Operations:
    # The last two kernels are only for training, and have ε where the others say whether it is.
    affine = weight is not None
    return [Backward(Norm("batch", first.numel(), affine, affine, args[4] is False))]


@prices("batch_norm_backward_elemt")
def _synchronised_batch_norm(call: AtenCall, *args: Any) -> Operations:
    affine = args[4] is not None
    return [Backward(Norm("batch", call.outputs, affine, affine))]


@prices("_thnn_fused_lstm_cell_backward_impl _thnn_fused_gru_cell_backward")
def _fused_cell(call: AtenCall, *args: Any) -> Operations:
    cell: Any = "lstm" if "lstm" in call.key else "gru"
    return [Backward(Gates(cell, call.outputs // GATES[cell], biases=2 * args[-1]))]


@prices("_embedding_bag_backward _embedding_bag_dense_backward")
def _embedding_bag(_call: AtenCall, gradient: Any, indices: Any, *_: Any) -> Operations:
    return [Backward(Reduction(indices.numel() * gradient.shape[1]))]


@prices("_embedding_bag_per_sample_weights_backward")
def _bag_weights(call: AtenCall, gradient: Any, *_: Any) -> Operations:
    return [Backward(Elementwise(call.outputs * gradient.shape[1]))]
