"""Norms, pooling, softmax, dropout and resampling."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal

from flopcore.formulas.elementwise import Activation, Dropout, Elementwise, Reduction, Softmax
from flopcore.formulas.interpolation import Interpolation, roi_align
from flopcore.formulas.linear import affine_grid
from flopcore.formulas.norm import Norm, spectral_norm
from flopcore.formulas.pooling import Pooling, lp_pooling
from flopcore_paddle.operators.call import Describer, OpCall, Priced, each, to_channels_first
from flopcore_paddle.spec import Spec


def _batch_norm(call: OpCall) -> Priced:
    testing = call.get(5, "is_test") and not call.get(10, "trainable_statistics")
    stored = bool(testing or call.get(9, "use_global_stats"))
    elements = call.tensor(0, "x").stored
    return [Norm("batch", elements, call.has(3, "scale"), call.has(4, "bias"), stored)]


def _norm(family: Any) -> Describer:
    def describe(call: OpCall) -> Priced:
        bias = family != "rms" and call.has(2, "bias")
        return [Norm(family, call.tensor(0, "x").size, call.has(1, "scale"), bias)]

    return describe


def _spectral_norm(call: OpCall) -> Priced:
    weight = call.tensor(0, "weight")
    rows = weight.shape[call.get(3, "dim")]
    columns = weight.size // max(rows, 1)
    return spectral_norm(rows, columns, call.get(4, "power_iters"), weight.operand)


def _pooling(call: OpCall, method: Literal["max", "average"], layout: str, kernel: Any) -> Pooling:
    x, output = (to_channels_first(it, layout) for it in (call.shape(), call.output.shape))
    if type(kernel) is Spec:
        kernel = kernel.values
    return Pooling(method, x[0] * x[1], x[2:], output[2:], kernel and tuple(kernel))


def _with_geometry(pooling: Pooling, call: OpCall) -> Pooling:
    """Adds where the windows lie, which other tools' prices need."""
    strides, pads = tuple(call.get(2, "strides")), tuple(call.get(3, "paddings"))
    algorithm = call.get(10, "padding_algorithm")
    if algorithm == "SAME":
        sizes = zip(
            pooling.input_size, pooling.output_size, pooling.kernel or (), strides, strict=True
        )
        pads = tuple(max((n - 1) * step + width - size, 0) // 2 for size, n, width, step in sizes)
    elif algorithm == "VALID":
        pads = (0,) * len(strides)
    elif len(pads) > len(strides):
        pads = pads[::2]
    return replace(pooling, stride=strides, padding=pads, exclusive=bool(call.get(5, "exclusive")))


def _pool(call: OpCall) -> Pooling:
    adapts = call.get(8, "global_pooling") or call.get(9, "adaptive")
    kernel = None if adapts else call.get(1, "kernel_size")
    method: Any = "max" if call.get(7, "pooling_type") == "max" else "average"
    pooling = _pooling(call, method, call.get(6, "data_format"), kernel)
    return _with_geometry(pooling, call) if method == "average" and pooling.kernel else pooling


def _pool_with_index(call: OpCall) -> Priced:
    adapts = call.get(4, "global_pooling") or call.get(5, "adaptive")
    return [_pooling(call, "max", "NCHW", None if adapts else call.get(1, "kernel_size"))]


def _fractional_pool(call: OpCall) -> Priced:
    # Without a kernel size its windows tile the input.
    kernel = call.get(2, "kernel_size")
    if kernel and all(kernel):
        return [_pooling(call, "max", "NCHW", kernel)]
    return [Reduction(call.tensor(0, "x").size)]


def _softmax(call: OpCall) -> Priced:
    x = call.tensor(0, "x")
    axis = call.get(1, "axis", -1)
    length = x.shape[axis] if x.shape and isinstance(axis, int) else 1
    return [Softmax(x.stored, length, log=call.name == "log_softmax")]


def _gumbel_softmax(call: OpCall) -> Priced:
    # Two logarithms make the noise, which is added; then the temperature.
    x = call.tensor(0, "x")
    return [Elementwise(x.size, 4), Softmax(x.size, x.shape[call.get(3, "axis")] if x.shape else 1)]


def _dropout(call: OpCall) -> Priced:
    active = not call.get(3, "is_test") and call.get(2, "p") != 0
    return [Dropout(call.output.size)] if active else ()


def _method(name: str) -> Any:
    return "nearest" if name == "nearest" else "cubic" if "cubic" in name else "linear"


def _interpolation(call: OpCall) -> Priced:
    method = call.get(9, "interp_method") or call.name.partition("_")[0]
    sizes = call.output.size, len(call.output.shape) - 2
    return [Interpolation(_method(method), *sizes, inputs=call.tensor(0, "x").size)]


def _grid_sample(call: OpCall) -> Priced:
    method = _method(call.get(2, "mode", "bilinear"))
    return [Interpolation(method, call.output.size, len(call.output.shape) - 2)]


def _affine_grid(call: OpCall) -> Priced:
    theta = call.tensor(0, "input")
    return affine_grid(theta.shape, call.output.size, theta.operand)


def _roi_align(call: OpCall) -> Priced:
    # An adaptive grid depends on the boxes' values, which the Python function's entry reads.
    ratio = call.get(6, "sampling_ratio", -1)
    return roi_align(call.output.size * ratio**2) if ratio > 0 else None


def _yolo_box(call: OpCall) -> Priced:
    # Three sigmoids, two exponentials and 20 steps per box; a sigmoid and a product per score.
    boxes, scores = call.outputs[0].size // 4, call.outputs[1].size
    return [Activation("sigmoid", 3 * boxes + scores), Elementwise(22 * boxes + scores)]


def _box_coder(call: OpCall) -> Priced:
    # Per coordinate: the prior's size or centre (2), the variance, the offset (2), the corner.
    return [Elementwise(call.output.size, 6)]


TABLE: dict[str, Describer] = {
    **each("batch_norm sync_batch_norm sparse_batch_norm sparse_sync_batch_norm", _batch_norm),
    **each("layer_norm fast_ln", _norm("layer")),
    **each("rms_norm fast_rms_norm fused_rms_norm_ext", _norm("rms")),
    "group_norm": _norm("group"),
    "instance_norm": _norm("instance"),
    "affine_channel": lambda call: [Norm("batch", call.output.size, True, True, True)],
    "spectral_norm": _spectral_norm,
    **each("pool2d pool3d", lambda call: [_pool(call)]),
    **each("max_pool2d_with_index max_pool3d_with_index", _pool_with_index),
    **each("fractional_max_pool2d fractional_max_pool3d", _fractional_pool),
    "lp_pool2d": lambda call: lp_pooling(_pool(call)),
    **each("softmax log_softmax sparse_softmax", _softmax),
    "legacy_softmax": lambda call: [Softmax(call.output.size, call.output.shape[-1])],
    "gumbel_softmax": _gumbel_softmax,
    "dropout": _dropout,
    **each("nearest_interp linear_interp bilinear_interp bicubic_interp", _interpolation),
    **each("trilinear_interp interp_antialias", _interpolation),
    "grid_sample": _grid_sample,
    "affine_grid": _affine_grid,
    "yolo_box": _yolo_box,
    "box_coder": _box_coder,
    "box_clip": lambda call: [Elementwise(call.output.size)],
    "roi_align": _roi_align,
}
