"""Small models for the command to name, as `tests.command_line.nets:name`."""

import sys

import torch
from torch import nn


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(10, 4)
        self.mix = nn.Linear(4, 2, bias=False)

    def forward(self, x, tokens):
        return self.mix(x), self.mix(self.words(tokens))


def mlp(hidden=8, bias=True):
    """On one row: 4 * hidden + hidden * 2 MACs."""
    return nn.Sequential(
        nn.Linear(4, hidden, bias=bias), nn.ReLU(), nn.Linear(hidden, 2, bias=bias)
    )


def wide():
    return mlp(16)


@torch.library.custom_op("flopcore_command::mystery", mutates_args=())
def mystery(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


def incomplete():
    return nn.Sequential(wide(), Call(mystery))


def accented():
    model = nn.Sequential()
    model.add_module("couché层", nn.Linear(4, 2))
    return model


def exits():
    return Call(lambda x: sys.exit(0))


def interrupted():
    raise KeyboardInterrupt


def rambles():
    def fail(x):
        raise RuntimeError("first line\n\x1b[2J" + "more\n" * 500)

    return Call(fail)


def reads_values():
    return Call(lambda x: x * 2 if x.sum() > 0 else x)


built = mlp()
