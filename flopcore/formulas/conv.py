"""Convolution in any number of dimensions: grouped, transposed and deformable."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from flopcore.formulas.elementwise import Elementwise
from flopcore.formulas.interpolation import Interpolation
from flopcore.formulas.operation import PLAIN, Pair, contraction, contraction_backward
from flopcore.trace.cost import Cost
from flopcore.trace.operation import Operation
from flopcore.trace.tensors import Shape


@dataclass(frozen=True)
class Convolution(Operation):
    """A convolution. Each position applies every weight once, padded taps included.

    The positions are the output's, or the input's when transposed. Stride, padding and dilation
    matter only through the sizes.

    >>> Convolution(1, 1, 6, kernel=(3, 3), input_size=(28, 28), output_size=(28, 28)).cost.macs
    42336
    """

    batch: int
    in_channels: int
    out_channels: int
    kernel: Shape
    input_size: Shape
    output_size: Shape
    groups: int = 1
    transposed: bool = False
    operands: Pair = (PLAIN, PLAIN)

    kind = "conv"

    @property
    def outputs(self) -> int:
        return self.batch * self.out_channels * prod(self.output_size)

    @property
    def dense_macs(self) -> int:
        positions = prod(self.input_size if self.transposed else self.output_size)
        weights = self.in_channels // self.groups * self.out_channels * prod(self.kernel)
        return self.batch * positions * weights

    def forward(self) -> Cost:
        return contraction(self.dense_macs, self.operands)

    def backward(self) -> Cost:
        return contraction_backward(self.dense_macs, self.operands)

    def traits(self) -> dict[str, str]:
        return {
            "operation": "transposed conv" if self.transposed else "conv",
            "kernel": "×".join(map(str, self.kernel)),
            "groups": str(self.groups),
            "channels": f"{self.in_channels}→{self.out_channels}",
            "output size": "×".join(map(str, self.output_size)),
        }


def convolution(
    x: Shape, weight: Shape, output: Shape, groups: int, transposed: bool, operands: Pair
) -> Convolution:
    """Returns the convolution from `x` to `output`, which are batch × channels × spatial sizes."""
    sizes = weight[2:], x[2:], output[2:]
    return Convolution(x[0], x[1], output[1], *sizes, groups, transposed, operands)


def deformable(convolution: Convolution, modulated: bool) -> list[Operation]:
    """Returns a convolution that samples each input tap bilinearly, and scales it if modulated."""
    positions = convolution.batch * prod(convolution.output_size)
    samples = positions * convolution.in_channels * prod(convolution.kernel)
    operations = [convolution, Interpolation("linear", samples, dimensions=2)]
    return [*operations, Elementwise(samples)] if modulated else operations
