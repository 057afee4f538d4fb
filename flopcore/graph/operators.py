"""What a backend tells the walker about its operators."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from flopcore.formulas.linear import Bias
from flopcore.graph.stored import Block, Op, Sizes
from flopcore.graph.values import Neutral, Value, tensors_in
from flopcore.shapes import NO_ANSWER
from flopcore.trace.operation import Operation

# Empty if the op is free, None if it has no price.
Priced = Sequence[Operation] | None
Translation = Callable[[Op, list[Any]], Neutral]


class Operators(ABC):
    """Operands and results are `Value`s, lists of them, or None where one is left out.

    A method that lacks a size or a value may raise any of `NO_ANSWER`.
    """

    # Its operand is a condition, which chooses the first or the second of its blocks.
    branch = "if"
    # Their operands are a condition and the values to carry. Their block takes those values, and
    # returns the next condition and the next values.
    loops: Container[str] = ("while",)
    # An operator that is in neither of these two is reported.
    free: Container[str] = ()
    priced: Container[str] = ()
    # What these make from constants is a constant, which is no layer's input.
    constant: Container[str] = ()
    # Their first result shares the first operand's storage.
    views: Container[str] = ()
    # Their first result has the first operand's elements, and so its share of zeros.
    same_elements: Container[str] = ()
    # By operator, the positions of the operands that get no gradient from it.
    no_gradient_at: Mapping[str, slice] = {}
    # By operator, its form in `folding.FOLDS` or in `lists.LISTS`.
    folds: Mapping[str, Translation] = {}
    lists: Mapping[str, Translation] = {}
    # Sentences for the report, on what the prices so far have assumed.
    notes: Sequence[str] = ()
    # For an op that has been priced, the operands that it reads in part, and those parts' shapes.
    parts: Mapping[Op, Mapping[Value, Sizes]] = {}
    # The additions that are a product's bias, each with the ops from that product on.
    biases: Mapping[Op, Sequence[Op]] = {}
    # Set before a walk: the sizes of the inputs' named dimensions, and if the graph fixes them all.
    sizes: Mapping[str, int] = {}
    static = False

    @abstractmethod
    def shapes(self, op: Op, operands: list[Any]) -> Mapping[int, Any]:
        """Returns the results' shapes by position; a result that is left out is as declared.

        A result that is a list has a list of shapes. Where the graph declares no dtypes, `Value`s
        stand in place of shapes. Raises `ShapeError` for operands that the real operator refuses.
        """

    @abstractmethod
    def operations(self, op: Op, operands: list[Any], results: list[Any]) -> Priced:
        """Returns the work of a priced operator, whose operands and first result are sized."""

    def price(self, op: Op, operands: list[Any], results: list[Any]) -> tuple[str, Priced]:
        """Returns the name under which the op is reported or ruled, and its operations."""
        if op.name in self.free:
            return op.name, ()
        if op.name not in self.priced:
            return op.name, None
        # Later results are often scratch space.
        needed = tensors_in([operands, results[:1]])
        if not all(tensor.sized for tensor in needed):
            free = self.is_bookkeeping(op, needed)
            return (op.name, ()) if free else (f"{op.name} of unknown size", None)
        if route := self.biases.get(op):
            kind = "conv" if "conv" in route[0].name.lower() else "matmul"
            return op.name, [Bias(results[0].size, kind)]
        try:
            operations = self.operations(op, operands, results)
            for operation in operations or ():
                operation.cost  # noqa: B018 - fails here if an attribute is malformed
        except NO_ANSWER:
            return op.name, None
        return op.name, operations

    def is_bookkeeping(self, op: Op, tensors: list[Value]) -> bool:
        """Returns whether a priced operator is free on these tensors, whatever their sizes."""
        return not any(tensor.inexact for tensor in tensors)

    def alternatives(self, branch: Op) -> list[Block]:
        """Returns the blocks whose results a branch may have when its condition is not known."""
        return branch.blocks
