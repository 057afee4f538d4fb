"""Every public layer and functional of `paddle.nn` is priced, free, or in the documented list."""

import inspect
from pathlib import Path

import paddle
import pytest
from paddle import nn

import flopcore
from flopcore_paddle.internals import owner_of
from flopcore_paddle.operators import FREE, PRICED
from flopcore_paddle.operators.functions import FUNCTIONS
from tests.contract.kit import EARLY_PADDLE
from tests.paddle_adapter.helpers import count, function, ints, words

F = nn.functional
ROWS, LINE, IMAGE, VOLUME = (3, 4), (2, 4, 6), (2, 4, 6, 6), (2, 4, 4, 4, 4)
BY_RANK = {1: LINE, 2: IMAGE, 3: VOLUME}
LABELS, COLUMN = ints([0, 3, 1]), ints([[0], [3], [1]])
# Early releases fail on a cluster with a single label.
CLUSTERED = (4, 4), ints([0, 3, 1, 2])
SIGNS = paddle.to_tensor([1.0, -1.0, 1.0])
HEADS = (1, 4, 2, 8)


def int32(values):
    return paddle.to_tensor(values, "int32")


# Reported as uncounted: the operator that each runs.
UNPRICED = {
    "rnnt_loss RNNTLoss": "warprnnt",
    "hsigmoid_loss HSigmoidLoss": "hsigmoid_loss",
    "margin_cross_entropy": "margin_cross_entropy",
    "sparse_attention": "sparse_attention",
    "flash_attn_varlen_qkvpacked": "flash_attn_varlen_qkvpacked",
    "flash_attention_v3_varlen": "flash_attn_v3_varlen",
    "moe_permute": "moe_permute",
    "moe_unpermute": "moe_unpermute",
}
# Not computations: containers, base classes and settings.
ABSTRACT = words(
    """Layer Module LayerList LayerDict ModuleList ModuleDict ParameterList ParameterDict
    RNNCellBase sdp_kernel"""
)
# It needs a CUDA build to run for real, and is checked with the masks.
CUDA_ONLY = ["flashmask_attention"]
# These have no CPU kernel, so they are counted from shapes only.
SHAPES_ONLY = {"flash_attn_qkvpacked", "rms_norm", "SyncBatchNorm"}
# Their own code checks or branches on the values that they are given.
REAL_ONLY = {
    "gaussian_nll_loss", "GaussianNLLLoss", "triplet_margin_with_distance_loss",
    "TripletMarginWithDistanceLoss",
}  # fmt: skip

# Name → the arguments. A tuple is an input of that shape.
CALLS = {}
# Name → the constructor's arguments, and the call's.
LAYERS = {}


def calls(names, *args):
    CALLS.update(dict.fromkeys(names.split(), args))


def layers(names, settings, *args):
    LAYERS.update(dict.fromkeys(names.split(), (settings, args)))


calls(
    """celu elu elu_ gelu glu hardshrink hardsigmoid hardswish hardtanh hardtanh_ leaky_relu
    leaky_relu_ log_sigmoid logsigmoid log_softmax mish relu relu_ relu6 rrelu selu sigmoid silu
    softmax softmax_ softplus softshrink softsign swish tanh tanh_ tanhshrink thresholded_relu
    thresholded_relu_ gumbel_softmax swiglu dropout dropout2d alpha_dropout feature_alpha_dropout
    normalize label_smooth instance_norm diag_embed""",
    IMAGE,
)
calls("dropout1d", LINE)
calls("dropout3d", VOLUME)
calls("pdist", ROWS)
calls(
    """l1_loss mse_loss smooth_l1_loss kl_div binary_cross_entropy binary_cross_entropy_with_logits
    soft_margin_loss multi_label_soft_margin_loss poisson_nll_loss square_error_cost
    sigmoid_focal_loss hinge_embedding_loss cosine_similarity pairwise_distance""",
    ROWS,
    ROWS,
)
calls("log_loss", (3, 1), (3, 1))
calls("margin_ranking_loss triplet_margin_loss triplet_margin_with_distance_loss", *[ROWS] * 3)
calls("gaussian_nll_loss", *[ROWS] * 3)
calls("cross_entropy nll_loss multi_margin_loss", ROWS, LABELS)
calls("softmax_with_cross_entropy dice_loss", ROWS, COLUMN)
calls("multi_label_margin_loss", ROWS, ints([[0, 1, -1, -1]] * 3))
CTC = (5, 2, 4), int32([[1, 2], [3, 0]]), ints([5, 4]), ints([2, 1])
calls("ctc_loss", *CTC)
calls("cosine_embedding_loss", ROWS, ROWS, SIGNS)
calls("npair_loss", ROWS, ROWS, SIGNS)
calls(
    "adaptive_log_softmax_with_loss",
    *CLUSTERED,
    (4, 3),
    [[paddle.ones([4, 2]), paddle.ones([2, 2])]],
    [2, 4],
)
calls("maxout pixel_shuffle pixel_unshuffle channel_shuffle unfold", IMAGE, 2)
calls("group_norm local_response_norm temporal_shift", IMAGE, 2)
calls("pad zeropad2d", IMAGE, [1, 1, 2, 2])
calls("interpolate upsample", IMAGE, [3, 9])
calls("fold", LINE, [3, 4], 2)
calls("prelu", IMAGE, (4,))
calls("linear", ROWS, (4, 2), (2,))
calls("bilinear", ROWS, ROWS, (2, 4, 4))
calls("embedding", LABELS, (4, 2))
calls("embedding_renorm_", LABELS, (4, 2), 0.1)
calls("one_hot", LABELS, 4)
calls("sequence_mask", LABELS)
calls("class_center_sample", LABELS, 8, 4)
calls("gather_tree", ints([[[0, 1]]]), ints([[[0, 0]]]))
calls("layer_norm", ROWS, 4)
calls("rms_norm", ROWS, [4], (4,))
calls("batch_norm", IMAGE, *[(4,)] * 4)
calls("affine_grid", (2, 2, 3), [2, 1, 3, 3])
calls("grid_sample", IMAGE, (2, 3, 3, 2))
calls("scaled_dot_product_attention", *[HEADS] * 3)
calls("flash_attn_qkvpacked", (1, 4, 3, 2, 8))

layers(
    """CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid LogSoftmax
    Mish PReLU ReLU ReLU6 RReLU SELU Sigmoid Silu SiLU Softmax Softmax2D Softplus Softshrink
    Softsign Swish Tanh Tanhshrink ThresholdedReLU Dropout Dropout2D AlphaDropout
    FeatureAlphaDropout Flatten Identity Sequential""",
    [],
    IMAGE,
)
layers("Dropout3D", [], VOLUME)
layers(
    """L1Loss MSELoss SmoothL1Loss KLDivLoss BCELoss BCEWithLogitsLoss SoftMarginLoss PoissonNLLLoss
    MultiLabelSoftMarginLoss HingeEmbeddingLoss CosineSimilarity PairwiseDistance""",
    [],
    ROWS,
    ROWS,
)
layers("MarginRankingLoss TripletMarginLoss TripletMarginWithDistanceLoss", [], *[ROWS] * 3)
layers("GaussianNLLLoss", [], *[ROWS] * 3)
layers("CrossEntropyLoss NLLLoss MultiMarginLoss", [], ROWS, LABELS)
layers("MultiLabelMarginLoss", [], ROWS, ints([[0, 1, -1, -1]] * 3))
layers("CosineEmbeddingLoss", [], ROWS, ROWS, SIGNS)
layers("AdaptiveLogSoftmaxWithLoss", [4, 4, [2], None, None, 2.0], *CLUSTERED)
layers("Maxout PixelShuffle PixelUnshuffle ChannelShuffle Unfold LocalResponseNorm", [2], IMAGE)
layers("BatchNorm SyncBatchNorm", [4], IMAGE)
layers("GroupNorm", [2, 4], IMAGE)
layers("LayerNorm", [4], ROWS)
layers("SpectralNorm", [[3, 4]], ROWS)
layers("Upsample UpsamplingNearest2D UpsamplingBilinear2D", [[3, 9]], IMAGE)
layers("Fold", [[3, 4], 2], LINE)
layers("Unflatten", [1, [2, 2]], ROWS)
layers("Linear SimpleRNNCell GRUCell LSTMCell", [4, 2], ROWS)
layers("SimpleRNN GRU LSTM", [6, 2], LINE)
layers("RNN", [nn.GRUCell(6, 2)], LINE)
layers("BiRNN", [nn.GRUCell(6, 2), nn.GRUCell(6, 2)], LINE)
layers("CTCLoss", [], *CTC)
layers("Bilinear", [4, 4, 2], ROWS, ROWS)
layers("Embedding", [4, 2], LABELS)
layers("MultiHeadAttention", [6, 2], LINE)
layers("TransformerEncoderLayer", [6, 2, 8], LINE)
layers("TransformerDecoderLayer", [6, 2, 8], LINE, LINE)
layers("TransformerEncoder", [nn.TransformerEncoderLayer(6, 2, 8), 1], LINE)
layers("TransformerDecoder", [nn.TransformerDecoderLayer(6, 2, 8), 1], LINE, LINE)
layers("Transformer", [6, 2, 1, 1, 8], LINE, LINE)

for n, shape in BY_RANK.items():
    where = paddle.zeros(shape, "int32")
    calls(f"avg_pool{n}d max_pool{n}d adaptive_avg_pool{n}d adaptive_max_pool{n}d", shape, 2)
    calls(f"conv{n}d conv{n}d_transpose", shape, (4, 4, *[2] * n), (4,))
    calls(f"max_unpool{n}d", shape, where, 2)
    layers(f"AvgPool{n}D MaxPool{n}D AdaptiveAvgPool{n}D AdaptiveMaxPool{n}D", [2], shape)
    layers(f"Conv{n}D Conv{n}DTranspose", [4, 2, 2], shape)
    layers(f"BatchNorm{n}D InstanceNorm{n}D", [4], shape)
    layers(f"MaxUnPool{n}D", [2], shape, where)
    pads = " ".join(
        f"{kind}Pad{n}D" for kind in ("", "Zero", "Reflection", "Replication", "Circular")
    )
    layers(pads, [[1] * 2 * n], shape)
    layers(f"ConstantPad{n}D", [[1] * 2 * n, 0.5], shape)
    if n < 3:
        calls(f"lp_pool{n}d", shape, 2, 2)
        layers(f"LPPool{n}D", [2, 2], shape)
    if n > 1:
        calls(f"fractional_max_pool{n}d", shape, 2)
        layers(f"FractionalMaxPool{n}D", [2], shape)


def assert_complete(name, callee, args):
    def call(*inputs):
        given = iter(inputs)
        return callee(*[next(given).clone() if type(one) is tuple else one for one in args])

    model = function(call)
    if isinstance(callee, nn.Layer):
        model.it = callee
    shapes = [one for one in args if type(one) is tuple] or [(1,)]
    for training in False, True:
        if name in SHAPES_ONLY or name in REAL_ONLY:
            report = flopcore.count(model, shapes, training=training)
            assert report.mode == ("real" if name in REAL_ONLY else "shapes")
        else:
            report = count(model, shapes, training=training)
        assert report.complete


@pytest.mark.filterwarnings("ignore::Warning:paddle")
@pytest.mark.parametrize("name", [name for name in CALLS if hasattr(F, name)])
def test_functional(name):
    assert_complete(name, lambda *args: getattr(F, name)(*args), CALLS[name])


@pytest.mark.filterwarnings("ignore::Warning:paddle")
@pytest.mark.parametrize("name", [name for name in LAYERS if hasattr(nn, name)])
def test_layer(name):
    settings, args = LAYERS[name]
    assert_complete(name, getattr(nn, name)(*settings), args)


def test_nothing_public_is_left_out():
    listed = {*CALLS, *LAYERS, *ABSTRACT, *CUDA_ONLY, *" ".join(UNPRICED).split()}
    # Several have a second name, such as Conv2d.
    covered = {getattr(space, name, None) for space in (F, nn) for name in listed}
    public = {
        name: value
        for space, wanted in ((F, inspect.isfunction), (nn, is_layer))
        for name, value in vars(space).items()
        if wanted(value) and not name.startswith("_")
    }
    assert len(public) > 250
    assert [name for name, value in public.items() if value not in covered] == []


def is_layer(value):
    return isinstance(value, type) and issubclass(value, nn.Layer)


def test_the_unpriced_list_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text(encoding="utf-8")
    assert [names for names in UNPRICED if f"`{names.split()[0]}`" not in page] == []


def test_the_unpriced_list_is_true():
    assert not {*UNPRICED.values()} & {*FREE, *PRICED}
    model = function(lambda x: F.hsigmoid_loss(x, COLUMN, 4, x))
    with pytest.warns(UserWarning):
        assert flopcore.count(model, ROWS).uncounted == {"hsigmoid_loss": [""]}


@pytest.mark.skipif(EARLY_PADDLE, reason="the table also has the operators of later releases")
def test_the_table_names_real_operators():
    """A misspelt entry would leave its operator reported, and a renamed function unwrapped."""
    known = {name.rstrip("_") for name in paddle._C_ops.__all__}
    known |= {f"legacy_{name}" for name in paddle._legacy_C_ops.__all__}
    known |= {name.rstrip("_") for name in vars(paddle.Tensor)} | {"getitem", "setitem"}
    assert {*FREE, *PRICED} - known == set()
    assert not FREE & PRICED.keys()
    # This one is where earlier releases kept it.
    moved = "paddle.nn.functional.flash_attention:scaled_dot_product_attention"
    assert {path for path in FUNCTIONS if not hasattr(*owner_of(path))} <= {moved}
