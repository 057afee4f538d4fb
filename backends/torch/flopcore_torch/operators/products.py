"""Every spelling of a matrix product."""

from __future__ import annotations

from math import prod
from typing import Any

from flopcore.formulas import linear
from flopcore.formulas.einsum import einsum, tensordot_equation
from flopcore.formulas.elementwise import Activation
from flopcore.formulas.linear import Product, biased
from flopcore.formulas.operation import Operand
from flopcore.shapes import broadcast
from flopcore.trace.operation import Operation
from flopcore_torch.operators.table import AtenCall, Operations, prices


def linear_layer(call: AtenCall, input: Any, weight: Operand, bias: bool) -> list[Operation]:
    inner = input.size(-1)
    rows = input.numel() // inner if inner else prod(input.shape[:-1])
    product = Product(rows, inner, call.outputs // max(rows, 1), (call.activation(input), weight))
    return biased(product, bias)


@prices("linear", whole=True)
@prices("mkldnn_linear")
def _linear(call: AtenCall, input: Any, weight: Any, bias: Any = None) -> Operations:
    return linear_layer(call, input, call.weight(weight), bias is not None)


@prices("matmul linalg_matmul", whole=True)
@prices("mm bmm mv dot vdot _int_mm _sparse_sparse_matmul hspmm _sparse_mm_reduce_impl")
def _matmul(call: AtenCall, input: Any, other: Any, *_: Any, **__: Any) -> Operations:
    left, right, output = (tuple(tensor.shape) for tensor in (input, other, call.output))
    return [linear.matmul(left, right, output, call.pair(input, other))]


@prices("_scaled_mm _scaled_mm_v2")
def _scaled_matmul(call: AtenCall, left: Any, right: Any, *_: Any, **__: Any) -> Operations:
    # The scales only undo the quantisation. A bias is the one operand with a single dimension.
    bias = any(tensor.shape == right.shape[1:] for tensor in call.inputs[4:])
    product = Product(left.shape[0], _inner_size(left), right.shape[1], call.pair(left, right))
    return biased(product, bias)


def _inner_size(left: Any) -> int:
    # Two 4-bit floats share an element.
    return int(left.shape[-1]) * (2 if str(left.dtype).endswith("_x2") else 1)


@prices("addmm addmv baddbmm addbmm _sparse_addmm sspaddmm _addmm_activation")
def _add_product(
    call: AtenCall,
    _added: Any,
    left: Any,
    right: Any,
    _out_dtype: Any = None,
    *,
    beta: Any = 1,
    alpha: Any = 1,
    **options: Any,
) -> Operations:
    columns = right.shape[-1] if right.dim() > 1 else 1
    product = Product(prod(left.shape[:-1]), left.shape[-1], columns, call.pair(left, right))
    steps = linear.gemm(product, call.outputs, alpha, beta)
    if call.key == "_addmm_activation":
        steps.append(Activation("gelu" if options.get("use_gelu") else "relu", call.outputs))
    return steps


@prices("sparse_sampled_addmm")
def _sampled_product(call: AtenCall, pattern: Any, left: Any, right: Any, **_: Any) -> Operations:
    stored = pattern.values().numel()
    return biased(Product(stored, left.shape[-1], 1, call.pair(left, right)), bias=True)


@prices("_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2")
def _grouped_product(call: AtenCall, left: Any, right: Any, *_: Any, **__: Any) -> Operations:
    # Offsets only split one dimension among the groups, so each of its entries is used once.
    groups = left.shape[0] if left.dim() == right.dim() == 3 else 1
    inner, columns = _inner_size(left), right.shape[-1]
    return [Product(groups * left.shape[-2], inner, columns, call.pair(left, right))]


@prices("einsum", whole=True)
def _einsum(call: AtenCall, equation: str, tensors: Any, **_: Any) -> Operations:
    shapes = [tuple(tensor.shape) for tensor in tensors]
    return einsum(equation, shapes, [call.operand(tensor) for tensor in tensors], call.floating)


@prices("tensordot", whole=True)
def _tensordot(
    call: AtenCall, left: Any, right: Any, left_axes: Any, right_axes: Any
) -> Operations:
    equation = tensordot_equation(left.dim(), right.dim(), left_axes, right_axes)
    return _einsum(call, equation, (left, right))


@prices("inner", whole=True)
def _inner(call: AtenCall, input: Any, other: Any) -> Operations:
    axes = [-1] if input.dim() and other.dim() else []
    return _tensordot(call, input, other, axes, axes)


@prices("linalg_vecdot", whole=True)
def _vecdot(call: AtenCall, x: Any, y: Any, *, dim: int = -1) -> Operations:
    return [Product(call.outputs, broadcast(x.shape, y.shape)[dim], 1, call.pair(x, y))]


@prices("bilinear", whole=True)
def _bilinear(
    call: AtenCall, input1: Any, input2: Any, weight: Any, bias: Any = None
) -> Operations:
    operands = call.operand(input1), call.operand(weight), call.operand(input2)
    return linear.bilinear(prod(input1.shape[:-1]), tuple(weight.shape), operands, bias is not None)


@prices("_trilinear")
def _trilinear(
    call: AtenCall, first: Any, weight: Any, second: Any, *axes: Any
) -> Operations | None:
    as_bilinear = list(axes[:4]) == [[1, 3], [0], [1, 2], [2, 3]]
    return _bilinear(call, first, second, weight) if as_bilinear else None
