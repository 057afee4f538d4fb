"""The backward pass follows which operands need a gradient. Each product here has 3·4·4 MACs."""

from collections import OrderedDict, deque
from dataclasses import make_dataclass

import numpy as np
import pytest

import flopcore
from tests.contract.kit import count

ONE = 48


def backward(kit, forward, frozen=""):
    layers = {name: kit.linear(4, 4, bias=False) for name in "abc"}
    for name in frozen:
        kit.freeze(layers[name])
    report = count(kit.net(forward, **layers), (3, 4), training=True)
    assert sum(layer.own_backward_macs for layer in report.layers) == report.backward_macs
    return [report[name].backward_macs / ONE for name in "abc"]


@pytest.mark.parametrize(
    ("frozen", "expected"),
    [("", [1, 2, 2]), ("a", [0, 1, 2]), ("b", [1, 1, 2]), ("bc", [1, 1, 1]), ("abc", [0, 0, 0])],
)
def test_frozen_layers(kit, frozen, expected):
    assert backward(kit, lambda s, x: s.c(s.b(s.a(x))), frozen) == expected


class Slots:
    __slots__ = ("__y", "unset")

    def __init__(self, y):
        self.__y = y


class CallableBatch:
    """Like the `Data` of a graph network."""

    def __init__(self, y):
        self.store = {"y": y}

    def __call__(self):
        return self.store


class ByName:
    def __init__(self, y):
        self.store = {"y": y}

    def __getattr__(self, name):
        return self.store[name]


def with_extra(container, y):
    container.extra = y
    return container


@pytest.mark.parametrize(
    "wrap",
    [
        Slots,
        CallableBatch,
        ByName,
        lambda y: deque([{y}]),
        lambda y: {"y": y}.values(),
        lambda y: with_extra(OrderedDict(), y),
        lambda y: with_extra(make_dataclass("Output", [])(), y),
    ],
)
def test_gradients_start_inside_any_object(kit, wrap):
    assert backward(kit, lambda s, x: wrap(s.c(s.b(s.a(x))))) == [1, 2, 2]
    model = kit.net(lambda s, x: wrap(s.a(x)), a=kit.linear(4, 4, bias=False))
    assert flopcore.estimate(model, (3, 4), training=True).memory.gradients == 4 * 16


@pytest.mark.parametrize("wrap", [lambda y: None, lambda y: y.argmax(-1), lambda y: y.detach()])
def test_a_model_that_returns_nothing_to_train_on_says_so(kit, wrap):
    model = kit.net(lambda s, x: wrap(s.a(x)), a=kit.linear(4, 4))
    report = count(model, (3, 4), training=True)
    assert report.backward_macs == 0 and "no backward pass" in report.notes[0]
    assert flopcore.count(model, (3, 4)).notes == []


def test_a_write_into_a_detached_tensor_does_not_attach_it(kit):
    assert backward(kit, lambda s, x: s.c(s.a(x).detach().add_(s.b(x)))) == [0, 1, 2]
    assert backward(kit, lambda s, x: s.c(s.a(x).add_(s.b(x)))) == [1, 1, 2]


def test_a_detached_branch(kit):
    assert backward(kit, lambda s, x: s.c(s.b(s.a(x)).detach())) == [0, 0, 1]


def test_an_unused_branch(kit):
    assert backward(kit, lambda s, x: [s.b(y := s.a(x)), s.c(y)][1]) == [1, 0, 2]


def test_a_branch_that_only_selects(kit):
    assert backward(kit, lambda s, x: kit.fw.where(s.a(x) > 0, s.b(x), x)) == [0, 1, 0]


def test_a_block_without_gradients(kit):
    def forward(self, x):
        with kit.fw.no_grad():
            y = self.a(x)
        return {"outputs": [self.b(y), self.c(x)]}

    assert backward(kit, forward) == [0, 1, 1]


def test_writes_in_place_carry_gradients(kit):
    def forward(self, x):
        joined = kit.fw.zeros([6, 4])
        joined[:3] = self.a(x)
        return self.c(joined[:3].clone().add_(self.b(x)))

    assert backward(kit, forward) == [1, 1, 2]


def test_recomputation_is_left_out(kit):
    assert backward(kit, lambda s, x: s.c(kit.checkpoint(s.b, s.a(x)))) == [1, 2, 2]


def test_low_rank_adapters(kit):
    model = kit.net(
        lambda s, x: s.base(x) + s.up(s.down(x)),
        base=kit.freeze(kit.linear(16, 16)),
        down=kit.linear(16, 2),
        up=kit.linear(2, 16),
    )
    assert count(model, (5, 16), training=True).backward_macs == 160 + 2 * 160


def test_an_input_that_needs_a_gradient(kit):
    x = kit.ones(3, 4)
    kit.set_trainable(x, True)
    assert count(kit.linear(4, 4), x, training=True).backward_macs == 2 * ONE
    assert x.grad is None


def test_backward_flops_and_training_mode(kit):
    model = kit.sequence(kit.linear(4, 4), kit.ranked("BatchNorm", 1, 4), kit.nn.Dropout())
    model.eval()
    with kit.fw.no_grad():
        report = count(model, (3, 4), training=True)
    others = 12 * (1 + 7 + 1)
    assert (report.flops, report.backward_flops) == (2 * ONE + others, 2 * ONE + others)
    model.train()
    report = count(model, (3, 4))
    assert (report.flops, report.backward_macs) == (2 * ONE + 12 * (1 + 2), None)


def test_a_ruled_layer_has_a_backward_pass(kit):
    model = kit.sequence(kit.linear(4, 4), kit.linear(4, 4))
    report = count(model, (3, 4), training=True, rules={kit.Linear: lambda _: flopcore.Cost(10)})
    assert report.backward_macs == 10 + 20


def half_zeros(kit, weight):
    values = np.ones(tuple(weight.shape), np.float32)
    values.reshape(-1)[::2] = 0
    kit.assign(weight, values)


def test_skip_zeros(kit):
    model = kit.sequence(kit.conv(2, 2, 4, 3, bias=False), kit.nn.ReLU(), kit.linear(2, 4, False))
    half_zeros(kit, model[0].weight)
    dense, pruned = (count(model, (1, 2, 4, 4), skip_zeros=skip) for skip in (False, True))
    assert (dense.macs, dense.params) == (288 + 64, 72 + 8)
    assert (pruned.macs, pruned.params) == (144 + 64, 36 + 8)


def test_skip_zeros_sees_masked_weights_but_not_inputs(kit):
    model = kit.net(lambda s, x: x @ (s.w * s.mask).T, w=kit.weight(4, 4))
    model.register_buffer("mask", kit.tensor(np.eye(4, dtype=np.float32)))
    assert count(model, np.zeros((3, 4)), skip_zeros=True).macs == ONE // 4


def test_skip_zeros_in_a_recurrent_layer(kit):
    model = kit.recurrent("gru", 4, 2, bias=False)
    half_zeros(kit, model.weight_ih_l0)
    report = count(model, (1, 5, 4), skip_zeros=True)
    assert (report.macs, report.params) == (5 * (12 + 12), 12 + 12)


def test_skip_zeros_leaves_a_learnt_query_dense(kit):
    query = kit.parameter(np.zeros((3, 4), np.float32))
    model = kit.net(lambda s, x: s.fc(s.query) + x, query=query, fc=kit.linear(4, 4))
    assert count(model, (3, 4), skip_zeros=True).macs == ONE
