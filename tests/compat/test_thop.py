"""The thop drop-in, beside the installed thop."""

import copy

import pytest
import thop
import torch
from torch import nn

import flopcore
from flopcore.compat import thop as ours
from tests.compat.peers import parameters, printed

BOTH = pytest.mark.parametrize("name", ["profile", "profile_origin"])
IMAGE = (torch.rand(1, 3, 8, 8),)


class Pointwise(nn.Conv2d):
    pass


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared = nn.Linear(4, 4)
        self.unused = nn.Linear(2, 2)
        self.more = nn.ModuleList([nn.Linear(4, 4), self.shared])
        self.scale = nn.Parameter(torch.ones(7), requires_grad=False)

    def forward(self, x):
        return self.more[1](self.more[0](self.shared(x)))


def network():
    pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    stem = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.SiLU(), nn.Dropout(), Pointwise(4, 4, 1)
    return nn.Sequential(*stem, pool, Head())


def state(model):
    return [
        (set(vars(one)), one.training, len(one._forward_hooks), len(one._forward_pre_hooks))
        for one in model.modules()
    ], {name: tensor.tolist() for name, tensor in model.state_dict().items()}


def adds_int(module, inputs, output):
    module.total_ops += output.numel() + inputs[0].shape[1]


def adds_tensor(module, inputs, output):
    module.total_ops += torch.DoubleTensor([output.numel()])


def adds_from_shape(module, inputs, output):
    module.total_ops += torch.prod(torch.tensor(output.shape[1:])) * output[0].numel() / 8


def assigns(module, inputs, output):
    module.total_ops = torch.Tensor([5])


def reads_values(module, inputs, output):
    module.total_ops += (output > -1e9).sum()


@pytest.mark.parametrize("name", ["profile", "profile_origin", "clever_format"])
def test_signatures(name):
    assert parameters(getattr(ours, name)) == parameters(getattr(thop, name))


@BOTH
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"verbose": False},
        {"report_missing": True},
        {"verbose": False, "report_missing": True},
        {"custom_ops": {nn.SiLU: adds_int, nn.Conv2d: adds_tensor}},
        {"custom_ops": {nn.Linear: adds_from_shape, Head: adds_int}},
        {"custom_ops": {nn.Linear: assigns, nn.Conv2d: None}},
        {"custom_ops": {nn.Conv2d: adds_int, Pointwise: reads_values}},
        {"custom_ops": {nn.Module: adds_int}},
    ],
)
def test_same_result_and_output(name, options):
    model = network()
    before = state(model)
    result = printed(getattr(ours, name), model, IMAGE, **options)
    assert state(model) == before
    assert result == printed(getattr(thop, name), model, IMAGE, **options)
    assert [type(figure) for figure in result[0]] == [float, float]


@pytest.mark.parametrize("custom_ops", [None, {Head: adds_int, nn.Linear: adds_tensor}])
def test_layer_info(custom_ops):
    call = network(), IMAGE, custom_ops, False, True
    assert ours.profile(*call) == thop.profile(*call)


class Mixing(nn.Module):
    def __init__(self, *inside):
        super().__init__()
        self.inside = nn.Sequential(*inside)

    def forward(self, x):
        return self.inside(x) @ x.mT


class Block(Mixing):
    pass


@pytest.mark.parametrize("custom_ops", [{Block: adds_int}, {Block: None}, {Mixing: adds_int}])
def test_a_hook_covers_the_functional_products_inside_its_module(custom_ops):
    model = nn.Sequential(Block(Mixing(), nn.Linear(8, 8)), Mixing())
    call = model, IMAGE, custom_ops, False
    assert ours.profile(*call) == thop.profile(*call)


@pytest.mark.parametrize("hook", [None, lambda m, x, y: setattr(m, "total_ops", x[0].numel())])
def test_a_layer_that_is_called_by_keyword(hook):
    class Caller(nn.Sequential):
        def forward(self, x):
            return self[0](input=x)

    call = Caller(nn.Linear(8, 4)), [torch.ones(2, 8)], {nn.Linear: hook}, False
    assert ours.profile(*call) == thop.profile(*call) == (16 if hook else 64, 36)


def test_inputs_reach_the_model_as_they_are():
    class Lenient(nn.Linear):
        def forward(self, array=None):
            return super().forward(torch.ones(2) if array is None else torch.from_numpy(array))

    for inputs, rows in ((), 1), ([torch.ones(3, 2).numpy()], 3), (torch.ones(1, 5, 2).numpy(), 5):
        assert ours.profile(Lenient(2, 4), inputs, verbose=False) == (rows * 8, 12)


def test_every_built_in_class_is_announced_alike():
    holder = nn.Identity()
    for name, kind in vars(nn).items():
        if isinstance(kind, type) and issubclass(kind, nn.Module) and "Parallel" not in name:
            blank = object.__new__(kind)
            nn.Module.__init__(blank)
            # All that a count reads from a layer that does not run.
            blank.num_embeddings, blank.padding_idx = 1, None
            holder.add_module(name, blank)
    call = holder, IMAGE
    assert printed(ours.profile, *call) == printed(thop.profile, *call)


def test_a_class_that_was_charged_is_not_called_free():
    class Smoothing(nn.Module):
        def forward(self, x):
            return nn.functional.conv2d(x, torch.ones(1, 3, 2, 2))

    result = printed(ours.profile, Smoothing(), IMAGE, report_missing=True)
    assert result == ((7 * 7 * 12, 0), "")


def test_stride_is_accepted_and_the_result_exact():
    model, inputs = network(), [torch.rand(1, 3, 64, 64)]
    exact = thop.profile(model, inputs, verbose=False)
    assert ours.profile(model, inputs, verbose=False, stride=8, min_cells=2) == exact


def test_hooks_run_without_arithmetic_in_eval_mode():
    seen = []

    def hook(module, inputs, output):
        seen.append((module.training, torch.is_grad_enabled()))
        adds_tensor(module, inputs, output)

    with torch.device("meta"):
        model, image = nn.Sequential(nn.Conv2d(3, 8, 1), nn.SiLU()), torch.empty(64, 3, 9999, 9999)
    outputs = 64 * 8 * 9999**2
    assert ours.profile(model, (image,), {nn.SiLU: hook}, False) == (outputs * 3 + outputs, 32)
    assert seen == [(False, False)]


def test_counters_left_by_an_older_thop_are_neither_used_nor_changed():
    model = nn.Linear(4, 2)
    model.register_buffer("total_ops", torch.tensor([99.0]))
    assert ours.profile(model, (torch.rand(1, 4),), {nn.Linear: adds_int}, False)[0] == 2 + 4
    assert model.total_ops.item() == 99


@BOTH
def test_no_trace_after_an_error(name):
    def fails(module, inputs, output):
        module.total_ops += 1
        raise KeyError("hook")

    model = network()
    model[1].eval()
    before = state(model)
    with pytest.raises(flopcore.ModelError, match=r"'2' \(SiLU\).*KeyError"):
        getattr(ours, name)(model, IMAGE, {nn.SiLU: fails})
    with pytest.raises(flopcore.ModelError, match=r"'0' \(Conv2d\)"):
        getattr(ours, name)(model, (torch.rand(1, 5, 8, 8),), {nn.SiLU: adds_int})
    assert state(model) == before


@torch.library.custom_op("compat_tests::mystery", mutates_args=())
def mystery(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


class Mystery(nn.Module):
    def forward(self, x):
        return mystery(x)


def test_an_incomplete_count_warns_unless_a_hook_covers_it():
    model = nn.Sequential(Mystery())
    with pytest.warns(flopcore.IncompleteCountWarning, match="mystery") as caught:
        ours.profile(model, IMAGE, verbose=False)
    assert caught[0].filename == __file__
    assert ours.profile(model, IMAGE, {Mystery: adds_int}, False) == (192 + 3, 0)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (("torchvision:resnet18", IMAGE), "torch.nn.Module; got a str"),
        ((nn.ReLU(), 3), "inputs must be"),
        ((nn.ReLU(), IMAGE, {nn.ReLU: 3}), "custom_ops must"),
    ],
)
def test_bad_arguments(call, cause):
    with pytest.raises(flopcore.InputError, match=cause):
        ours.profile(*call)


@pytest.mark.parametrize(
    "numbers",
    [0, 999, 1000, 999_999, 1e6, 1e9, 5e15, -5000, [1234], [1, 2e6], (), torch.tensor([1e4, 3])],
)
def test_clever_format(numbers):
    assert ours.clever_format(numbers) == thop.clever_format(numbers)
    assert ours.clever_format(numbers, "%.3f ") == thop.clever_format(numbers, "%.3f ")


class Traceable(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)

    def forward(self, x):
        return self.norm(self.conv(x)) @ torch.ones(6, 2)


def test_fx_profile():
    model = Traceable()
    before = state(model)
    conv, norm, product = 144 * 27, 144 * 4, 144 * 2
    assert printed(ours.fx_profile, model, *IMAGE) == (conv + norm + product, "")
    total, listing = printed(ours.fx_profile, model, *IMAGE, verbose=True)
    assert type(total) is int
    assert total == conv + norm + product
    assert listing.count("NodeOP:") == len(torch.fx.symbolic_trace(copy.copy(model)).graph.nodes)
    assert (
        "NodeOP:call_module,\tTarget:norm,\tNodeName:norm,\tNodeArgs:(conv,)\n"
        "input_shape:\ttorch.Size([1, 4, 6, 6])\t\n"
        "output_shape:\ttorch.Size([1, 4, 6, 6])\n"
        f"Current node's FLOPs: {norm}, total FLOPs: {conv + norm}\n"
    ) in listing
    assert state(model) == before


def test_a_graph_module():
    traced = torch.fx.symbolic_trace(network()[:4])
    call = traced, IMAGE, {nn.SiLU: adds_int}, False
    assert ours.profile(*call)[0] == thop.profile(*call)[0]
