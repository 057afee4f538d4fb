"""Einsum, as the cheapest sequence of pairwise products."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import combinations
from math import prod

from flopcore.formulas.elementwise import Elementwise, Reduction
from flopcore.formulas.linear import Product
from flopcore.formulas.operation import Operand, result_of
from flopcore.trace.operation import Operation
from flopcore.trace.tensors import Shape

_Labels = frozenset[str]
# The exact search takes 3ⁿ steps. With more operands, the cheapest pairs are joined first.
_EXACT_OPERANDS = 10


def einsum(
    equation: str, shapes: Sequence[Shape], operands: Sequence[Operand], floating: bool = True
) -> list[Operation]:
    """Returns the steps of an einsum, in the order that takes the fewest FLOPs.

    A step that sums nothing is element-wise. Unless it is `floating`, only products count.

    >>> steps = einsum("ij,jk,k->i", [(8, 8), (8, 8), (8,)], [Operand()] * 3)
    >>> sum(step.cost.macs for step in steps)
    128
    """
    terms, output = parse_equation(equation, shapes)
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for label, size in zip(term, shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
    # A dimension of 1 that is broadcast takes no part in the sum over its label.
    held = [
        frozenset(label for label, size in zip(term, shape, strict=True) if size == sizes[label])
        for term, shape in zip(terms, shapes, strict=True)
    ]
    steps = _Network(held, frozenset(output), sizes, operands).cheapest()
    return [step for step in steps if floating or step.cost.macs]


def matrix_chain(shapes: Sequence[Shape], operands: Sequence[Operand]) -> list[Operation]:
    """Returns the steps of `multi_dot`: a chain of matrices, with a vector allowed at each end."""
    labels = [chr(0x100 + index) for index in range(len(shapes) + 1)]
    terms = [labels[index] + labels[index + 1] for index in range(len(shapes))]
    if len(shapes[0]) == 1:
        terms[0] = terms[0][1]
    if len(shapes[-1]) == 1:
        terms[-1] = terms[-1][0]
    return einsum(",".join(terms), shapes, operands)


def tensordot_equation(
    left_rank: int, right_rank: int, left_axes: Sequence[int], right_axes: Sequence[int]
) -> str:
    """Return the einsum that sums over these pairs of axes."""
    labels = [chr(0x100 + index) for index in range(left_rank + right_rank)]
    left, right = labels[:left_rank], labels[left_rank:]
    for left_axis, right_axis in zip(left_axes, right_axes, strict=True):
        right[right_axis] = left[left_axis]
    return f"{''.join(left)},{''.join(right)}"


def parse_equation(equation: str, shapes: Sequence[Shape]) -> tuple[list[list[str]], list[str]]:
    """Returns a label for each dimension of each operand and of the output, with `...` expanded."""
    inputs, arrow, output = "".join(equation.split()).partition("->")

    def spell_out(term: str, hidden: int) -> list[str]:
        before, dots, after = term.partition("...")
        return [*before, *(f".{index}" for index in range(hidden, 0, -1) if dots), *after]

    written = inputs.split(",")
    hidden = [
        len(shape) - len(term.replace("...", ""))
        for term, shape in zip(written, shapes, strict=True)
    ]
    if not arrow:
        letters = inputs.replace("...", "").replace(",", "")
        output = "..." + "".join(sorted(one for one in letters if letters.count(one) == 1))
    return list(map(spell_out, written, hidden)), spell_out(output, max(hidden))


class _Network:
    """Searches for the cheapest order of an einsum's products.

    A set of operands is a bit mask. Contracting a set leaves the labels needed outside it.
    """

    def __init__(
        self,
        terms: Sequence[_Labels],
        output: _Labels,
        sizes: dict[str, int],
        operands: Sequence[Operand],
    ) -> None:
        self.terms, self.output, self.sizes, self.operands = terms, output, sizes, operands
        self.labels = cache(self._labels)

    def cheapest(self) -> list[Operation]:
        steps: list[Operation] = []
        groups = [1 << index for index in range(len(self.terms))]
        for group, term in zip(groups, self.terms, strict=True):
            if self._size(term - self.labels(group)) > 1:
                steps.append(Reduction(self._size(term)))
        while len(groups) > _EXACT_OPERANDS:
            left, right = min(combinations(groups, 2), key=lambda pair: self._flops(*pair))
            steps.append(self._step(left, right))
            groups = [*(group for group in groups if group not in (left, right)), left | right]
        return steps + [self._step(*pair) for pair in self._best_order(groups)]

    def _best_order(self, groups: list[int]) -> list[tuple[int, int]]:
        best: dict[int, tuple[int, list[tuple[int, int]]]] = {group: (0, []) for group in groups}
        for count in range(2, len(groups) + 1):
            for first, *others in combinations(groups, count):
                whole = first + sum(others)
                lefts = (
                    first + sum(some) for n in range(count - 1) for some in combinations(others, n)
                )
                flops, left, right = min(
                    (best[a][0] + best[whole - a][0] + self._flops(a, whole - a), a, whole - a)
                    for a in lefts
                )
                best[whole] = flops, [*best[left][1], *best[right][1], (left, right)]
        return best[sum(groups)][1]

    def _labels(self, group: int) -> _Labels:
        inside: set[str] = set()
        outside = set(self.output)
        for index, term in enumerate(self.terms):
            (inside if group >> index & 1 else outside).update(term)
        return frozenset(inside & outside)

    def _size(self, labels: Iterable[str]) -> int:
        return prod(self.sizes[label] for label in labels)

    def _flops(self, left: int, right: int) -> int:
        involved = self.labels(left) | self.labels(right)
        return self._size(involved) * (1 if involved == self.labels(left | right) else 2)

    def _operand(self, group: int) -> Operand:
        members = [one for index, one in enumerate(self.operands) if group >> index & 1]
        return members[0] if len(members) == 1 else result_of(*members)

    def _step(self, left: int, right: int) -> Operation:
        kept = self.labels(left | right)
        summed = (self.labels(left) | self.labels(right)) - kept
        if not summed:
            return Elementwise(self._size(kept))
        columns = kept - self.labels(left)
        operands = self._operand(left), self._operand(right)
        return Product(
            self._size(kept - columns), self._size(summed), self._size(columns), operands
        )
