"""Checks for live operands that a kernel refuses, though Paddle's inference lets them pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeGuard

from flopcore import shapes as shape_of
from flopcore.trace.errors import ShapeError
from flopcore_paddle.internals import autocasting
from flopcore_paddle.operators.call import OpCall, each, to_channels_first
from flopcore_paddle.shapes.inference import Unknown
from flopcore_paddle.shapes.layer_rules import Sliding
from flopcore_paddle.spec import Spec

_CONVOLUTIONS = "conv2d", "conv3d", "depthwise_conv2d"
_TRANSPOSED = "conv2d_transpose", "conv3d_transpose", "depthwise_conv2d_transpose"


def _lookup(call: OpCall) -> None:
    if call.tensor(0, "x").inexact:
        raise TypeError("embedding needs integer indices")


def _convolution(call: OpCall) -> None:
    x = call.tensor(0, "input")
    if not x.inexact:
        raise TypeError(f"a convolution cannot take {x.dtype}")
    _same_width(x, call.tensor(1, "filter"))


def check_convolution_sizes(call: OpCall) -> None:
    """Checks a convolution that is left to inference, and lets other operators pass."""
    transposed = call.name in _TRANSPOSED
    if not (transposed or call.name in _CONVOLUTIONS):
        return
    weight, sliding = call.tensor(1, "filter"), Sliding(call)
    shape_of.convolution_channels(sliding.x, weight.shape, sliding["groups"], transposed)
    if not transposed:
        _refuse_empty_output(sliding, weight.shape[2:])
    elif sliding["padding_algorithm"] == "EXPLICIT":
        _output_size(sliding, weight)


def _same_width(x: Spec, weight: Any) -> None:
    """Refuses float32 with float64. Only half precision is ever mixed with another."""
    dtypes = {x.dtype, weight.dtype} if type(weight) is Spec else {}
    if dtypes == {"float32", "float64"} and not autocasting():
        raise TypeError(f"a weight of {weight.dtype} cannot take an input of {x.dtype}")


def _output_size(sliding: Sliding, weight: Spec) -> None:
    """Checks a transposed convolution, which can be asked for up to a stride more than it gives."""
    wanted, extra, size = sliding["output_size"], sliding["output_padding"], sliding.x[2:]
    if not _are_integers(wanted):
        return
    for axis, window in enumerate(sliding.windows(weight.shape[2:])):
        least = window.spread(size[axis])
        output = wanted[axis] if wanted else least + (extra[axis] if extra else 0)
        if output < 1 or (wanted and not least <= output < least + window.stride):
            raise ShapeError(f"an output size of {output} cannot come from an input of {size}")


def _are_integers(values: Any) -> TypeGuard[tuple[int, ...]]:
    return type(values) is tuple and all(type(value) is int for value in values)


def refuse_crashing(call: OpCall) -> None:
    """Refuses the calls with an empty operand or result that can kill the process."""
    if call.name in _CONVOLUTIONS and len(call.args) == 8:
        _refuse_empty_output(Sliding(call), call.shape(1)[2:])
    elif call.name == "rnn" and call.shape(0)[0] == 0:
        raise ShapeError("a recurrent layer needs at least one step, but its sequence is empty")
    elif call.name == "getitem" and 0 in call.shape(0):
        _refuse_empty_axis(call.shape(0), call.args[1])


def _refuse_empty_axis(shape: tuple[int, ...], index: Any) -> None:
    for size, item in zip(shape, index if type(index) is tuple else (index,), strict=False):
        if item is None or item is ... or (type(item) is Spec and item.dtype == "bool"):
            return
        if type(item) is Spec and not size and 0 not in item.shape:
            raise ShapeError(f"cannot select from an empty axis of shape {shape}")


def _refuse_empty_output(sliding: Sliding, kernel: tuple[int, ...]) -> None:
    try:
        windows = [] if sliding.same else sliding.windows(kernel)
    except ValueError:
        # Paddle itself refuses settings of the wrong length.
        return
    for window, size in zip(windows, sliding.x[2:], strict=False):
        # Paddle rounds toward zero, so a window that is only a little too large still runs.
        if window.overhang(size) >= window.stride:
            window.positions(size)


def _one_weight_each(channels: int, *weights: Any) -> None:
    shape_of.check_norm_weights((channels,), [one.shape for one in weights if type(one) is Spec])


def _channels(x: Spec, layout: str) -> int:
    if len(x.shape) < 2:
        raise ShapeError(f"expected a batch and channels, but got shape {x.shape}")
    return to_channels_first(x.shape, layout)[1]


def _batch_norm(call: OpCall) -> None:
    channels = _channels(call.tensor(0, "x"), call.get(8, "data_format"))
    _same_width(call.tensor(0, "x"), call.get(3, "scale"))
    _one_weight_each(channels, call.get(3, "scale"), call.get(4, "bias"))


def _rms_norm(call: OpCall) -> None:
    features = call.get(2, "normalized_shape")
    if isinstance(features, tuple) and call.inputs[0].shape[-len(features) :] != features:
        raise ShapeError(f"the norm expects a shape that ends in {features}")


def _prelu(call: OpCall) -> None:
    if call.get(3, "mode") == "channel":
        channels = _channels(call.tensor(0, "x"), call.get(2, "data_format"))
        _one_weight_each(channels, call.get(1, "alpha"))


def _axis(call: OpCall) -> None:
    if type(axis := call.get(1, "axis")) is int:
        shape_of.axis_index(axis, len(call.tensor(0, "x").shape))


def _axes(call: OpCall) -> None:
    for axis in filter(None, call.numbers(1, "axis")):
        shape_of.axis_index(axis, len(call.tensor(0, "x").shape))


def _squeeze(call: OpCall) -> None:
    if any(spec.values is None for spec in call.inputs[1:]):
        raise Unknown


def _selection(call: OpCall) -> None:
    if call.tensor(1, "index").inexact:
        raise TypeError(f"{call.name} needs integer indices")
    # Inference would take an axis without a value for 0.
    if any(spec.values is None for spec in call.inputs[2:]):
        raise Unknown


def _reflection(call: OpCall) -> None:
    # The paddings come two by two, from the last spatial dimension to the first.
    pads = call.get(1, "paddings")
    pads = pads.values if type(pads) is Spec else pads
    if call.get(2, "mode") == "reflect" and _are_integers(pads):
        size = to_channels_first(call.shape(), call.get(4, "data_format"))[2:]
        if any(pad >= size[-1 - at // 2] for at, pad in enumerate(pads)):
            raise ShapeError(f"a reflected padding of {pads} is too wide for {size}")


def _running_total(call: OpCall) -> None:
    if not call.get(2, "flatten"):
        _axis(call)


CHECKS: dict[str, Callable[[OpCall], None]] = {
    **dict.fromkeys(_CONVOLUTIONS + _TRANSPOSED, _convolution),
    **each("batch_norm sync_batch_norm", _batch_norm),
    "layer_norm": lambda call: _same_width(call.tensor(0, "x"), call.get(1, "scale")),
    "rms_norm": _rms_norm,
    "prelu": _prelu,
    "embedding": _lookup,
    **each("gather index_select", _selection),
    **each("softmax log_softmax", _axis),
    "flip": _axes,
    "cumsum": _running_total,
    "squeeze": _squeeze,
    "pad3d": _reflection,
}
