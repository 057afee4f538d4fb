"""A graph as plain data. Values go by their numbers, and 0 is an operand that is left out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flopcore.graph.inputs import Declared
from flopcore.trace.caching import cached_property

# A shape in which a size is None where it is not known.
Sizes = tuple[Any, ...]


class Result(NamedTuple):
    """A value as the graph declares it. A list has `items`; other types have no shape."""

    id: int
    shape: Sizes | None = None
    dtype: str = ""
    items: tuple[Result, ...] | None = None
    stop_gradient: bool = False
    # What the graph says of it in terms of the inputs' dimensions, if no rule knows its operator.
    described: Declared | None = None


class Stored(NamedTuple):
    """A tensor that is saved with the graph: a weight, a statistic or a constant."""

    name: str
    shape: Sizes | None
    dtype: str
    trainable: bool = False
    # A NumPy array, for a constant that may settle sizes or conditions.
    data: Any = None
    # How many weights it holds, if several are packed into each element or each is repeated.
    packed: int | None = None


class Line(NamedTuple):
    """A line of the model's code."""

    number: int
    text: str


class Origin(NamedTuple):
    """What an exporter has noted of the layer that an operator came from."""

    operator: str
    title: str
    # The calls in a title such as `/layer1/conv/Conv`.
    calls: tuple[str, ...] | None
    # The path and the qualified class name of each layer that was running.
    paths: list[str]
    classes: list[str]
    # The line that each `forward` was at, outermost first.
    lines: tuple[Line, ...] = ()
    # The name of the model's step that it is a part of, and that step's operator.
    step: tuple[str, str] = ("", "")


@dataclass(eq=False)
class Op:
    name: str
    operands: list[int]
    results: list[Result]
    attributes: dict[str, Any] = field(default_factory=dict)
    blocks: list[Block] = field(default_factory=list)
    # For an in-place operator, the operand that its first result replaces.
    overwrites: int = 0
    # Those of the function calls that it was written out from, and then its own.
    origins: tuple[Origin, ...] = ()
    # That of its operator set, where the format has one.
    version: int = 0

    def reads(self) -> list[int]:
        """Returns its operands, and the values that its blocks take from outside."""
        found = list(self.operands)
        for block in self.blocks:
            own = block.defined()
            used = [*(number for op in block.ops for number in op.reads()), *block.results]
            found += [number for number in used if number not in own]
        return found


@dataclass(eq=False)
class Block:
    arguments: list[int]
    ops: list[Op]
    results: list[int]

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()

    def defined(self) -> set[int]:
        return {*self.arguments, *(result.id for op in self.ops for result in op.results)}

    @cached_property
    def outer_writes(self) -> list[int]:
        """The values from outside that it overwrites."""
        written = {op.overwrites for op in self.ops}
        written.update(*(block.outer_writes for op in self.ops for block in op.blocks))
        return sorted(written - self.defined() - {0})


@dataclass(eq=False)
class Graph(Block):
    """The outermost block. `inputs` describes its arguments."""

    inputs: list[Declared]
    stored: dict[int, Stored]

    def outputs(self) -> list[int]:
        """Returns its results or, if it names none, the first results that nothing uses."""
        if self.results:
            return self.results
        used = {number for op in self.ops for number in op.reads()}
        ends = (op for op in self.ops if op.operands and op.results)
        return [op.results[0].id for op in ends if used.isdisjoint(one.id for one in op.results)]
