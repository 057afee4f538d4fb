"""Matching the caller's inputs to a graph's placeholders."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from flopcore.graph.inputs import Declared
from flopcore.trace.errors import InputError
from flopcore.tracing.inputs import Inputs, InputSpec
from flopcore_torch.graphs.program import Program
from flopcore_torch.internals import OpOverload

_REQUIRED = object()


class _Argument(NamedTuple):
    """One argument of the forward method, which may have been flattened to several inputs."""

    name: str
    positions: range
    nesting: Any = None
    keyword: bool = False


class Signature:
    def __init__(self, program: Program) -> None:
        self._nodes = program.inputs
        self._ranges = program.ranges
        self._arguments = _arguments(program)
        self._names = [str(node.target) for node in self._nodes]
        for argument in self._arguments:
            if len(argument.positions) == 1:
                self._names[argument.positions[0]] = argument.name
        # Symbolic tracing keeps the model's code, which takes any size. Other tracers keep sizes.
        self.specialised = (program.nesting is not None and bool(program.paths)) or any(
            isinstance(node.target, OpOverload) or "example_value" in node.meta
            for node in program.graph.nodes
        )

    def complete(self, inputs: Inputs) -> Inputs:
        """Returns a value for each placeholder. What the caller left out comes from the graph."""
        given = self._bind(inputs)
        if not inputs and not any(map(self._declared, range(len(self._nodes)))):
            return inputs
        positions = range(len(self._nodes))
        values = [self._value(at, given.get(at, _REQUIRED), inputs.batch) for at in positions]
        keywords = [one.positions.start for one in self._arguments if one.keyword]
        keywords += [self._names.index(name) for name in inputs.kwargs if name in self._names]
        split = min(keywords, default=len(values))
        named = dict(zip(self._names[split:], values[split:], strict=True))
        return Inputs(tuple(values[:split]), named).named(self._names)

    def check(self, inputs: Inputs) -> None:
        """Refuses completed inputs that the graph was not made for."""
        sizes: list[tuple[str, Any, int]] = []
        for at, (_, value) in enumerate(inputs.items() if self.specialised else ()):
            name, example = self._names[at], _example(self._nodes[at])
            if declared := self._declared(at):
                declared.check(value)
                for axis, size in enumerate(example.shape):
                    sizes.append((f"Dimension {axis} of {name!r}", size, value.shape[axis]))
            elif isinstance(example, torch.SymInt) and isinstance(value, int):
                sizes.append((f"The input {name!r}", example, value))
            elif _is_constant(example) and not (_is_constant(value) and value == example):
                raise InputError(f"The graph was traced with {name}={example!r}; got {value!r}.")
        _check_sizes([one for one in sizes if not isinstance(one[1], int)], self._ranges)

    def _bind(self, inputs: Inputs) -> dict[int, Any]:
        given: dict[int, Any] = {}
        starts = {one.positions.start: one for one in reversed(self._arguments)}
        at = 0
        for index, value in enumerate(inputs.args):
            # A list of shapes passes over the arguments that were traced as constants.
            while isinstance(value, InputSpec) and self._is_fixed(at):
                at += 1
            if at >= len(self._nodes):
                raise InputError(f"Got {len(inputs.args)} inputs, but {self._takes()}.")
            if self._names[at].startswith("*") and not self._names[at].startswith("**"):
                given[at] = tuple(inputs.args[index:])
                break
            leaves = _leaves(starts.get(at), value)
            given.update(enumerate(leaves, at))
            at += len(leaves)
        by_name = {name: _Argument(name, range(n, n + 1)) for n, name in enumerate(self._names)}
        by_name |= {argument.name: argument for argument in self._arguments}
        for name, value in inputs.kwargs.items():
            if name not in by_name and self._names and self._names[-1].startswith("**"):
                given.setdefault(len(self._names) - 1, {})[name] = value
            elif name not in by_name:
                raise InputError(f"There is no input {name!r}: {self._takes()}.")
            elif (at := by_name[name].positions.start) in given:
                raise InputError(f"The input {name!r} is given twice.")
            else:
                given.update(enumerate(_leaves(by_name[name], value), at))
        return given

    def _value(self, at: int, value: Any, batch: int | None) -> Any:
        name, node, declared = self._names[at], self._nodes[at], self._declared(at)
        if value is not _REQUIRED:
            return declared.typed(value) if declared else value
        if declared:
            return declared.spec({}, batch)
        if _is_constant(example := _example(node)):
            return example
        if node.args:
            return node.args[0]
        if name.startswith("*"):
            return {} if name.startswith("**") else ()
        raise InputError(f"The graph needs a value for {name!r}: {self._takes()}.")

    def _declared(self, at: int) -> Declared | None:
        example = _example(self._nodes[at])
        if not hasattr(example, "shape"):
            return None
        shape = tuple(_fixed(size) for size in example.shape)
        return Declared(self._names[at], shape, str(example.dtype).removeprefix("torch."))

    def _is_fixed(self, at: int) -> bool:
        return at < len(self._nodes) and _is_constant(_example(self._nodes[at]))

    def _takes(self) -> str:
        return f"the graph takes {', '.join(map(repr, self._names)) or 'none'}"


def _example(node: Any) -> Any:
    keys = "val", "example_value", "tensor_meta"
    return next((node.meta[key] for key in keys if key in node.meta), _REQUIRED)


def _is_constant(value: Any) -> bool:
    return value is None or isinstance(value, (int, float, str))


def _fixed(size: Any) -> int | None:
    if isinstance(size, int):
        return size
    return int(size.node.expr) if size.node.expr.is_number else None


def _children(nesting: Any) -> list[Any]:
    return list(nesting.children() if hasattr(nesting, "children") else nesting.children_specs)


def _arguments(program: Program) -> list[_Argument]:
    nesting = program.nesting
    if nesting is None or nesting.num_leaves != len(program.inputs):
        return []
    parts, keywords = _children(nesting), []
    if [part.type for part in parts] == [tuple, dict]:
        parts, keywords = _children(parts[0]) + _children(parts[1]), list(parts[1].context)
    positional = len(parts) - len(keywords)
    names = [*program.argument_names, *(f"input_{n}" for n in range(positional))][:positional]
    arguments, start = [], 0
    for index, (name, part) in enumerate(zip(names + keywords, parts, strict=True)):
        positions = range(start, start := start + part.num_leaves)
        arguments.append(_Argument(name, positions, part, index >= positional))
    return arguments


def _leaves(argument: _Argument | None, value: Any) -> list[Any]:
    nested = argument and argument.nesting is not None and not argument.nesting.is_leaf()
    if not argument or not nested or hasattr(value, "shape"):
        return [value]
    try:
        return list(argument.nesting.flatten_up_to(value))
    except ValueError as error:
        raise InputError(
            f"{argument.name!r} is not nested as it was when traced: {error}"
        ) from None


def _check_sizes(sizes: list[tuple[str, Any, int]], ranges: dict[Any, Any]) -> None:
    """Checks dynamic sizes against their ranges and against each other."""
    known: dict[Any, Any] = {}
    for label, symbolic, size in sorted(sizes, key=lambda one: not one[1].node.expr.is_Symbol):
        expression = symbolic.node.expr
        bounds = ranges.get(expression)
        # Export assumes that a size is at least 2, and still takes 0 and 1.
        if bounds is not None and bounds.lower > 2 and size < bounds.lower:
            raise InputError(f"{label} must be at least {bounds.lower} in this graph; got {size}.")
        if bounds is not None and size > bounds.upper:
            raise InputError(f"{label} must be at most {bounds.upper} in this graph; got {size}.")
        rest = expression.subs(known)
        if rest.is_number and rest != size:
            raise InputError(f"{label} must be {rest} to go with the other sizes; got {size}.")
        if len(rest.free_symbols) == 1:
            # Export allows a derived size only in the form a * symbol + b.
            (symbol,) = rest.free_symbols
            offset = rest.subs(symbol, 0)
            step = rest.subs(symbol, 1) - offset
            if (size - offset) % step:
                form = f"a multiple of {step}" + (f", plus {offset}" if offset else "")
                raise InputError(f"{label} must be {form} in this graph; got {size}.")
            known[symbol] = (size - offset) // step
