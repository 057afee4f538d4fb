"""The runs behind an estimate.

The count has settled the model's inputs and its mode. It now runs again, kernel by kernel and with
the lifetime of each tensor, and at other batches to find the largest that fits.
"""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import cache, partial
from typing import Any

from flopcore.analysis.estimates.batches import Sample, largest_batch
from flopcore.analysis.estimates.step import Setup, Step
from flopcore.analysis.estimates.summing import estimate_of
from flopcore.api.attempts import Runner
from flopcore.output.units import readable_bytes
from flopcore.results.estimates.estimate import Estimate
from flopcore.results.estimates.hardware import Hardware
from flopcore.results.generation import Generation
from flopcore.results.report import Report
from flopcore.trace.errors import FlopcoreError
from flopcore.trace.events import CallSite, Trace
from flopcore.trace.tensors import Role
from flopcore.tracing.generation import Generator
from flopcore.tracing.inputs import Inputs

_DERIVED = (
    "The model's backward pass could not run from shapes, so it is derived from the forward one."
)
_EXTRAPOLATED = (
    "The model's memory does not grow evenly with the batch, so the largest batch is only "
    "extrapolated. Estimate at that batch to check it."
)
_FIXED = (
    "An input inside a dataclass keeps its size at other batches, so the largest batch may be far "
    "too high. Estimate other batches one by one."
)
_UNREGISTERED = (
    "The weights include {} of tensors that the model reads but has not registered. They get no "
    "optimiser state."
)
_MADE = (
    "The model makes weights as it runs, and they count as activations too. Call it once, and "
    "then estimate."
)
_SEQUENCE_FIRST = (
    "The largest batch is of the input's first size, which {} takes as the length of a sequence. "
    "Estimate other batches one by one."
)
# The most that the copies of the user's own tensors may take, at a larger batch.
_GIVEN_BYTES = 2**26
_SHARDED = "With shards, the weights that FSDP gathers for the running layer come on top."


class Reruns:
    """The runs that follow a count, while it still has the model to itself."""

    step: Step

    def __init__(self, hardware: Hardware | None, **setup: Any) -> None:
        self.setup, self.hardware = Setup(**setup), hardware
        self.max_batch: int | None = None
        self.notes = [_SHARDED] * (self.setup.shards > 1)

    def __call__(self, runner: Runner) -> None:
        autocast = self.setup.autocast if runner.adapter.runs_autocast else None
        plain = runner.settings._replace(kernels=True, autocast=autocast)
        self._runner = replace(
            runner, settings=plain._replace(autograd=plain.training or plain.autograd)
        )
        try:
            self.step = self._run(runner.inputs)
        except FlopcoreError as error:
            if not plain.training or plain.autograd:
                raise
            self._runner.settings = plain
            self.step = self._run(runner.inputs)
            self.notes.append(f"{_DERIVED} {error}")
        if size := self.step.unregistered:
            self.notes.append(_UNREGISTERED.format(readable_bytes(size)))
        if runner.adapter.makes_weights():
            self.notes.append(_MADE)
        if self.hardware and (most := self.hardware._usable):
            try:
                self.max_batch = self._largest_batch(runner.inputs, most)
            except FlopcoreError:
                self.notes.append(
                    "The model does not run at other batches, so none is the largest."
                )
        del self._runner

    def result(self, count: Report | Generation, noted: list[str]) -> Estimate:
        notes = [note for note in (*self.step.trace.notes, *self.notes) if note not in noted]
        return estimate_of(count, self.step, self.hardware, self.max_batch, notes)

    def _run(self, inputs: Inputs) -> Step:
        modules = len(sys.modules)
        adapter, trace = self._runner.adapter, self._runner.again(inputs)
        if len(sys.modules) != modules:
            # An import can leave the frames that led to it alive, and all their tensors with them.
            trace = self._runner.again(inputs)
        first, *others = adapter.steps.ran if isinstance(adapter, Generator) else [(trace, 1)]
        return Step(
            [(adapter.with_weights(first[0]), 1), *others], adapter.buffer_bytes(), self.setup
        )

    def _largest_batch(self, inputs: Inputs, most: int) -> int | None:
        step = self.step
        firsts = (shape[0] for _, shape, _ in step.trace.inputs if shape)
        batch = inputs.named_batch() or next(firsts, None)
        if batch is None:
            return None
        for site in step.trace.sites:
            if _takes_sequence_first(site, batch):
                self.notes.append(_SEQUENCE_FIRST.format(site.node.type))
                break
        if step.memory.weights + step.memory.optimizer > most:
            return 0
        adapter = self._runner.adapter
        unit = adapter.prompts if isinstance(adapter, Generator) else 1

        def run(units: int) -> Sample:
            size = units * unit
            other = self._run(inputs.with_batch(size) if inputs else Inputs(batch=size))
            kept = any(shape[:1] == (batch,) for _, shape, _ in other.trace.inputs)
            if kept and inputs and not inputs.batch_axes and _FIXED not in self.notes:
                self.notes.append(_FIXED)
            return Sample(units, other.levels)

        search = partial(largest_batch, Sample(batch // unit, step.levels), cache(run), most)
        try:
            largest, sure = search(_reach(step.trace, batch) // unit)
        except FlopcoreError:
            # A model may have room for only so many, and flopcore makes up only so many ids.
            largest, sure = search(0)
        self.notes += [] if sure else [_EXTRAPOLATED]
        return largest and largest * unit


def _reach(trace: Trace, batch: int) -> int:
    """Return the largest batch at which a run takes next to no memory."""
    if trace.ran_on_zeros or not trace.settings.shapes_only:
        return 0
    reads = (tensor for event in trace.events for tensor in event.reads)
    given = {it.storage: it.bytes for it in reads if it.storage.role is Role.INPUT}
    return _GIVEN_BYTES * batch // sum(given.values()) if any(given.values()) else sys.maxsize


def _takes_sequence_first(site: CallSite, size: int) -> bool:
    """Return whether a layer has been given that size as the length of its sequences."""
    own = getattr(site.node.layer, "__dict__", {})
    says_so = own.get("batch_first") is False or own.get("time_major") is True
    shape = next(iter(site.input_shapes), ())
    return says_so and len(shape) == 3 and shape[0] == size != shape[1]
