"""Resizing and sampling."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from flopcore.formulas.elementwise import Reduction
from flopcore.trace.cost import Cost
from flopcore.trace.operation import Operation

_TAPS_PER_DIMENSION = {"linear": 2, "cubic": 4, "lanczos": 6}


@dataclass(frozen=True)
class Interpolation(Operation):
    """Resizing or sampling, at a multiply and an add for each tap of each output.

    That is 8 FLOPs for bilinear and 32 for bicubic. Nearest only copies, and is free.
    """

    method: Literal["nearest", "linear", "cubic", "lanczos"]
    outputs: int
    dimensions: int
    # The size of the input when it is resized; 0 when it is sampled. Other tools price by it.
    inputs: int = 0

    kind = "interpolation"

    def forward(self) -> Cost:
        if self.method == "nearest":
            return Cost()
        return Cost(0, 2 * _TAPS_PER_DIMENSION[self.method] ** self.dimensions * self.outputs)


def roi_align(samples: int) -> list[Operation]:
    """Returns the steps of RoIAlign: so many bilinear samples, which are averaged in their bins."""
    return [Interpolation("linear", samples, 2), Reduction(samples)]
