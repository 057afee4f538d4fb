"""Comparisons of real models, across the two frameworks."""

import json

import paddle
import pytest
import torch
import torchvision
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

import flopcore

IMAGE = (1, 3, 224, 224)
TWINS = [
    "alexnet",
    "vgg16",
    "resnet50",
    "resnext50_32x4d",
    "wide_resnet50_2",
    "mobilenet_v2",
    "mobilenet_v3_large",
    "shufflenet_v2_x1_0",
    "densenet121",
    "inception_v3",
]


def zoo_pair(name):
    options = {"aux_logits": False, "init_weights": False} if name == "inception_v3" else {}
    with torch.device("meta"):
        original = getattr(torchvision.models, name)(**options)
    with paddle.LazyGuard():
        return original, getattr(paddle.vision.models, name)()


@pytest.mark.parametrize("name", TWINS)
def test_twins_are_equal(name):
    shape = (1, 3, 299, 299) if name == "inception_v3" else IMAGE
    comparison = flopcore.compare(*zoo_pair(name), shape)
    assert comparison.first_difference is None
    assert all(row.left and row.right for row in comparison.rows)


def test_squeezenet_first_differs_in_its_stem():
    comparison = flopcore.compare(*zoo_pair("squeezenet1_1"), IMAGE)
    first = comparison.first_difference
    assert (first.left.name, first.right.name) == ("features.0", "_conv")
    assert "1x64x111x111 vs 1x64x112x112" in str(comparison).splitlines()[-1]


def test_the_table_of_resnet50_fits_a_screen():
    lines = str(flopcore.count(zoo_pair("resnet50")[0], IMAGE)).splitlines()
    assert len(lines) <= 60
    assert max(map(len, lines)) <= 120


def test_built_in_attention_is_one_equal_row():
    original = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    port = paddle.nn.TransformerEncoderLayer(32, 4, 64)
    comparison = flopcore.compare(original, port, (2, 5, 32))
    names = ["self_attn", "norm1", "linear1", "linear2", "norm2"]
    assert [(row.left.name, row.right.name) for row in comparison.rows] == [(n, n) for n in names]
    assert comparison.equal


def test_attention_with_the_batch_on_another_axis_says_so():
    layers = torch.nn.MultiheadAttention(8, 2), paddle.nn.MultiHeadAttention(8, 2)
    assert "which axis is the batch" in str(flopcore.compare(*layers, [(2, 5, 8)] * 3))


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"bidirectional": True}, "directions 2 vs 1"),
        ({"num_layers": 2}, "layers 2 vs 1"),
        ({"proj_size": 3}, "projection 3 vs 0"),
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_recurrent_layers_say_how_they_differ(settings, reason):
    layers = torch.nn.LSTM(4, 6, batch_first=True, **settings), paddle.nn.LSTM(4, 6)
    assert str(flopcore.compare(*layers, (2, 5, 4))).endswith(f"({reason}).")


def test_a_recurrent_layer_equals_its_cells():
    original = torch.nn.GRU(4, 6, batch_first=True, bidirectional=True)
    port = paddle.nn.BiRNN(paddle.nn.GRUCell(4, 6), paddle.nn.GRUCell(4, 6))
    assert [row.equal for row in flopcore.compare(original, port, (2, 5, 4)).rows] == [True]
    one_way = flopcore.compare(original, paddle.nn.RNN(paddle.nn.GRUCell(4, 6)), (2, 5, 4))
    assert str(one_way).endswith("(directions 2 vs 1).")


class FunctionalPort(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch.nn.Parameter(torch.ones(6, 4))
        self.norm = torch.nn.LayerNorm(6)
        self.last = torch.nn.Linear(6, 2)

    def forward(self, x):
        x = functional.layer_norm(x @ self.first.T, (6,), self.norm.weight, self.norm.bias)
        return functional.linear(x.relu(), self.last.weight, self.last.bias)


def test_a_port_written_with_functions():
    nn = paddle.nn
    layers = nn.Linear(4, 6, bias_attr=False), nn.LayerNorm(6), nn.ReLU(), nn.Linear(6, 2)
    comparison = flopcore.compare(nn.Sequential(*layers), FunctionalPort(), (3, 4))
    assert comparison.equal
    assert [row.right.name for row in comparison.rows] == ["", "norm", "last"]


def test_weight_norm_is_kept_in_a_child_or_on_the_layer():
    original = torch.nn.utils.parametrizations.weight_norm(torch.nn.Conv1d(4, 6, 3))
    port = paddle.nn.utils.weight_norm(paddle.nn.Conv1D(4, 6, 3))
    comparison = flopcore.compare(original, port, (1, 4, 9))
    assert [(row.left.name, row.right.name, row.equal) for row in comparison.rows] == [
        ("", "", True)
    ]


def test_a_model_takes_the_shapes_of_a_saved_report(tmp_path):
    flopcore.count(paddle.nn.Linear(4, 6), (7, 4)).save(tmp_path / "port.json")
    assert flopcore.compare(torch.nn.Linear(4, 6), tmp_path / "port.json").equal
    other = flopcore.compare(torch.nn.Linear(4, 6), tmp_path / "port.json", (2, 4))
    assert not other.equal
    assert "inputs of different shapes" in str(other)


def test_a_model_takes_positional_and_keyword_shapes_from_a_report():
    model = torch.nn.Bilinear(3, 4, 5)
    report = flopcore.count(model, (2, 3), kwargs={"input2": torch.ones(2, 4)})
    assert flopcore.compare(model, report).equal


def test_a_model_takes_the_default_shape_of_a_zoo_model():
    assert flopcore.compare(paddle.vision.models.LeNet(), "paddle:LeNet").equal
    assert flopcore.compare("paddle.vision.models:LeNet", "paddle:LeNet").equal


def test_options_reach_both_counts():
    model = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Linear(6, 2))
    comparison = flopcore.compare(model, model, (1, 4), ignore=iter(["0"]), training=True)
    first, second = comparison.rows
    assert first.left.macs == first.right.macs == 0
    assert second.left.backward_macs == second.right.backward_macs == 2 * 12


class Headed(torch.nn.Module):
    def __init__(self, body, width, outputs=3):
        super().__init__()
        self.body, self.head = body, torch.nn.Linear(width, outputs)

    def forward(self, x):
        return self.head(self.body(x)[0])


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), (2, 5, 8)),
        (Headed(torch.nn.GRU(8, 6), 6), (5, 2, 8)),
        (Headed(torch.nn.RNN(8, 8, 2, bidirectional=True), 16), (5, 2, 8)),
        (Headed(torch.nn.GRUCell(8, 6), 6), (2, 8)),
        (Headed(torch.nn.LSTMCell(8, 6), 6), (2, 8)),
    ],
)
def test_a_model_equals_the_graphs_that_spell_its_layers_out(model, shape):
    live = flopcore.count(model.eval(), shape)
    for graph in torch.jit.script(model), make_fx(model)(torch.ones(shape)):
        report = flopcore.count(graph, shape)
        assert flopcore.compare(live, report).equal
        assert flopcore.compare(report, live).equal


class Unrecurrent(torch.nn.Module):
    """It has the MACs and the parameters of GRU(8, 6)."""

    def __init__(self):
        super().__init__()
        self.wide, self.narrow = torch.nn.Linear(8, 18), torch.nn.Linear(6, 18)

    def forward(self, x):
        return (self.wide(x) + self.narrow(x[..., :6])).chunk(3, -1)


def test_a_graph_that_only_costs_as_much_as_a_recurrent_layer_differs():
    shape, other = (5, 2, 8), Headed(Unrecurrent(), 6)
    live = flopcore.count(Headed(torch.nn.GRU(8, 6), 6), shape)
    for graph in torch.jit.script(other), make_fx(other)(torch.ones(shape)):
        report = flopcore.count(graph, shape)
        assert (report.macs, report.params) == (live.macs, live.params)
        assert not flopcore.compare(live, report).equal


class Autoencoder(paddle.nn.Layer):
    def __init__(self, holds):
        super().__init__()
        self.encoder, self.bias = paddle.nn.Linear(16, 6), self.create_parameter([16])
        if holds:
            self.weight = self.encoder.weight

    def forward(self, x):
        return paddle.nn.functional.linear(self.encoder(x), self.encoder.weight.t(), self.bias)


def test_a_parent_may_hold_or_only_use_the_weight_of_its_layer(tmp_path):
    paddle.jit.save(Autoencoder(False), str(tmp_path / "net"), [paddle.static.InputSpec([2, 16])])
    program = flopcore.count(tmp_path / "net")
    program.save(path := tmp_path / "report.json")
    for holds in False, True:
        live = flopcore.count(Autoencoder(holds), (2, 16))
        assert flopcore.compare(path, live).equal
        comparison = flopcore.compare(live, program)
        assert comparison.equal
        assert comparison.rows[0].right is program["Linear"]
    data = program.to_dict()
    assert [layer["tie_shift"] for layer in data["layers"]] == [-16 * 6, 16 * 6]
    data["layers"][0]["tie_shift"] = -1
    path.write_text(json.dumps(data))
    with pytest.raises(flopcore.InputError, match="does not add up"):
        flopcore.load(path)
