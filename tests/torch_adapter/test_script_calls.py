"""TorchScript costs what its code does, however often it has run and been optimised."""

import threading
from functools import partial
from typing import NamedTuple

import pytest
import torch
from torch import nn
from torch.jit.annotations import BroadcastingList2

import flopcore
from tests.torch_adapter.helpers import Net, count_both

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
X = torch.ones(4, 8)
# Two products of 4·8·32. Backward, the second runs twice, and the first only for its weights.
BACKWARD_MACS = 3 * 1024


def gelu(x, half: float = 0.5):
    return x * half * (1 + torch.erf(x / 1.41421))


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 32), nn.Linear(32, 8)

    def forward(self, x):
        # The optimiser drops the last step.
        return self.second(gelu(self.first(x))) * 1


class Forked(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = Mlp()

    def forward(self, x):
        futures = [torch.jit.fork(self.mlp, x)]
        return [torch.jit.wait(future) for future in futures][0]  # noqa: RUF015 - as ensembles do


def with_helper():
    helper = torch.jit.script(gelu)
    return Net(lambda s, x: s.b(helper(s.a(x))) * 1, a=nn.Linear(8, 32), b=nn.Linear(32, 8))


FORMS = {
    "script": lambda: torch.jit.script(Mlp()),
    "trace": lambda: torch.jit.trace(Mlp(), X, check_trace=False),
    "helper": with_helper,
}


def trained(model):
    for _ in range(3):
        model(X).sum().backward()
    return model


def is_optimised(model):
    model(X)
    return "DifferentiableGraph" in str(torch.jit.last_executed_optimized_graph())


@pytest.mark.parametrize("form", FORMS)
def test_a_model_that_has_been_trained(form):
    model, plain = trained(FORMS[form]()), flopcore.count(Mlp(), X.shape, training=True)
    assert is_optimised(model)
    report = count_both(model, X.shape, training=True)
    assert report.backward_macs == BACKWARD_MACS
    assert (report.flops, report.backward_flops) == (plain.flops, plain.backward_flops)
    with flopcore.counting(model, strict=True) as run:
        model(X).sum().backward()
    assert run.report.backward_macs == BACKWARD_MACS
    assert flopcore.estimate(model, X.shape, training=True).memory.gradients == 4 * plain.params
    assert is_optimised(model)


def test_a_forked_layer_that_has_been_trained():
    model = trained(torch.jit.script(Forked()))
    assert count_both(model, X.shape, training=True).backward_macs == BACKWARD_MACS


def test_a_block_leaves_the_optimiser_on_for_its_code():
    model = trained(FORMS["script"]())
    with flopcore.counting(model) as run, torch.jit.optimized_execution(True):
        model(X).sum().backward()
    assert run.report.backward_macs == BACKWARD_MACS
    with flopcore.counting(model):
        frozen = torch.jit.freeze(torch.jit.script(nn.Conv1d(4, 2, 3).eval()))
    assert frozen(X).shape == (2, 6)


class Remembers(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.last = nn.BatchNorm1d(8), torch.zeros(1)

    @torch.jit.export
    def encode(self, x):
        self.last = self.norm(x).detach()
        return self.last


@pytest.mark.parametrize("wrap", [lambda it: it, partial, lambda it: lambda x: it(x)])
def test_a_method_leaves_its_module_as_it_was(wrap):
    model = torch.jit.script(Remembers())
    assert (
        count_both(wrap(model.encode), X.shape).flops
        == count_both(Remembers().encode, X.shape).flops
    )
    assert flopcore.count(model.encode, X.shape, training=True, mode="real").params == 16
    assert model.training and model.last.tolist() == [0]
    assert model.norm.num_batches_tracked == 0 and not model.norm.running_mean.any()


@pytest.mark.filterwarnings("ignore:.*(deprecated|quantiz)")
def test_a_method_of_packed_weights_is_no_modules():
    unpack = torch.ao.nn.quantized.dynamic.Linear(8, 8)._packed_params._packed_params.unpack
    assert flopcore.count(lambda x: x @ unpack()[0].dequantize(), X.shape).macs == 4 * 8 * 8


def pooled(x, size: BroadcastingList2[int]):
    return nn.functional.avg_pool2d(x, size)


def test_one_number_stands_for_a_list():
    function = torch.jit.script(pooled)
    assert count_both(Net(lambda _, x: function(x, 2)), (1, 4, 8)).flops == 4 * 8


@pytest.mark.parametrize(
    "build", [Forked, lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)]
)
def test_a_frozen_module_has_the_weights_of_its_forks_and_of_the_parts_that_it_keeps(build):
    model = build().eval()
    # Freezing merges equal tensors.
    weights = [nn.init.normal_(weight) for weight in model.parameters()]
    frozen = torch.jit.freeze(torch.jit.script(model))
    assert flopcore.count(frozen, X.shape).params == sum(weight.numel() for weight in weights)


def test_a_count_leaves_a_fresh_script_to_be_inlined_as_usual():
    model = torch.jit.script(nn.Sequential(nn.Sequential(nn.Conv1d(4, 2, 3))))
    flopcore.count(model, X.shape)
    assert "prim::CallMethod" not in str(model.inlined_graph)


def test_another_thread_keeps_the_optimised_plan():
    model, seen = trained(FORMS["script"]()), []
    with flopcore.counting(nn.Identity()):
        thread = threading.Thread(target=lambda: seen.append(is_optimised(model)))
        thread.start()
        thread.join()
    assert seen == [True]


class Pair(NamedTuple):
    low: torch.Tensor
    name: str


def spelt(x, sizes: list[int], shift: torch.Tensor | None = None, name: str = "a") -> Pair:
    return Pair(x.reshape(sizes) if shift is None else x.reshape(sizes) + shift, name)


def test_arguments_results_and_errors_are_the_usual_ones():
    function = torch.jit.script(spelt)
    with flopcore.counting(nn.Identity()):
        assert function(X, (2, 16)).low.shape == (2, 16)
        assert function(shift=X[0, 0], x=X, sizes=[-1]).low.sum() == 64
        assert function(X, [-1], name="b").name == "b"
        with pytest.raises(RuntimeError, match="missing value for argument 'sizes'"):
            function(X)
        with pytest.raises(RuntimeError, match="Unknown keyword argument 'other'"):
            function(X, [-1], other=1)
        with pytest.raises(RuntimeError, match="at most 4 argument"):
            function(X, [-1], None, "a", 1)
        with pytest.raises(RuntimeError, match="'List\\[int\\]' for argument 'sizes'"):
            function(X, "wide")


def test_a_tensor_subclass_comes_back_from_a_scripted_layer():
    class Tagged(torch.Tensor):
        pass

    model = trained(FORMS["script"]())
    expected = type(model(X.as_subclass(Tagged)))
    with flopcore.counting(model) as run:
        (output := model(X.as_subclass(Tagged))).sum().backward()
    assert (type(output), run.report.backward_macs) == (expected, BACKWARD_MACS)


def outer(x):
    return torch.einsum("bi,bj->bij", x, x)


def test_a_scripted_function_prices_an_einsum_whole():
    expected = flopcore.count(Net(lambda _, x: outer(x)), X.shape).by_op
    function = torch.jit.script(outer)
    assert count_both(Net(lambda _, x: function(x)), X.shape).by_op == expected
