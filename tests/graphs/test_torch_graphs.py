"""A PyTorch graph counts as the model that it was traced from."""

import copy
import functools
import json
import operator
import pickle
import zipfile

import pytest
import torch
from torch import nn
from torch._higher_order_ops.scan import scan
from torch.export import Dim, export
from torch.fx.experimental.proxy_tensor import make_fx

import flopcore
from flopcore.cli import main
from flopcore_torch.sources import archive, files

SHAPE = 2, 3, 8, 8
# The stem, the block's convolution four times, and two heads, for each of two images.
MACS = 2 * (64 * 27 * 4 + 4 * 64 * 36 * 4 + 2 * 16)
PARAMS = (27 * 4 + 4) + 8 + (36 * 4 + 4) + (16 + 4) + 4


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 3, padding=1)
        self.relu = nn.ReLU()

    def forward(self, x):
        return x + self.conv(self.relu(self.conv(x)))


class Net(nn.Module):
    """A reused layer, a block under two names, a tied weight, statistics and a constant."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Dropout())
        self.blocks = nn.ModuleList([Block()])
        self.again = self.blocks[0]
        self.head, self.tied = nn.Linear(4, 4), nn.Linear(4, 4)
        self.tied.weight = self.head.weight
        self.scale = torch.ones(4)

    def forward(self, x):
        x = self.again(self.blocks[0](self.stem(x)))
        return self.tied(self.head(x.mean((2, 3)))) * self.scale


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    model, x = Net().eval(), torch.ones(SHAPE)
    exported = export(model, (x,))

    def reloaded(program):
        path = tmp_path_factory.mktemp("graphs") / "net.pt2"
        torch.export.save(program, path)
        return files.source(path).model

    def on_meta():
        with torch.device("meta"):
            return export(Net().eval(), (x.to("meta"),))

    builders = {
        "live": lambda: model,
        "traced": lambda: torch.fx.symbolic_trace(model),
        "make_fx": lambda: make_fx(model)(x),
        "exported": lambda: exported,
        "in training": lambda: export(Net().train(), (x,)),
        "dynamic": lambda: export(
            model, (x,), dynamic_shapes=({0: Dim("n", max=64), 2: 2 * Dim("h", min=2)},)
        ),
        "decomposed": exported.run_decompositions,
        "module": exported.module,
        "unflattened": lambda: torch.export.unflatten(exported),
        "meta": on_meta,
        "file": lambda: reloaded(exported),
        "meta file": lambda: reloaded(on_meta()),
    }
    return functools.cache(lambda name: builders[name]())


NAMED = [
    "traced", "exported", "in training", "dynamic", "decomposed", "module", "unflattened", "meta",
    "file", "meta file",
]  # fmt: skip


def outline(report):
    return [
        (one.name, one.type, one.calls, one.input_shapes, one.output_shapes, one.macs, one.params)
        for one in report.layers
        if one.calls and one.name != "stem.2"  # decomposing leaves nothing of dropout
    ]


@pytest.mark.parametrize("form", [*NAMED, "make_fx"])
def test_a_graph_counts_as_the_live_model(forms, form):
    live, report = flopcore.count(forms("live"), SHAPE), flopcore.count(forms(form), SHAPE)
    assert (report.macs, report.params, report.flops) == (MACS, PARAMS, live.flops)
    assert report.complete
    assert flopcore.compare(live, report).equal
    if form in NAMED:
        assert outline(report) == outline(live)


@pytest.mark.parametrize("form", ["traced", "exported", "in training", "module", "meta file"])
def test_training_is_that_of_the_live_model(forms, form):
    live, report = (flopcore.count(forms(it), SHAPE, training=True) for it in ("live", form))
    # Every product twice, but the stem's input needs no gradient.
    assert report.backward_macs == 2 * MACS - 2 * 64 * 27 * 4
    assert (report.flops, report.backward_flops) == (live.flops, live.backward_flops)


@pytest.mark.parametrize("form", ["traced", "in training", "decomposed", "module"])
def test_a_real_run_leaves_the_graph_as_it_was(forms, form):
    graph = forms(form)

    def state():
        weights = graph.state_dict() if isinstance(graph, nn.Module) else graph.state_dict
        return str(graph.graph), {name: tensor.tolist() for name, tensor in weights.items()}

    before = state()
    report = flopcore.count(graph, SHAPE, mode="real", training=True)
    assert (report.mode, report.macs) == ("real", MACS)
    assert state() == before


@pytest.mark.parametrize("form", ["traced", "exported", "meta file"])
def test_rules_and_ignore_find_layers_by_class_and_path(forms, form):
    block = 2 * 4 * 64 * 36 * 4
    assert flopcore.count(forms(form), SHAPE, ignore=[Block]).macs == MACS - block
    assert flopcore.count(forms(form), SHAPE, ignore=["blocks.0.conv"]).macs == MACS - block
    rules = {nn.Linear: lambda call: flopcore.Cost(macs=call.layer.weight.numel() + 1)}
    assert flopcore.count(forms(form), SHAPE, rules=rules).macs == MACS - 64 + 2 * 17


def test_a_rule_is_told_what_a_graph_does_not_keep(forms):
    rules = {nn.Linear: lambda call: flopcore.Cost(macs=call.layer.in_features)}
    with pytest.raises(flopcore.InputError, match="not its in_features"):
        flopcore.count(forms("exported"), rules=rules)


def test_zeros_are_skipped_where_there_are_weights(forms):
    model = nn.Linear(4, 6, bias=False)
    model.weight.data[:2] = 0
    report = flopcore.count(export(model, (torch.ones(3, 4),)), skip_zeros=True)
    assert (report.macs, report.params) == (3 * 16, 16)
    for options in {"skip_zeros": True}, {"mode": "real"}:
        with pytest.raises(flopcore.ModelError, match="weights"):
            flopcore.count(forms("meta"), **options)


def test_the_shape_comes_from_the_graph_or_fixes_its_dynamic_sizes(forms):
    for form in "exported", "make_fx", "module", "unflattened", "file":
        assert flopcore.count(forms(form)).macs == MACS
    assert flopcore.count(forms("dynamic"), (1, 3, 16, 8)).macs == MACS - 2 * 16
    assert flopcore.count(forms("traced"), (6, 3, 8, 8)).macs == 3 * MACS


def test_a_batch_alone_fixes_a_dynamic_batch(tmp_path, capsys):
    program = export(nn.Linear(4, 5), (torch.ones(2, 4),), dynamic_shapes=[{0: Dim("batch")}])
    torch.export.save(program, tmp_path / "linear.pt2")
    assert main(["count", str(tmp_path / "linear.pt2"), "--batch", "7", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["macs"] == 7 * 20


@pytest.mark.parametrize(
    ("form", "options", "message"),
    [
        ("traced", {}, "needs an input"),
        ("dynamic", {}, r"'x' of shape \(\?, 3, \?, 8\) has dynamic"),
        ("dynamic", {"shape": (65, 3, 8, 8)}, "Dimension 0 of 'x' must be at most 64"),
        ("dynamic", {"shape": (2, 3, 9, 8)}, "a multiple of 2"),
        ("exported", {"shape": (3, 8, 8)}, "batch dimension missing"),
        ("exported", {"shape": (4, 3, 8, 8)}, "dimension 0 fixed at 2"),
        ("make_fx", {"shape": (2, 3, 9, 9)}, "dimension 2 fixed at 8"),
        ("exported", {"shape": [SHAPE, SHAPE]}, "Got 2 inputs"),
        ("exported", {"shape": {"image": SHAPE}}, "no input 'image'"),
        ("exported", {"dtype": "float16"}, "as float32"),
    ],
)
def test_inputs_that_the_graph_cannot_take_are_refused(forms, form, options, message):
    with pytest.raises(flopcore.InputError, match=message):
        flopcore.count(forms(form), **options)


def test_a_shape_that_does_not_fit_names_the_layer(forms):
    with pytest.raises(flopcore.ModelError, match=r"'stem\.0' \(Conv2d\), given input \(2, 5"):
        flopcore.count(forms("traced"), (2, 5, 8, 8))


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 8)
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.rnn = nn.GRU(8, 4, batch_first=True)

    def forward(self, tokens, extra, repeats, *, bias):
        x = self.encoder(self.embed(tokens) + extra["a"] + extra["b"] + bias)
        return [self.rnn(x)[0] for _ in range(repeats)]


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_nested_constant_and_keyword_inputs():
    model, ids = Tokens().eval(), torch.ones(2, 5, dtype=torch.long)
    args = ids, {"a": torch.ones(8), "b": torch.ones(5, 8)}, 2
    kwargs = {"bias": torch.ones(1)}
    graph, live = export(model, args, kwargs), flopcore.count(model, args=args, kwargs=kwargs)
    attention, feed_forward, gru = 4 * 64 + 2 * 5 * 8, 2 * 8 * 16, 3 * 4 * (8 + 4)
    assert live.macs == 10 * (attention + feed_forward + 2 * gru)
    for options in (
        {},
        {"args": args, "kwargs": kwargs},
        {"shape": [(2, 5), (8,), (5, 8), (1,)]},
        {"shape": {"tokens": (2, 5), "bias": (1,)}},
    ):
        for form in graph, graph.module():
            assert flopcore.compare(live, flopcore.count(form, **options)).equal
    assert flopcore.compare(live, graph.run_decompositions().module(), args=args).equal
    with pytest.raises(flopcore.InputError, match="traced with repeats=2; got 3"):
        flopcore.count(graph, args=(*args[:2], 3))


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.small, self.large, self.last = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 2)

    def forward(self, x):
        with torch.no_grad():
            x = self.small(x)
        x = torch.cond(x.abs().sum() >= 0, lambda x: self.large(self.large(x)), self.small, (x,))
        return self.last(x)


def test_a_condition_is_settled_with_weights_and_reported_without():
    graph = export(Branching(), (torch.ones(3, 4),))
    report = flopcore.count(graph)
    assert (report.mode, report.macs, report.complete) == ("real", 3 * (3 * 16 + 8), True)
    assert (report["small"].calls, report["large"].calls) == (1, 2)
    for name, weight in graph.state_dict.items():
        graph.state_dict[name] = nn.Parameter(weight.to("meta"))
    with pytest.warns(flopcore.IncompleteCountWarning, match="higher_order::cond"):
        assert flopcore.count(graph).macs == 3 * (16 + 8)


def test_a_graph_built_by_hand_copied_or_pickled():
    graph = torch.fx.Graph()
    product = graph.call_function(operator.matmul, (graph.placeholder("x"), graph.get_attr("a.w")))
    graph.output(graph.call_module("fc", (graph.call_method("relu", (product,)),)))
    model = torch.fx.GraphModule(
        {"a.w": nn.Parameter(torch.ones(4, 5)), "fc": nn.Linear(5, 2)}, graph
    )
    for twin in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        report = flopcore.count(twin, (3, 4))
        assert (report.macs, report.params) == (3 * 30, 32)


def test_counting_watches_a_graph_module(forms):
    with flopcore.counting(forms("traced")) as run:
        forms("traced")(torch.ones(SHAPE))
    assert (run.report.macs, run.report.params, run.report["head"].macs) == (MACS, PARAMS, 32)
    with pytest.raises(flopcore.InputError, match="traced through"):
        flopcore.counting(forms("traced"), ignore=[Block]).__enter__()
    with pytest.raises(flopcore.InputError, match="can be called"):
        flopcore.counting(forms("exported")).__enter__()


@pytest.mark.parametrize("device", [b'"cpu", "index": null', b'"xpu", "index": 0'])
def test_a_large_file_is_counted_without_its_weights_or_its_device(
    forms, device, tmp_path, monkeypatch
):
    torch.export.save(forms("exported"), tmp_path / "here.pt2")
    path = tmp_path / "net.pt2"
    with zipfile.ZipFile(tmp_path / "here.pt2") as here, zipfile.ZipFile(path, "w") as there:
        for name in here.namelist():
            there.writestr(name, here.read(name).replace(b'"cpu", "index": null', device))
    monkeypatch.setattr(archive, "_HEAVY_BYTES", 0)
    assert files.source(path).model.state_dict["head.weight"].is_meta
    for mode in "shapes", "real":
        report = flopcore.count(path, mode=mode)
        assert (report.mode, report.macs, report.params) == (mode, MACS, PARAMS)
        assert flopcore.compare(forms("live"), report).equal


def test_a_hook_on_the_graph_itself_is_counted():
    graph = torch.fx.symbolic_trace(nn.Sequential(nn.Linear(4, 5)))
    graph.register_forward_pre_hook(lambda _, args: (args[0] @ torch.ones(4, 4),))
    assert flopcore.count(graph, (3, 4)).macs == 3 * (16 + 20)


def test_a_damaged_file_is_an_input_error(forms, tmp_path, capfd):
    path = tmp_path / "net.pt2"
    torch.export.save(forms("exported"), path)
    whole = path.read_bytes()
    with zipfile.ZipFile(path) as saved:
        members = {name: saved.read(name) for name in saved.namelist()}

    def refused(message):
        with pytest.raises(flopcore.InputError, match=message):
            files.source(path)

    for content in b"", b"text", whole[: len(whole) // 2]:
        path.write_bytes(content)
        refused("empty, cut short or not a file")
    path.write_bytes(whole.replace(b"aten.relu.", b"aten.tanh."))
    refused("is damaged")
    graph, weights = ("model.json", "program.json"), ("weight_0", "state_dict.pt")
    for suffix, content in (graph, b"{}"), (weights, b"1234"):
        with zipfile.ZipFile(path, "w") as saved:
            for name, original in members.items():
                saved.writestr(name, content if name.endswith(suffix) else original)
        refused("cannot load")
    torch.save(forms("live").state_dict(), path)
    refused("no exported program")
    path.unlink()
    refused("No such file")
    assert capfd.readouterr() == ("", "")


class Scanning(nn.Module):
    def __init__(self, steps):
        super().__init__()
        self.steps, self.cell, self.head = steps, nn.Linear(4, 4), nn.Linear(4, 2)

    def forward(self, x):
        def step(state, row):
            state = self.cell(state) + row
            return state, state.clone()

        return self.head(scan(step, x[0].clone(), x[: self.steps])[1])


def test_a_scan_counts_every_trip():
    model, shape = Scanning(5), (5, 3, 4)
    for form in model, export(model, (torch.ones(shape),)):
        report = flopcore.count(form, shape, strict=True)
        assert (report.macs, report["cell"].calls) == (5 * 3 * (16 + 8), 5)


@pytest.mark.skipif(torch.__version__ < "2.14", reason="PyTorch 2.9 itself refuses such a scan")
def test_a_scan_without_trips_gives_empty_results():
    report = flopcore.count(Scanning(0), (5, 3, 4), strict=True)
    assert report["head"].output_shapes == ((0, 3, 2),)
