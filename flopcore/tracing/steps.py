"""Adding up the steps of a generation, and deciding which of them need not be run.

Between two lengths at which a model changes its ways, each decode step runs the same operations,
and their sizes grow by the same amount with each token. Such a stretch is an arithmetic series: its
sum is half its length times the step before it plus the step after it. So a total is made only of
steps that did run, each taken a whole number of times.
"""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from flopcore.formulas.operation import Repeated
from flopcore.trace.events import CACHE, CallSite, Event, Trace
from flopcore.trace.layers import Node
from flopcore.trace.operation import Operation
from flopcore.trace.tensors import Tensor
from flopcore.tracing.language.serving import Engine
from flopcore.tracing.recorder import Recorder

# A shorter stretch is not worth a jump.
_SHORTEST_JUMP = 8


class NotASeries(Exception):
    """The step after a jump is not where the two before it pointed, so the jump was wrong."""


class Phase:
    """The sum of some steps."""

    def __init__(self, like: Trace) -> None:
        root = CallSite(like.nodes[0], None)
        self.outline = dataclasses.replace(like, sites=[root], events=[], inputs=list(like.inputs))
        self._sites: dict[tuple[CallSite, Node], CallSite] = {}
        # How often each operation ran at each site, and the first event in which it did.
        self._times: Counter[tuple[CallSite, Operation]] = Counter()
        self._first: dict[tuple[CallSite, Operation], Event] = {}
        self._unpriced: dict[tuple[str, Any], Event] = {}

    def add(self, step: Trace, times: int = 1) -> None:
        twins = {step.sites[0]: self.outline.sites[0]}
        for site in step.sites[1:]:
            assert site.caller is not None
            twins[site] = self._twin(site, twins[site.caller])
            twins[site].calls += site.calls * times
        for event in step.events:
            if event.operations is None:
                self._unpriced.setdefault((event.name, event.site.node), event)
            for offset, operation in enumerate(event.operations or ()):
                key = twins[event.site], operation
                self._times[key] += times
                if key not in self._first:
                    self._first[key] = Event(event.name, key[0], (), (), (), event.step + offset)

    def trace(self) -> Trace:
        """Return a trace with one event for each distinct operation of each site."""
        events = [
            self._first[key]._replace(operations=[Repeated(key[1], times) if times > 1 else key[1]])
            for key, times in self._times.items()
        ]
        return dataclasses.replace(self.outline, events=[*events, *self._unpriced.values()])

    def _twin(self, site: CallSite, caller: CallSite) -> CallSite:
        twin = self._sites.get((caller, site.node))
        if twin is None:
            twin = CallSite(site.node, caller, site.input_shapes, site.step)
            twin.output_shapes = site.output_shapes
            self._sites[caller, site.node] = twin
            self.outline.sites.append(twin)
        return twin


class Steps:
    """Splits what a recorder sees into the prefill and the decode steps.

    A step's length is the number of tokens that the decoder has been given by its end.
    `thresholds` are the lengths at which, or just after which, the model may change its ways.
    """

    def __init__(
        self, recorder: Recorder, prompt: int, new_tokens: int, thresholds: Collection[int],
        engine: Engine,
    ) -> None:  # fmt: skip
        self.prefill, self.decode = Phase(recorder.trace), Phase(recorder.trace)
        self.length = prompt - 1
        self._recorder = recorder
        self._first, self._last = prompt, prompt + new_tokens - 1
        self._thresholds = thresholds
        self._engine = engine
        self._recent: list[Trace] = []
        self._jumped = 0
        # With `Settings.kernels`, the steps that ran, each with how many it stands for.
        self.ran: list[tuple[Trace, int]] = []
        self._recorder.cut()

    @property
    def left(self) -> int:
        return self._last - self.length

    def end_step(self, cache: Sequence[Tensor] = ()) -> None:
        """Call this between steps, when no layer is running. Only an estimate needs the cache."""
        if self._recorder.trace.settings.kernels:
            self._recorder.link(CACHE, cache, ())
            self._recorder.trace.cached.update(tensor.storage for tensor in cache)
            self.ran.append((self._recorder.trace, 1))
        step = self._recorder.cut()
        self.length += 1
        self._engine.serve(step, decoding=self.length > self._first)
        if self.length == self._first:
            self.prefill.add(step)
            return
        self.decode.add(step)
        if self._jumped:
            before, start = self._recent
            if not _in_line(before, start, step, self._jumped + 1):
                raise NotASeries
            self.decode.add(start, self._jumped // 2)
            self.decode.add(step, self._jumped // 2)
            self.ran[-2:] = [(it, times + self._jumped // 2) for it, times in self.ran[-2:]]
            self._recent, self._jumped = [], 0
        self._recent = [*self._recent[-1:], step]

    def finish(self) -> None:
        """What a `generate` of the user's does after its last step belongs to that step."""
        (self.prefill if self._first == self._last else self.decode).add(self._recorder.cut())

    def skippable(self) -> int:
        """How many of the next steps need not run. It is even, so that half of it is whole."""
        # An estimate ends with a second step, which still holds the logits of the first.
        last = self._last - self._recorder.trace.settings.kernels
        # The last two steps give the slope, so both must lie beyond any change.
        landing = min([last, *(at - 1 for at in self._thresholds if at + 3 > self.length)])
        steps = (landing - self.length - 1) // 2 * 2
        return steps if len(self._recent) == 2 and steps >= _SHORTEST_JUMP else 0

    def skip(self, steps: int) -> None:
        self.length += steps
        self._jumped = steps

    def resume(self, cache: Sequence[Tensor]) -> None:
        """Note the cache that was made in place of the skipped steps, as an estimate needs."""
        trace = self._recorder.trace
        for tensor in cache:
            trace.cached.add(tensor.storage)
            if trace.settings.serving:
                tensor.storage.bytes = tensor.bytes


def _in_line(first: Trace, second: Trace, far: Trace, distance: int) -> bool:
    """Return whether `far`, that many steps after `second`, continues the line from `first`."""
    works = [_work(step) for step in (first, second, far)]
    outlines = [
        [
            (site.node, site.caller and site.caller.node, site.calls, *map(type, operations))
            for site, operations in work
        ]
        for work in works
    ]
    if not outlines[0] == outlines[1] == outlines[2]:
        return False
    return all(
        a == b == c or _extends(_sizes(a), _sizes(b), _sizes(c), distance)
        for sites in zip(*works, strict=True)
        for a, b, c in zip(*(operations for _, operations in sites), strict=True)
    )


def _work(step: Trace) -> list[tuple[CallSite, list[Operation]]]:
    work: dict[CallSite, list[Operation]] = defaultdict(list)
    for event in step.events:
        work[event.site] += event.operations or ()
    return [(site, work[site]) for site in step.sites]


def _sizes(operation: Any) -> list[Any]:
    fields = [getattr(operation, field.name) for field in dataclasses.fields(operation)]
    return [*fields, operation.cost.macs, operation.cost.flops]


def _extends(first: list[Any], second: list[Any], far: list[Any], distance: int) -> bool:
    return all(
        c == b + (b - a) * distance if type(a) is type(b) is type(c) is int else a == b == c
        for a, b, c in zip(first, second, far, strict=True)
    )
