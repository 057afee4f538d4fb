"""paddle.vision: every model, against Paddle's kernels and its twin in torchvision."""

from __future__ import annotations

from functools import partial

import paddle
import torchvision
from paddle.vision import models

from benchmarks.zoo.check import Case, Zoo
from benchmarks.zoo.paddle_oracle import Departure, audited_case, twin_figures

_SHAPES = {"LeNet": (1, 1, 28, 28), "inception_v3": (1, 3, 299, 299)}
# Without the auxiliary heads, which torchvision runs in training only.
_TWIN_OPTIONS = {
    name: {"aux_logits": False, "init_weights": False} for name in ("inception_v3", "googlenet")
}
# GoogLeNet's modules, stage by stage. Channels: input, 1×1, into and out of 3×3, into and out of
# 5×5, and after pooling.
_INCEPTIONS = [
    [(192, 64, 96, 128, 16, 32, 32), (256, 128, 128, 192, 32, 96, 64)],
    [
        (480, 192, 96, 208, 16, 48, 64),
        (512, 160, 112, 224, 24, 64, 64),
        (512, 128, 128, 256, 24, 64, 64),
        (512, 112, 144, 288, 32, 64, 64),
        (528, 256, 160, 320, 32, 128, 128),
    ],
    [(832, 256, 160, 320, 32, 128, 128), (832, 384, 192, 384, 48, 128, 128)],
]


def _googlenet() -> Departure:
    def weights(kernel: int) -> list[int]:
        """Of the two convolutions after the stem, then of each stage."""
        stages = [
            sum(x * (a + b + d + f) + 9 * b * c + kernel**2 * d * e for x, a, b, c, d, e, f in it)
            for it in _INCEPTIONS
        ]
        return [64 * 64 + 9 * 64 * 192, *stages]

    def macs(kernel: int, sides: list[int]) -> int:
        return sum(count * side**2 for count, side in zip(weights(kernel), sides, strict=True))

    normed = 64 + 64 + 192 + sum(sum(module[1:]) for stage in _INCEPTIONS for module in stage)
    head_convolutions, head_linears = 128 * (512 + 528), 2 * (1152 * 1024 + 1024 * 1000)
    heads = head_convolutions + head_linears + 2 * (1024 + 1000)
    return Departure(
        "Paddle's has 5×5 kernels where torchvision has 3×3, has no batch norm, rounds its pooling "
        "down, and runs both auxiliary heads in eval mode",
        macs(5, [55, 27, 13, 6]) - macs(3, [56, 28, 14, 7]) + 9 * head_convolutions + head_linears,
        sum(weights(5)) - sum(weights(3)) - 2 * normed + heads,
    )


def _squeezenet() -> Departure:
    def fire(inputs: int, squeezed: int) -> int:
        return inputs * squeezed + (1 + 9) * squeezed * 4 * squeezed

    middle = fire(256, 32) + fire(256, 48) + fire(384, 48) + fire(384, 64)
    return Departure(
        "Paddle rounds its pooling down, so the later maps are 26 and 12 wide, not 27 and 13",
        middle * (26**2 - 27**2) + (fire(512, 64) + 512 * 1000) * (12**2 - 13**2),
    )


def _shufflenet() -> Departure:
    """The four units of the first stage, and the three convolutions that read it."""

    def macs(half: int) -> int:
        stage = 24 * half * 56**2 + (24 * half + 4 * 9 * half + 7 * half**2) * 28**2
        return stage + 2 * half * (244 * 28**2 + (9 + 244) * 14**2)

    def params(half: int) -> int:
        stage = 2 * 24 * half + 4 * 9 * half + 7 * half**2 + 13 * 2 * half
        return stage + 2 * half * (244 + 9 + 2 + 244)

    reason = "Paddle's first stage has 224 channels, not 244"
    return Departure(reason, macs(112) - macs(122), params(112) - params(122))


DEPARTURES = {
    "googlenet": _googlenet(),
    "shufflenet_v2_x2_0": _shufflenet(),
    "squeezenet1_0": _squeezenet(),
    "squeezenet1_1": Departure(
        "Paddle pads the first convolution, so its map is 112 wide, not 111",
        27 * 64 * (112**2 - 111**2),
    ),
}


def _names() -> list[str]:
    # The other classes are families, which the functions configure.
    return [name for name in models.__all__ if name.islower() or name == "LeNet"]


def _build(name: str) -> Case:
    paddle.seed(0)
    shape, twin = _SHAPES.get(name, (1, 3, 224, 224)), None
    if name in torchvision.models.list_models():
        build = partial(torchvision.models.get_model, name, **_TWIN_OPTIONS.get(name, {}))
        twin = twin_figures(build, shape)
    return audited_case(getattr(models, name)(), shape, twin, DEPARTURES.get(name))


_REASONS = {name: departure.reason for name, departure in DEPARTURES.items()}
ZOOS = {"paddle-vision": Zoo(_names, _build, explained=_REASONS)}
