"""Derivatives inside a forward pass, and the unusual parts of a training step in a block."""

from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import flopcore
from tests.contract.kit import TORCH, count


class Products(TorchDispatchMode):
    """Adds up the matrix products that really run."""

    macs = 0

    def __torch_dispatch__(self, operator, _, args=(), kwargs=None):
        if operator.name() in ("aten::mm", "aten::addmm"):
            self.macs += args[-2].numel() * args[-1].shape[1]
        return operator(*args, **kwargs or {})


def energy():
    return nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 1))


def by_autograd(self, x):
    x = x.requires_grad_()
    return torch.autograd.grad(self.energy(x).sum(), x, create_graph=True)[0]


def with_gradients_on(self, x):
    with torch.enable_grad():
        return by_autograd(self, x.detach())


FORCES = [
    by_autograd,
    with_gradients_on,
    lambda self, x: torch.func.grad(lambda x: self.energy(x).sum())(x),
    lambda self, x: torch.func.vmap(torch.func.grad(lambda x: self.energy(x)[0]))(x),
    lambda self, x: torch.func.vjp(self.energy, x)[1](torch.ones(5, 1))[0],
]


@pytest.mark.parametrize("forward", FORCES)
def test_a_derivative_is_forward_work(forward):
    model = TORCH.net(forward, energy=energy())
    assert count(model, (5, 3)).macs == 2 * 5 * (48 + 16)
    assert all(weight.grad is None for weight in model.parameters())
    with flopcore.counting(model, strict=True) as run:
        model(torch.ones(5, 3))
    assert (run.report.macs, run.report.backward_macs) == (2 * 5 * (48 + 16), None)


def test_training_on_a_derivative():
    model = TORCH.net(by_autograd, energy=energy())
    with Products() as oracle:
        TORCH.net(by_autograd, energy=energy()).forward(torch.ones(5, 3)).sum().backward()
    report = count(model, (5, 3), training=True)
    assert report.macs + report.backward_macs == oracle.macs


def test_a_step_inside_forward_leaves_the_model_as_it_was():
    def adapt(self, x):
        self.energy(x).sum().backward()
        torch.optim.SGD(self.parameters(), 0.1).step()
        return self.energy(x)

    model = TORCH.net(adapt, energy=energy())
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    assert count(model, (5, 3)).macs == 5 * (2 * 64 + 48 + 2 * 16)
    assert all(torch.equal(weight, before[name]) for name, weight in model.state_dict().items())
    assert all(weight.grad is None for weight in model.parameters())


class Product(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        return x @ weight

    @staticmethod
    def backward(context, gradient):
        x, weight = context.saved_tensors
        return gradient @ weight.T, x.T @ gradient


@pytest.mark.parametrize(
    "step",
    [
        lambda self, x: checkpoint(self.inner, x, use_reentrant=True),
        lambda self, x: checkpoint(self.inner, x, use_reentrant=False),
        lambda self, x: Product.apply(self.inner(x), self.inner[0].weight),
        lambda self, x: Product.apply(x.detach(), self.inner[0].weight) + x,
    ],
)
def test_custom_functions_and_checkpoints_agree(step):
    middle = TORCH.net(step, inner=nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8)))
    model = nn.Sequential(nn.Linear(4, 8), middle)
    expected = flopcore.count(model, (2, 4), training=True)
    with flopcore.counting(model, strict=True) as outer, flopcore.counting(model) as inner:
        model(torch.ones(2, 4)).sum().backward()
    for report in outer.report, inner.report:
        for name in "macs", "calls", "backward_macs", "backward_flops":
            figures = [[getattr(it, name) for it in one.layers[1:]] for one in (report, expected)]
            assert figures[0] == figures[1], name


@pytest.mark.parametrize("backward", [torch.Tensor.backward, torch.autograd.backward])
def test_either_way_to_start_a_backward_pass(backward):
    model, before = energy(), dict(vars(torch.autograd))
    with flopcore.counting(model, strict=True) as run:
        backward(model(torch.ones(1, 3)).sum())
    assert (run.report.macs, run.report.backward_macs) == (48 + 16, 48 + 2 * 16)
    assert dict(vars(torch.autograd)) == before


def test_a_gradient_penalty():
    def step(model):
        x = torch.ones(5, 3, requires_grad=True)
        (slope,) = torch.autograd.grad(model.forward(x).sum(), x, create_graph=True)
        slope.square().sum().backward()

    with Products() as oracle:
        step(energy())
    with flopcore.counting(model := energy(), strict=True) as run:
        step(model)
    assert run.report.macs == 5 * 64
    assert run.report.macs + run.report.backward_macs == oracle.macs


def test_gradients_of_all_weights_and_of_some():
    model = energy()
    for weights, expected in (list(model.parameters()), 48 + 32), ([model[2].weight], 16):
        with flopcore.counting(model, strict=True) as run:
            torch.autograd.grad(model(torch.ones(1, 3)).sum(), weights)
        assert run.report.backward_macs == expected


@pytest.mark.parametrize("mode", [nullcontext, Products, partial(FlopCounterMode, display=False)])
def test_the_work_of_a_hook_counts_and_that_of_autograd_only_once(mode):
    model = nn.Linear(4, 4, bias=False)
    model.weight.register_hook(lambda gradient: gradient @ gradient)
    with flopcore.counting(model, strict=True) as run, mode():
        model(torch.ones(1, 4)).sum().backward()
    assert run.report.backward_macs == 16 + 64


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}])
def test_an_optimiser_step_is_priced(options):
    model = energy()
    optimiser = torch.optim.AdamW(model.parameters(), **options)
    with flopcore.counting(model, strict=True) as run:
        model(torch.ones(1, 3)).sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        optimiser.zero_grad()
    assert (run.report.macs, run.report.backward_macs) == (64, 48 + 32)
    assert run.report[""].own_flops > 5 * run.report.params


@pytest.mark.parametrize("mode", ["shapes", "real"])
@pytest.mark.parametrize("transform", ["jvp", "jacfwd", "hessian"])
def test_training_through_forward_mode_derivatives(transform, mode):
    net = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 1))

    def derivative(x):
        if transform == "jvp":
            return torch.func.jvp(net, (x,), (x,))[1]
        return torch.func.vmap(getattr(torch.func, transform)(net))(x)

    loss = derivative(torch.rand(5, 3)).sum()
    with FlopCounterMode(display=False) as counter:
        loss.backward()
    report = flopcore.count(derivative, (5, 3), training=True, mode=mode, strict=True)
    assert 2 * report.backward_macs == counter.get_total_flops()
