"""Each drop-in works without the other framework, and without the tool that it replaces."""

import subprocess
import sys

import pytest

TORCH = """
from flopcore.compat import calflops, thop
import torch
model = torch.nn.Linear(3, 2)
assert thop.profile(model, (torch.ones(1, 3),)) == (6, 8)
assert calflops.calculate_flops(model, (1, 3), output_as_string=False) == (12, 6, 8)
"""
PADDLE = """
from flopcore.compat.paddle import flops
import paddle
assert flops(paddle.nn.Linear(3, 2), [1, 3]) == 6
"""


@pytest.mark.parametrize(
    ("script", "other"),
    [(TORCH, "paddle"), (PADDLE, "torch")],
    ids=["thop and calflops", "paddle.flops"],
)
def test_only_its_own_framework_is_imported(script, other):
    unwanted = {other, "thop", "calflops", "transformers"}
    check = f"import sys; assert not {unwanted} & set(sys.modules)"
    run = subprocess.run([sys.executable, "-c", script + check], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
