"""Matrix products, linear and bilinear layers, and bias."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from flopcore.formulas.conv import Convolution
from flopcore.formulas.elementwise import Activation, Elementwise, Reduction, gated
from flopcore.formulas.operation import (
    PLAIN,
    Operand,
    Pair,
    contraction,
    contraction_backward,
    result_of,
)
from flopcore.trace.cost import Cost
from flopcore.trace.operation import Operation
from flopcore.trace.tensors import Shape


@dataclass(frozen=True)
class Product(Operation):
    """A rows×inner matrix times an inner×columns one. Batch dimensions count among the rows.

    >>> Product(rows=32, inner=256, columns=64).cost.macs
    524288
    """

    rows: int
    inner: int
    columns: int
    operands: Pair = (PLAIN, PLAIN)

    kind = "matmul"

    @property
    def outputs(self) -> int:
        return self.rows * self.columns

    def forward(self) -> Cost:
        return contraction(self.outputs * self.inner, self.operands)

    def backward(self) -> Cost:
        return contraction_backward(self.outputs * self.inner, self.operands)

    def traits(self) -> dict[str, str]:
        return {
            "operation": "matmul",
            "features": f"{self.inner}→{self.columns}",
            "rows": str(self.rows),
        }


@dataclass(frozen=True)
class Bias(Operation):
    """A bias: one addition per output of a product, listed under that product's kind."""

    outputs: int
    owner: str

    @property
    def kind(self) -> str:
        return self.owner

    def forward(self) -> Cost:
        return Cost(0, self.outputs)

    def traits(self) -> dict[str, str]:
        return {"bias": "yes"}


def biased(product: Product | Convolution, bias: bool) -> list[Operation]:
    """Returns a product or a convolution, and then its bias if it has one."""
    return [product, Bias(product.outputs, product.kind)] if bias else [product]


def gemm(product: Product, outputs: int, alpha: complex, beta: complex) -> list[Operation]:
    """Returns the steps of `alpha·product + beta·C`, in which adding C counts as a bias."""
    steps: list[Operation] = [product, Bias(outputs, "matmul")] if beta != 0 else [product]
    scalings = (alpha != 1) + (beta not in (0, 1))
    return [*steps, Elementwise(outputs, scalings)] if scalings else steps


def affine_grid(theta: Shape, outputs: int, operand: Operand) -> list[Operation]:
    """Returns the product of each point, in homogeneous coordinates, with its sample's matrix."""
    coordinates, homogeneous = theta[1:]
    return [Product(outputs // coordinates, homogeneous, coordinates, (PLAIN, operand))]


def matmul(left: Shape, right: Shape, output: Shape, operands: Pair = (PLAIN, PLAIN)) -> Product:
    """Returns the product `left @ right`, under NumPy's rules for vectors and batches."""
    if len(right) == 1:
        return Product(prod(output), left[-1], 1, operands)
    return Product(prod(output[:-1]), left[-1], right[-1], operands)


def bilinear(
    rows: int, weight: Shape, operands: tuple[Operand, Operand, Operand], bias: bool
) -> list[Operation]:
    """Returns the steps of `(x₁ᵀ W) x₂`. W is outputs×first×second; the operands are x₁, W, x₂."""
    outputs, first, second = weight
    return [
        Product(rows, first, outputs * second, operands[:2]),
        *biased(Product(rows, second, outputs, (result_of(*operands[:2]), operands[2])), bias),
    ]


class ExpertLayer(NamedTuple):
    """One of the matrices of each expert."""

    elements: int
    weight: Operand
    bias: bool


def experts(
    rows: int, hidden: int, layers: Sequence[ExpertLayer], activation: str, tokens: Operand
) -> list[Operation]:
    """Returns the steps of the experts for so many pairs of token and expert, and of their mix.

    The last layer leads back to the hidden size. If those before it are wider, they are gated.
    """
    *ups, down = layers
    width = down.elements // hidden
    products = [Product(rows, hidden, up.elements // hidden, (tokens, up.weight)) for up in ups]
    inner = result_of(tokens, *(up.weight for up in ups))
    products.append(Product(rows, width, hidden, (inner, down.weight)))
    pairs = zip(products, layers, strict=True)
    steps: list[Operation] = [*products, *(Bias(p.outputs, "matmul") for p, it in pairs if it.bias)]
    if sum(up.elements for up in ups) > down.elements:
        steps += gated(activation, rows * width)
    elif activation != "identity":
        steps.append(Activation(activation, rows * width))
    return [*steps, Elementwise(rows * hidden), Reduction(rows * hidden)]
