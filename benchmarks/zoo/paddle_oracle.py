"""An independent count: what Paddle's C++ core itself records of a plain, real run.

Its kernel list says how often each kernel ran, and its debug log gives their shapes. Neither goes
through Python, so neither can share a blind spot with the adapter.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import prod
from typing import IO, Any, NamedTuple

import paddle
import torch
from paddle.base import core

import flopcore
from benchmarks.zoo.check import Case, against
from benchmarks.zoo.torch_oracle import oracle_macs

Shape = tuple[int, ...]
# Kind of work → the names of its kernels.
_KERNELS = {
    "convolution": r"(depthwise_)?conv[23]d(_transpose)?|deformable_conv",
    "product": r"matmul(_v2)?|bmm|mv|dot|addmm|baddbmm|linear(_v2)?|einsum",
    "norm": r"(sync_batch|batch|layer|group|instance|rms)_norm",
    "pooling": r"(max_)?pool[23]d(_with_index)?",
    "resampling": r"\w+_interp(_v2)?|grid_sampler?",
    "softmax": r"(log_)?softmax",
}
# The class of an operation in a report → the kernels that it stands for.
_STANDS_FOR = {
    "Convolution": ["convolution"],
    "Product": ["product"],
    "Attention": ["product", "softmax", "product"],
    "Norm": ["norm"],
    "Pooling": ["pooling"],
    "Interpolation": ["resampling"],
    "Softmax": ["softmax"],
}
_STATISTICS = ("._mean", "._variance")
_LOGGED = re.compile(
    r"ParseEinsumEquation (?P<equation>\S+)"
    r"|API_Name: (?P<name>\w+?)\d+ \nInput:(?P<inputs>.*?)\nOutput:(?P<outputs>.*?)\] \} \n",
    re.DOTALL,
)


class Figures(NamedTuple):
    macs: int
    params: int


class Departure(NamedTuple):
    """How a port differs from its twin, and by how much that must change the figures."""

    reason: str
    macs: int = 0
    params: int = 0


@contextmanager
def _logging_to(file: IO[bytes]) -> Iterator[None]:
    standard_error = os.dup(2)
    os.dup2(file.fileno(), 2)
    core.set_vlog_level({"*": 5})
    core.clear_low_precision_op_list()
    paddle.set_flags({"FLAGS_low_precision_op_list": 1})
    try:
        yield
    finally:
        paddle.set_flags({"FLAGS_low_precision_op_list": 0})
        core.set_vlog_level({"*": 0})
        os.dup2(standard_error, 2)
        os.close(standard_error)


def _kind(kernel: str) -> str | None:
    return next((kind for kind, names in _KERNELS.items() if re.fullmatch(names, kernel)), None)


def _shapes(text: str) -> list[Shape]:
    return [tuple(map(int, re.findall(r"\d+", one))) for one in re.findall(r"Shape:(.*)", text)]


def _kernel_macs(name: str, inputs: list[Shape], output: Shape, equation: str) -> int:
    if name == "einsum":
        terms, _, kept = equation.partition("->")
        sizes: dict[str, int] = {}
        for term, shape in zip(terms.split(","), inputs, strict=True):
            sizes |= {key: max(n, sizes.get(key, 1)) for key, n in zip(term, shape, strict=True)}
        return prod(sizes.values()) if len(inputs) == 2 and set(sizes) - set(kept) else 0
    if _kind(name) == "convolution":
        weight = inputs[2 if name == "deformable_conv" else 1]
        return prod(inputs[0] if "transpose" in name else output) * prod(weight[1:])
    x, y = inputs[1:3] if name.endswith("addmm") else inputs[:2]
    if len(x) == 1 or len(y) == 1:
        return prod(output) * min(x, y, key=len)[0]
    # The log does not say which operands are transposed.
    return prod(output) * x[-2] * x[-1] // output[-2]


def audit(model: Any, *args: Any) -> tuple[Counter[str], int]:
    """How many kernels of each kind one call in eval mode runs, and their MACs."""
    model.eval()
    with tempfile.TemporaryFile() as file:
        with paddle.no_grad(), _logging_to(file):
            model(*args)
        file.seek(0)
        log = file.read().decode(errors="replace")
    kernels: Counter[str] = Counter()
    for name, calls in core.get_low_precision_op_list().items():
        if kind := _kind(name):
            kernels[kind] += sum(map(int, calls.split(",")))
    macs, equation = 0, ""
    for entry in _LOGGED.finditer(log):
        equation = entry["equation"] or equation
        if _kind(entry["name"] or "") in ("convolution", "product"):
            shapes = _shapes(entry["inputs"]), _shapes(entry["outputs"])[0]
            macs += _kernel_macs(entry["name"], *shapes, equation)
    return kernels, macs


def _kernels_in(report: flopcore.Report) -> Counter[str]:
    operations = (one for layer in report.layers for one in layer._operations)
    return Counter(kind for one in operations for kind in _STANDS_FOR.get(type(one).__name__, ()))


def twin_figures(build: Callable[[], Any], shape: Shape) -> Figures:
    """A PyTorch model's figures, from PyTorch's own counter."""
    with torch.device("meta"):
        twin = build()
    macs = oracle_macs(twin, torch.empty(shape, device="meta"))
    return Figures(macs, sum(weight.numel() for weight in twin.parameters()))


def audited_case(
    model: Any, shape: Shape, twin: Figures | None = None, departure: Departure | None = None
) -> Case:
    """Only a departure from the twin, and only of the size derived, can be explained."""
    image = paddle.rand(shape)
    kernels, macs = audit(model, image)
    weights = model.named_parameters()
    params = sum(prod(one.shape) for name, one in weights if not name.endswith(_STATISTICS))

    def differences(report: flopcore.Report) -> str:
        if (ours := _kernels_in(report)) != kernels:
            raise AssertionError(f"the kernels were {dict(kernels)}, not {dict(ours)}")
        if difference := against(macs, params)(report):
            raise AssertionError(f"against the kernels' log: {difference}")
        if twin and departure:
            derived = twin.macs + departure.macs, twin.params + departure.params
            if difference := against(*derived)(report):
                raise AssertionError(f"against the derivation: {difference}")
        return against(*twin)(report) if twin else ""

    return Case(model, {"shape": shape}, differences)
