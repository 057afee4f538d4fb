"""Normalisation layers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from flopcore.formulas.elementwise import Elementwise, Reduction
from flopcore.formulas.linear import Product
from flopcore.formulas.operation import Operand
from flopcore.trace.cost import Cost
from flopcore.trace.operation import Operation


@dataclass(frozen=True)
class Norm(Operation):
    """Batch, instance, layer, group or RMS normalisation.

    Stored statistics fold into one multiply and one add per element. Computed ones take 5 FLOPs
    (mean 1, variance 2 after the subtraction, subtract 1, divide 1) or 3 for RMS (square, sum,
    divide), and 1 each for a weight and a bias.
    """

    family: Literal["batch", "instance", "layer", "group", "rms"]
    elements: int
    weight: bool
    bias: bool
    stored_statistics: bool = False

    kind = "norm"

    def forward(self) -> Cost:
        if self.stored_statistics:
            return Cost(0, 2 * self.elements)
        statistics = 3 if self.family == "rms" else 5
        return Cost(0, (statistics + self.weight + self.bias) * self.elements)

    def traits(self) -> dict[str, str]:
        return {"operation": f"{self.family} norm", **({"bias": "yes"} if self.bias else {})}


@dataclass(frozen=True)
class LocalResponseNorm(Operation):
    """Local response norm: square, sum a window of channels, scale, shift, power and divide."""

    elements: int
    window: int

    kind = "norm"

    def forward(self) -> Cost:
        return Cost(0, (self.window + 5) * self.elements)


def vector_norm(inputs: int, outputs: int, order: float) -> list[Operation]:
    """Returns the steps of a p-norm: a power per element, their sum or extreme, and any root."""
    steps: list[Operation] = [Elementwise(inputs), Reduction(inputs)]
    rootless = order in (0, 1, float("inf"), float("-inf"))
    return steps if rootless else [*steps, Elementwise(outputs)]


def rescaling(elements: int, groups: int, order: float = 2) -> list[Operation]:
    """Returns each group's p-norm, one step on it such as a bound, and a scaling of all elements.

    Weight norm, `v · (g / ‖v‖)`, is one.
    """
    return [*vector_norm(elements, groups, order), Elementwise(groups), Elementwise(elements)]


def spectral_norm(rows: int, columns: int, iterations: int, weight: Operand) -> list[Operation]:
    """Returns the steps of power iterations on a rows×columns weight, then of `W / (uᵀ W v)`."""
    fixed = weight._replace(gradient=False), Operand()
    iteration: list[Operation] = []
    for size, inner in (columns, rows), (rows, columns):
        iteration += [Product(size, inner, 1, fixed), *vector_norm(size, 1, 2)]
        iteration += [Elementwise(1), Elementwise(size)]
    return [
        *iteration * iterations,
        Product(rows, columns, 1, (weight, Operand())),
        Product(1, rows, 1, (Operand(), Operand(weight.gradient))),
        Elementwise(rows * columns),
    ]
