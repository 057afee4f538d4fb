"""Exports against their models: layers, parameters, and the comparison."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import flopcore
from benchmarks.zoo.check import judge
from benchmarks.zoo.onnx_files import exports
from benchmarks.zoo.onnx_files.small_graphs import GRAPHS, build
from benchmarks.zoo.sweep import load_zoo

SHAPE = 2, 3, 8, 8


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Sequential(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8)))
        self.groups = nn.GroupNorm(2, 8)
        self.blocks = nn.ModuleList([nn.Linear(6, 6), nn.Linear(6, 6)])
        self.act, self.norm, self.norm_1 = nn.GELU(), nn.LayerNorm(6), nn.LayerNorm(6)
        self.position = nn.Parameter(torch.zeros(1, 6))
        self.attention = nn.MultiheadAttention(6, 2, batch_first=True)
        self.lstm = nn.LSTM(6, 4, batch_first=True)
        self.register_buffer("running_mean", torch.rand(6))
        for weight in self.parameters():
            nn.init.uniform_(weight)

    def forward(self, x):
        x = self.groups(self.stem(x))
        for block in *self.blocks, self.blocks[0]:
            x = self.act(block(x))
        x = self.norm_1(self.norm(x + self.position) - self.running_mean).flatten(1, 2)
        return self.lstm(self.attention(x, x, x)[0])[0]


@pytest.fixture(scope="module", params=["dynamo", "traced"])
def exported(request, tmp_path_factory):
    model, path = Net().eval(), tmp_path_factory.mktemp("onnx") / "net.onnx"
    torch.onnx.export(model, torch.rand(SHAPE), path, dynamo=request.param == "dynamo")
    return model, path


def test_layers_have_the_models_paths(exported):
    model, path = exported
    live, report = flopcore.count(model, SHAPE), flopcore.count(path)
    # The norm's 16 weights have become 8 biases.
    assert (report.macs, report.params) == (live.macs, live.params - 8)
    for name in "groups", "blocks.0", "blocks.1", "act", "norm", "norm_1", "attention", "lstm":
        ours, theirs = report[name], live[name]
        assert (ours.macs, ours.params, ours.calls) == (theirs.macs, theirs.params, theirs.calls)
    assert report["stem.0.0"].output_shapes == ((2, 8, 6, 6),)
    assert {it.name for it in report.layers} <= {it.name for it in live.layers}


@pytest.mark.parametrize("exported", ["dynamo"], indirect=True)
def test_metadata_gives_types_by_which_to_ignore(exported):
    report = flopcore.count(exported[1], ignore=[nn.Linear, "lstm"])
    assert (report.layers[0].type, report["attention"].type) == ("Net", "MultiheadAttention")
    assert report.macs == report["stem"].macs + report["attention"].macs


def test_a_folded_batch_norm_is_named_and_the_macs_agree(exported):
    for comparison in flopcore.compare(*exported), flopcore.compare(*reversed(exported)):
        differences = [row._reason or None for row in comparison.rows]
        assert list(filter(None, differences)) == [
            "bias from the folded batch norm",
            "batch norm folded into stem.0.0",
        ]
        assert not comparison.equal
        assert comparison.table().endswith("; the MACs agree layer for layer.")


def test_another_network_does_not_agree(exported):
    other = Net()
    other.lstm = nn.LSTM(6, 5, batch_first=True)
    assert "layer for layer" not in flopcore.compare(other, exported[1]).table()


class Shift(nn.Module):
    def __init__(self):
        super().__init__()
        self.by = nn.Parameter(torch.ones(5))

    def forward(self, x):
        return x + self.by


@pytest.mark.parametrize(
    ("layers", "operands", "differences"),
    [
        ([nn.Linear(4, 5)], "x, w", ["bias folded away on the right"]),
        ([nn.Linear(4, 5, False), Shift()], "x, w, b",
         ["bias from the folded addition", "bias folded into Gemm"]),
        ([nn.Linear(4, 5), nn.BatchNorm1d(5)], "x, w, b", [None, "batch norm folded into Gemm"]),
        ([nn.Linear(4, 5), nn.BatchNorm1d(5)], "x, w",
         ["bias folded away on the right", "batch norm folded into Gemm"]),
        ([nn.Linear(4, 5), nn.LayerNorm(5)], "x, w, b", [None, "only on the left"]),
    ],
)  # fmt: skip
def test_what_is_called_folded(layers, operands, differences):
    text = f"g (float[3,4] x) => (float[] y) {{ y = Gemm({operands}) }}"
    comparison = flopcore.compare(nn.Sequential(*layers), build(text, w=(4, 5), b=(5,)), (3, 4))
    assert [row._reason or None for row in comparison.rows] == differences


def test_paddles_weights_in_constants_name_their_layers():
    model = build(
        """g (float[1,3,8,8] x) => (float[] y) {
            c = Conv(x, "conv2d_0.w_0") r = Reshape("conv2d_0.b_0", to) a = Add(c, r)
            n = BatchNormalization(a, "bn_0.w_0", "bn_0.b_0", "bn_0.w_1", "bn_0.w_2")
            m = Mul(n, "affine_0.w_0") h = Mul(m, half) y = Resize(h, "", scales) }""",
        **{"conv2d_0.w_0": (4, 3, 3, 3), "affine_0.w_0": (1,), "to": np.int64([1, 4, 1, 1])},
        **dict.fromkeys(("conv2d_0.b_0", "bn_0.w_0", "bn_0.b_0", "bn_0.w_1", "bn_0.w_2"), (4,)),
        half=(1,),
        scales=np.float32([1, 1, 2, 2]),
    )
    for tensor in model.graph.initializer:
        model.graph.node.append(onnx.helper.make_node("Constant", [], [tensor.name], value=tensor))
    del model.graph.initializer[:]
    report = flopcore.count(model)
    assert [(it.name, it.params, it.calls) for it in report.layers] == [
        ("", 121, 1), ("conv2d_0", 112, 1), ("bn_0", 8, 1), ("affine_0", 1, 1),
    ]  # fmt: skip
    assert report.by_op["conv"].flops == 2 * report.macs + 4 * 36


def test_layers_that_a_rewrite_has_interleaved_are_called_once():
    nodes = """["/q/MatMul"] a = MatMul(x, u) ["/k/MatMul"] b = MatMul(x, w)
        ["/q/Relu"] c = Relu(a) ["/k/Relu"] d = Relu(b) ["/Add"] y = Add(c, d)"""
    model = build(f"g (float[3,4] x) => (float[] y) {{ {nodes} }}", u=(4, 5), w=(4, 5))
    rows = [(it.name, it.calls, it.flops) for it in flopcore.count(model).layers[1:]]
    assert rows == [("q", 1, 135), ("k", 1, 135)]


@pytest.mark.parametrize(
    ("zoo", "name"),
    [
        ("onnx-exports", "torchvision:squeezenet1_1"),
        ("onnx-exports", "traced:mobilenet_v3_small"),
        ("onnx-exports", "transformers:GPT2LMHeadModel"),
        ("onnx-files", "light_shufflenet"),
        *(("onnx-graphs", name) for name in GRAPHS),
    ],
)
def test_zoo_sample(zoo, name, tmp_path, monkeypatch):
    monkeypatch.setattr(exports, "FOLDER", tmp_path)
    outcome = judge(load_zoo(zoo), name)
    assert (outcome.status, outcome.note) == ("exact", "")


class OneLine(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)

    def forward(self, x):
        return self.fc(x).relu()


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(3, 3, 1), nn.BatchNorm1d(3)

    def forward(self, x):
        y = self.norm(self.conv(x))
        return x + y


class Assigning(OneLine):
    def forward(self, x):
        x = self.fc(x).tanh()
        return x  # noqa: RET504 - so that no step is on this line


class Looping(OneLine):
    def forward(self, x):
        return self.twice(self.fc(x).sin())

    def twice(self, x):
        for _ in range(2):
            x = self.fc(x).sin()
        return x


class Wrapping(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Looping()

    def forward(self, x):
        return self.inner(x)


class Repeating(nn.Module):
    def __init__(self):
        super().__init__()
        self.line, self.residual, self.act = OneLine(), Residual(), nn.Sigmoid()
        self.assigning, self.wrapping = Assigning(), Wrapping()

    def forward(self, x):
        for layer, times in (self.line, 6), (self.residual, 3), (self.act, 2):
            for _ in range(times):
                x = layer(x)
        x = self.assigning(x)
        return self.wrapping(self.assigning(x))


@pytest.fixture(scope="module")
def repeating():
    return torch.onnx.export(Repeating().eval(), torch.rand(2, 3, 3), dynamo=True).model_proto


def one_mac(call):
    return flopcore.Cost(1)


@pytest.mark.parametrize(
    ("kind", "name", "calls"),
    [
        (OneLine, "line", 6),
        (Residual, "residual", 3),
        (nn.Sigmoid, "act", 2),
        (Assigning, "assigning", 2),
    ],
)
def test_calls_in_a_row_are_told_apart(repeating, kind, name, calls):
    report = flopcore.count(repeating, rules={kind: one_mac}, ignore=["wrapping"], strict=True)
    assert (report[name].calls, report[name].macs, report.notes) == (calls, calls, [])


@pytest.mark.parametrize(("kind", "name"), [(Looping, "wrapping.inner"), (Wrapping, "wrapping")])
def test_a_rule_for_calls_that_cannot_be_told_apart_is_reported(repeating, kind, name):
    with pytest.warns(flopcore.IncompleteCountWarning, match="does not tell apart"):
        report = flopcore.count(repeating, rules={kind: one_mac})
    assert (report[name].macs, *report.uncounted.values()) == (1, [name])
    inside = flopcore.count(repeating, rules={nn.Linear: one_mac}, strict=True)
    assert inside[name].macs == 3
