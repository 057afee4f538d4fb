"""Running a model until a run goes through.

It runs from shapes first. If it needs values, it runs again for real; if it needs integers, again
with token ids.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations, islice, product
from operator import itemgetter

from flopcore.api import probes
from flopcore.api.explanations import WeightsNeeded, error_of, reading_of
from flopcore.api.failures import (
    Attempt,
    is_same_error,
    lacks_memory,
    largest_event,
    may_blame_stand_ins,
    physical_memory,
    reached_for_memory,
    wants_gpu,
)
from flopcore.guard.arrays import refused_write
from flopcore.guard.process import kept_random_state
from flopcore.guard.undo import Undo
from flopcore.trace.errors import (
    FlopcoreError,
    InputError,
    ModelError,
    ShapeError,
    StandInEscaped,
    UnsupportedFramework,
)
from flopcore.trace.events import OTHER_THREAD, OUTSIDE_WORK, Settings, Trace
from flopcore.trace.tensors import FROM_MADE_UP
from flopcore.tracing.adapter import ModelAdapter
from flopcore.tracing.inputs import Inputs, InputSpec, KeptArray, Key
from flopcore.tracing.language.masked_work import skip_masked_pairs
from flopcore.tracing.language.routing import BALANCED, Routing, may_route
from flopcore.tracing.recorder import Incident, Recorder
from flopcore.tracing.rules import Rules

_MOST_TRIES = 100
# A real run whose largest step takes no more than this is no burden.
_SMALL_BYTES = 2**23


@dataclass
class Runner:
    adapter: ModelAdapter
    rules: Rules
    mode: str
    settings: Settings
    # Changes that suit only shapes runs, and that are taken back before a real one.
    until_real: Undo = field(default_factory=Undo)
    # Those with which the model has run, once it has.
    inputs: Inputs = field(default_factory=Inputs)

    def run(self, inputs: Inputs) -> Recorder:
        """Return the recorder of a run that went through, or raise the most telling error."""
        if self.mode == "real" and not self.adapter.has_values():
            if reason := self.adapter.why_no_values():
                raise ModelError(f'The model cannot run with mode="real": {reason}')
            raise WeightsNeeded(
                'The model has no weights, so it cannot run with mode="real". '
                'Use mode="auto", or build it with weights.'
            )
        attempt = self._with_fallback(inputs.avoiding_padding(self.adapter.lookup_tables()))
        if attempt.incident:
            attempt = self._with_indices(attempt)
        if attempt.incident or _did_outside_work(attempt):
            attempt = self._with_arrays(attempt)
        else:
            attempt = self._with_metadata(attempt)
        if attempt.incident:
            raise self._error(attempt, attempt.incident) from attempt.incident.error
        self.inputs, self.mode = attempt.inputs, self.mode if attempt.shapes_only else "real"
        # Before any further run, which may make other weights or meet other layers.
        attempt.recorder.trace = self.adapter.with_weights(attempt.recorder.trace)
        if attempt.recorder.doubts or attempt.recorder.decisions:
            self._look_closer(attempt)
        return attempt.recorder

    def again(self, inputs: Inputs) -> Trace:
        """Return the trace of another run, in the mode that has gone through."""
        attempt = self._once(inputs, shapes_only=self.mode != "real")
        if read := attempt.recorder.value_read:
            raise ModelError(f"{reading_of(attempt, read)}.")
        if attempt.incident:
            raise self._error(attempt, attempt.incident) from attempt.incident.error
        return attempt.recorder.trace

    def _look_closer(self, attempt: Attempt) -> None:
        """Settle, by runs with other values, what one run has left in doubt."""
        recorder = attempt.recorder

        def run(inputs: Inputs, from_shapes: bool, scramble: bool = False) -> Recorder | None:
            other = replace(self, settings=self.settings._replace(scramble=scramble))
            with suppress(InputError):
                result = other._once(inputs, from_shapes or attempt.shapes_only)
                return None if result.incident and not result.read_values else result.recorder
            return None

        if recorder.doubts:
            probes.clear_constants(recorder, run(attempt.inputs, False, scramble=True))
        probes.judge(recorder, attempt.inputs, run)

    def _once(self, inputs: Inputs, shapes_only: bool) -> Attempt:
        if not shapes_only:
            self.until_real.run()
        settings = self.settings._replace(shapes_only=shapes_only)
        rules = self.rules.copy()
        recorder = Recorder(self.adapter.new_trace(rules, settings), rules)
        routing = Routing(recorder, self.adapter.weight_shapes)
        recorder.route = routing.choose if settings.balanced else None
        incident = None
        try:
            with Undo() as undo:
                kept_random_state.hold(undo)
                recorder.start(undo)
                self.adapter.run(inputs, recorder, undo)
        except Exception as error:
            ours = isinstance(error, InputError) and recorder.value_read is None
            if ours or isinstance(error, UnsupportedFramework):
                raise
            known = recorder.failure
            incident = known if known and known.error is error else recorder.incident(error)
        recorder.route = None
        if routing.routed and not (incident or routing.led_to_experts()):
            recorder.values_needed("a ranking that is no router's")
        if settings.skip_masked:
            skip_masked_pairs(recorder.trace)
        if recorder.rule_error and recorder.value_read is None:
            raise recorder.rule_error
        wanted = self.settings._replace(
            autograd=settings.autograd or recorder.needs_autograd,
            copy_arrays=settings.copy_arrays or bool(incident and refused_write(incident.error)),
            pretend_gpu=settings.pretend_gpu
            or bool(incident and wants_gpu(incident.error) and self.adapter.lacks_gpu()),
        )
        if wanted != self.settings:
            self.settings = wanted
            return self._once(inputs, shapes_only)
        return Attempt(inputs, recorder, recorder.value_read or incident)

    def _with_fallback(self, inputs: Inputs) -> Attempt:
        attempt = self._once(inputs, shapes_only=self.mode != "real")
        if attempt.read_values and not (self.settings.balanced or self.adapter.has_values()):
            return self._with_balanced_routing(attempt)
        if attempt.incident is None or self.mode != "auto" or not self.adapter.has_values():
            return attempt
        error = attempt.incident.error
        size = largest_event(attempt.recorder.trace)
        if not (attempt.read_values or isinstance(error, StandInEscaped)) and (
            not may_blame_stand_ins(error) or (size > _SMALL_BYTES and self._fails_small(attempt))
        ):
            return attempt
        if size > physical_memory():
            return attempt
        real = self._once(inputs, shapes_only=False)
        if isinstance(error, StandInEscaped) and error.thread != threading.get_ident():
            # The capture does not reach that thread, so the real run missed that work too.
            real.recorder.add_unseen(OTHER_THREAD, attempt.incident.node)
        if reached_for_memory(error) and not _did_outside_work(real):
            real.recorder.add_unseen(OUTSIDE_WORK, attempt.incident.node)
        return real

    def _with_balanced_routing(self, failed: Attempt) -> Attempt:
        """Return a run in which routers spread the tokens evenly, if that gets further."""
        if not any(map(may_route, failed.recorder.trace.events)):
            return failed
        balanced = replace(self, settings=self.settings._replace(balanced=True, linked=True))
        attempt = balanced._once(failed.inputs, shapes_only=True)
        # An error outside every layer is that the ranking was no router's.
        ended = attempt.read_values and not attempt.recorder.failure
        if BALANCED not in attempt.recorder.trace.notes or ended or not attempt.beats(failed):
            return failed
        self.settings = balanced.settings
        return attempt

    def _fails_small(self, failed: Attempt) -> bool:
        """Return whether a real run of a small batch shows that an error is the model's own."""
        inputs = failed.inputs.with_small_batch()
        small = self._once(inputs, shapes_only=False) if inputs else failed
        if small is failed or not (small.incident and failed.incident):
            return False
        places = {
            (one.incident and one.incident.node, one.recorder.steps) for one in (small, failed)
        }
        return len(places) == 1 and is_same_error(failed.incident.error, small.incident.error)

    def _with_indices(self, failed: Attempt) -> Attempt:
        """Return the run that gets furthest when some made-up inputs are ids or masks instead."""
        best = failed
        for choice in islice(_retyped(self._undecided(failed)), _MOST_TRIES):
            attempt = self._with_fallback(failed.inputs.changing(choice))
            if attempt.incident is None:
                return attempt
            # On a tie, an error that is not about indices is the more telling.
            tied = attempt.recorder.steps == best.recorder.steps
            less_about_floats = best.blames_floats and not attempt.blames_floats
            names_input = best.read_values and probes.inputs_read(attempt.recorder, attempt.inputs)
            if attempt.beats(best) or (tied and (less_about_floats or names_input)):
                best = attempt
        return best

    def _with_arrays(self, attempt: Attempt) -> Attempt:
        """Return the best run in which some NumPy arrays stay arrays, as metadata must."""
        best, arrays = attempt, attempt.inputs.arrays()
        if attempt.incident is None:
            # Its work in NumPy is none if it is on metadata, which comes inside a batch.
            arrays = {key: array for key, array in arrays.items() if isinstance(key, tuple)}
        elif lacks_memory(error := attempt.incident.error) or isinstance(error, ShapeError):
            return attempt
        sizes = (len(arrays), *range(1, len(arrays))) if arrays else ()
        choices = (keys for size in sizes for keys in combinations(arrays, size))
        for keys in islice(choices, _MOST_TRIES):
            kept = {key: KeptArray(arrays[key]) for key in keys}
            other = self._with_fallback(attempt.inputs.changing(kept))
            if other.incident is None and (attempt.incident or not _did_outside_work(other)):
                return other
            if best.incident and other.beats(best):
                best = other
        return best

    def _with_metadata(self, attempt: Attempt) -> Attempt:
        """Return a run in which a batch's arrays stay arrays, if as tensors they led to less."""
        arrays = attempt.inputs.arrays().items()
        if not (kept := {key: KeptArray(it) for key, it in arrays if isinstance(key, tuple)}):
            return attempt
        other = self._once(attempt.inputs.changing(kept), attempt.shapes_only)
        mine, others = (probes.work_of(it.recorder.trace)[0] for it in (attempt, other))
        return other if others > mine and not other.incident else attempt

    def _undecided(self, failed: Attempt) -> dict[Key, InputSpec]:
        """Return the inputs whose default dtype may be why the run failed."""
        error = failed.incident and failed.incident.error
        if error is None or lacks_memory(error):
            return {}
        specs = {key: spec for key, spec in failed.inputs.specs().items() if spec.dtype is None}
        if failed.read_values and not self.adapter.has_values():
            # Integers have values without a real run, and the sizes of another input are some.
            several = len(failed.inputs.leaves()) > 1
            sizes = {key: spec for key, spec in specs.items() if several and spec.may_hold_sizes}
            specs = sizes if sizes or not self.adapter.may_want_indices(error) else specs
        elif not self.adapter.may_want_indices(error):
            # Lengths that were made up as floats are all 0 once they are rounded down.
            read = [it.origin for it in failed.recorder.decisions if not it.branch]
            return {
                key: spec
                for at, (key, spec) in enumerate(failed.inputs.specs().items())
                if key in specs and len(spec.shape) < 2
                if any(origin & FROM_MADE_UP << at for origin in read)
            }
        return specs

    def _error(self, attempt: Attempt, incident: Incident) -> FlopcoreError:
        batch_hint = partial(self._batch_hint, attempt)
        return error_of(attempt, incident, self.adapter, self.mode, batch_hint)

    def _batch_hint(self, failed: Attempt) -> str:
        """Suggest a batch dimension, if one really gets the model further."""
        batched = {
            key: replace(spec, shape=(1, *spec.shape))
            for key, spec in failed.inputs.specs().items()
        }
        if not batched:
            return ""
        try:
            # Shapes must fail without it, or their passing with it shows nothing.
            if not failed.shapes_only:
                failed = self._once(failed.inputs, shapes_only=True)
            if failed.incident is None or failed.read_values:
                return ""
            attempt = self._once(failed.inputs.changing(batched), shapes_only=True)
        except InputError:
            return ""
        if attempt.incident and not (attempt.read_values and attempt.beats(failed)):
            return ""
        shapes = ", ".join(str(spec.shape) for spec in batched.values())
        return f" Is the batch dimension missing? Try {shapes}."


def _did_outside_work(attempt: Attempt) -> bool:
    return OUTSIDE_WORK in map(itemgetter(0), attempt.recorder.trace.events)


def _retyped(specs: dict[Key, InputSpec]) -> Iterator[dict[Key, InputSpec]]:
    """Yield each way to make some of the specs integer or boolean, the fewest changes first."""
    for count in range(1, len(specs) + 1):
        for dtypes in sorted(product(("int64", "bool"), repeat=count), key=lambda it: "bool" in it):
            for keys in combinations(specs, count):
                pairs = zip(keys, dtypes, strict=True)
                yield {key: replace(specs[key], dtype=dtype) for key, dtype in pairs}
