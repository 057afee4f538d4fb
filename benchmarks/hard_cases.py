"""Small models that counters get wrong: `python -m benchmarks.hard_cases`.

Each cell is a tool's MACs as a share of the derived figure. Some tools add norms and biases, so
a few percent too many is a convention, not a fault.
"""

from __future__ import annotations

import contextlib
import importlib
import io
import logging
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import flopcore
from benchmarks.speed.measure import in_fresh_process, show


class Case(NamedTuple):
    model: Any
    shape: tuple[int, ...]
    macs: int


def cases(framework: Any) -> dict[str, Case]:
    nn, torch_like = framework.nn, framework.__name__ == "torch"
    layer = nn.Module if torch_like else nn.Layer
    batch_first = {"batch_first": True} if torch_like else {}

    class Calls(layer):  # type: ignore[misc, valid-type]
        def __init__(self, function: Callable[[Any, Any], Any], inner: Any) -> None:
            super().__init__()
            self.function, self.inner = function, inner

        def forward(self, x: Any) -> Any:
            return self.function(self.inner, x)

    class LowRank(nn.Linear):  # type: ignore[misc, name-defined]
        def forward(self, x: Any) -> Any:
            return super().forward(x) + x @ self.weight[:, :32] @ self.weight[:32]

    def attend(_: Any, x: Any) -> Any:
        return nn.functional.scaled_dot_product_attention(x, x, x)

    def linear() -> Any:
        return nn.Linear(256, 256)

    tokens, square = (2, 16, 256), 32 * 256 * 256
    encoder = nn.TransformerEncoderLayer(256, 2, 512, **batch_first)
    transposed = (nn.ConvTranspose2d if torch_like else nn.Conv2DTranspose)(64, 16, 4, 2, 1)
    return {
        "`x @ w`": Case(Calls(lambda fc, x: x @ fc.weight, linear()), tokens, square),
        "Fused attention": Case(Calls(attend, linear()), (2, 16, 16, 64), 2 * 32 * 16 * 16 * 64),
        "Built-in encoder layer": Case(
            nn.Sequential(encoder), tokens, 8 * square + 2 * 32 * 16 * 256
        ),
        "LSTM": Case(nn.Sequential(nn.LSTM(256, 256, **batch_first)), tokens, 8 * square),
        "Layer called 3 times": Case(
            Calls(lambda fc, x: fc(fc(fc(x))), linear()), tokens, 3 * square
        ),
        "Subclass with a low-rank path": Case(
            nn.Sequential(LowRank(256, 256)), tokens, square * 5 // 4
        ),
        "Transposed convolution": Case(
            nn.Sequential(transposed), (2, 64, 8, 8), 2 * 64 * 64 * 16 * 16
        ),
    }


def _macs(tool: str, framework: Any, model: Any, shape: tuple[int, ...]) -> float:
    if tool.startswith("flopcore"):
        return flopcore.count(model, shape).macs
    if tool == "paddle.flops":
        # Without this it fails on NumPy 2.4.
        framework.Tensor.__int__ = lambda tensor: int(tensor.numpy().item())
        return float(framework.flops(model, list(shape)))
    x = framework.rand(shape)
    if tool == "thop":
        return float(importlib.import_module("thop").profile(model, (x,), verbose=False)[0])
    if tool == "fvcore":
        return float(importlib.import_module("fvcore.nn").FlopCountAnalysis(model, x).total())
    if tool == "calflops":
        calculate = importlib.import_module("calflops").calculate_flops
        return float(calculate(model, shape, print_results=False, output_as_string=False)[1])
    counter = importlib.import_module("torch.utils.flop_counter").FlopCounterMode(display=False)
    with counter:
        model(x)
    return float(counter.get_total_flops() / 2)


def _column(tool: str) -> dict[str, str]:
    warnings.simplefilter("ignore")
    logging.disable()
    framework = importlib.import_module("paddle" if "addle" in tool else "torch")
    cells = {}
    for name, (model, shape, macs) in cases(framework).items():
        model.eval()
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                cells[name] = f"{_macs(tool, framework, model, shape) / macs:.0%}"
        except Exception:
            cells[name] = "fails"
    return cells


def main() -> None:
    tools = [
        "flopcore, PyTorch", "flopcore, Paddle", "thop", "calflops", "fvcore", "FlopCounterMode",
        "paddle.flops",
    ]  # fmt: skip
    # A process each, because some of the tools leave the framework patched.
    columns = [in_fresh_process(_column, tool) for tool in tools]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    show("MACs as a share of the derived figure", ["Model", *tools], rows)


if __name__ == "__main__":
    main()
