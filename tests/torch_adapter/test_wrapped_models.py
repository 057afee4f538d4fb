"""Scripted, compiled, parallel, checkpointed, lazy and quantised forms of one network."""

import io

import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.utils.checkpoint import checkpoint

import flopcore
from tests.torch_adapter.helpers import Function, Net, count_both

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:.*(deprecated|reduce_range)"
)
SHAPE = (2, 3, 8, 8)
MACS = 2 * (36 * 4 * 27 + 144 * 5)
PARAMS = 4 * 27 + 4 + 8 + 144 * 5 + 5


def network():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 5)
    )


def reloaded(model):
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(model), file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


def compiled_in_place(model):
    model.compile()
    return model


@pytest.mark.parametrize(
    "wrap",
    [
        torch.jit.script,
        lambda model: torch.jit.trace(model.eval(), torch.rand(SHAPE)),
        reloaded,
        lambda model: nn.Sequential(torch.jit.script(model)),
        torch.compile,
        compiled_in_place,
        nn.DataParallel,
    ],
)
def test_wrappers_change_nothing(wrap):
    wrapped = wrap(network())
    flags = [module.training for module in wrapped.modules()]
    report = count_both(wrapped, SHAPE)
    assert (report.macs, report.params) == (MACS, PARAMS)
    assert report.flops == flopcore.count(network(), SHAPE).flops
    assert [module.training for module in wrapped.modules()] == flags


def test_a_layer_compiled_in_place_keeps_its_row_and_its_compiled_form():
    model = network()
    model[0].compile(backend="eager")
    compiled = model[0]._compiled_call_impl
    assert flopcore.count(model, SHAPE)["0"].macs == 2 * 36 * 4 * 27
    assert model[0]._compiled_call_impl is compiled


def test_a_wrapper_around_every_module_call_still_runs(monkeypatch):
    seen, call = [], nn.Module.__call__

    def wrapper(module, *args):
        seen.append(type(module))
        return call(module, *args)

    monkeypatch.setattr(nn.Module, "__call__", wrapper)
    model = network()
    assert flopcore.count(model, SHAPE)["4"].macs == 2 * 144 * 5
    assert seen == [type(module) for module in model.modules()]


def test_the_profiler_knows_the_layers_inside_a_block():
    def profiled_layers():
        with torch.profiler.profile(with_stack=True) as profile:
            model(torch.rand(SHAPE))
        return [event.name for event in profile.events() if event.name.startswith("nn.Module")]

    model = network()
    with flopcore.counting(model) as run:
        inside = profiled_layers()
    assert (run.report.macs, inside) == (MACS, profiled_layers())


def test_frozen_script_keeps_its_weights():
    report = count_both(torch.jit.freeze(torch.jit.script(nn.Linear(6, 4).eval())), (3, 6))
    assert (report.macs, report.params) == (72, 28)


@pytest.mark.parametrize(("kind", "gates"), [(nn.LSTM, 4), (nn.GRU, 3), (nn.RNN, 1)])
def test_frozen_script_keeps_its_recurrent_weights_and_says_what_it_counts(kind, gates):
    model = Net(lambda self, x: self.rnn(x)[0], rnn=kind(8, 6)).eval()
    report = flopcore.count(
        torch.jit.freeze(torch.jit.trace(model, torch.ones(5, 2, 8))), (5, 2, 8)
    )
    assert report.params == gates * 6 * (8 + 6 + 2)
    assert "frozen" in report.notes[0]


def test_scripted_state_is_restored():
    class Remembers(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls, self.last = 0, torch.zeros(1)

        def forward(self, x):
            self.calls += 1
            self.last = x + 1
            return self.last

    model = torch.jit.script(Remembers())
    count_both(model, (2,))
    assert (model.calls, model.last.tolist()) == (0, [0])


@pytest.mark.parametrize(
    ("build", "shapes"),
    [
        (lambda: nn.LSTM(6, 8, 2, bidirectional=True), [(5, 2, 6)]),
        (lambda: nn.LSTM(6, 8, bias=False, batch_first=True), [(5, 2, 6)]),
        (lambda: nn.GRU(6, 8), [(5, 2, 6)]),
        (lambda: nn.Bilinear(5, 4, 3), [(2, 5), (2, 4)]),
        (lambda: nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), [(2, 5, 16)]),
        (lambda: nn.TransformerDecoderLayer(16, 2, 32, batch_first=True), [(2, 5, 16), (2, 7, 16)]),
    ],
)
def test_scripted_fused_layers(build, shapes):
    model = build()
    if isinstance(model, nn.RNNBase):
        model = nn.Sequential(model)
    assert count_both(torch.jit.script(model), shapes).macs == flopcore.count(model, shapes).macs


def test_distributed_wrapper(tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", world_size=1, rank=0)
    try:
        wrapped = nn.parallel.DistributedDataParallel(network())
        assert count_both(wrapped, SHAPE)["module"].macs == MACS
        with flopcore.counting(wrapped) as run:
            wrapped(torch.rand(SHAPE))
        assert run.report.macs == MACS
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing(reentrant):
    model = network()
    model.forward = lambda x: checkpoint(nn.Sequential.forward, model, x, use_reentrant=reentrant)
    assert count_both(model, SHAPE).macs == MACS


@pytest.mark.parametrize("mode", ["shapes", "real"])
def test_lazy_modules_come_out_usable(mode):
    model = nn.Sequential(
        nn.LazyConv2d(4, 3), nn.LazyBatchNorm2d(), nn.ReLU(), nn.Flatten(), nn.LazyLinear(5)
    )
    report = flopcore.count(model, SHAPE, mode=mode, training=True)
    assert (report.macs, report.params) == (MACS, PARAMS)
    assert model[1].num_batches_tracked == 0
    assert not any(module._forward_pre_hooks for module in model.modules())
    assert model(torch.rand(SHAPE)).isfinite().all()


def test_lazy_module_that_was_not_reached_stays_lazy():
    model = nn.Sequential(nn.Linear(3, 3), nn.LazyLinear(5))
    with pytest.raises(flopcore.ModelError):
        flopcore.count(model, (2, 4))
    assert model(torch.rand(2, 3)).shape == (2, 5)


@pytest.mark.parametrize(("dtype", "size"), [(torch.qint8, 1), (torch.float16, 2)])
def test_dynamic_quantisation(dtype, size):
    model = quantization.quantize_dynamic(nn.Sequential(nn.Linear(16, 8)), dtype=dtype)
    report = count_both(model, (3, 16))
    assert (report.macs, report["0"].own_params, report.param_bytes) == (384, 136, 128 * size + 32)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.LSTMCell, nn.GRUCell])
def test_quantised_recurrent_layers(layer):
    model = nn.Sequential(layer(6, 8))
    plain = count_both(model, (5, 6))
    shape = (5, 6) if "Cell" in layer.__name__ else (5, 1, 6)
    report = count_both(quantization.quantize_dynamic(model), shape)
    assert (report.macs, report.flops, report.params) == (plain.macs, plain.flops, plain.params)


def test_static_quantisation():
    def build():
        return nn.Sequential(
            nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(2), nn.Conv1d(4, 6, 2),
            nn.ConvTranspose1d(6, 2, 3), nn.Linear(10, 5),
        ).eval()  # fmt: skip

    model = quantization.QuantWrapper(quantization.fuse_modules(build(), ["0", "1"])).eval()
    model.qconfig = quantization.default_qconfig
    quantization.prepare(model, inplace=True)(torch.rand(SHAPE))
    report, plain = count_both(quantization.convert(model), SHAPE), count_both(build(), SHAPE)
    assert (report.macs, report.flops, report.params) == (plain.macs, plain.flops, plain.params)


@pytest.mark.parametrize("sign", [1, -1])
def test_cond_counts_the_branch_taken(sign):
    def branch(x, w):
        return torch.cond(x.sum() > 0, lambda x: x @ w, lambda x: x @ w @ w, (x,))

    report = flopcore.count(Function(branch, (4, 4)), sign * torch.ones(2, 4))
    assert report.macs == (32 if sign > 0 else 64)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention():
    from torch.nn.attention.flex_attention import flex_attention

    model = Function(lambda x: flex_attention(x, x, x))
    assert count_both(model, (1, 2, 16, 8)).macs == 2 * 2 * 16 * 16 * 8


@pytest.mark.parametrize(
    "context",
    [torch.inference_mode, torch.no_grad, torch.enable_grad, lambda: torch.autocast("cpu")],
)
def test_run_mode_inside_the_model(context):
    plain = nn.Sequential(nn.TransformerEncoderLayer(16, 2, 32), nn.GRU(16, 8))
    expected = count_both(plain, (5, 2, 16))

    def forward(x):
        with context():
            return nn.Sequential.forward(plain, x)

    plain.forward = forward
    assert count_both(plain, (5, 2, 16)).layers == expected.layers


def test_frozen_quantised_script_keeps_its_weights():
    model = quantization.quantize_dynamic(nn.Sequential(nn.Linear(8, 8))).eval()
    assert count_both(torch.jit.freeze(torch.jit.script(model)), (2, 8)).params == 72


def test_kernels_hidden_by_optimize_for_inference_are_reported():
    model = torch.jit.optimize_for_inference(torch.jit.script(network().eval()))
    with pytest.warns(flopcore.IncompleteCountWarning, match="prim::mkldnn_convolution"):
        flopcore.count(model, SHAPE)
