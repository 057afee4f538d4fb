"""A call costs the same, however it is written."""

import inspect
import logging

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import flopcore
from flopcore_torch.internals import schema_of
from flopcore_torch.operators.table import TABLE, WHOLE
from flopcore_torch.schema import overloads_of
from tests.torch_adapter.helpers import Function, count_both

SHAPE = 2, 6, 8
WINDOW = torch.ones(8)
GRU = [torch.ones(9, 8), torch.ones(9, 3)]
GRU_OPTIONS = {
    "has_biases": False, "num_layers": 1, "dropout": 0.0, "train": False, "bidirectional": False,
    "batch_first": False,
}  # fmt: skip
GRID = torch.zeros(1, 3, 3, 2)


def spectrum(x):
    return torch.complex(x, x)[:, :5]


# The usual spelling first.
SPELLINGS = {
    "matmul": [
        lambda x: x @ x.mT,
        lambda x: torch.matmul(x=x, x2=x.mT),
        lambda x: torch.matmul(other=x.mT, input=x),
        lambda x: torch.ops.aten.matmul(other=x.mT, self=x),
    ],
    "linear": [
        lambda x: F.linear(x, x[0], x[0, :, 0]),
        lambda x: F.linear(bias=x[0, :, 0], weight=x[0], x=x),
    ],
    "convolution": [
        lambda x: F.conv1d(x, x, None, 2, 1),
        lambda x: F.conv1d(padding=1, stride=2, weight=x, a=x),
    ],
    "norm over the last axes": [
        lambda x: torch.linalg.norm(x, "nuc", (1, 2)),
        lambda x: torch.linalg.norm(x, "nuc", axis=(1, 2)),
        lambda x: torch.linalg.matrix_norm(x, "nuc"),
        lambda x: x.norm("nuc", (1, 2)),
    ],
    "norm over others": [
        lambda x: torch.linalg.matrix_norm(x, 2, (0, 2)),
        lambda x: torch.linalg.matrix_norm(axis=(0, 2), ord=2, input=x),
    ],
    "vecdot": [
        lambda x: torch.linalg.vecdot(x, x, dim=0),
        lambda x: torch.linalg.vecdot(y=x, x=x, axis=0),
    ],
    "istft": [
        lambda x: torch.istft(spectrum(x), 8, 4, window=WINDOW),
        lambda x: spectrum(x).istft(8, 4, window=WINDOW),
    ],
    "gru": [
        lambda x: torch.gru(x, x[:1, :, :3], GRU, *GRU_OPTIONS.values()),
        lambda x: torch.gru(**GRU_OPTIONS, params=GRU, hx=x[:1, :, :3], input=x),
    ],
    "grid sampler": [
        lambda x: torch.grid_sampler(x[None], GRID, 0, 0, False),
        lambda x: torch.grid_sampler(
            grid=GRID, input=x[None], interpolation_mode=0, padding_mode=0, align_corners=False
        ),
    ],
    "split": [
        lambda x: torch.tensor_split(x + 1, 2),
        lambda x: torch.tensor_split(input=x + 1, sections=2),
    ],
    "difference": [lambda x: x[0] - x, lambda x: torch.rsub(x, x[0])],
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_agree(name):
    usual, *others = (count_both(Function(one), SHAPE) for one in SPELLINGS[name])
    assert usual.complete and usual.flops
    for other in others:
        assert (other.by_op, other.uncounted) == (usual.by_op, {})


@pytest.mark.parametrize(
    "name", ["eq", "ne", "gt", "ge", "lt", "le", "copysign", "heaviside", "abs"]
)
def test_an_in_place_form_is_one_step_for_each_element(name):
    def forward(x):
        return getattr(x.clone(), f"{name}_")(*[x] * (name != "abs"))

    report = count_both(Function(forward), SHAPE)
    assert (report.flops, report.complete) == (2 * 6 * 8, True)


def test_a_rule_sees_the_call_as_it_was_written():
    calls = []
    rules = {"aten::linear": lambda call: calls.append(call) or flopcore.Cost()}
    flopcore.count(Function(lambda x: F.linear(x, weight=x[0])), SHAPE, rules=rules)
    assert [(call.args, call.kwargs) for call in calls] == [((SHAPE,), {"weight": (6, 8)})]


# Its `dim` is in one overload only, and `keepdim` takes that place in the other.
@pytest.mark.parametrize("key", sorted(it for it in WHOLE - {"nuclear_norm"} if "::" not in it))
def test_an_entry_names_its_optional_arguments_as_the_schema_does(key):
    parameters = list(inspect.signature(TABLE[key]).parameters.values())[1:]
    names = [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]
    for overload in overloads_of(f"aten::{key}"):
        for name, argument in zip(names, schema_of(overload).arguments, strict=False):
            optional = argument.has_default_value() and not argument.kwarg_only
            assert name == argument.name or not optional


# Each has 8 × 8 terms. These are the steps for a term, with the one that adds it to the mean.
BROADCAST_LOSSES = {"mse_loss": 3, "l1_loss": 3, "smooth_l1_loss": 6, "poisson_nll_loss": 4}


@pytest.mark.filterwarnings("ignore:Using a target size")
@pytest.mark.parametrize("name", BROADCAST_LOSSES)
def test_a_loss_has_a_term_for_each_element_of_its_broadcast_operands(name):
    report = count_both(Function(getattr(F, name)), [(8, 1), (8,)])
    assert report.flops == 8 * 8 * BROADCAST_LOSSES[name]


@pytest.mark.parametrize("loss", [F.margin_ranking_loss, F.triplet_margin_loss])
def test_a_loss_of_three_operands_costs_as_if_all_had_the_largest_shape(loss):
    small, large = (count_both(Function(loss), [it, it, (4, 8)]) for it in ((1, 8), (4, 8)))
    assert small.flops == large.flops > 0


def test_one_label_for_all_pairs_costs_what_one_for_each_does():
    one, each = (
        count_both(Function(F.cosine_embedding_loss), [(4, 8), (4, 8), (labels,)])
        for labels in (1, 4)
    )
    assert one.flops == each.flops > 0


def test_a_size_of_numpys_does_not_overflow():
    plain, narrow = (
        flopcore.count(nn.LocalResponseNorm(size), (4096, 512, 64, 64)) for size in (5, np.int32(5))
    )
    assert (narrow.flops, narrow.complete) == (plain.flops, True)


def test_an_entry_that_fails_is_logged(monkeypatch, caplog):
    monkeypatch.setitem(TABLE, "trace", lambda _, input: input.nummel())
    with caplog.at_level(logging.DEBUG, "flopcore"), pytest.warns(flopcore.IncompleteCountWarning):
        flopcore.count(Function(torch.trace), (3, 3), mode="real")
    assert "nummel" in caplog.text
