"""Backward MACs against the gradient operators that `paddle.static.gradients` really builds."""

from math import prod

import paddle
import pytest
from paddle import nn

from tests.paddle_adapter.helpers import count, net


def freeze(layer):
    for parameter in layer.parameters():
        parameter.stop_gradient = True
    return layer


def convolutions():
    return nn.Sequential(
        nn.Conv2D(4, 4, 3, groups=2), nn.ReLU(), freeze(nn.Conv2D(4, 6, 1)),
        nn.Conv2DTranspose(6, 2, 2, 2),
    )  # fmt: skip


def frozen_backbone():
    return nn.Sequential(freeze(nn.Conv2D(4, 4, 3)), nn.Flatten(), nn.Linear(64, 3))


def adapter():
    parts = {"base": freeze(nn.Linear(6, 6)), "down": nn.Linear(6, 2), "up": nn.Linear(2, 6)}
    return net(lambda s, x: s.base(s.base(x) + s.up(s.down(x))), **parts)


def branches():
    def forward(self, x):
        self.unused(x)
        return self.last(self.cut(x).detach()) * self.cut(x)

    return net(forward, unused=nn.Linear(6, 6), cut=nn.Linear(6, 6), last=nn.Linear(6, 6))


def encoder():
    return nn.Sequential(nn.Flatten(1, 2), nn.TransformerEncoderLayer(6, 2, 8))


def frozen_queries_and_keys():
    layer = nn.MultiHeadAttention(6, 2)
    freeze(layer.q_proj), freeze(layer.k_proj)
    return nn.Sequential(nn.Flatten(1, 2), layer)


def static_backward_macs(build, shape):
    program = paddle.static.Program()
    paddle.enable_static()
    try:
        with paddle.static.program_guard(program, paddle.static.Program()):
            model = build()
            output = model(paddle.static.data("x", shape))
            trainable = [one for one in model.parameters() if not one.stop_gradient]
            paddle.static.gradients(output.sum(), trainable)
    finally:
        paddle.disable_static()
    return sum(map(gradient_macs, program.global_block().ops))


def gradient_macs(operator):
    name = operator.name().removeprefix("pd_op.")
    if not (name.startswith(("matmul", "conv", "depthwise")) and name.endswith("_grad")):
        return 0
    x, weight, output = (operator.operand_source(at).shape for at in range(3))
    if name == "matmul_grad":
        once = prod(output) * x[-1]
    else:
        once = prod(x if "transpose" in name else output) * prod(weight[1:])
    return once * sum(result.initialized() for result in operator.results())


@pytest.mark.parametrize(
    "build", [convolutions, frozen_backbone, adapter, branches, encoder, frozen_queries_and_keys]
)
def test_backward_macs(build):
    expected = static_backward_macs(build, [2, 4, 6, 6])
    assert count(build(), (2, 4, 6, 6), training=True).backward_macs == expected > 0


@pytest.mark.parametrize("kind", [nn.SimpleRNNCell, nn.GRUCell, nn.LSTMCell])
def test_recurrent_cells(kind):
    def build():
        def forward(self, x):
            state = None
            for step in range(3):
                output, state = self.cell(x[:, step], state)
            return output

        return net(forward, cell=kind(4, 5))

    expected = static_backward_macs(build, [2, 3, 4])
    assert count(build(), (2, 3, 4), training=True).backward_macs == expected > 0


TAKING_A_SHAPE_OR_A_SETTING = {
    "expand_as": lambda x, other: x[:1].expand_as(other),
    "reduce_as": lambda x, other: paddle.reduce_as(x, other[0]),
    "scale": lambda x, other: paddle.scale(x, other[0, 0]),
}


@pytest.mark.parametrize("name", TAKING_A_SHAPE_OR_A_SETTING)
@pytest.mark.parametrize("trainable", [False, True])
def test_a_shape_or_a_setting_gets_no_gradient(name, trainable):
    def forward(self, x):
        return TAKING_A_SHAPE_OR_A_SETTING[name](self.first(x), self.second(x))

    first = nn.Linear(8, 8)
    model = net(forward, first=first if trainable else freeze(first), second=nn.Linear(8, 8))
    assert count(model, (4, 8), training=True).backward_macs == 4 * 8 * 8 * trainable
