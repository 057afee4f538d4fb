"""Quantised operators. They cost what their floating forms do, and (de)quantising is a cast."""

from __future__ import annotations

from typing import Any

from flopcore.formulas.elementwise import Activation, Elementwise, Reduction, Softmax
from flopcore.formulas.linear import Bias, biased
from flopcore.formulas.norm import Norm
from flopcore.formulas.operation import PLAIN
from flopcore.trace.operation import Operation
from flopcore_torch.model.packed import unpack
from flopcore_torch.operators.layers.conv import convolution
from flopcore_torch.operators.products import linear_layer
from flopcore_torch.operators.table import TABLE, AtenCall, Operations, prices


def _quantized(names: str) -> str:
    return " ".join(f"quantized::{name}" for name in names.split())


def _bitsandbytes(names: str) -> str:
    return " ".join(f"bitsandbytes::{name}" for name in names.split())


def _fused(call: AtenCall) -> list[Operation]:
    """The addition and the activation that the operator's name says follow it."""
    steps: list[Operation] = [Elementwise(call.outputs)] * ("_add" in call.key)
    names = [name for name in ("leaky_relu", "relu", "tanh") if name in call.key]
    return steps + [Activation(name, call.outputs) for name in names[:1]]


@prices(_quantized("linear linear_relu linear_leaky_relu linear_tanh linear_dynamic"))
@prices(_quantized("linear_relu_dynamic linear_dynamic_fp16 linear_relu_dynamic_fp16"))
def _linear(call: AtenCall, input: Any, packed: Any, *_: Any, **__: Any) -> Operations:
    weight, *bias = unpack(packed)
    operand = call.describe(weight, weight=True)
    return linear_layer(call, input, operand, bool(bias)) + _fused(call)


@prices(
    "_weight_int8pack_mm _weight_int4pack_mm _weight_int4pack_mm_for_cpu _dyn_quant_matmul_4bit"
)
@prices("_weight_int4pack_mm_with_scales_and_zeros")
@prices("fbgemm_linear_fp16_weight fbgemm_linear_fp16_weight_fp32_activation", whole=True)
@prices("fbgemm_linear_int8_weight fbgemm_linear_int8_weight_fp32_activation", whole=True)
def _weight_only_linear(call: AtenCall, input: Any, *_: Any) -> Operations:
    return linear_layer(call, input, PLAIN, bias=call.key.startswith("fbgemm"))


@prices(_quantized("conv1d conv2d conv3d conv1d_relu conv2d_relu conv3d_relu conv2d_add"))
@prices(_quantized("conv2d_add_relu conv1d_dynamic conv2d_dynamic conv3d_dynamic"))
@prices(_quantized("conv_transpose1d conv_transpose2d conv_transpose3d conv_transpose1d_dynamic"))
@prices(_quantized("conv_transpose2d_dynamic conv_transpose3d_dynamic"))
def _conv(call: AtenCall, input: Any, *options: Any, **_: Any) -> Operations:
    weight, *bias = unpack(options["_add" in call.key])
    if "1d" in call.key:
        weight = weight.squeeze(2)
    operand = call.describe(weight, weight=True)
    operation = convolution(call, input, weight, "transpose" in call.key, operand)
    return biased(operation, bool(bias)) + _fused(call)


@prices(_quantized("add add_relu add_scalar add_scalar_relu mul mul_relu mul_scalar"))
@prices(_quantized("mul_scalar_relu clamp"))
def _arithmetic(call: AtenCall, *_: Any, **__: Any) -> Operations:
    return [Elementwise(call.outputs), *_fused(call)]


@prices(_quantized("relu6 leaky_relu prelu elu celu hardswish sigmoid threshold"))
def _activation(call: AtenCall, *_: Any, **__: Any) -> Operations:
    return [Activation(call.key.removeprefix("quantized::"), call.outputs)]


@prices(_quantized("softmax"))
def _softmax(call: AtenCall, input: Any, dim: int, *_: Any) -> Operations:
    return [Softmax(call.outputs, input.shape[dim])]


@prices(_quantized("batch_norm batch_norm1d batch_norm2d batch_norm3d batch_norm_relu"))
@prices(_quantized("batch_norm1d_relu batch_norm2d_relu batch_norm3d_relu"))
@prices("quantized_batch_norm")
def _batch_norm(call: AtenCall, *_: Any) -> Operations:
    return [Norm("batch", call.outputs, True, True, stored_statistics=True), *_fused(call)]


@prices(_quantized("layer_norm group_norm instance_norm"))
def _norm(call: AtenCall, *_: Any, **__: Any) -> Operations:
    family: Any = call.key.removeprefix("quantized::").removesuffix("_norm")
    return [Norm(family, call.outputs, len(call.inputs) > 1, len(call.inputs) > 2)]


@prices(_quantized("embedding_bag_byte embedding_bag_4bit"))
def _embedding_bag(call: AtenCall, _packed: Any, indices: Any, *_: Any, **__: Any) -> Operations:
    return [Reduction(indices.numel() * call.output.shape[-1])]


@prices(_quantized("cat cat_relu dropout embedding_byte embedding_4bit"))
@prices(_quantized("linear_prepack linear_unpack conv2d_prepack conv2d_unpack"))
@prices("quantize_per_tensor quantize_per_channel quantize_per_tensor_dynamic dequantize int_repr")
@prices("q_scale q_zero_point qscheme q_per_channel_scales q_per_channel_zero_points")
@prices("q_per_channel_axis _make_per_tensor_quantized_tensor _make_per_channel_quantized_tensor")
@prices("fake_quantize_per_tensor_affine_cachemask fake_quantize_per_channel_affine_cachemask")
@prices("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams _fused_moving_avg_obs_fq_helper")
@prices("_fake_quantize_learnable_per_tensor_affine _fake_quantize_learnable_per_channel_affine")
@prices("quantized_decomposed::quantize_per_tensor quantized_decomposed::dequantize_per_tensor")
@prices("quantized_decomposed::quantize_per_channel quantized_decomposed::dequantize_per_channel")
@prices(_bitsandbytes("int8_vectorwise_quant int8_vectorwise_dequant int8_double_quant"))
@prices(_bitsandbytes("quantize_4bit dequantize_4bit quantize_blockwise dequantize_blockwise"))
def _moving(call: AtenCall, *_: Any, **__: Any) -> Operations:
    return _fused(call) if call.key.endswith("relu") else ()


# The place of each product's bias among its arguments.
_BIAS_PLACES = {"int8_scaled_mm": 4, "int8_mixed_scaled_mm": 6, "gemm_4bit": 6}


@prices(_bitsandbytes("int8_linear_matmul gemv_4bit " + " ".join(_BIAS_PLACES)))
def _packed_linear(call: AtenCall, /, *args: Any, bias: Any = None, **_: Any) -> Operations:
    # The columns that the mixed product sets apart as outliers are counted once, like the rest.
    name = call.key.partition("::")[2]
    at = _BIAS_PLACES.get(name, len(args))
    bias = args[at] if at < len(args) else bias
    weight = PLAIN if "4bit" in name else call.weight(call.inputs[1 + ("mixed" in name)])
    # With `out`, which comes last, there is no result.
    call = call._replace(results=call.results or call.inputs[-1:])
    return linear_layer(call, call.inputs[0], weight, bias is not None)


@prices(_bitsandbytes("int8_mm_dequant"))
def _rescaled_product(call: AtenCall, /, *_: Any, **__: Any) -> Operations:
    return [Bias(call.outputs, "matmul")] if len(call.inputs) > 3 else ()


TABLE["quantized::matmul"] = TABLE["matmul"]
