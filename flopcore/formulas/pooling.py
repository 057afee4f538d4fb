"""Pooling with fixed and adaptive windows."""

from __future__ import annotations

from dataclasses import dataclass
from math import gcd, prod
from typing import Literal

from flopcore.formulas.elementwise import Elementwise
from flopcore.trace.cost import Cost
from flopcore.trace.operation import Operation
from flopcore.trace.tensors import Shape


@dataclass(frozen=True)
class Pooling(Operation):
    """Max or average pooling, at one FLOP per element of each window, padded taps included.

    >>> Pooling("max", planes=6, input_size=(28, 28), output_size=(14, 14), kernel=(2, 2)).cost
    Cost(macs=0, flops=4704)
    """

    method: Literal["max", "average"]
    planes: int  # batch × channels
    input_size: Shape
    output_size: Shape
    kernel: Shape | None  # None when the windows adapt to the sizes
    # For fixed average pooling, which thop prices by the taps that are really averaged.
    stride: Shape = ()
    padding: Shape = ()  # before each dimension
    exclusive: bool = False  # whether padding is left out of the average

    kind = "pooling"

    @property
    def inputs(self) -> int:
        return self.planes * prod(self.input_size)

    @property
    def outputs(self) -> int:
        return self.planes * prod(self.output_size)

    def forward(self) -> Cost:
        if self.kernel is not None:
            return Cost(0, self.outputs * prod(self.kernel))
        return Cost(0, self.planes * prod(map(_adaptive_taps, self.input_size, self.output_size)))


def lp_pooling(pooling: Pooling) -> list[Operation]:
    """Returns the steps of a p-norm of each window: the powers, their pooling, and the roots."""
    return [Elementwise(pooling.inputs), pooling, Elementwise(pooling.outputs)]


def _adaptive_taps(length: int, windows: int) -> int:
    # Window i spans floor(i·L/n) to ceil((i+1)·L/n). Each of the n − gcd(L, n) borders that falls
    # inside an element puts that element in two windows.
    return length + windows - gcd(length, windows) if windows else 0
