"""One pass through a graph, which takes its branches and makes its loops' trips."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from math import inf, lcm
from typing import Any

from flopcore.graph.calls import LayerCall, Placed, group
from flopcore.graph.control.counted import MOVES, STEPS
from flopcore.graph.control.lists import LISTS
from flopcore.graph.control.loops import AnyTrip, generalised
from flopcore.graph.layers import Layers, Scope
from flopcore.graph.operators import Operators
from flopcore.graph.recording import Recording
from flopcore.graph.results import results_of
from flopcore.graph.stored import Block, Graph, Op
from flopcore.graph.values import (
    Value,
    declared,
    detached,
    either,
    knowledge,
    needing_gradients,
    tensors_in,
)
from flopcore.shapes import NO_ANSWER
from flopcore.trace.errors import ShapeError

# A loop that would still be going after this many ops is multiplied out, or else reported.
_PATIENCE = 500_000
# Trips that are all alike are multiplied out sooner, since that is as exact.
_MOST_ALIKE = 20_000
# After this many trips and ops, a loop's state has settled and it pays to ask how long it will run.
_SAMPLE_TRIPS, _SAMPLE_OPS = 4, 500
# Each loop that is tried inside another multiplies the time. Deeper ones give unknown results.
_DEEPEST_TRIAL = 4


class Walker:
    """`values` are the stored tensors by number, and gain all that the walk makes."""

    def __init__(
        self, graph: Graph, layers: Layers, operators: Operators, recording: Recording,
        values: dict[int, Any],
    ) -> None:  # fmt: skip
        self._values = values
        self._scopes = layers.scopes
        self._operators = operators
        self._recording = recording
        self._calls: dict[Block, LayerCall] = {}
        self._constants = {0, *graph.stored}
        for op in graph.walk():
            if op.name in operators.constant and self._constants.issuperset(op.operands):
                self._constants.update(result.id for result in op.results)
        # The ops so far, and those among them whose work was not settled by what is known.
        self._walked = self._unsettled = 0
        self._trials = 0

    def block(self, block: Block, scope: Scope, arguments: list[Any]) -> list[Any]:
        """Goes through a block, and returns its results."""
        if block not in self._calls:
            self._calls[block] = group(map(self._placed, block.ops), scope, block.results)
        self._values.update(zip(block.arguments, arguments, strict=False))
        self._steps(self._calls[block])
        return self.fetch(block.results)

    def fetch(self, numbers: Iterable[int]) -> list[Any]:
        return [self._values.get(number) for number in numbers]

    def _placed(self, op: Op) -> Placed:
        # Constants are made wherever the exporter found it convenient.
        if op.results and op.results[0].id in self._constants:
            return Placed(op, None, (), ())
        reads = [number for number in op.reads() if number not in self._constants]
        return Placed(op, self._scopes[op], reads, [result.id for result in op.results])

    def _steps(self, call: LayerCall) -> None:
        for step in call.steps:
            if isinstance(step, LayerCall):
                self._layer(step)
            else:
                self._op(step)

    def _layer(self, call: LayerCall) -> None:
        self._recording.enter(call.scope, self.fetch(call.inputs))
        try:
            self._steps(call)
        except Exception as error:
            self._recording.leave([], error)
            raise
        self._recording.leave(self.fetch(call.outputs))

    def _op(self, op: Op) -> None:
        self._walked += 1
        operators, operands = self._operators, self.fetch(op.operands)
        if at := operators.no_gradient_at.get(op.name):
            operands[at] = map(detached, operands[at])
        results: list[Any] = []
        if op.name == operators.branch and len(op.blocks) == 2 and operands:
            results = self._branch(op, operands[0])
        elif op.name in operators.loops and len(op.blocks) == 1 and operands:
            results = self._loop(op, operands)
        elif op.name in STEPS:
            with suppress(*NO_ANSWER):
                results = STEPS[op.name](*operands, **op.attributes)
            if op.name in MOVES:
                self._recording.operator(op.name, (), operands, results, in_place=False)
        elif op.name in operators.lists:
            with suppress(*NO_ANSWER):
                name, *arguments = operators.lists[op.name](op, operands)
                results = LISTS[name](*arguments)
        else:
            try:
                results = results_of(op, operands, operators)
                name, operations = operators.price(op, operands, results)
            except ShapeError as error:
                raise ShapeError(f"in {op.name}, {error}") from None
            in_place, parts = bool(op.overwrites), operators.parts.get(op)
            self._recording.operator(name, operations, operands, results, in_place, parts)
            sized = all(tensor.sized for tensor in tensors_in(results[:1]))
            self._unsettled += operations is None or not sized
        if len(results) != len(op.results):
            self._unsettled += 1
            results = [declared(result) for result in op.results]
        self._values.update(zip((result.id for result in op.results), results, strict=True))
        if op.overwrites and results:
            self._values[op.overwrites] = results[0]

    def _branch(self, op: Op, condition: Any) -> list[Any]:
        if (holds := _truth(condition)) is not None:
            return self.block(op.blocks[0 if holds else 1], self._scopes[op], [])
        outcomes = []
        for block in self._operators.alternatives(op):
            with self._trial():
                outcomes.append(self.block(block, self._scopes[op], []))
        self._unresolved(op, [condition], outcomes[0] if outcomes else [])
        return [*map(either, outcomes[0], outcomes[-1])] if outcomes else []

    def _loop(self, op: Op, operands: list[Any]) -> list[Any]:
        condition, *state = operands
        carried = len(state)
        state += self.fetch(op.blocks[0].outer_writes)
        start, sampled = self._walked, False
        for trips in count():
            if (going := _truth(condition)) is None or self._walked >= _PATIENCE:
                break
            if not going:
                return state[:carried] if trips else self._without_trips(op, state)[:carried]
            if not sampled and trips >= _SAMPLE_TRIPS and self._walked - start >= _SAMPLE_OPS:
                sampled = True
                if (later := self._skip_trips(op, state)) is None:
                    break
                state = later
            condition, state = self._trip(op, state)
        return self._unresolved_loop(op, condition, state[:carried])

    def _without_trips(self, op: Op, state: list[Any]) -> list[Any]:
        """Returns the state, with what a trip would give for the values that start out absent."""
        after = state
        if any(value is None for value in state):
            with self._trial():
                after = self._trip(op, state)[1]
        return [new if old is None else old for old, new in zip(state, after, strict=True)]

    def _trip(self, op: Op, state: list[Any]) -> tuple[Any, list[Any]]:
        """Goes through a loop's body once, and returns the next condition and state."""
        body, carried = op.blocks[0], len(op.operands) - 1
        outer = body.outer_writes
        self._values.update(zip(outer, state[carried:], strict=True))
        condition, *results = self.block(body, self._scopes[op], state[:carried]) or [None]
        if len(results) != carried:
            return None, state
        return condition, results + self.fetch(outer)

    def _skip_trips(self, op: Op, state: list[Any]) -> list[Any] | None:
        """Counts all but the last few trips of a loop that is too long to go through.

        Returns the state to go on from, or None if the loop is too long and its trips may differ.
        """
        trip = self._any_trip(op, state)
        if trip is None or (left := trip.trips_left(state, _PATIENCE)) is None:
            return state
        uniform, budget = trip.is_uniform(state), _PATIENCE - self._walked
        length = trip.length if uniform else len(op.blocks[0].ops)
        if left * length <= budget and not (uniform and left > _MOST_ALIKE):
            return state
        # Which of n values a gradient reaches, going back from the last trip, repeats after
        # (n - 1)² + 1 trips, with a period that divides lcm(1, …, n).
        n = len(needing_gradients(state))
        last, period = (n - 1) ** 2 + 1, lcm(*range(1, n + 1))
        if not uniform or left == inf or (last + 2 * period) * trip.length > budget:
            return None
        times, later = (int(left) - last) // period, state
        with self._recording.repeated(times):
            for _ in range(period):
                later = self._trip(op, later)[1]
        return trip.skip(state, later, times * period)

    def _any_trip(self, op: Op, state: list[Any]) -> AnyTrip | None:
        """Tries the body, forgetting whatever it changes, until the rest holds for every trip."""
        values = dict(self._values)
        try:
            while True:
                walked, unsettled = self._walked, self._unsettled
                with self._recording.paused():
                    condition, after = self._trip(op, state)
                general = [*map(generalised, state, after)]
                if knowledge(general) == knowledge(state):
                    priced = self._unsettled == unsettled
                    return AnyTrip(state, condition, after, self._walked - walked, priced)
                state = general
        except ShapeError:
            return None
        finally:
            self._values = values

    def _unresolved_loop(self, op: Op, condition: Any, state: list[Any]) -> list[Any]:
        """Reports a loop, and returns what is known of its results after any number of trips."""
        if self._trials >= _DEEPEST_TRIAL:
            self._unresolved(op, [condition, *state], [])
            return []
        carried = state
        for _ in range(len(state) + 2):
            before = knowledge(carried)
            with self._trial():
                results = self.block(op.blocks[0], self._scopes[op], carried)
                carried = [*map(either, carried, results[1:])]
            if knowledge(carried) == before:
                break
        self._unresolved(op, [condition, *state], carried)
        return carried

    @contextmanager
    def _trial(self) -> Iterator[None]:
        """For a block that may or may not run: it is not counted, and what it writes is unsure."""
        before = dict(self._values)
        self._trials += 1
        with self._recording.paused(), suppress(ShapeError):
            yield
        self._trials -= 1
        self._values = {number: either(old, self._values[number]) for number, old in before.items()}

    def _unresolved(self, op: Op, inputs: list[Any], outputs: list[Any]) -> None:
        self._unsettled += 1
        self._recording.operator(op.name, None, inputs, outputs, in_place=True)


def _truth(condition: Any) -> bool | None:
    number = condition.number if isinstance(condition, Value) else None
    return None if number is None else bool(number)
