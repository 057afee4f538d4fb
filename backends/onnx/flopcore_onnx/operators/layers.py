"""Norms, pooling and resizing."""

import re
from math import prod
from typing import Any

from flopcore import shapes
from flopcore.formulas.elementwise import Activation, Elementwise
from flopcore.formulas.interpolation import Interpolation, roi_align
from flopcore.formulas.norm import LocalResponseNorm, Norm
from flopcore.formulas.pooling import Pooling, lp_pooling
from flopcore.graph.operators import Priced
from flopcore.graph.tables.entries import Call
from flopcore_onnx.operators.contractions import planar, windows
from flopcore_onnx.operators.table import prices


@prices("BatchNormalization InstanceNormalization LayerNormalization GroupNormalization", "x w b")
@prices("RMSNormalization SimplifiedLayerNormalization", "x w")
@prices("MeanVarianceNormalization")
@prices("+GroupNorm", "x w b")
@prices("+SkipLayerNormalization", "x y w b b_added")
@prices("+SkipSimplifiedLayerNormalization", "x y w b_added")
@prices("+SkipGroupNorm", "x w b y b_added")
def _norm(call: Call, **given: Any) -> Priced:
    """What is fused in front of a norm is added to its input. Only a group norm has a SiLU."""
    name = call.name.replace("Simplified", "RMS").lower()
    family: Any = [*re.findall("batch|instance|group|rms|layer", name), "layer"][0]
    call.check_elementwise("Skip" in call.name and "Group" not in call.name and given["y"])
    w, x = given.get("w"), planar(call.name, call.settings, call.output.shape)
    if w and family in ("layer", "rms"):
        shapes.check_layer_norm(x, w.shape, call.settings.get("axis", -1))
    elif w:
        shapes.check_channel_norm(x, w.shape, call.settings.get("num_groups"))
    stored = family == "batch" and not (call.training or call.settings.get("training_mode"))
    norm = Norm(family, call.outputs, "w" in given, "b" in given, stored)
    added = [Elementwise(call.outputs)] * len(given.keys() & {"y", "b_added"})
    return [*added, norm, *[Activation("silu", call.outputs)] * call.settings.get("activation", 0)]


@prices("+EmbedLayerNormalization +QEmbedLayerNormalization", "ids - w_words y b_added w b")
def _embedding(call: Call, ids: Any, **given: Any) -> Any:
    """Without positions of its own, a sequence takes the first rows of their table `y`."""
    if "QEmbed" in call.name or not any(call.operands[8:]):
        shapes.check_positions(0, ids.shape[1] - 1, given["y"].shape[0])
    call.reads_rows(ids.size, *call.operands[2:5])
    return _norm(call, **given)


@prices("+GatherBlockQuantized", "x ids")
def _lookup(call: Call, x: Any, ids: Any) -> Priced:
    call.reads_rows(ids.size, x, *call.operands[2:], axis=call.settings.get("gather_axis", 0))
    return ()


@prices("LRN")
def _local_response(call: Call, x: Any) -> Priced:
    return [LocalResponseNorm(x.size, call.settings["size"])]


@prices("MaxPool AveragePool LpPool GlobalMaxPool GlobalAveragePool GlobalLpPool")
@prices("+QLinearAveragePool +QLinearGlobalAveragePool +NhwcMaxPool")
def _pool(call: Call, x: Any) -> Priced:
    before, after = (planar(call.name, call.settings, it.shape) for it in (x, call.output))
    sliding = windows(call.settings, call.settings.get("kernel_shape", ()), before)
    shapes.pooling(before, sliding, bool(call.settings.get("ceil_mode")), may_overhang=True)
    kernel, strides, pads = (tuple(it[at] for it in sliding) for at in range(3))
    pooling = Pooling(
        "max" if "Max" in call.name else "average", prod(after[:2]), before[2:], after[2:],
        kernel or None, strides, pads, not call.settings.get("count_include_pad"),
    )  # fmt: skip
    return lp_pooling(pooling) if "Lp" in call.name else [pooling]


@prices("Resize Upsample GridSample +GridSample")
def _interpolate(call: Call, x: Any) -> Priced:
    samples, dimensions = "Grid" in call.name, len(x.shape) - 2
    method = call.settings.get("mode", "linear" if samples else "nearest").removeprefix("bi")
    if samples:
        return [Interpolation(method, call.outputs, dimensions)]
    changed = sum(old != new for old, new in zip(x.shape, call.output.shape, strict=True))
    return [Interpolation(method, call.outputs, max(dimensions, changed), x.size)]


@prices("RoiAlign")
def _roi_align(call: Call, x: Any) -> Priced:
    # Without a ratio, the number of samples depends on each box.
    ratio = call.settings.get("sampling_ratio", 0)
    return roi_align(call.outputs * ratio**2) if ratio > 0 else None
