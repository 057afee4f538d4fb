"""Fused attention: the standard operator, and onnxruntime's."""

from math import prod
from typing import Any

from flopcore.formulas.attention import Band
from flopcore.formulas.elementwise import rotary
from flopcore.formulas.linear import Bias, Product, biased
from flopcore.formulas.norm import Norm
from flopcore.graph.operators import Priced
from flopcore.graph.tables.attention import FusedAttention, by_heads
from flopcore.graph.tables.entries import Call
from flopcore.graph.values import Value, factors
from flopcore.shapes import matmul
from flopcore.trace.operation import Operation
from flopcore_onnx.operators.table import prices

_WHOLE_PAST = (
    "Attention's total length is not known, so all of the past keys are counted. If they are a "
    "buffer that is not full, pass that length as an array."
)


def _runtimes(
    call: Call, parts: list[Any], given: dict[str, Any], before: list[Operation], causal: Any
) -> FusedAttention:
    """Returns one of onnxruntime's. It is told all its keys' `total`, or the `earlier` ones'."""
    caches = [given[name] for name in ("past", "past_value") if name in given]
    length = given.get("total") or given.get("earlier")
    total = length and length.number
    if length and total is None and caches:
        call.note(_WHOLE_PAST)
    if "earlier" in given:
        total = caches[0].shape[-2] if total is None else total + parts[1].shape[2]
    # The window includes the query's own position.
    window = call.settings.get("local_window_size", -1)
    band = Band(window - 1 if window > 0 else None, 0 if causal else None, from_end=True)
    query, key, value = parts
    capped = bool(call.settings.get("softcap"))
    return FusedAttention(query, key, value, band, given, caches, total, capped, before)


@prices("Attention", "x y y_value mask past - lengths")
def _standard(call: Call, x: Any, y: Any, y_value: Any, past: Any = None, **masks: Any) -> Any:
    settings, own = call.settings, past.shape[-2] if past else 0
    query = by_heads(x, settings.get("q_num_heads"))
    key, value = (by_heads(it, settings.get("kv_num_heads")) for it in (y, y_value))
    left, right = (settings.get(f"{side}_window_size", -1) for side in ("left", "right"))
    right = 0 if settings.get("is_causal") else right
    # The first query stands at the end of the past, however many keys follow.
    band = Band(None if left < 0 else left - own, None if right < 0 else right + own)
    given, capped = {"mask": masks.get("mask")} if masks else {}, bool(settings.get("softcap"))
    return FusedAttention(query, key, value, band, given, [past] if past else [], capped=capped)


@prices("+Attention", "x w b padding past mask earlier")
@prices("+QAttention", "x w b - - padding - - past")
def _projected(call: Call, x: Any, w: Any, b: Any = None, **more: Any) -> Any:
    heads, (batch, tokens, width) = call.settings["num_heads"], matmul(x.shape, w.shape)
    widths = call.settings.get("qkv_hidden_sizes", [width // 3] * 3)
    projected = (Value((batch, tokens, it), gradient=x.gradient or w.gradient) for it in widths)
    parts: list[Any] = [by_heads(it, heads) for it in projected]
    key_size = parts[1].shape[3]
    # Its one cache has the keys and the values, stacked.
    more.setdefault("past", Value((2, batch, heads, 0, key_size), (b or x).dtype))
    steps = biased(Product(batch * tokens, x.shape[2], width, factors(x, w)), bool(b))
    if call.settings.get("do_rotary"):
        turned = call.settings.get("rotary_embedding_dim") or key_size
        steps += rotary(2 * batch * tokens * heads * turned)
    return _runtimes(call, parts, more, steps, call.settings.get("unidirectional"))


@prices("+MultiHeadAttention", "x y y_value b padding mask past past_value earlier")
def _multi_head(call: Call, x: Any, y: Any = None, y_value: Any = None, **more: Any) -> Any:
    # The query may hold the key and the value, and the key the value, along a further axis.
    parts = [by_heads(it, call.settings["num_heads"]) for it in (x, y or x, y_value or y or x)]
    # Keys and values that come by heads have had their bias.
    added = parts[:1] if y and len(y.shape) == 4 else parts
    steps: list[Operation] = [Bias(sum(it.size for it in added), "matmul")] * ("b" in more)
    return _runtimes(call, parts, more, steps, call.settings.get("unidirectional"))


@prices(
    "+GroupQueryAttention",
    "x y y_value past past_value - total cos sin - mask b_sink - - w_query w_key",
)
def _grouped(call: Call, x: Any, y: Any = None, y_value: Any = None, **more: Any) -> Any:
    heads, key_heads = call.settings["num_heads"], call.settings["kv_num_heads"]
    packed = None if y else heads + 2 * key_heads
    query: Any = by_heads(x, heads, packed)
    key, value = (by_heads(it or x, key_heads, packed) for it in (y, y_value))
    normed = [it for name, it in (("w_query", query), ("w_key", key)) if name in more]
    steps: list[Operation] = [Norm("rms", it.size, True, False) for it in normed]
    if call.settings.get("do_rotary"):
        steps += rotary(prod(x.shape[:2]) * (heads + key_heads) * 2 * more["cos"].shape[-1])
        call.reads_rows(prod(x.shape[:2]), more["cos"], more["sin"])
    return _runtimes(call, [query, key, value], more, steps, call.settings.get("causal", 1))


@prices("RotaryEmbedding", "x cos sin")
@prices("+RotaryEmbedding", "x - cos sin")
def _rotary(call: Call, x: Any, cos: Any, sin: Any) -> Priced:
    heads, turned = call.settings.get("num_heads"), 2 * cos.shape[-1]
    head_size = x.shape[-1] if len(x.shape) == 4 else x.shape[-1] // heads if heads else turned
    call.reads_rows(x.shape[0] * x.shape[-2], cos, sin)
    return rotary(x.size // head_size * turned)
