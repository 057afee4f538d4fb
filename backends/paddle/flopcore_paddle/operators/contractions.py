"""Products, convolutions, attention and recurrence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

from flopcore.formulas import conv, einsum, linalg, linear
from flopcore.formulas.attention import CAUSAL, Attention, Band, flash_band, packed
from flopcore.formulas.conv import Convolution
from flopcore.formulas.elementwise import Activation
from flopcore.formulas.linear import Product, biased
from flopcore.formulas.operation import PLAIN, Operand
from flopcore.formulas.rnn import Cell, CellWeights, Recurrent, stacked
from flopcore.shapes import flipped
from flopcore.trace.operation import Operation
from flopcore_paddle.operators.call import Describer, OpCall, Priced, each, to_channels_first
from flopcore_paddle.spec import Spec

CELLS: dict[str, Cell] = {"LSTM": "lstm", "GRU": "gru", "RNN_TANH": "rnn", "RNN_RELU": "rnn"}


def factors(call: OpCall) -> tuple[Spec, Spec]:
    """Returns the two matrices of a product or a linear layer, transposed where it says so."""
    if call.name.startswith("linear"):
        x, y = call.tensor(0, "input"), call.tensor(1, "weight")
        return x, _transposed(y, call.get(3, "transpose_weight"))
    x, y = call.tensor(0, "x"), call.tensor(1, "y")
    if call.name.endswith(("bmm", "mv")):
        # Their third argument is a name, and no flag.
        return x, y
    at, name = (3, "trans") if call.name == "fused_gemm_epilogue" else (2, "transpose")
    return _transposed(x, call.get(at, f"{name}_x")), _transposed(y, call.get(at + 1, f"{name}_y"))


def _transposed(matrix: Spec, flip: bool) -> Spec:
    return matrix._replace(shape=flipped(matrix.shape, flip)) if flip else matrix


def product(x: Spec, y: Spec, output: Spec) -> Product:
    return linear.matmul(x.shape, y.shape, output.shape, (x.operand, y.operand))


def _dot(call: OpCall) -> Priced:
    x, y = call.tensor(0, "x"), call.tensor(1, "y")
    return [Product(call.output.size, x.shape[-1] if x.shape else 1, 1, (x.operand, y.operand))]


def linear_layer(call: OpCall) -> list[Operation]:
    return biased(product(*factors(call), call.output), call.has(2, "bias"))


def _addmm(call: OpCall) -> Priced:
    x, y = call.tensor(1, "x"), call.tensor(2, "y")
    beta, alpha = call.get(3, "beta", 1), call.get(4, "alpha", 1)
    return linear.gemm(product(x, y, call.output), call.output.size, alpha, beta)


def _masked_matmul(call: OpCall) -> Priced:
    """Prices only the outputs that the mask stores."""
    x, y = call.tensor(0, "x"), call.tensor(1, "y")
    return [Product(call.tensor(2, "mask").stored, x.shape[-1], 1, (x.operand, y.operand))]


def _quantised_linear(call: OpCall) -> Priced:
    # The weight is packed, so the sizes come from the input and the output.
    x, output = call.tensor(0, "x"), call.output
    operands = x.operand, call.tensor(1, "weight").operand
    matmul = Product(prod(output.shape[:-1]), x.shape[-1], output.shape[-1], operands)
    return biased(matmul, call.has(2, "bias"))


def _gemm_epilogue(call: OpCall) -> Priced:
    return linear_layer(call) + activated(call.get(5, "activation"), call)


def _fc(call: OpCall) -> Priced:
    x, weight, output = call.tensor(0, "input"), call.tensor(1, "w"), call.output
    inner = prod(x.shape[call.get(3, "in_num_col_dims", 1) :])
    matmul = Product(prod(output.shape[:-1]), inner, output.shape[-1], (x.operand, weight.operand))
    return [*biased(matmul, call.has(2, "bias")), *activated(call.get(4, "activation_type"), call)]


def _matmul_with_flatten(call: OpCall) -> Priced:
    x, y = call.tensor(0, "x"), call.tensor(1, "y")
    left, right = call.get(2, "x_num_col_dims", 1), call.get(3, "y_num_col_dims", 1)
    sizes = prod(x.shape[:left]), prod(x.shape[left:]), prod(y.shape[right:])
    return [Product(*sizes, (x.operand, y.operand))]


def activated(name: str | None, call: OpCall) -> list[Operation]:
    return [] if name in (None, "", "none", "identity") else [Activation(name, call.output.size)]


def _bilinear(call: OpCall) -> Priced:
    x, y, weight = call.tensor(0, "x"), call.tensor(1, "y"), call.tensor(2, "weight")
    operands = x.operand, weight.operand, y.operand
    return linear.bilinear(x.shape[0], weight.shape, operands, call.has(3, "bias"))


def einsum_of(equation: str, specs: Sequence[Spec]) -> Priced:
    shapes, operands = [spec.shape for spec in specs], [spec.operand for spec in specs]
    return einsum.einsum(equation, shapes, operands, any(spec.inexact for spec in specs))


def _multi_dot(call: OpCall) -> Priced:
    chain = call.inputs
    return einsum.matrix_chain([spec.shape for spec in chain], [spec.operand for spec in chain])


def _matrix_power(call: OpCall) -> Priced:
    """Prices repeated squaring. A negative power is that of the inverse."""
    x, power = call.tensor(0, "x"), call.get(1, "n")
    inverse = linalg.factoring("inverse", x.shape) if power < 0 else []
    products = max(power.bit_length() + power.bit_count() - 2, 0)
    return inverse + [product(x, x, call.output)] * products


def _convolution(x: Spec, weight: Spec, output: Spec, layout: str, transposed: bool) -> Convolution:
    before, after = to_channels_first(x.shape, layout), to_channels_first(output.shape, layout)
    groups = (after if transposed else before)[1] // max(weight.shape[1], 1) or 1
    operands = x.operand, weight.operand
    return conv.convolution(before, weight.shape, after, groups, transposed, operands)


def conv_entry(layout_at: int, transposed: bool = False, bias: bool = False) -> Describer:
    """Returns the entry of a convolution. With `bias`, its third argument may be one."""

    def describe(call: OpCall) -> Priced:
        x, weight = call.tensor(0, "input"), call.tensor(1, "filter")
        layout = call.get(layout_at, "data_format", "NCHW")
        operation = _convolution(x, weight, call.output, layout, transposed)
        return biased(operation, bias and call.has(2, "bias"))

    return describe


def deformable_conv(call: OpCall) -> list[Operation]:
    plain = _convolution(call.tensor(0, "x"), call.tensor(2, "filter"), call.output, "NCHW", False)
    # The samples need a gradient if the positions or the weights that they are taken with do.
    sampled = any(spec and spec.gradient for spec in (call.get(1, "offset"), call.get(3, "mask")))
    x, weight = plain.operands
    plain = replace(plain, operands=(x._replace(gradient=x.gradient or sampled), weight))
    return conv.deformable(plain, modulated=call.has(3, "mask"))


def attention(
    q: Spec,
    k: Spec,
    v: Spec,
    mask: Any,
    band: Band | None,
    dropout: bool,
    heads_first: bool = False,
) -> Attention:
    """Returns the attention of tensors of batch × tokens × heads × size, unless `heads_first`."""
    tokens = -2 if heads_first else -3
    queries, keys = q.shape[tokens], k.shape[tokens]
    gradients = q.gradient, k.gradient, v.gradient, type(mask) is Spec and mask.gradient
    sizes = prod(q.shape[:-1]) // max(queries, 1), queries, keys, q.shape[-1], v.shape[-1]
    return Attention(*sizes, mask is not None or bool(band), dropout, gradients, band)


def qkv(call: OpCall) -> tuple[Spec, Spec, Spec]:
    return call.tensor(0, "q"), call.tensor(1, "k"), call.tensor(2, "v")


def _flash(call: OpCall, operands: tuple[Spec, Spec, Spec], mask: Any, at: int) -> Attention:
    """Returns a FlashAttention. All its forms have the same four settings in a row, from `at`."""
    dropout = call.get(at, "dropout", 0) > 0 and not call.get(at + 3, "is_test")
    return attention(*operands, mask, flash_band(call.get(at + 1, "causal")), dropout)


def _flash_packed(call: OpCall) -> Priced:
    # The third dimension holds each group's queries, then its key and its value.
    batch, tokens, parts, heads, size = call.shape(0, "qkv")
    q = call.tensor(0, "qkv")._replace(shape=(batch, tokens, (parts - 2) * heads, size))
    return [_flash(call, (q, q, q), call.get(2, "attn_mask"), 3)]


def _flash_unpadded(call: OpCall) -> Priced:
    starts = call.tensor(3, "cu_seqlens_q").values, call.tensor(4, "cu_seqlens_k").values
    if starts[0] is None or starts[1] is None:
        return None
    return packed(_flash(call, qkv(call), call.get(6, "attn_mask"), 10), starts[0], starts[1])


def _memory_efficient(call: OpCall) -> Priced:
    if call.has(4, "cu_seqlens_q"):
        return None
    dropout = call.get(11, "dropout_p", 0) > 0 and not call.get(13, "is_test")
    return [attention(*qkv(call), call.get(3, "bias"), flash_band(call.get(10, "causal")), dropout)]


def _fused_dot_product(call: OpCall) -> Priced:
    dropout = call.get(7, "dropout_probability", 0) > 0 and call.get(8, "is_training")
    kind = call.get(9, "mask_type_str", "none")
    mask = call.get(3, "bias") or kind != "none" or None
    return [attention(*qkv(call), mask, CAUSAL if kind == "causal" else None, bool(dropout))]


def recurrent(
    first: Recurrent, lengths: Spec | None, layers: Sequence[Sequence[CellWeights]], dropout: bool
) -> Priced:
    """Prices stacked recurrent layers. With `lengths`, the padding after a sequence is free."""
    if lengths is not None:
        if lengths.values is None:
            return None
        steps = first.tokens // max(first.sequences, 1)
        first = replace(first, tokens=sum(min(length, steps) for length in lengths.values))
    return stacked(first, layers, dropout)


def cell_weights(
    input: Spec, hidden: Spec, projection: Spec | None, biases: Sequence[Spec]
) -> CellWeights:
    projected: Operand = projection.operand if projection else PLAIN
    return CellWeights(input.operand, hidden.operand, projected, tuple(b.operand for b in biases))


def _rnn(call: OpCall) -> Priced:
    # The weights are listed two by two for every direction of every layer, and then the biases.
    x, weights = call.tensor(0, "x"), call.get(2, "weight_list")
    directions, depth = 1 + call.get(6, "is_bidirec"), call.get(9, "num_layers")
    half = 2 * directions * depth
    cells = [
        cell_weights(weights[at], weights[at + 1], None, weights[half + at : half + at + 2])
        for at in range(0, half, 2)
    ]
    states = call.get(1, "pre_state")
    first = Recurrent(
        CELLS[call.get(10, "mode")],
        *(x.shape[0] * x.shape[1], x.shape[1], x.shape[2], call.get(8, "hidden_size")),
        input_gradient=x.gradient,
        state_gradient=(states if type(states) is Spec else states[0]).gradient,
    )
    layers = [cells[at : at + directions] for at in range(0, len(cells), directions)]
    dropout = call.get(5, "dropout_prob", 0) > 0 and not call.get(12, "is_test")
    return recurrent(first, call.get(3, "sequence_length"), layers, dropout)


TABLE: dict[str, Describer] = {
    **each(
        "matmul bmm mv sparse_matmul sparse_mv", lambda call: [product(*factors(call), call.output)]
    ),
    **each("linear linear_v2", linear_layer),
    **each("addmm baddbmm sparse_addmm", _addmm),
    **each("weight_only_linear llm_int8_linear", _quantised_linear),
    **each("fc gemm_epilogue", _fc),
    "dot": _dot,
    "sparse_masked_matmul": _masked_matmul,
    "fused_gemm_epilogue": _gemm_epilogue,
    "matmul_with_flatten": _matmul_with_flatten,
    "bilinear": _bilinear,
    "einsum": lambda call: einsum_of(call.get(1, "equation"), call.inputs),
    "multi_dot": _multi_dot,
    "matrix_power": _matrix_power,
    **each("conv2d conv3d depthwise_conv2d", conv_entry(7)),
    **each("depthwise_conv2d_bias depthwise_conv3d_bias", conv_entry(8, bias=True)),
    **each("conv2d_transpose conv3d_transpose depthwise_conv2d_transpose", conv_entry(9, True)),
    "conv2d_transpose_bias": conv_entry(10, True, bias=True),
    "deformable_conv": deformable_conv,
    "flash_attn": lambda call: [_flash(call, qkv(call), call.get(4, "attn_mask"), 5)],
    "flash_attn_v3": lambda call: [
        attention(*qkv(call), None, flash_band(call.get(8, "is_causal")), False)
    ],
    "flash_attn_qkvpacked": _flash_packed,
    "flash_attn_unpadded": _flash_unpadded,
    "flashmask_attention": lambda call: [_flash(call, qkv(call), True, 5)],
    "flashmask_attention_v2": lambda call: [
        attention(*qkv(call), True, flash_band(call.get(6, "is_causal")), False)
    ],
    "memory_efficient_attention": _memory_efficient,
    "fused_dot_product_attention": _fused_dot_product,
    "rnn": _rnn,
}
