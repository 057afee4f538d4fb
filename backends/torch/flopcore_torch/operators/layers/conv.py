"""Convolutions."""

from __future__ import annotations

from math import prod
from typing import Any

import torch

from flopcore.formulas import conv
from flopcore.formulas.conv import Convolution
from flopcore.formulas.linear import Bias, biased
from flopcore.formulas.operation import Operand
from flopcore_torch.operators.table import AtenCall, Operations, prices


def convolution(
    call: AtenCall, input: Any, weight: Any, transposed: bool, operand: Operand | None = None
) -> Convolution:
    """The groups follow from the channels, and a batch dimension is optional."""
    at = 1 - weight.dim()
    x, output = ((prod(it.shape[:at]), *it.shape[at:]) for it in (input, call.output))
    groups = (output if transposed else x)[1] // max(weight.shape[1], 1) or 1
    operands = call.activation(input), operand or call.weight(weight)
    return conv.convolution(x, tuple(weight.shape), output, groups, transposed, operands)


@prices("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d", whole=True)
@prices("mkldnn_convolution")
def _conv(
    call: AtenCall, input: Any, weight: Any, bias: Any = None, *_: Any, **__: Any
) -> Operations:
    return biased(convolution(call, input, weight, "transpose" in call.key), bias is not None)


@prices("convolution _convolution convolution_overrideable")
def _general(call: AtenCall, input: Any, weight: Any, bias: Any, *options: Any) -> Operations:
    return biased(convolution(call, input, weight, transposed=options[3]), bias is not None)


@prices("conv_tbc")
def _time_batch_channel(call: AtenCall, input: Any, weight: Any, bias: Any, *_: Any) -> Operations:
    (length, batch, _channels), (width, in_channels, out_channels) = input.shape, weight.shape
    sizes = (width,), (length,), (call.output.shape[0],)
    operation = Convolution(
        batch, in_channels, out_channels, *sizes, operands=call.pair(input, weight)
    )
    return biased(operation, bias is not None)


@prices("torchvision::deform_conv2d")
def _deformable(call: AtenCall, input: Any, weight: Any, *options: Any) -> Operations:
    _offset, _mask, bias, *_geometry, modulated = options
    steps = conv.deformable(convolution(call, input, weight, transposed=False), modulated)
    # torchvision passes plain zeros for a missing bias.
    absent = type(bias) is torch.Tensor and not bias.requires_grad and not bias.any()
    return steps if absent or bias is None else [*steps, Bias(call.outputs, "conv")]
