"""Shape rules for the common operators, whose meta kernels are slow and import sympy.

A rule gets `Spec`s in place of tensors, asks the core for the shape, and adds dtype and layout. It
raises `ShapeError` if the real operator would surely refuse, and returns None to leave the call to
the meta kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from flopcore import shapes as shape_of
from flopcore.shapes import Window
from flopcore.trace.errors import ShapeError
from flopcore.trace.nested import find
from flopcore.trace.tensors import Shape
from flopcore_torch.internals import overload_name
from flopcore_torch.schema import Operator, tensors_in
from flopcore_torch.shapes.layouts import batch_normalised, convolved, feature_map, from_miniature
from flopcore_torch.stand_in import Spec, dense, memory_order, spec_of

RULES: dict[str, Callable[..., Any]] = {}


def rule(*keys: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(keys, function))
        return function

    return register


def same_dtype(*operands: Spec | None) -> None:
    dtypes = {operand.dtype: None for operand in operands if operand}
    if len(dtypes) > 1:
        listed = " and ".join(map(str, dtypes))
        raise ShapeError(f"the operands must have one dtype, but have {listed}")


def _each(values: Sequence[int], dimensions: int) -> Sequence[int]:
    return [values[0]] * dimensions if len(values) == 1 else values


def _windows(kernel: Sequence[int], *options: Sequence[int]) -> list[Window]:
    """Returns a window for each size of the kernel, given the stride, padding and dilation."""
    stride, padding, dilation = (_each(option, len(kernel)) for option in options)
    return [Window(*one) for one in zip(kernel, stride, padding, padding, dilation, strict=True)]


@rule("_to_copy", "hardswish", "floor_divide", "_prelu_kernel", "_softmax", "_log_softmax")
@rule("_safe_softmax", "cumsum", "tril", "triu")
def pointwise(operator: Operator, *args: Any, **kwargs: Any) -> Any:
    shape = shape_of.broadcast(*(spec.shape for spec in find((args, kwargs), Spec)))
    if operator.written and shape != args[0].shape:
        raise ShapeError(f"a result of shape {shape} cannot be written into {args[0].shape}")
    result = from_miniature(operator, args, kwargs, shape)
    return args[0] if result and operator.written else result


@rule("native_dropout")
def _dropout(_: Operator, x: Spec, *_options: Any) -> Any:
    order = memory_order(x)
    return dense(x.shape, x.dtype, x.device, order), dense(x.shape, torch.bool, x.device, order)


@rule("sum", "mean", "amax", "amin", "any", "all")
def _reduction(operator: Operator, x: Spec, *args: Any, **kwargs: Any) -> Any:
    named = dict(zip(operator.parameters[1:], args, strict=False)) | kwargs
    axes = named.get("dim")
    if axes == [] and operator.key in ("any", "all"):
        return None
    shape = shape_of.reduction(
        x.shape, [axes] if type(axes) is int else axes, named.get("keepdim", False)
    )
    return from_miniature(operator, (x, *args), kwargs, shape)


@rule("cat")
def _cat(operator: Operator, parts: list[Spec], dim: int = 0) -> Any:
    shape = shape_of.concatenation([part.shape for part in parts], dim)
    return from_miniature(operator, (parts, dim), {}, shape)


@rule("repeat")
def _repeat(_: Operator, x: Spec, repeats: list[int]) -> Any:
    if len(repeats) < len(x.shape) or min(repeats, default=0) < 0:
        raise ShapeError(f"a tensor of shape {x.shape} cannot be repeated {tuple(repeats)} times")
    return dense(shape_of.tile(x.shape, repeats), x.dtype, x.device)


@rule("_unsafe_view")
def _unsafe_view(_: Operator, x: Spec, shape: list[int]) -> Any:
    meta = torch.empty_strided(x.shape, x.strides, dtype=x.dtype, device="meta")
    return spec_of(meta.view(shape))._replace(device=x.device)


@rule("constant_pad_nd")
def _pad(_: Operator, x: Spec, pad: list[int], _value: Any = 0) -> Any:
    if len(pad) % 2 or len(pad) > 2 * len(x.shape) or min(pad, default=0) < 0 or not any(pad):
        return None
    # The pairs run from the last dimension to the first.
    return feature_map(shape_of.pad(x.shape, pad[-2::-2], pad[::-2]), x)


@rule("embedding")
def _embedding(_: Operator, table: Spec, indices: Spec, *_options: Any) -> Any:
    if indices.dtype not in (torch.int32, torch.int64):
        raise ShapeError(f"an embedding's indices must be int32 or int64, but are {indices.dtype}")
    if len(table.shape) != 2:
        raise ShapeError(f"an embedding table has two dimensions, not the shape {table.shape}")
    return dense(shape_of.gather(table.shape, indices.shape, 0), table.dtype, table.device)


@rule("mm", "bmm", "addmm", "baddbmm")
def _product(operator: Operator, *operands: Any, **_: Any) -> Any:
    dtype = operands[-1] if type(operands[-1]) is torch.dtype else None
    *added, left, right = operands[:-1] if dtype else operands
    if not all(type(operand) is Spec for operand in (*added, left, right)):
        return None
    rank = 3 if "bmm" in operator.key else 2
    if not len(left.shape) == len(right.shape) == rank or left.shape[:-2] != right.shape[:-2]:
        raise ShapeError(f"shapes {left.shape} and {right.shape} cannot be multiplied")
    shape = shape_of.matmul(left.shape, right.shape)
    same_dtype(*(one for one in added if one.dtype != dtype), left, right)
    if added and not shape_of.broadcasts_to(added[0].shape, shape):
        raise ShapeError(f"shape {added[0].shape} cannot be added to a product of shape {shape}")
    return None if operator.written else dense(shape, dtype or left.dtype, left.device)


@rule("_grouped_mm")
def _grouped_product(
    _: Operator, left: Spec, right: Spec, offsets: Spec | None = None, *_rest: Any, **_more: Any
) -> Any:
    # The meta kernel takes only bfloat16.
    rows, columns = shape_of.matmul(left.shape[-2:], right.shape[-2:])
    same_dtype(left, right)
    groups = left.shape[:-2] or (offsets.shape if offsets else ())
    shape = (*groups, rows, columns) if len(left.shape) == len(right.shape) else (rows, columns)
    return dense(shape, left.dtype, left.device)


@rule("convolution", "_convolution")
def _convolution(
    _: Operator, x: Spec, weight: Spec, bias: Spec | None, stride: list[int], padding: list[int],
    dilation: list[int], transposed: bool, extra: list[int], groups: int, *_flags: Any,
) -> Any:  # fmt: skip
    channels = shape_of.convolution_channels(x.shape, weight.shape, groups, transposed)
    if bias and bias.shape != (channels,):
        raise ShapeError(f"a bias of shape {bias.shape} does not fit {channels} output channels")
    same_dtype(x, weight)
    if bias and bias.dtype != x.dtype:
        # Not a ShapeError: some kernels cast the bias.
        raise RuntimeError(f"a {bias.dtype} bias does not fit {x.dtype} inputs")
    windows = _windows(weight.shape[2:], stride, padding, dilation)
    extras = _each(extra, len(windows))
    for one, more in zip(windows, extras, strict=True):
        if one.before < 0 or more < 0 or (transposed and more >= max(one.stride, one.dilation)):
            raise ShapeError("the padding or the output padding is out of range")
    if transposed:
        shape = shape_of.transposed_convolution(x.shape, weight.shape, windows, groups, extras)
    else:
        shape = shape_of.convolution(x.shape, weight.shape, windows, groups)
    return convolved(shape, x, weight)


def _pooled(
    x: Spec, kernel: list[int], stride: list[int], padding: list[int], gaps: list[int], ceil: bool
) -> Spec:
    if len(x.shape) not in (3, 4):
        raise ShapeError(f"2-D pooling takes 3 or 4 dimensions, not the shape {x.shape}")
    height, width = _each(kernel, 2)
    windows = _windows((height, width), stride or kernel, padding, gaps)
    for one in windows:
        if not 0 <= one.before <= one.kernel // 2:
            raise ShapeError(f"padding {one.before} is more than half of the window {one.kernel}")
    return feature_map(shape_of.pooling(x.shape, windows, ceil, start_inside=True), x)


@rule("max_pool2d_with_indices")
def _max_pool(
    _: Operator, x: Spec, kernel: list[int], stride: Any = (), padding: Any = (0,),
    dilation: Any = (1,), ceil: bool = False,
) -> Any:  # fmt: skip
    values = _pooled(x, kernel, stride, padding, dilation, ceil)
    return values, values._replace(dtype=torch.int64)


@rule("avg_pool2d")
def _average_pool(
    _: Operator, x: Spec, kernel: list[int], stride: Any = (), padding: Any = (0,),
    ceil: bool = False, *_divisor: Any,
) -> Any:  # fmt: skip
    return _pooled(x, kernel, stride, padding, [1], ceil)


@rule("_adaptive_avg_pool2d", "upsample_nearest2d", "upsample_bilinear2d", "upsample_bicubic2d")
def _resize(operator: Operator, x: Spec, size: list[int], *_: Any) -> Any:
    if len(x.shape) != 4 or overload_name(operator.overload) == "vec" or min(size) < 1:
        return None
    return feature_map(shape_of.resize(x.shape, size), x)


def _normalised(x: Spec, expected: Shape, vectors: Sequence[Spec | None]) -> Any:
    """Returns the dtype of a norm's statistics. Only half precision may have wider weights."""
    shape_of.check_norm_weights(expected, [vector.shape for vector in vectors if vector])
    dtypes = {vector.dtype for vector in vectors if vector} or {x.dtype}
    mixed = dtypes == {torch.float32} and x.dtype.itemsize == 2
    if not x.dtype.is_floating_point or not (dtypes == {x.dtype} or mixed):
        # Not a ShapeError: some devices take more mixtures.
        raise RuntimeError(f"a norm with {dtypes.pop()} weights cannot take {x.dtype} inputs")
    return dtypes.pop()


@rule("native_batch_norm")
def _batch_norm(_: Operator, x: Spec, *options: Any) -> Any:
    dtype = _normalised(x, x.shape[1:2], options[:4])
    statistics = dense(x.shape[1:2] if options[4] else (0,), dtype, x.device)
    return batch_normalised(x), statistics, statistics


@rule("native_layer_norm")
def _layer_norm(_: Operator, x: Spec, shape: list[int], *options: Any) -> Any:
    if not shape or x.shape[-len(shape) :] != tuple(shape):
        raise ShapeError(f"a norm over the shape {tuple(shape)} was given the shape {x.shape}")
    dtype = _normalised(x, tuple(shape), options[:2])
    statistics = dense(x.shape[: -len(shape)] + (1,) * len(shape), dtype, x.device)
    return dense(x.shape, x.dtype, x.device), statistics, statistics


@rule("native_group_norm")
def _group_norm(_: Operator, x: Spec, weight: Spec | None, bias: Spec | None, *sizes: Any) -> Any:
    batch, channels, _positions, groups = sizes[:4]
    if channels % groups:
        raise ShapeError(f"{channels} channels do not split into {groups} groups")
    statistics = dense((batch, groups), _normalised(x, (channels,), (weight, bias)), x.device)
    return feature_map(x.shape, x), statistics, statistics


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    _: Operator, query: Spec, key: Spec, value: Spec, *_rest: Any, **options: Any
) -> Any:
    scores = (*query.shape[:-1], key.shape[-2])
    mask = options.get("attn_mask")
    if key.shape[-2] != value.shape[-2] or (
        mask and not shape_of.broadcasts_to(mask.shape, scores)
    ):
        raise ShapeError(f"the values or the mask do not fit attention scores of shape {scores}")
    wide = torch.float64 if query.dtype is torch.float64 else torch.float32
    output = dense(query.shape, query.dtype, query.device, memory_order(query))
    return output, dense(query.shape[:-1], wide, query.device, (1, 2, 0))


@rule("mkldnn_rnn_layer")
def _lstm_layer(operator: Operator, x: Spec, *args: Any) -> Any:
    named = dict(zip(operator.parameters[1:], args, strict=False))
    output = dense((*x.shape[:2], named["hidden_size"]), x.dtype, x.device)
    states = [dense(named[name].shape, x.dtype, x.device) for name in ("hx_", "cx_")]
    # The meta kernel keeps nothing. Backward needs the four gates, the cell and its tanh.
    return output, *states, dense((6 * output.bytes * named["train"],), torch.uint8, x.device)


@rule("_transformer_encoder_layer_fwd", "_native_multi_head_attention")
def _fused_transformer(operator: Operator, x: Spec, *args: Any) -> Any:
    # Scripted layers run these, and older releases have no meta kernels for them.
    named = dict(zip(operator.parameters[1:], args, strict=False))
    if len(x.shape) != 3 or x.shape[2] != named["embed_dim"]:
        raise ShapeError(f"attention of width {named['embed_dim']} was given the shape {x.shape}")
    output = dense(x.shape, x.dtype, x.device)
    if operator.returns == 1:
        return output
    if not named.get("need_weights", True):
        return output, None
    batch, tokens, _ = x.shape
    heads = () if named.get("average_attn_weights", True) else (named["num_head"],)
    return output, dense((batch, *heads, tokens, tokens), x.dtype, x.device)


def recurrent_layer(args: tuple[Any, ...]) -> tuple[Spec, ...] | None:
    """Returns the output and final states of `torch.lstm` or its like, on an unpacked batch."""
    if len(args) != 9 or args[0].dim() != 3:
        return None
    x, states, weights, *_, bidirectional, batch_first = args
    states = [spec_of(state) for state in tensors_in([states])]
    steps, batch, features = (x.shape[axis] for axis in ((1, 0, 2) if batch_first else (0, 1, 2)))
    if not steps or features != weights[0].shape[1] or x.dtype != weights[0].dtype:
        return None
    if any(state.shape[1] != batch or state.dtype != x.dtype for state in states):
        return None
    shape = shape_of.recurrent(tuple(x.shape), features, states[0].shape[2], 1 + bidirectional)
    output = dense(shape, x.dtype, x.device, (2, 0, 1) if batch_first else None)
    return output, *(dense(state.shape, x.dtype, x.device) for state in states)
