"""Pooling, resizing and sampling."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

from flopcore.formulas.interpolation import Interpolation, roi_align
from flopcore.formulas.linear import affine_grid
from flopcore.formulas.pooling import Pooling, lp_pooling
from flopcore.trace.tensors import Shape
from flopcore_torch.operators.table import AtenCall, Operations, prices


def _in_dimensions(patterns: str, dimensions: str = "123") -> str:
    return " ".join(patterns.replace("#", count) for count in dimensions)


def _dimensions(call: AtenCall) -> int:
    return int(re.findall(r"(\d)d", call.key)[0])


def _per_dimension(call: AtenCall, setting: Any) -> Shape:
    values = tuple(map(int, setting)) if isinstance(setting, Sequence) else (int(setting),)
    return values * _dimensions(call) if len(values) == 1 else values


def _pooling(call: AtenCall, input: Any, kernel: Any) -> Pooling:
    rank = _dimensions(call)
    return Pooling(
        "max" if "max" in call.key else "average",
        planes=prod(input.shape[:-rank]),
        input_size=tuple(input.shape[-rank:]),
        output_size=tuple(call.output.shape[-rank:]),
        kernel=None if kernel is None else _per_dimension(call, kernel),
    )


@prices(_in_dimensions("avg_pool#d"), whole=True)
def _average(
    call: AtenCall, input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0,
    ceil_mode: bool = False, count_include_pad: bool = True, *_: Any, **__: Any,
) -> Operations:  # fmt: skip
    stride, padding = _per_dimension(call, stride or kernel_size), _per_dimension(call, padding)
    pooling = _pooling(call, input, kernel_size)
    return [replace(pooling, stride=stride, padding=padding, exclusive=not count_include_pad)]


@prices(_in_dimensions("max_pool#d max_pool#d_with_indices"), whole=True)
@prices(_in_dimensions("python::max_pool#d python::max_pool#d_with_indices"), whole=True)
@prices(_in_dimensions("fractional_max_pool#d mkldnn_max_pool#d quantized_max_pool#d"))
@prices(_in_dimensions("quantized::max_pool#d", "12"))
def _fixed(call: AtenCall, input: Any, kernel_size: Any, *_: Any, **__: Any) -> Operations:
    return [_pooling(call, input, kernel_size)]


@prices(_in_dimensions("adaptive_avg_pool#d adaptive_max_pool#d"), whole=True)
@prices(_in_dimensions("python::adaptive_max_pool#d"), whole=True)
@prices(_in_dimensions("python::adaptive_max_pool#d_with_indices"), whole=True)
@prices(_in_dimensions("_adaptive_avg_pool#d mkldnn_adaptive_avg_pool#d", "23"))
def _adaptive(call: AtenCall, input: Any, *_: Any, **__: Any) -> Operations:
    return [_pooling(call, input, None)]


@prices(_in_dimensions("python::lp_pool#d"), whole=True)
def _power(
    call: AtenCall, input: Any, norm_type: float, kernel_size: Any, *_: Any, **__: Any
) -> Operations:
    return lp_pooling(_pooling(call, input, kernel_size))


@prices(_in_dimensions("upsample_nearest#d _upsample_nearest_exact#d"))
@prices("upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d")
@prices("_upsample_bilinear2d_aa _upsample_bicubic2d_aa _upsample_lanczos2d_aa")
def _resize(call: AtenCall, input: Any, *_: Any, **__: Any) -> Operations:
    method = re.findall("nearest|linear|cubic|lanczos", call.key)[0]
    return [Interpolation(method, call.outputs, _dimensions(call), input.numel())]


@prices("grid_sampler", whole=True)
@prices("grid_sampler_2d grid_sampler_3d cudnn_grid_sampler")
def _grid_sample(call: AtenCall, input: Any, _grid: Any, mode: int = 0, *_: Any) -> Operations:
    methods: Any = "linear", "nearest", "cubic"
    return [Interpolation(methods[mode], call.outputs, input.dim() - 2)]


@prices("affine_grid_generator", whole=True)
def _affine_grid(call: AtenCall, theta: Any, *_: Any) -> Operations:
    return affine_grid(theta.shape, call.outputs, call.operand(theta))


@prices("torchvision::roi_align torchvision::ps_roi_align")
def _roi_align(
    call: AtenCall, _input: Any, boxes: Any, scale: float, height: int, width: int, ratio: int,
    aligned: bool = True,
) -> Operations:  # fmt: skip
    samples = call.outputs * ratio**2
    if ratio <= 0:
        # Each bin then takes about one sample per pixel that it covers.
        corners = call.with_values(boxes, "roi_align's adaptive sampling")[:, 1:] * scale
        sides = (corners[:, 2:] - corners[:, :2]).clamp(min=0 if aligned else 1)
        per_bin = (sides[:, 0] / width).ceil().long() * (sides[:, 1] / height).ceil().long()
        samples = int(per_bin.sum()) * prod(call.output.shape[1:])
    return roi_align(samples)
