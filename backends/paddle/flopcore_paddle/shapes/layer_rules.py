"""Shape rules for products, convolutions, norms, resampling and detection operators."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from flopcore import shapes as shape_of
from flopcore.shapes import Window
from flopcore.trace.errors import ShapeError
from flopcore.trace.tensors import Shape
from flopcore_paddle.operators.call import (
    OpCall,
    each,
    from_channels_first,
    numbers_in,
    to_channels_first,
)
from flopcore_paddle.operators.contractions import factors
from flopcore_paddle.shapes.tensor_rules import Rule

# The names of the positional arguments, whose order differs between operators of one family.
_PARAMETERS = {
    "conv2d": "x filter strides paddings padding_algorithm dilations groups data_format",
    **each(
        "conv3d depthwise_conv2d",
        "x filter strides paddings padding_algorithm groups dilations data_format",
    ),
    **each(
        "conv2d_transpose conv3d_transpose depthwise_conv2d_transpose",
        "x filter strides paddings output_padding output_size padding_algorithm groups dilations "
        "data_format",
    ),
    **each(
        "pool2d pool3d lp_pool2d",
        "x kernel_size strides paddings ceil_mode exclusive data_format pooling_type "
        "global_pooling adaptive padding_algorithm",
    ),
}


class Sliding(dict[str, Any]):
    """The settings of a convolution or a pooling by name. `x` is its input, channels first."""

    def __init__(self, call: OpCall) -> None:
        names = _PARAMETERS.get(call.name, "").split()
        super().__init__(zip(names, call.args, strict=False), **call.kwargs)
        self.layout = self.get("data_format") or "NCHW"
        self.x = to_channels_first(call.shape(0, "input"), self.layout)
        self.same = self.get("padding_algorithm") == "SAME"

    def windows(self, kernel: Sequence[int]) -> list[Window]:
        size, strides, pads = self.x[2:], self["strides"], self["paddings"]
        if self.same:
            # Paddle drops the dilation here.
            return [
                Window(k, step).same(n) for k, step, n in zip(kernel, strides, size, strict=True)
            ]
        if self.get("padding_algorithm") == "VALID":
            pads = [0] * len(size)
        sides = (pads, pads) if len(pads) == len(size) else (pads[::2], pads[1::2])
        dilations = self.get("dilations") or [1] * len(size)
        return [
            Window(*one) for *one, _ in zip(kernel, strides, *sides, dilations, size, strict=True)
        ]


def _conv(call: OpCall) -> Shape:
    conv, weight = Sliding(call), call.shape(2 if call.name == "deformable_conv" else 1, "filter")
    shape = shape_of.convolution(conv.x, weight, conv.windows(weight[2:]), conv["groups"])
    return from_channels_first(shape, conv.layout)


def _conv_transpose(call: OpCall) -> Shape:
    conv, weight = Sliding(call), call.shape(1, "filter")
    groups = max(conv["groups"], 1)
    if wanted := [int(size) for size in numbers_in(conv["output_size"])]:
        shape = conv.x[0], shape_of.convolution_channels(conv.x, weight, groups, True), *wanted
    else:
        windows = conv.windows(weight[2:])
        extra = conv["output_padding"] or [0] * len(windows)
        shape = shape_of.transposed_convolution(conv.x, weight, windows, groups, extra)
    return from_channels_first(shape, conv.layout)


def _pool(call: OpCall) -> Shape:
    pool, kernel = Sliding(call), call.integers(1, "kernel_size")
    if pool.get("global_pooling"):
        shape = shape_of.resize(pool.x, [1] * len(pool.x[2:]))
    elif pool.get("adaptive"):
        shape = shape_of.resize(pool.x, kernel)
    else:
        ceil = bool(pool.get("ceil_mode")) and not pool.same
        shape = shape_of.pooling(pool.x, pool.windows(kernel), ceil, may_overhang=True)
    return from_channels_first(shape, pool.layout)


def _layout(call: OpCall, index: int) -> str:
    return str(call.get(index, "data_format") or call.kwargs.get("data_layout") or "NCHW")


def _interpolate(call: OpCall) -> Shape:
    x = to_channels_first(call.shape(), layout := _layout(call, 4))
    if given := call.get(2, "size_tensor") or call.get(1, "out_size"):
        return from_channels_first(shape_of.resize(x, numbers_in(given)), layout)
    scales, rank = numbers_in(call.get(3, "scale_tensor") or call.get(8, "scale")), len(x) - 2
    if scales and min(scales) > 0:
        pairs = zip(x[2:], scales * rank if len(scales) == 1 else scales, strict=True)
        # The kernel multiplies in float32, which decides how a size is rounded.
        size = [int(np.float32(int(length)) * np.float32(scale)) for length, scale in pairs]
    else:
        size = [call.get(5, "out_d"), call.get(6, "out_h"), call.get(7, "out_w")][-rank:]
    return from_channels_first(shape_of.resize(x, size), layout)


def _shuffle(call: OpCall) -> Shape:
    batch, channels, *size = to_channels_first(call.shape(), layout := _layout(call, 2))
    if call.name == "pixel_shuffle":
        factor = call.get(1, "upscale_factor")
        channels, size = channels // factor**2, [length * factor for length in size]
    else:
        factor = call.get(1, "downscale_factor")
        if any(length % factor for length in size):
            raise ShapeError(f"a size of {tuple(size)} is no multiple of {factor}")
        channels, size = channels * factor**2, [length // factor for length in size]
    return from_channels_first((batch, channels, *size), layout)


def _unfold(call: OpCall) -> Shape:
    kernel, strides = call.get(1, "kernel_sizes"), call.get(2, "strides")
    pads, dilations = call.get(3, "paddings"), call.get(4, "dilations")
    windows = list(map(Window, kernel, strides, pads[:2], pads[2:], dilations))
    batch, channels, *positions = shape_of.pooling(call.shape(), windows, False)
    return batch, channels * prod(kernel), prod(positions)


def _fold(call: OpCall) -> Shape:
    batch, values, _ = call.shape()
    return (batch, values // prod(call.get(2, "kernel_sizes")), *call.get(1, "output_sizes"))


def _product(call: OpCall) -> Shape:
    x, y = call.args[1:3] if call.name.startswith(("addmm", "baddbmm")) else factors(call)
    return shape_of.matmul(x.shape, y.shape)


def _flattened_product(call: OpCall) -> Shape:
    x, y, named = call.shape(), call.shape(1, "y"), call.kwargs
    kept = named.get("in_num_col_dims") or named["x_num_col_dims"]
    inner = named.get("y_num_col_dims", 1)
    shape_of.matmul([prod(x[kept:])], [prod(y[:inner])])
    return (*x[:kept], *y[inner:])


def _quantised_linear(call: OpCall) -> Shape:
    outputs, *inputs = call.shape(1, "weight")
    packed = 2 if call.get(4, "weight_dtype") == "int4" else 1
    return shape_of.matmul(call.shape(), (*inputs, packed * outputs))


def _rnn(call: OpCall) -> dict[int, Any]:
    sizes = call.get(7, "input_size"), call.get(8, "hidden_size"), 1 + call.get(6, "is_bidirec")
    return {0: shape_of.recurrent(call.shape(), *sizes), 2: call.shapes(1, "pre_state")}


def _layer_norm(call: OpCall) -> Shape:
    weights = filter(None, (call.get(1, "scale"), call.get(2, "bias")))
    features = call.shape()[call.get(4, "begin_norm_axis") :]
    shape_of.check_norm_weights(features, [weight.shape for weight in weights])
    return call.shape()


def _channel_norm(call: OpCall) -> Shape:
    if vector := call.get(1, "scale"):
        layout = _layout(call, 5 if call.name == "group_norm" else 8)
        shape_of.check_norm_weights(to_channels_first(call.shape(), layout)[1:2], [vector.shape])
    return call.shape()


def _affine_grid(call: OpCall) -> Shape:
    theta, size = call.shape(0, "input"), call.numbers(1, "output_shape")[2:]
    if not (rank := len(size)):
        raise ValueError("there is no output size")
    # A size that is not known may be the right one.
    if all(theta[1:]) and theta[1:] != (rank, rank + 1):
        raise ShapeError(f"theta should hold {rank}×{rank + 1} matrices; got {theta}")
    return (theta[0], *size, theta[1])


def _yolo_box(call: OpCall) -> dict[int, Shape]:
    batch, _, height, width = call.shape()
    boxes = len(call.get(2, "anchors")) // 2 * height * width
    return {0: (batch, boxes, 4), 1: (batch, boxes, call.get(3, "class_num"))}


def _prior_box(call: OpCall) -> dict[int, Shape]:
    given = call.get(4, "aspect_ratios")
    ratios = {1.0, *given, *(1 / ratio for ratio in given if call.get(6, "flip"))}
    priors = len({round(ratio, 6) for ratio in ratios}) * len(call.get(2, "min_sizes"))
    return dict.fromkeys((0, 1), (*call.shape()[2:], priors + len(call.get(3, "max_sizes")), 4))


def _box_coder(call: OpCall) -> Shape:
    encodes, targets = call.get(3, "code_type") == "encode_center_size", call.shape(2, "target_box")
    return (targets[0], call.shape()[0], 4) if encodes else targets


def _regions(call: OpCall) -> Shape:
    channels = call.kwargs.get("output_channels") or call.shape()[1]
    size = call.get(3, "pooled_height"), call.get(4, "pooled_width")
    return call.shape(1, "boxes")[0], channels, *size


def _cross_entropy(call: OpCall) -> dict[int, Shape]:
    return {0: call.shape(), 1: shape_of.reduction(call.shape(), [call.get(6, "axis")], True)}


TABLE: dict[str, Rule] = {
    **each("conv2d conv3d depthwise_conv2d deformable_conv", _conv),
    **each("depthwise_conv2d_bias depthwise_conv3d_bias", _conv),
    **each("conv2d_transpose conv3d_transpose depthwise_conv2d_transpose", _conv_transpose),
    "conv2d_transpose_bias": _conv_transpose,
    **each("pool2d pool3d lp_pool2d", _pool),
    **each(
        "max_pool2d_with_index max_pool3d_with_index",
        lambda call: dict.fromkeys((0, 1), _pool(call)),
    ),
    **each("nearest_interp linear_interp bilinear_interp", _interpolate),
    **each("bicubic_interp trilinear_interp", _interpolate),
    **each("pixel_shuffle pixel_unshuffle", _shuffle),
    "unfold": _unfold,
    "fold": _fold,
    "grid_sample": lambda call: shape_of.resize(call.shape(), call.shape(1, "grid")[1:-1]),
    "affine_grid": _affine_grid,
    # Products
    **each("matmul sparse_matmul bmm mv addmm baddbmm", _product),
    **each("linear linear_v2 fused_gemm_epilogue", _product),
    **each("fc matmul_with_flatten", _flattened_product),
    **each("weight_only_linear llm_int8_linear", _quantised_linear),
    "dot": lambda call: call.shape()[:-1],
    "bilinear": lambda call: (call.shape()[0], call.shape(2, "weight")[0]),
    "einsum": lambda call: shape_of.einsum(call.get(1, "equation"), call.shapes()),
    **each(
        "flash_attn memory_efficient_attention",
        lambda call: (*call.shape()[:-1], call.shape(2, "v")[-1]),
    ),
    "rnn": _rnn,
    # Norms, activations and losses
    "layer_norm": _layer_norm,
    **each("batch_norm sync_batch_norm group_norm instance_norm", _channel_norm),
    "swiglu": lambda call: (*call.shape()[:-1], call.shape()[-1] // (1 if call.has(1, "y") else 2)),
    "cross_entropy_with_softmax": _cross_entropy,
    # Detection
    **each("roi_align roi_pool psroi_pool", _regions),
    "yolo_box": _yolo_box,
    "prior_box": _prior_box,
    "box_coder": _box_coder,
}
