"""The tables of docs/migrating.md: each example is run through the tool and through flopcore."""

import re
from pathlib import Path

import paddle
import pytest
import torch

import flopcore
from tests.compat import peers

PAGE = Path(__file__).parents[2] / "docs" / "migrating.md"
TOOLS = {"thop": "thop", "paddle.flops": "paddle", "calflops": "calflops", "fvcore": "fvcore"}
ROW = re.compile(r"^\| (\S+) \| .+ \| `(.+)` \| ([\d×]+) \| ([\d,]+) \| ([\d,]+) \|$", re.MULTILINE)
ROWS = ROW.findall(PAGE.read_text(encoding="utf-8"))


def model_of(example, framework):
    """A model that holds the example's layer, or evaluates its expression of `x`."""
    nn = framework.nn
    names = {framework.__name__: framework, "nn": nn, "F": nn.functional}

    class Example(nn.Layer if framework is paddle else nn.Module):
        def __init__(self):
            super().__init__()
            layer = example.startswith("nn.")
            self.inner = eval(example if layer else f"lambda x: {example}", names)
            self.anchor = nn.Linear(1, 1)  # calflops needs a parameter

        def forward(self, x):
            return self.inner(x)

    return Example()


def test_every_tool_has_examples():
    assert {row[0] for row in ROWS} == set(TOOLS)


@pytest.mark.parametrize(("tool", "example", "shape", "theirs", "ours"), ROWS)
def test_example(tool, example, shape, theirs, ours):
    tool, shape = TOOLS[tool], tuple(map(int, shape.split("×")))
    model = model_of(example, paddle if tool == "paddle" else torch)
    figures = flopcore.count(model, shape).under(tool), int(peers.figure(tool, model, shape))
    assert [f"{figure:,}" for figure in figures] == [ours, theirs]
