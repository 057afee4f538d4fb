"""TorchScript that fills its own tensors, or calls an extension, counts as its Python code does."""

import ctypes

import pytest
import torch
import torchvision

import flopcore
from flopcore_torch.internals import without_functions
from tests.torch_adapter.helpers import Function, count_both

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::flopcore.IncompleteCountWarning"
)
SHAPE, OUTSIDE = (1, 1, 2, 2), {"work outside the framework": [""]}


def fill(result, x):
    """Do what C++ does: no function is seen, and no address is asked for."""
    with without_functions():
        ctypes.memmove(result.data_ptr(), x.data_ptr(), 16)
    return result


def extension(x):
    with without_functions():
        return fill(torch.empty(x.shape), x)


library = torch.library.Library("in_script", "DEF")
library.define("unseen(Tensor x) -> Tensor")
library.impl("unseen", extension, "CompositeImplicitAutograd")


def literal(x):
    return x * torch.tensor([1.0, 2.0])


def converted(x):
    return literal(x) * torch.as_tensor([[1.0], [2.0]], dtype=torch.float64)


def nested(x):
    return converted(x)


def checked(x):
    if x.dim() != 4:
        row: list[float] = x.tolist()
        raise ValueError(f"No image: {row}")
    return nested(x)


@pytest.mark.parametrize(("code", "flops"), [(literal, 4), (checked, 8)])
def test_a_literal_is_no_outside_work(code, flops):
    model = Function(torch.jit.script(code))
    with flopcore.counting(model) as run:
        model(torch.ones(SHAPE))
    for report in run.report, count_both(model, SHAPE):
        assert (report.flops, report.uncounted) == (flops, {})


def operator(x):
    return literal(torch.ops.in_script.unseen(x))


@torch.jit.ignore
def in_python(x):
    return extension(x)


def ignored(x):
    return literal(in_python(x))


def listed(x):
    row: list[float] = x.flatten().tolist()
    return x * torch.tensor([row[0] * row[1], row[2] * row[3]])


@pytest.mark.parametrize("code", [operator, ignored, listed])
def test_outside_work_in_a_script_is_reported(code):
    assert flopcore.count(Function(torch.jit.script(code)), SHAPE, mode="real").uncounted == OUTSIDE


def test_an_extension_that_fills_what_a_script_returns():
    @torch.jit.script
    def buffers(x):
        return torch.empty(x.shape), 1

    model = Function(lambda x: fill(buffers(x)[0], x) * 2)
    assert flopcore.count(model, SHAPE, mode="real").uncounted == OUTSIDE


def regions(x, weight):
    boxes = torch.tensor([[0.0, 0.0, 0.0, 1.0, 1.0]])
    return torchvision.ops.roi_align(x @ weight, boxes, (2, 2), 1.0, 2)


def deformed(x, weight):
    return torchvision.ops.deform_conv2d(
        x @ weight, x.repeat(1, 2, 1, 1), weight[None, None, :1, :1]
    )


def frozen(x, weight):
    y = x @ weight
    with torch.no_grad():
        z = regions(y, weight)
    return z.add_(y)


@pytest.mark.parametrize(("code", "macs"), [(regions, 8), (deformed, 8 + 2 * 4), (frozen, 8)])
def test_a_gradient_passes_through_an_extension(code, macs):
    """The product takes 2·2·2 for its weight, and the convolution 4 for each of its operands."""
    eager, scripted = (Function(one, (2, 2)) for one in (code, torch.jit.script(code)))
    plain = flopcore.count(eager, SHAPE, training=True)
    report = count_both(scripted, SHAPE, training=True)
    assert (report.backward_macs, report.backward_flops) == (macs, plain.backward_flops)
    assert report.complete
    for model in eager, scripted:
        with flopcore.counting(model) as run:
            model(torch.ones(SHAPE)).sum().backward()
        assert (run.report.backward_macs, run.report.uncounted) == (macs, {})
