"""Estimates against real runs: a sample of the sweep, and models that take unusual routes."""

import copy
import importlib
import sys
from functools import partial

import paddle
import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import flex_attention

from benchmarks.memory import paddle_models, torch_models
from benchmarks.memory.sweep import load_suite
from benchmarks.memory.torch_oracle import LiveStorages, like_a_gpu, real_peak
from flopcore import estimate
from tests.contract.kit import TORCH
from tests.hf.tiny import needs_stacked_experts, tiny

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:torch", "ignore::FutureWarning")


@pytest.mark.parametrize(
    ("title", "name", "way"),
    [
        *(("transformers", "LlamaForCausalLM", it) for it in load_suite("transformers").targets),
        ("transformers", "BertForMaskedLM", "autocast"),
        ("torchvision", "shufflenet_v2_x0_5", "inference"),
        ("torchvision", "shufflenet_v2_x0_5", "reentrant"),
        *(
            ("paddle", it, way)
            for it in ("LeNet", "transformer")
            for way in ("inference", "training")
        ),
    ],
)
def test_a_sample_of_the_sweep(title, name, way):
    suite = load_suite(title)
    case = suite.build(name, way)
    assert abs(case.error(case.measure())) <= suite.targets[way]


class Cube(torch.autograd.Function):
    """It keeps one tensor in each of the two ways."""

    @staticmethod
    def forward(context, x):
        context.square = x * x
        context.save_for_backward(x)
        return context.square * x

    @staticmethod
    def backward(context, gradient):
        return gradient * (context.square + 2 * context.saved_tensors[0] ** 2)


def after_linear(function):
    return TORCH.sequence(nn.Linear(16, 16), TORCH.function(function))


def with_input_gradient(self, x):
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        return torch.autograd.grad(self.fc(x).tanh().sum(), x, create_graph=self.training)[0]


def looped_experts():
    def forward(self, x):
        x = x.flatten(0, 1)
        weights, chosen = self.router(x).softmax(-1).topk(2)
        total = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            rows, ranks = torch.where(chosen == number)
            total.index_add_(0, rows, expert(x[rows]) * weights[rows, ranks, None])
        return total

    experts = (nn.Sequential(nn.Linear(16, 64), nn.SiLU(), nn.Linear(64, 16)) for _ in range(4))
    return TORCH.net(forward, router=nn.Linear(16, 4), experts=nn.ModuleList(experts))


def tied():
    table, head = nn.Embedding(500, 16), nn.Linear(16, 500)
    head.weight = table.weight
    return nn.Sequential(table, head)


def nested_checkpoints():
    inner = nn.Sequential(*(nn.Sequential(nn.Linear(16, 16), nn.GELU()) for _ in range(3)))
    model = nn.Sequential(nn.Linear(16, 16), inner, copy.deepcopy(inner))
    for layer in *model[1:], model:
        torch_models.with_checkpoints(layer, reentrant=True)
    return model


def convolutions():
    layers = nn.Conv1d(24, 32, 3), nn.BatchNorm1d(32), nn.Mish(), nn.ConvTranspose1d(32, 4, 4, 2)
    return nn.Sequential(*layers, nn.InstanceNorm1d(4), nn.MaxPool1d(2), nn.Upsample(64))


FLOATS, IDS = torch.rand(32, 24, 16), torch.randint(3, 100, (16, 24))
MODELS = {
    "custom function": (lambda: after_linear(Cube.apply), FLOATS),
    "looped experts": (looped_experts, FLOATS),
    "reads values": (lambda: after_linear(lambda x: x[x > 0].exp().sin()), FLOATS),
    "its own backward": (lambda: TORCH.net(with_input_gradient, fc=nn.Linear(16, 64)), FLOATS),
    "encoder layer": (lambda: nn.TransformerEncoderLayer(16, 2, 64, 0.0, batch_first=True), FLOATS),
    "attention weights": (
        lambda: TORCH.net(lambda s, x: s.a(x, x, x), a=nn.MultiheadAttention(16, 2)), FLOATS,
    ),
    "GRU": (lambda: nn.GRU(16, 32, 2, bidirectional=True), FLOATS),
    "tied": (tied, IDS),
    "sparse": (lambda: nn.Sequential(nn.Embedding(10**4, 64, sparse=True), nn.Tanh()), IDS),
    "bag": (lambda: nn.Sequential(nn.EmbeddingBag(100, 512), nn.Tanh()), IDS),
    "weight norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(16, 64)), FLOATS),
    "nested checkpoints": (nested_checkpoints, FLOATS),
    "convolutions": (convolutions, FLOATS),
    "scripted": (lambda: torch.jit.script(convolutions()), FLOATS),
    "fx": (lambda: torch.fx.symbolic_trace(nn.Sequential(*convolutions()[:4])), FLOATS),
    "grouped experts": (lambda: tiny("MixtralForCausalLM"), IDS),
    "written-out attention": (lambda: tiny("LlamaForCausalLM", attn_implementation="eager"), IDS),
}  # fmt: skip


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_unusual_models_match_a_real_run(name, training):
    build, x = MODELS[name]
    model = build()
    result = estimate(model, x, training=training, optimizer=None)
    with like_a_gpu(), torch.jit.optimized_execution(False):
        real = real_peak(model, [x], training)
    assert result.memory.peak == pytest.approx(real, rel=0.03 if training else 0.01)
    assert not [note for note in result.notes if "derived" in note]


@pytest.mark.parametrize("name", ["adamw", "sgd"])
def test_the_optimisers_state_is_that_of_a_real_loop(name):
    model = nn.Sequential(nn.Linear(16, 256), nn.ReLU(), nn.Linear(256, 256))
    kind, options = (
        (torch.optim.AdamW, {}) if name == "adamw" else (torch.optim.SGD, {"momentum": 1})
    )
    optimizer, x = kind(model.parameters(), 0.1, fused=True, **options), FLOATS[0].clone()
    with LiveStorages([*model.parameters(), x]) as live:
        for _ in range(2):
            (output := model(x)).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            del output
    memory = estimate(model, x, training=True, optimizer=name).memory
    assert memory.peak == pytest.approx(live.peak, rel=0.03)


@pytest.mark.parametrize(
    ("attend", "skip_masked"),
    [
        (lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True), True),
        (lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.1), False),
        (lambda x: flex_attention(x, x, x), False),
        (lambda x: flex_attention(x, x, x, lambda s, b, h, q, k: s + (q - k)), True),
    ],
)
def test_fused_attention_keeps_no_scores(attend, skip_masked):
    shape, tensor, rows = (2, 4, 1024, 16), 4 * 2 * 4 * 1024 * 16, 4 * 2 * 4 * 1024
    result = estimate(after_linear(attend), shape, training=True, skip_masked=skip_masked)
    # Its operand and its result, and a sum for each row.
    assert result.memory.activations == pytest.approx(2 * tensor + rows, abs=rows)
    assert result.memory.peak < 10 * tensor
    assert not [note for note in result.notes if "derived" in note]


def test_attention_that_is_held_to_the_plain_kernel_keeps_its_scores():
    model = after_linear(lambda x: F.scaled_dot_product_attention(x, x, x))
    fused = estimate(model, (2, 4, 1024, 16)).memory.activations
    with sdpa_kernel(SDPBackend.MATH):
        assert estimate(model, (2, 4, 1024, 16)).memory.activations > 4 * 8 * 1024**2 > fused


def test_a_backward_pass_that_reads_values_is_derived_and_says_so():
    def watched(x):
        x.register_hook(lambda gradient: gradient / gradient.max().item())
        return x

    result = estimate(after_linear(watched), (8, 16), training=True)
    assert "derived" in result.notes[-1]
    assert result.notes[-1].endswith("reads tensor values (item() or a condition).")
    assert result.memory.gradients == 4 * 17 * 16


def test_a_model_that_runs_only_under_autocast():
    model = nn.Sequential(nn.Linear(16, 64).bfloat16(), nn.Linear(64, 16))
    x = FLOATS.bfloat16()
    result = estimate(model, x, training=True, optimizer=None, autocast="bfloat16")
    assert result.memory.peak == pytest.approx(real_peak(model, [x], True, "bfloat16"), rel=0.03)


UNDER_AUTOCAST = {
    "layer norm": lambda x: F.layer_norm(x, [4]), "group norm": lambda x: F.group_norm(x, 2),
    "instance norm": F.instance_norm, "normalize": F.normalize, "sum": lambda x: x.sum(1),
    "mean": lambda x: x.mean(1), "power": lambda x: x**2, "square": torch.square,
    "reciprocal": lambda x: 1 / x, "softmax": lambda x: x.softmax(1), "gelu": F.gelu,
    "resize": lambda x: F.interpolate(x, 8), "pad": lambda x: F.pad(x, [1] * 4, "reflect"),
    "pool": lambda x: F.avg_pool3d(x, 2), "matrix norm": torch.linalg.matrix_norm,
    "tensordot": lambda x: torch.tensordot(x, x.float(), ([1], [1])),
    "dot": lambda x: x.flatten().dot(x.float().flatten()),
    "bilinear": lambda x: F.bilinear(x, x.float(), x.new_ones(2, 4, 4)),
    "scatter_add": lambda x: x.float().scatter_add(0, torch.zeros_like(x, dtype=torch.long), x),
    "einsum": lambda x: torch.einsum("abcd->a", x.float()),
    "mv": lambda x: x.float().view(-1, 4).mv(x.float().view(-1, 4).sum(0)),
}  # fmt: skip


@pytest.mark.parametrize("name", UNDER_AUTOCAST)
def test_autocast_gives_the_types_that_it_does_on_fake_gpu_tensors(name):
    function, ours = UNDER_AUTOCAST[name], []
    model = TORCH.function(lambda x: ours.append(function(x).dtype))
    estimate(model, (2, 4, 4, 4), dtype="float16", autocast="float16")
    with FakeTensorMode():
        x = torch.empty(2, 4, 4, 4, dtype=torch.float16, device="cuda")
        torch.set_autocast_enabled("cuda", True)
        try:
            assert ours[-1] == function(x).dtype
        finally:
            torch.set_autocast_enabled("cuda", False)


def test_attention_is_fused_whatever_the_input_and_the_mode():
    model, shape = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), (4, 512, 32)
    scores = 4 * 4 * 512 * 512 * 4
    for autocast in None, "bfloat16":
        peak = partial(estimate, model, training=True, optimizer=None, autocast=autocast)
        expected = peak(shape).memory.peak
        assert expected < scores
        for other in peak(torch.randn(shape)), peak(shape, mode="real"):
            assert other.memory.peak == pytest.approx(expected, rel=0.01)
            assert not other.notes


def test_an_import_in_the_forward_pass_lengthens_no_lifetime(tmp_path, monkeypatch):
    # As with `torch._dynamo`, a frame that it keeps leads to all of its callers'.
    (tmp_path / "keeps_a_frame.py").write_text("import sys\nframe = sys._getframe()")
    monkeypatch.syspath_prepend(tmp_path)
    runs = []

    def late(x):
        # The first run is the count's.
        if runs:
            importlib.import_module("keeps_a_frame")
        runs.append(None)
        return x * 2

    model = TORCH.function(lambda x: late(x + 1).exp().exp())
    try:
        assert estimate(model, (1000, 8)).memory.activations == 2 * 4 * 8000
    finally:
        sys.modules.pop("keeps_a_frame", None)


def test_an_rms_norm_keeps_only_its_operand_and_its_statistics():
    model, rows = nn.Sequential(nn.Linear(16, 256), nn.RMSNorm(256)), 1000
    memory = estimate(model, (rows, 16), training=True).memory
    assert memory.activations == pytest.approx(2 * 4 * rows * 256, rel=0.01)


def test_an_lstm_keeps_its_gates():
    # Its output, four gates, the cell and its tanh, for each of 500 steps of 8 sequences.
    memory = estimate(nn.LSTM(16, 32), (500, 8, 16), training=True).memory
    assert memory.activations == pytest.approx(7 * 4 * 500 * 8 * 32, rel=0.01)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("options", [{}, {"num_layers": 2, "bidirectional": True, "bias": False}])
def test_a_recurrent_layer_keeps_the_same_in_a_real_run(kind, options):
    if kind is nn.LSTM and options and torch.__version__ < "2.14":
        pytest.skip("PyTorch 2.9 infers a weight's shape for the gradient of a missing bias")
    model, shape = kind(16, 32, **options), (6, 4, 16)
    shapes, real = (estimate(model, shape, training=True, mode=it) for it in ("shapes", "real"))
    assert shapes.memory == real.memory


def test_lazy_layers_are_sized():
    lazy = nn.Sequential(nn.LazyLinear(32), nn.LazyBatchNorm1d())
    sized = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32))
    ours, expected = (estimate(it, (8, 16), training=True).memory for it in (lazy, sized))
    assert ours == expected


def test_balanced_routing_is_close_to_real_routing():
    with torch.device("meta"):
        weightless = looped_experts()
    expected, ours = (estimate(it, FLOATS, training=True) for it in (looped_experts(), weightless))
    assert ours.memory.activations == pytest.approx(expected.memory.activations, rel=0.03)
    assert not [note for note in ours.notes if "derived" in note]


@needs_stacked_experts
def test_a_kernel_that_takes_anothers_place_is_named():
    model = tiny("MixtralForCausalLM", experts_implementation="eager")
    assert "not as the config asks" in estimate(model, IDS).notes[-1]


def test_weights_in_four_bits_train_through_their_adapters():
    bitsandbytes = pytest.importorskip("bitsandbytes")
    base = bitsandbytes.nn.Linear4bit(256, 256, bias=False, quant_type="nf4").to("cpu")
    model = nn.Sequential(nn.Linear(256, 256, bias=False), base)
    result = estimate(model, (64, 256), training=True)
    assert result.memory.weights == result.report.param_bytes < 4.6 * 256**2
    assert (result.memory.gradients, result.notes) == (4 * 256**2, [])


def test_a_detector_runs_for_real():
    from torchvision.models import detection

    model = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=3)
    images = [torch.rand(3, 320, 320)]
    result = estimate(model, args=[images])
    assert result.report.mode == "real"
    assert result.memory.peak == pytest.approx(real_peak(model, [images]), rel=0.01)


@pytest.mark.parametrize("training", [False, True])
def test_an_exported_program_is_like_its_model(tmp_path, training):
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3)
    model, x = nn.Sequential(*layers).train(training), torch.rand(4, 3, 32, 32)
    torch.export.save(torch.export.export(model, (x,)), path := tmp_path / "model.pt2")
    ours, expected = (estimate(it, x.shape, training=training) for it in (str(path), model))
    assert ours.memory == expected.memory


@pytest.mark.parametrize("training", [False, True])
def test_a_paddle_program_is_like_its_model(tmp_path, training):
    layers = paddle.nn.Conv2D(3, 8, 3), paddle.nn.BatchNorm2D(8), paddle.nn.ReLU()
    model = paddle.nn.Sequential(*layers, paddle.nn.MaxPool2D(2), paddle.nn.Conv2D(8, 8, 3))
    x = paddle.rand([16, 3, 32, 32])
    real = paddle_models.real_peak(model, [x], training)
    paddle.jit.save(model, str(tmp_path / "model"), [paddle.static.InputSpec([None, 3, 32, 32])])
    options = {"training": training, "optimizer": None, "hardware": "t4"}
    result = estimate(str(tmp_path / "model.json"), tuple(x.shape), **options)
    assert result.memory.peak == pytest.approx(real, rel=0.1)
    assert result.max_batch > 16
