"""Telling apart the calls of a layer that follow one another.

PyTorch's exporter notes each op's layers, but not which of their calls it came from. That has to
be read from its stack trace, in which a loop around a layer can look just like one inside it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from flopcore.graph.stored import Block, Line, Op

_RETURN = re.compile(r"(?:^|: )return\b(.*)")
_CALL_OR_LOOP = re.compile(r"[\w\])]+(?=\()|\bfor\b")
# No built-in layer consists of a loop over the same weights, but a container may hold one twice.
_WITHOUT_LOOPS = re.compile(r"torch\.nn\.modules\.(?!container|module\.)")


@dataclass(frozen=True)
class _Step:
    """One operator of the model's code. Equal steps are the same code, run again."""

    paths: tuple[str, ...]
    classes: tuple[str, ...]
    lines: tuple[Line, ...]
    operator: str
    weights: tuple[int, ...]
    # What the exporter has made of it.
    ops: list[Op] = field(compare=False)


class Repeats:
    """`used` has the weights that each op works with."""

    def __init__(self, graph: Block, used: Mapping[Op, Sequence[int]]) -> None:
        # For each op, the number of each layer's call among those in a row, if not the first.
        self.calls: dict[Op, dict[str, int]] = defaultdict(dict)
        # The paths of the layers that may have had more calls.
        self.unsure: set[str] = set()
        blocks = graph, *(block for op in graph.walk() for block in op.blocks)
        # The steps of one call, and the depth in their paths of the calls that it makes.
        pending = [(_steps(block, used), 1) for block in blocks]
        while pending:
            steps, depth = pending.pop()
            for path, run in _runs(steps, depth):
                for number, call in enumerate(_calls(run, depth)):
                    for op in (op for step in call if number for op in step.ops):
                        self.calls[op][path] = number
                    if _may_be_several(call):
                        self.unsure.add(path)
                    pending.append((call, depth + 1))


def _steps(block: Block, used: Mapping[Op, Sequence[int]]) -> list[_Step]:
    noted = (op for op in block.ops if op.origins and op.origins[-1].paths)
    steps = []
    for _, group in groupby(noted, lambda op: op.origins[-1].step):
        ops = list(group)
        origin, weights = ops[0].origins[-1], [it for op in ops for it in used.get(op, ())]
        paths, classes = tuple(origin.paths), tuple(origin.classes)
        # The lines are of use only if each layer has one.
        lines = origin.lines if len(origin.lines) == len(paths) else ()
        steps.append(_Step(paths, classes, lines, origin.step[1], tuple(weights), ops))
    return steps


def _runs(steps: list[_Step], depth: int) -> list[tuple[str, list[_Step]]]:
    """Returns each stretch of steps that are in one layer at this depth, with that layer's path."""
    runs = groupby(steps, lambda step: step.paths[depth : depth + 1])
    return [(path[0], list(run)) for path, run in runs if path]


def _calls(run: list[_Step], depth: int) -> list[list[_Step]]:
    """Splits steps of one layer wherever a new call is sure to start."""
    placed = all(step.lines for step in run)
    calls = []
    # The caller stays on one line for as long as a call lasts.
    for _, group in groupby(run, lambda step: placed and step.lines[depth - 1]):
        steps = list(group)
        length = _period(steps)
        length = length if _is_whole_call(steps[:length], depth) else len(steps)
        calls += [steps[at : at + length] for at in range(0, len(steps), length)]
    return calls


def _period(steps: list[_Step]) -> int:
    """Returns the length of the shortest start of which the steps are only copies."""
    lengths = (n for n in range(1, len(steps) + 1) if len(steps) % n == 0)
    return next(n for n in lengths if steps[n:] == steps[:-n])


def _is_whole_call(steps: list[_Step], depth: int) -> bool:
    """Whether steps that repeat are all of a call, and not one trip of a loop inside it."""
    first, last = steps[0], steps[-1]
    # The layers and operators that it calls. If there is only one, the loop may be inside that.
    names = {(*step.paths, step.operator)[depth + 1].rpartition(".")[2] for step in steps}
    if _WITHOUT_LOOPS.match(last.classes[depth]):
        is_one_operator = len(steps) == 1 and len(last.paths) == depth + 1
        return is_one_operator or (len(names) > 1 and any(step.weights for step in steps))
    returned = _RETURN.search(last.lines[depth].text) if first.lines and last.lines else None
    if not returned:
        return False
    # All may be in the `return` statement, which then must not loop, or call a function that could.
    called = _CALL_OR_LOOP.findall(returned[1])
    is_plain = len(names) > 1 and 0 < len(called) == len(names.intersection(called))
    return is_plain or first.lines[depth].number < last.lines[depth].number


def _may_be_several(steps: list[_Step]) -> bool:
    """Whether a step with weights runs again, or the last steps have all run before.

    Calls need not be alike, since the exporter drops the work that an earlier one has done.
    """
    weighted = [step for step in steps if step.weights]
    ends = [at for at, step in enumerate(steps[:-1], 1) if step == steps[-1]]
    return len(set(weighted)) < len(weighted) or (
        bool(ends) and set(steps[: ends[-1]]).issuperset(steps[ends[-1] :])
    )
