"""`Report.under` against published figures and the installed tools."""

import paddle
import pytest
import torch
import torchvision
from torch import nn

import flopcore
from tests.compat import peers

TOOLS = "thop", "paddle", "calflops", "fvcore"
TORCH_TOOLS = "thop", "calflops", "fvcore"
PUBLISHED = {
    "alexnet": (714_206_912, 714_673_472, 1_429_741_184, 714_197_696),
    "resnet50": (4_133_742_592, 4_111_514_624, 8_211_108_352, 4_111_512_576),
    "mobilenet_v3_large": (234_838_456, 226_043_920, 444_944_056, 226_033_824),
}
IMAGE = 2, 6, 11, 13


def prices(report, tools=TOOLS):
    return {tool: report.under(tool) for tool in tools}


def holding(layer):
    """The tools need a parameter, and a parent around the layer."""
    model = nn.Sequential(layer)
    model.anchor = nn.Parameter(torch.zeros(1))
    return model


@pytest.mark.parametrize("zoo", ["torchvision", "paddle"])
@pytest.mark.parametrize("name", PUBLISHED)
def test_reference_figures(zoo, name):
    report = flopcore.count(f"{zoo}:{name}", (1, 3, 224, 224))
    # Of the two AlexNets only torchvision's has adaptive pooling, and each tool saw its own.
    tools = TOOLS if name != "alexnet" else ["paddle"] if zoo == "paddle" else TORCH_TOOLS
    published = dict(zip(TOOLS, PUBLISHED[name], strict=True))
    assert prices(report, tools) == {tool: published[tool] for tool in tools}
    assert {type(figure) for figure in prices(report).values()} == {int}


@pytest.mark.parametrize(
    ("name", "tools"),
    [
        ("resnet18", TORCH_TOOLS),
        ("squeezenet1_1", TORCH_TOOLS),
        ("shufflenet_v2_x0_5", TORCH_TOOLS),
        ("mnasnet0_5", TORCH_TOOLS),
        ("regnet_y_400mf", TORCH_TOOLS),
        ("efficientnet_b0", TORCH_TOOLS),
        ("mobilenet_v2", ("calflops", "fvcore")),  # thop misses its functional pooling
    ],
)
def test_torchvision_models_against_the_tools(name, tools):
    model, shape = torchvision.models.get_model(name), (2, 3, 64, 64)
    report = flopcore.count(model, shape)
    assert prices(report, tools) == {tool: peers.figure(tool, model, shape) for tool in tools}


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v1", "shufflenet_v2_x0_5"])
def test_paddle_models_against_paddle_flops(name):
    model, shape = getattr(paddle.vision.models, name)(), (2, 3, 64, 64)
    assert flopcore.count(model, shape).under("paddle") == peers.figure("paddle", model, shape)


@pytest.mark.parametrize(
    ("layer", "shape", "tools"),
    [
        (nn.Conv2d(6, 4, 3, groups=2), IMAGE, TORCH_TOOLS),
        (nn.Conv1d(6, 4, 3, bias=False), (2, 6, 9), TORCH_TOOLS),
        (nn.ConvTranspose2d(6, 4, 3, 2, bias=False), IMAGE, TORCH_TOOLS),
        (nn.Linear(13, 7), IMAGE, TORCH_TOOLS),
        (nn.BatchNorm2d(6, affine=False), IMAGE, TORCH_TOOLS),
        (nn.BatchNorm2d(6, track_running_stats=False), IMAGE, TORCH_TOOLS),
        (nn.InstanceNorm2d(6), IMAGE, TORCH_TOOLS),
        (nn.InstanceNorm2d(6, affine=True, track_running_stats=True), IMAGE, TORCH_TOOLS),
        (nn.LayerNorm(13), IMAGE, TORCH_TOOLS),
        (nn.GroupNorm(2, 6), IMAGE, TORCH_TOOLS),
        (nn.RMSNorm(13), IMAGE, TORCH_TOOLS),
        *[
            (getattr(nn, name)(), IMAGE, TORCH_TOOLS)
            for name in [
                "ReLU",
                "ReLU6",
                "LeakyReLU",
                "PReLU",
                "ELU",
                "SELU",
                "GELU",
                "SiLU",
                "Sigmoid",
                "Hardswish",
            ]
        ],
        (nn.Softmax(1), IMAGE, TORCH_TOOLS),
        (nn.LogSoftmax(-1), IMAGE, TORCH_TOOLS),
        (nn.MaxPool2d(3, 2), IMAGE, TORCH_TOOLS),
        (nn.AvgPool2d(3, 2), IMAGE, TORCH_TOOLS),
        (nn.AvgPool2d(3, 2, 1), IMAGE, TORCH_TOOLS),
        (nn.AvgPool2d(4, 3, ceil_mode=True), IMAGE, TORCH_TOOLS),
        (nn.AvgPool2d(4, 3, 1, ceil_mode=True), IMAGE, TORCH_TOOLS),
        (nn.AvgPool2d((3, 2), 1, 1, count_include_pad=False), IMAGE, TORCH_TOOLS),
        (nn.AvgPool1d(4, None, 2, True, False), (2, 6, 9), TORCH_TOOLS),
        (nn.AvgPool3d(2, padding=1), (1, *IMAGE), TORCH_TOOLS),
        (nn.AdaptiveAvgPool2d((3, 5)), IMAGE, TORCH_TOOLS),
        (nn.AdaptiveAvgPool2d(20), IMAGE, TORCH_TOOLS),
        (nn.AdaptiveAvgPool1d(1), (2, 6, 9), ("thop", "calflops")),
        (nn.AdaptiveAvgPool3d(1), (1, *IMAGE), ("thop", "calflops")),
        (nn.AdaptiveMaxPool2d(1), IMAGE, TORCH_TOOLS),
        (nn.Upsample(scale_factor=2), IMAGE, TORCH_TOOLS),
        (nn.Upsample(scale_factor=2, mode="bilinear"), IMAGE, TORCH_TOOLS),
        (nn.Upsample(scale_factor=2, mode="bicubic"), IMAGE, TORCH_TOOLS),
        (nn.Upsample(scale_factor=2, mode="linear"), (2, 6, 9), TORCH_TOOLS),
        (nn.Upsample(scale_factor=2, mode="trilinear"), (1, *IMAGE), TORCH_TOOLS),
    ],
    ids=lambda value: str(value) if isinstance(value, nn.Module) else "",
)
def test_each_kind_of_layer(layer, shape, tools):
    model = holding(layer)
    report = flopcore.count(model, shape)
    assert prices(report, tools) == {tool: peers.figure(tool, model, shape) for tool in tools}


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("cell", ["RNN", "GRU", "LSTM"])
def test_recurrent_layers_and_cells(cell, bias):
    layer = getattr(nn, cell)(5, 7, 2, bias=bias, bidirectional=True)
    for model, shape, tools in [
        (holding(layer), (3, 2, 5), ("thop", "calflops")),
        (holding(getattr(nn, f"{cell}Cell")(5, 7, bias)), (3, 5), TORCH_TOOLS),
    ]:
        report = flopcore.count(model, shape)
        assert prices(report, tools) == {tool: peers.figure(tool, model, shape) for tool in tools}


@pytest.mark.parametrize(
    ("ours", "twin", "shape"),
    [
        ("LSTM(5, 7, 2)", "LSTM(5, 7, 2)", (3, 2, 5)),
        ("GRU(5, 7, direction='bidirect')", "GRU(5, 7, bidirectional=True)", (3, 2, 5)),
        ("SimpleRNN(5, 7)", "RNN(5, 7)", (3, 2, 5)),
        ("LSTMCell(5, 7)", "LSTMCell(5, 7)", (3, 5)),
        ("GRUCell(5, 7)", "GRUCell(5, 7)", (3, 5)),
        ("SimpleRNNCell(5, 7)", "RNNCell(5, 7)", (3, 5)),
        ("Conv1D(6, 4, 3)", "Conv1d(6, 4, 3)", (2, 6, 9)),
        ("Conv2DTranspose(6, 4, 3, 2)", "ConvTranspose2d(6, 4, 3, 2)", IMAGE),
        ("LayerNorm(13)", "LayerNorm(13)", IMAGE),
        ("GroupNorm(2, 6)", "GroupNorm(2, 6)", IMAGE),
        ("Swish()", "SiLU()", IMAGE),
        ("PReLU()", "PReLU()", IMAGE),
        ("LeakyReLU()", "LeakyReLU()", IMAGE),
        ("Softmax(1)", "Softmax(1)", IMAGE),
        ("LogSoftmax(1)", "LogSoftmax(1)", IMAGE),
        ("AvgPool2D(3, 2)", "AvgPool2d(3, 2)", IMAGE),
        ("AvgPool2D(3, 1, 1)", "AvgPool2d(3, 1, 1, count_include_pad=False)", IMAGE),
        ("AvgPool1D(4, 3, 1, False, True)", "AvgPool1d(4, 3, 1, True)", (2, 6, 13)),
        ("AdaptiveAvgPool1D(4)", "AdaptiveAvgPool1d(4)", (2, 6, 9)),
        ("Upsample(scale_factor=2)", "Upsample(scale_factor=2)", IMAGE),
        ("UpsamplingBilinear2D(scale_factor=2)", "UpsamplingBilinear2d(scale_factor=2)", IMAGE),
        (
            "TransformerEncoderLayer(8, 2, 16)",
            "TransformerEncoderLayer(8, 2, 16, batch_first=True)",
            (2, 5, 8),
        ),
    ],
)
def test_one_price_in_both_frameworks(ours, twin, shape):
    left = flopcore.count(eval(ours, vars(paddle.nn).copy()), shape)
    right = flopcore.count(eval(twin, vars(nn).copy()), shape)
    assert prices(left) == prices(right)


@pytest.mark.parametrize(
    "layer", ["LeakyReLU()", "AvgPool2D(3, 2)", "AdaptiveAvgPool2D((3, 5))", "LayerNorm(13)"]
)
def test_paddle_layers_against_paddle_flops(layer):
    model = paddle.nn.Sequential(eval(layer, vars(paddle.nn).copy()))
    assert flopcore.count(model, IMAGE).under("paddle") == peers.figure("paddle", model, IMAGE)


def test_thop_on_built_in_attention():
    model, shape = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), (2, 5, 8)
    assert flopcore.count(model, shape).under("thop") == peers.figure("thop", model, shape)


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    "spellings",
    [
        (lambda x: x + x * x, lambda x: torch.add(x, x.mul(x)), nn.Identity()),
        (nn.AvgPool2d(2), lambda x: nn.functional.avg_pool2d(x, 2)),
        (nn.ReLU(), torch.relu, lambda x: x.relu()),
        (
            lambda x: nn.functional.scaled_dot_product_attention(x, x, x),
            lambda x: (x @ x.mT / 3).softmax(-1) @ x,
            lambda x: torch.einsum("bhik,bhjk->bhij", x, x).softmax(-1).matmul(x),
        ),
    ],
)
def test_spelling_does_not_change_a_price(spellings):
    first, *others = (prices(flopcore.count(Calling(one), IMAGE)) for one in spellings)
    assert others == [first] * len(others)


def test_a_rule_costs_its_macs_or_under_calflops_its_flops():
    rules = {nn.Linear: lambda call: flopcore.Cost(macs=100, flops=230)}
    report = flopcore.count(nn.Linear(3, 3), (1, 3), rules=rules)
    assert prices(report) == {"thop": 100, "paddle": 100, "calflops": 230, "fvcore": 100}
