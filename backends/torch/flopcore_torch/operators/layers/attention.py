"""Fused attention, and the fused transformer layers that scripted models run."""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate
from math import prod
from typing import Any

from flopcore.formulas.attention import CAUSAL, Attention, Band, flash_band, packed
from flopcore.formulas.elementwise import Activation, Elementwise
from flopcore.formulas.linear import Product, biased
from flopcore.formulas.norm import Norm
from flopcore.formulas.operation import PLAIN
from flopcore.trace.operation import Operation
from flopcore_torch.operators.table import AtenCall, Operations, prices
from flopcore_torch.schema import tensors_in


@prices("scaled_dot_product_attention _scaled_dot_product_attention_math", whole=True)
def _attention(
    call: AtenCall, query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: float = 0,
    is_causal: bool = False, *_: Any, **__: Any,
) -> list[Attention]:  # fmt: skip
    needs = [
        one is not None and call.operand(one).gradient for one in (query, key, value, attn_mask)
    ]
    attention = Attention(
        heads=prod(call.output.shape[:-2]),
        queries=query.shape[-2],
        keys=key.shape[-2],
        key_size=query.shape[-1],
        value_size=value.shape[-1],
        masked=attn_mask is not None or bool(is_causal),
        dropout=dropout_p > 0,
        gradients=(needs[0], needs[1], needs[2], needs[3]),
        band=CAUSAL if is_causal else None,
    )
    return [
        call.masks.read(attention, attn_mask) if call.masks and attn_mask is not None else attention
    ]


@prices("_scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_flash_attention")
def _flash(
    call: AtenCall, query: Any, key: Any, value: Any, dropout: float = 0, causal: bool = False,
    *_: Any, attn_mask: Any = None, **__: Any,
) -> Operations:  # fmt: skip
    return _attention(call, query, key, value, attn_mask, dropout, causal)


@prices("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention")
def _efficient(
    call: AtenCall, query: Any, key: Any, value: Any, mask: Any, _log_sum_exp: bool,
    dropout: float = 0, causal: bool = False, *_: Any, **__: Any,
) -> Operations:  # fmt: skip
    return _attention(call, query, key, value, mask, dropout, causal)


def _tokens_first(
    call: AtenCall, operands: tuple[Any, ...], starts: tuple[Any, Any], lengths: Any,
    dropout: float, band: Band | None,
) -> Operations:  # fmt: skip
    """Price attention over tokens × heads × size. `lengths` are the keys in use, if not all."""
    query, key, value, mask = operands
    (whole,) = _attention(
        call._replace(results=[query], masks=None), query, key, value, mask, dropout
    )
    whole = replace(whole, masked=whole.masked or bool(band), band=band)
    if starts[0] is None:
        *batch, queries, heads, _ = query.shape
        whole = replace(whole, heads=prod(batch) * heads, queries=queries, keys=key.shape[-3])
        return [call.masks.read(whole, mask) if call.masks and mask is not None else whole]
    given = starts[0], starts[1] if lengths is None else lengths
    queries, keys = (call.with_values(it, "packed attention").tolist() for it in given)
    keys = keys if lengths is None else [0, *accumulate(keys)]
    return packed(replace(whole, heads=query.shape[-2]), queries, keys)


@prices("_flash_attention_forward")
def _packed_flash(
    call: AtenCall, query: Any, key: Any, value: Any, *args: Any, **options: Any
) -> Operations:
    window = [options.get(f"window_size_{side}") for side in ("left", "right")]
    band = flash_band(args[5], *window)
    operands, lengths = (query, key, value, None), options.get("seqused_k")
    return _tokens_first(call, operands, (args[0], args[1]), lengths, args[4], band)


@prices("_efficient_attention_forward")
def _packed_efficient(
    call: AtenCall, /, *args: Any, seqlen_k: Any = None, window_size: int | None = None, **_: Any
) -> Operations:
    # The mask's type is 1 for causal from the first key, and 2 from the last.
    band = Band(window_size - 1 if window_size else None, 0, args[9] == 2) if args[9] else None
    return _tokens_first(call, args[:4], (args[4], args[5]), seqlen_k, args[8], band)


@prices("torch_attn::_varlen_attn torch_attn::_varlen_attn_out")
def _variable_length(call: AtenCall, /, *args: Any) -> Operations:
    args = (*args[call.key.endswith("_out") :], *[None] * 5)
    band = flash_band(args[7], *args[9] or ())
    return _tokens_first(call, (*args[:3], None), (args[3], args[4]), args[11], 0, band)


@prices("higher_order::flex_attention", whole=True)
def _flex(
    call: AtenCall, query: Any, key: Any, value: Any, *_: Any, masks: Any = (), learnt: Any = ()
) -> Operations:
    (attention,) = _attention(call, query, key, value)
    # Its score and mask functions are priced as one mask.
    gradients = *attention.gradients[:3], any(call.operand(it).gradient for it in learnt)
    attention = replace(attention, masked=True, gradients=gradients)
    return [call.masks.read(attention, *masks) if call.masks and masks else attention]


def _projection(call: AtenCall, rows: int, weight: Any) -> list[Operation]:
    columns, inner = weight.shape
    return biased(Product(rows, inner, columns, (PLAIN, call.operand(weight))), bias=True)


def _multi_head(
    call: AtenCall, query: Any, key: Any, heads: int, stacked: Any, output: Any, masked: bool
) -> list[Operation]:
    batch, queries, width = query.shape
    keys, size = key.shape[1], width // heads
    return [
        *_projection(call, batch * queries, stacked[:width]),
        *_projection(call, batch * keys, stacked[width:]),
        Attention(batch * heads, queries, keys, size, size, masked),
        *_projection(call, batch * queries, output),
    ]


@prices("_native_multi_head_attention")
def _fused_multi_head(call: AtenCall, query: Any, key: Any, *options: Any) -> Operations:
    _value, _width, heads, stacked, _bias, output, _output_bias, *mask = options[:8]
    return _multi_head(call, query, key, heads, stacked, output, bool(tensors_in(mask)))


@prices("_transformer_encoder_layer_fwd")
def _fused_encoder_layer(
    call: AtenCall, x: Any, _width: int, heads: int, *options: Any
) -> Operations:
    stacked, _, output, _, gelu = options[:5]
    expand, _, contract, _, *mask = options[11:16]
    rows = prod(x.shape[:-1])
    return [
        *_multi_head(call, x, x, heads, stacked, output, bool(tensors_in(mask))),
        *_projection(call, rows, expand),
        Activation("gelu" if gelu else "relu", rows * expand.shape[0]),
        *_projection(call, rows, contract),
        *[Elementwise(x.numel()), Norm("layer", x.numel(), weight=True, bias=True)] * 2,
    ]
