"""Getting one good run out of a model: from shapes or for real, with floats or with ids."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from flopcore._errors import InputError, ModelError, ShapeError, StandInEscaped
from flopcore._inputs import Inputs
from flopcore._recorder import OTHER_THREAD, Incident, Recorder
from flopcore._rules import Rules
from flopcore._snapshot import kept_random_state
from flopcore._subject import Settings, Subject
from flopcore._threads import recording


class WeightsNeeded(ModelError):
    """The model has no weights, and cannot be counted without them."""


class Attempt(NamedTuple):
    inputs: Inputs
    recorder: Recorder
    settings: Settings
    # What stopped it, or made its result worthless.
    incident: Incident | None

    @property
    def read_values(self) -> bool:
        return self.recorder.value_read is not None

    def beats(self, other: Attempt) -> bool:
        return self.incident is None or self.recorder.steps > other.recorder.steps


@dataclass
class Runner:
    subject: Subject
    rules: Rules
    mode: str
    settings: Settings

    def run(self, inputs: Inputs) -> Attempt:
        """A run that went through, or else the error that tells the user most."""
        if self.mode == "real" and not self.subject.has_values():
            raise WeightsNeeded(
                'The model has no weights, so it cannot run with mode="real". '
                'Use mode="auto", or build it with weights.'
            )
        attempt = self._with_fallback(inputs)
        while attempt.incident and (better := self._with_more_indices(attempt)):
            attempt = better
        if attempt.incident:
            raise self._error(attempt, attempt.incident) from attempt.incident.error
        return attempt

    def _once(self, inputs: Inputs, shapes_only: bool) -> Attempt:
        recorder = Recorder(self.subject.nodes[0], self.rules)
        settings = self.settings._replace(shapes_only=shapes_only)
        incident = None
        try:
            with kept_random_state, recording(recorder, hidden=True):
                self.subject.run(inputs, recorder, settings)
        except Exception as error:
            if isinstance(error, InputError) and recorder.value_read is None:
                raise
            known = recorder.failure
            incident = known if known and known.error is error else recorder.incident(error)
        if recorder.rule_error and recorder.value_read is None:
            raise recorder.rule_error
        return Attempt(inputs, recorder, settings, recorder.value_read or incident)

    def _with_fallback(self, inputs: Inputs) -> Attempt:
        attempt = self._once(inputs, shapes_only=self.mode != "real")
        if attempt.incident is None or self.mode != "auto":
            return attempt
        # Only a shape rule's refusal is sure to happen for real too. Any other error may be the
        # model stumbling over a stand-in.
        if isinstance(attempt.incident.error, ShapeError) or not self.subject.has_values():
            return attempt
        real = self._once(inputs, shapes_only=False)
        if isinstance(attempt.incident.error, StandInEscaped):
            # It was used where the capture does not reach, so the real run missed that work too.
            real.recorder.unknown(OTHER_THREAD, attempt.incident.node)
        return real

    def _with_more_indices(self, failed: Attempt) -> Attempt | None:
        """The run with one more made-up input as integers, or all, if that gets further."""
        assert failed.incident is not None
        integer = {
            key: replace(blank, dtype="int64")
            for key, blank in failed.inputs.blanks().items()
            if blank.dtype is None
        }
        if not integer or not self.subject.may_want_indices(failed.incident.error):
            return None
        choices = [{key: blank} for key, blank in integer.items()]
        for choice in choices + [integer] * (len(integer) > 1):
            attempt = self._with_fallback(failed.inputs.changing(choice))
            if attempt.beats(failed):
                return attempt
        return None

    def _error(self, attempt: Attempt, incident: Incident) -> ModelError:
        node = incident.node
        layer = f"Layer '{node.name}' ({node.type})" if node.name else f"The model ({node.type})"
        shapes = incident.input_shapes
        if not shapes and node.parent is None:
            shapes = tuple(shape for _, shape, _ in attempt.recorder.inputs)
        if shapes:
            layer += f", given input {' and '.join(map(str, shapes))},"
        if not attempt.read_values:
            cause = str(incident.error).strip() or "no message"
            if not isinstance(incident.error, ShapeError):
                cause = f"{type(incident.error).__name__}: {cause}"
            return ModelError(f"{layer} failed: {cause.rstrip('.')}.{self._batch_hint(attempt)}")
        reads = f"{layer} reads tensor values ({incident.error})"
        if self.subject.has_values():
            return ModelError(f'{reads}, which mode="shapes" does not have. Use mode="auto".')
        return WeightsNeeded(
            f"{reads}, so it needs weights to be counted, and this model has none."
        )

    def _batch_hint(self, failed: Attempt) -> str:
        """Offered only if a batch dimension really gets the model further."""
        batched = {
            key: replace(blank, shape=(1, *blank.shape))
            for key, blank in failed.inputs.blanks().items()
        }
        if not batched:
            return ""
        try:
            attempt = self._once(failed.inputs.changing(batched), shapes_only=True)
        except InputError:
            return ""
        if attempt.incident and not (attempt.read_values and attempt.beats(failed)):
            return ""
        shapes = ", ".join(str(blank.shape) for blank in batched.values())
        return f" Is the batch dimension missing? Try {shapes}."
