"""Weights and products that a graph holds in another form than its model did."""

import warnings
from collections import OrderedDict
from contextlib import contextmanager

import paddle
import pytest
import torch
from torch import nn
from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

import flopcore


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(3, 4)), nn.Parameter(torch.ones(3))
        self.weight.data[0] = 0

    def forward(self, x):
        return nn.functional.linear(x, self.weight, self.bias)


def test_weights_packed_on_a_quantised_graph():
    x = torch.rand(2, 4)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        observed = quantize_fx.prepare_fx(Functional().eval(), get_default_qconfig_mapping(), (x,))
        observed(x)
        graph = quantize_fx.convert_fx(observed)
    report = flopcore.count(graph, x.shape)
    assert (report.macs, report.params, report.trainable_params) == (24, 15, 0)
    assert report.param_bytes == 12 + 3 * 4
    assert flopcore.count(graph, x.shape, skip_zeros=True).params == 11


def test_a_parametrised_layer_is_exported():
    layer = nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8))
    exported = torch.export.export(nn.Sequential(layer).eval(), (torch.ones(2, 8),))
    report = flopcore.count(exported)
    # The layer, and u·Wv for its norm.
    assert (report.macs, report.params) == (2 * 64 + 64 + 8, 72)


def test_a_layer_named_like_another_layers_second_call():
    model = nn.Sequential(OrderedDict({"head@1": nn.Linear(8, 4), "head": nn.Linear(4, 2)}))
    report = flopcore.count(torch.export.export(model, (torch.ones(1, 8),)))
    assert (report.macs, report.params) == (32 + 8, 36 + 10)


def test_decomposed_products_with_a_vector_keep_their_macs(tmp_path):
    class Vectors(nn.Module):
        def forward(self, x, v):
            y = x @ v
            return y.dot(y) + torch.mv(x, v) + (x * v).sum(1)

    exported = torch.export.export(Vectors(), (torch.ones(3, 8), torch.ones(8)))
    torch.export.save(exported := exported.run_decompositions(), tmp_path / "model.pt2")
    for graph in exported, str(tmp_path / "model.pt2"):
        for mode in "shapes", "real":
            assert flopcore.count(graph, mode=mode).macs == 24 + 3 + 24


class Normed(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv = paddle.nn.utils.weight_norm(paddle.nn.Conv1D(2, 4, 3))
        self.linear = paddle.nn.utils.spectral_norm(paddle.nn.Linear(3, 5))
        self.register_buffer("basis", paddle.ones([5, 7]))

    def forward(self, x):
        return self.linear(self.conv(x)) @ self.basis


@pytest.mark.parametrize("gradients", [True, False])
def test_paddle_weights_that_a_norm_was_folded_into(gradients, tmp_path):
    model, path = Normed(), str(tmp_path / "inference")
    with paddle.set_grad_enabled(gradients):
        model(paddle.ones([1, 2, 5]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        paddle.jit.save(model, path, [paddle.static.InputSpec([1, 2, 5])])
    layer = paddle.jit.load(path)
    # Only some releases save weight norm's scales.
    scales = 4 * (model.conv.weight_g.name in (tmp_path / "inference.json").read_text())
    for graph in str(tmp_path), layer:
        assert flopcore.count(graph).params == (24 + 4) + (15 + 5) + scales
    # The biases start as zeros.
    assert flopcore.count(layer, skip_zeros=True).params == 24 + 15 + scales


@contextmanager
def legacy(new_program):
    with paddle.pir_utils.OldIrGuard(), new_program() as program:
        yield program, paddle.static.data("x", [2, 4])


def test_a_legacy_program_as_it_is_loaded(new_program):
    with legacy(new_program) as (program, x):
        buffer = paddle.static.create_global_var([3, 5], 1.0, "float32", True, name="eager_tmp_0")
        paddle.scale(paddle.static.nn.fc(x, 3) @ buffer, 1.0)
    report = flopcore.count(program)
    assert (report.flops, report.params) == (2 * (24 + 30) + 6, 15)


def test_an_optimisers_state_is_no_parameter(new_program):
    with legacy(new_program) as (program, x):
        paddle.optimizer.Adam().minimize(paddle.mean(paddle.static.nn.fc(x, 3)))
    with pytest.warns(flopcore.IncompleteCountWarning):
        assert flopcore.count(program).params == 15
