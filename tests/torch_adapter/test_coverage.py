"""Every public layer and functional of `torch.nn` is priced, free, or on the documented list."""

import inspect
import warnings
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import flopcore
from tests.torch_adapter.helpers import Function

UNPRICED = {"multilabel_margin_loss", "MultiLabelMarginLoss"}
# These compute nothing by themselves.
NOT_LAYERS = {
    "Module", "Container", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict", "RNNBase",
    "RNNCellBase", "DataParallel", "assert_int_or_pair",
}  # fmt: skip


def r(*shape):
    return torch.rand(shape)


def ids(*shape):
    return torch.ones(shape, dtype=torch.long)


def float8(*shape):
    return r(*shape).to(torch.float8_e4m3fn)


def image(name):
    """Four channels, in as many dimensions as the name says."""
    return r(2, 4, *[6] * next((n for n in (1, 3) if f"{n}d" in name), 2))


def pooled(name):
    x = image(name)
    return getattr(F, f"max_pool{x.dim() - 2}d")(x, 2, return_indices=True)


def encoder_layer():
    return nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)


# Values for required parameters, by the parameter's name.
SETTINGS = {
    "in_features": 6, "out_features": 3, "in1_features": 6, "in2_features": 6, "in_channels": 4,
    "out_channels": 4, "kernel_size": 2, "output_size": 2, "num_features": 4, "num_groups": 2,
    "num_channels": 4, "normalized_shape": (6,), "padding": 1, "value": 0.5, "threshold": 0.5,
    "size": 2, "norm_type": 2, "groups": 2, "upscale_factor": 2, "downscale_factor": 2,
    "num_embeddings": 5, "embedding_dim": 4, "embed_dim": 4, "num_heads": 2, "input_size": 6,
    "hidden_size": 3, "d_model": 4, "nhead": 2, "num_layers": 1, "dim": 1, "pad": (1, 1),
    "unflattened_size": (2, 2), "n_classes": 6, "cutoffs": [2], "num_classes": 3,
}  # fmt: skip
CTC = r(5, 2, 4), ids(2, 2), (5, 5), (2, 2)
LAYER_CALLS = {
    "Transformer": ((4, 2, 1, 1, 8), [r(3, 2, 4)] * 2),
    "TransformerEncoder": ((encoder_layer(), 1), [r(3, 2, 4)]),
    "TransformerDecoder": ((nn.TransformerDecoderLayer(4, 2, 8), 1), [r(3, 2, 4)] * 2),
    "TransformerEncoderLayer": (None, [r(3, 2, 4)]),
    "TransformerDecoderLayer": (None, [r(3, 2, 4)] * 2),
    "MultiheadAttention": (None, [r(3, 2, 4)] * 3),
    **{name: ((6, 3), [r(2, 6)]) for name in ("RNN", "GRU", "LSTM")},
    **{f"{name}Cell": (None, [r(2, 6)]) for name in ("RNN", "GRU", "LSTM")},
    "Embedding": (None, [ids(2, 3)]),
    "EmbeddingBag": (None, [ids(2, 3)]),
    "Fold": ((3, 2), [r(2, 4, 4)]),
    "Upsample": ((8, None, "bicubic"), None),
    "UpsamplingNearest2d": ((8,), None),
    "UpsamplingBilinear2d": ((8,), None),
    "FractionalMaxPool2d": ((2, 2), None),
    "FractionalMaxPool3d": ((2, 2), None),
    "AdaptiveLogSoftmaxWithLoss": (None, [r(2, 6), ids(2)]),
    "LinearCrossEntropyLoss": (None, [r(2, 6), ids(2)]),
    "CTCLoss": (None, CTC),
    **{f"MaxUnpool{n}d": (None, pooled(f"{n}d")) for n in (1, 2, 3)},
}
FUNCTION_CALLS = {
    **{
        f"conv{t}{n}d": (image(f"{n}d"), r(4, 4, *[2] * n))
        for t in ("", "_transpose")
        for n in (1, 2, 3)
    },
    **{
        f"{kind}_pool{n}d{more}": (image(f"{n}d"), 2)
        for n in (1, 2, 3)
        for kind in ("avg", "max", "adaptive_avg", "adaptive_max")
        for more in ("", "_with_indices")
    },
    **{
        f"fractional_max_pool{n}d{more}": (image(f"{n}d"), 2, 2)
        for n in (2, 3)
        for more in ("", "_with_indices")
    },
    **{f"max_unpool{n}d": (*pooled(f"{n}d"), 2) for n in (1, 2, 3)},
    **dict.fromkeys(
        ("interpolate", "upsample", "upsample_nearest", "upsample_bilinear"), (image(""), 8)
    ),
    **dict.fromkeys(
        ("pixel_shuffle", "pixel_unshuffle", "channel_shuffle", "native_channel_shuffle"),
        (image(""), 2),
    ),
    **dict.fromkeys(("cosine_similarity", "pairwise_distance", "linear"), (r(2, 6), r(2, 6))),
    **dict.fromkeys(("embedding", "embedding_bag"), (ids(2, 3), r(5, 4))),
    "conv_tbc": (r(5, 2, 4), r(2, 4, 3), r(3)),
    "bilinear": (r(2, 6), r(2, 6), r(3, 6, 6)),
    "batch_norm": (image(""), r(4), r(4)),
    "prelu": (image(""), r(4)),
    "threshold_": (image(""), 0.5, 0.5),
    "pdist": (r(3, 4),),
    "one_hot": (ids(3), 4),
    "fold": (r(2, 4, 4), 3, 2),
    "affine_grid": (r(2, 2, 3), (2, 4, 6, 6)),
    "grid_sample": (image(""), r(2, 3, 3, 2)),
    "scaled_dot_product_attention": [image("")] * 3,
    "multi_head_attention_forward": (
        *[r(3, 2, 4)] * 3,
        4,
        2,
        r(12, 4),
        r(12),
        None,
        None,
        False,
        0,
        r(4, 4),
        r(4),
    ),
    "linear_cross_entropy": (r(2, 6), r(3, 6), ids(2)),
    "grouped_mm": (r(2, 8, 8), r(2, 8, 8)),
    "ctc_loss": CTC,
}
if hasattr(F, "scaled_mm"):
    _SCALE = torch.tensor(1.0), F.ScalingType.TensorWise
    FUNCTION_CALLS["scaled_mm"] = float8(16, 16), float8(16, 16).T, *_SCALE, *_SCALE


def required(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return ["input"]
    return [
        p.name for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD
    ]


def arguments(name, function):
    """A call of a layer's forward method or of a functional, from its parameters' names."""
    plain, names = name.lower().replace("_", ""), required(function)
    x = r(2, 6) if len(names) > 1 and ("loss" in plain or "entropy" in plain) else image(name)
    target = x
    if plain.startswith(("nll", "crossentropy", "multimargin", "cosineembedding")):
        target = ids(2)
    elif plain.startswith("multilabelmargin"):
        target = ids(2, 6)
    return [target if one == "target" else SETTINGS.get(one, x.clone()) for one in names]


def layer_case(name):
    settings, inputs = LAYER_CALLS.get(name, (None, None))
    kind = getattr(nn, name)
    layer = kind(*(settings or [SETTINGS[one] for one in required(kind)]))
    return layer, inputs or arguments(name, layer.forward)


def function_case(name):
    function = getattr(F, name)
    return Function(function), FUNCTION_CALLS.get(name) or arguments(name, function)


LAYERS = [
    name
    for name, value in vars(nn).items()
    if isinstance(value, type) and issubclass(value, nn.Module) and name not in NOT_LAYERS
]
FUNCTIONS = [
    name
    for name, value in vars(F).items()
    if inspect.isroutine(value)
    and not name.startswith(("_", "has_torch", "handle_torch"))
    and value.__module__ in ("torch", "torch._C._nn", "torch.nn.functional")
    and name not in {*NOT_LAYERS, "scaled_grouped_mm"}
]


@pytest.mark.parametrize("name", LAYERS + FUNCTIONS)
def test_is_priced_free_or_listed(name):
    reports = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for training in False, True:
            for mode in "real", "auto":
                model, inputs = (layer_case if name in LAYERS else function_case)(name)
                reports.append(flopcore.count(model, args=inputs, mode=mode, training=training))
            # Small given tensors stay real, so stand-ins need inputs given by shape.
            model, _ = (layer_case if name in LAYERS else function_case)(name)
            first, *rest = inputs
            dtype = first.dtype
            shaped = flopcore.count(model, first.shape, args=rest, dtype=dtype, training=training)
            assert shaped.layers == reports[-1].layers == reports[-2].layers
    assert {report.complete for report in reports} == {name not in UNPRICED}


def test_product_without_a_cpu_kernel_is_priced():
    from flopcore_torch.operators.table import TABLE

    assert {"_scaled_grouped_mm", "_scaled_grouped_mm_v2"} <= TABLE.keys()


def test_unpriced_list_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text(encoding="utf-8")
    assert [name for name in UNPRICED if f"`{name}`" not in page] == []
