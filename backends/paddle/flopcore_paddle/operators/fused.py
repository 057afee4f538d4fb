"""Fused operators of `paddle.incubate`, each priced as what it stands for."""

from __future__ import annotations

from math import prod
from typing import Any

from flopcore import shapes as shape_of
from flopcore.formulas.attention import Attention
from flopcore.formulas.elementwise import Activation, Dropout, Elementwise, Softmax, gated, rotary
from flopcore.formulas.linear import Product, biased
from flopcore.formulas.norm import Norm
from flopcore.formulas.operation import Operand
from flopcore.trace.errors import ShapeError
from flopcore.trace.operation import Operation
from flopcore_paddle.operators import layers
from flopcore_paddle.operators.call import Describer, OpCall, Priced, each
from flopcore_paddle.operators.contractions import activated
from flopcore_paddle.spec import Spec

_GATES = {"swiglu": "silu", "geglu": "gelu"}


def _added(size: int, *terms: Any) -> list[Operation]:
    return [Elementwise(size) for term in terms if term is not None]


def _bias_act(call: OpCall) -> Priced:
    name, outputs = call.get(5, "act_method"), call.output.size
    steps = gated(_GATES[name], outputs) if name in _GATES else [Activation(name, outputs)]
    return [*_added(call.tensor(0, "x").size, call.get(1, "bias")), *steps]


def _residual_norm(family: Any) -> Describer:
    def describe(call: OpCall) -> Priced:
        size = call.tensor(0, "x").size
        weight, bias = call.has(3, "norm_weight"), call.has(4, "norm_bias")
        norm = [Norm(family, size, weight, bias)] if weight or bias else []
        return [*_added(size, call.get(1, "bias"), call.get(2, "residual")), *norm]

    return describe


def takes_a_residual(call: OpCall) -> bool:
    """Returns whether this `rms_norm` is the fused operator, which had that name before 3.3."""
    return len(call.args) > 6 or "norm_weight" in call.kwargs


def _rms_norm(call: OpCall) -> Priced:
    return (_residual_norm("rms") if takes_a_residual(call) else layers.TABLE["rms_norm"])(call)


def _bias_dropout_residual_norm(call: OpCall) -> Priced:
    size = call.output.size
    active = call.get(5, "dropout_rate") and not call.get(6, "is_test")
    return [
        *_added(size, call.get(2, "bias"), call.get(1, "residual")),
        *[Dropout(size)] * bool(active),
        Norm("layer", size, call.has(3, "ln_scale"), call.has(4, "ln_bias")),
    ]


def _dropout_add(call: OpCall) -> Priced:
    active = call.get(3, "p") and not call.get(4, "is_test")
    return [*[Dropout(call.output.size)] * bool(active), Elementwise(call.output.size)]


def _masked_softmax(call: OpCall) -> Priced:
    return [Elementwise(call.output.size), Softmax(call.output.size, call.output.shape[-1])]


def _rotary(call: OpCall) -> Priced:
    turned = [spec for at, name in enumerate("qkv") if (spec := call.get(at, name))]
    return [step for x in turned for step in rotary(x.size)]


def _batch_norm_act(added: int) -> Describer:
    def describe(call: OpCall) -> Priced:
        norm = Norm("batch", call.output.size, True, True)
        residual = [Elementwise(call.output.size)] * added
        return [norm, *residual, *activated(call.get(7 + added, "act_type"), call)]

    return describe


def _skip_layernorm(call: OpCall) -> Priced:
    return [Elementwise(call.output.size), Norm("layer", call.output.size, True, True)]


def _group_norm_silu(call: OpCall) -> Priced:
    size = call.output.size
    norm = Norm("group", size, call.has(2, "scale"), call.has(3, "bias"))
    return [
        *_added(size, call.get(1, "residual")),
        norm,
        *activated(call.get(7, "activation"), call),
    ]


def _batch_fc(call: OpCall) -> Priced:
    x, weight = call.tensor(0, "input"), call.tensor(1, "w")
    sizes = prod(x.shape[:-1]), x.shape[-1], weight.shape[-1]
    return biased(Product(*sizes, (x.operand, weight.operand)), call.has(2, "bias"))


def _batched_gemm(call: OpCall) -> Priced:
    # Each row meets one expert's matrix, or with `trans_lhs` is summed over in one group.
    left, right, output = call.tensor(0, "lhs"), call.tensor(1, "rhs"), call.output
    return [Product(left.shape[0], left.shape[1], output.shape[-1], (left.operand, right.operand))]


def _sublayer(
    x: Spec, norm: tuple[Any, Any], dropout: bool, residual: bool, work: list[Operation]
) -> Priced:
    """Prices a transformer's sublayer: its work, a norm, dropout and the residual."""
    scale, shift = norm
    return [
        *work,
        Norm("layer", x.size, scale is not None, shift is not None),
        *[Dropout(x.size)] * dropout,
        *[Elementwise(x.size)] * residual,
    ]


def _needs(*specs: Spec | None) -> bool:
    return any(spec.gradient for spec in specs if spec)


def _dense(rows: int, inner: int, gradient: bool, weight: Spec, bias: Any) -> list[Operation]:
    operands = Operand(gradient), weight.operand
    return biased(Product(rows, inner, weight.size // inner, operands), bias is not None)


def multi_head_attention(call: OpCall) -> Priced:
    x, packed, output = (
        call.tensor(0, "x"),
        call.tensor(1, "qkv_weight"),
        call.get(2, "linear_weight"),
    )
    (batch, tokens, width), inner = x.shape, output.shape[0]
    training, first = call.get(16, "training", True), call.get(3, "pre_layer_norm", False)
    before = call.get(4, "pre_ln_scale"), call.get(5, "pre_ln_bias")
    norm = before if first else (call.get(6, "ln_scale"), call.get(7, "ln_bias"))
    bias, cache, mask = call.get(9, "qkv_bias"), call.get(11, "cache_kv"), call.get(12, "attn_mask")
    heads = packed.shape[1] if len(packed.shape) == 4 else call.get(20, "num_heads")
    entering = _needs(x, *before * first)
    within = entering or _needs(packed, bias)
    attention = Attention(
        *(batch * heads, tokens, tokens + (cache.shape[3] if cache else 0)),
        *(inner // heads, inner // heads, mask is not None),
        bool(training and call.get(14, "attn_dropout_rate", 0.5)),
        (within, within, within, _needs(mask)),
    )
    work = [
        *_dense(batch * tokens, width, entering, packed, bias),
        attention,
        *_dense(batch * tokens, inner, within, output, call.get(10, "linear_bias")),
    ]
    dropout = bool(training and call.get(13, "dropout_rate", 0.5))
    return _sublayer(x, norm, dropout, call.get(19, "add_residual", True), work)


def attention_results(call: OpCall) -> Any:
    x, cache = call.tensor(0, "x"), call.get(11, "cache_kv")
    if len(x.shape) != 3 or x.shape[2] != call.tensor(2, "linear_weight").shape[1]:
        raise ShapeError(f"the attention does not fit an input of shape {x.shape}")
    output = Spec(x.shape, x.dtype)
    if cache is None:
        return output
    *outer, tokens, size = cache.shape
    return output, Spec((*outer, tokens + x.shape[1], size), x.dtype)


def feedforward(call: OpCall) -> Priced:
    x, up, down = call.tensor(0, "x"), call.get(1, "linear1_weight"), call.get(2, "linear2_weight")
    rows, (width, hidden) = prod(x.shape[:-1]), up.shape
    training, first = call.get(15, "training", True), call.get(14, "pre_layer_norm", False)
    before = call.get(5, "ln1_scale"), call.get(6, "ln1_bias")
    norm = before if first else (call.get(7, "ln2_scale"), call.get(8, "ln2_bias"))
    entering, bias = _needs(x, *before * first), call.get(3, "linear1_bias")
    work = [
        *_dense(rows, width, entering, up, bias),
        Activation(call.get(11, "activation", "relu"), rows * hidden),
        *[Dropout(rows * hidden)] * bool(training and call.get(9, "dropout1_rate", 0.5)),
        *_dense(rows, hidden, entering or _needs(up, bias), down, call.get(4, "linear2_bias")),
    ]
    dropout = bool(training and call.get(10, "dropout2_rate", 0.5))
    return _sublayer(x, norm, dropout, call.get(18, "add_residual", True), work)


def feedforward_result(call: OpCall) -> Spec:
    x = call.tensor(0, "x")
    shape_of.matmul(x.shape, call.tensor(1, "linear1_weight").shape)
    return Spec(x.shape, x.dtype)


WITH_WEIGHTS: dict[str, Describer] = {"batch_fc": _batch_fc, "batched_gemm": _batched_gemm}
TABLE: dict[str, Describer] = {
    **WITH_WEIGHTS,
    "fused_bias_act": _bias_act,
    "fused_bias_residual_layernorm": _residual_norm("layer"),
    "rms_norm": _rms_norm,
    "fused_rms_norm_quant": _residual_norm("rms"),
    "fused_bias_dropout_residual_layer_norm": _bias_dropout_residual_norm,
    "fused_dropout_add": _dropout_add,
    **each("fused_softmax_mask fused_softmax_mask_upper_triangle", _masked_softmax),
    "fused_rotary_position_embedding": _rotary,
    "fused_batch_norm_act": _batch_norm_act(0),
    "fused_bn_add_activation": _batch_norm_act(1),
    "skip_layernorm": _skip_layernorm,
    "add_group_norm_silu": _group_norm_silu,
}
