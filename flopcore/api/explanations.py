"""The error that a user gets when no run goes through: where it failed, and what to try."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from math import prod
from typing import Any

from flopcore.api import probes
from flopcore.api.failures import Attempt, lacks_memory, message_of
from flopcore.trace.errors import FlopcoreError, InputError, ModelError, ShapeError
from flopcore.tracing.adapter import SHARDED, ModelAdapter
from flopcore.tracing.constants import COMPUTED_ELEMENTS
from flopcore.tracing.recorder import Incident

_NEEDS_INPUT = (
    "The model needs an input: pass its shape, batch included, such as (1, 3, 224, 224), or the "
    "exact arguments as args= and kwargs=."
)


class WeightsNeeded(ModelError):
    """The model has no weights, and cannot be counted without them."""


def error_of(
    attempt: Attempt, incident: Incident, adapter: ModelAdapter, mode: str,
    batch_hint: Callable[[], str],
) -> FlopcoreError:  # fmt: skip
    """Return the error for a failed run. `batch_hint` runs the model again, so it is asked last."""
    if attempt.read_values:
        return _lacking_values(attempt, incident, adapter, mode)
    cause = message_of(incident.error) or "no message"
    if not isinstance(incident.error, ShapeError):
        cause = f"{type(incident.error).__name__}: {cause}"
    if not attempt.inputs and _takes_arguments(adapter.entry_point()):
        return InputError(f"{_NEEDS_INPUT} Without one it failed: {cause.rstrip('.')}.")
    hint = _memory_hint(attempt, incident, mode) or _values_hint(attempt) or batch_hint()
    if not hint and adapter.why_no_values() == SHARDED:
        hint = (
            " Sharded weights are counted whole. If the model's code expects one rank's "
            "share, as of its heads, count it before it is sharded."
        )
    if not hint and attempt.inputs.specs() and attempt.blames_floats:
        hint = " If an input has the wrong type, pass dtype=, with one for each input."
    return ModelError(f"{_layer_of(attempt, incident)} failed: {cause.rstrip('.')}.{hint}")


def reading_of(attempt: Attempt, incident: Incident) -> str:
    """Return the start of a sentence that says which layer asked a stand-in for values."""
    return f"{_layer_of(attempt, incident)} reads tensor values ({incident.error})"


def require_no_arguments(function: Callable[..., Any] | None) -> None:
    """Raise the error for a missing input, unless the model can be called without any."""
    try:
        if function is not None:
            inspect.signature(function).bind()
            return
    except (TypeError, ValueError):
        pass
    raise InputError(_NEEDS_INPUT)


def _lacking_values(
    attempt: Attempt, incident: Incident, adapter: ModelAdapter, mode: str
) -> ModelError:
    reads = reading_of(attempt, incident)
    specs = attempt.inputs.specs().values()
    if any(spec.discrete and prod(spec.shape) > COMPUTED_ELEMENTS for spec in specs):
        return ModelError(
            f"{reads}, and in a count from shapes, ids and masks of more than "
            f"{COMPUTED_ELEMENTS:,} elements may have none. Count a smaller batch and multiply."
        )
    if reason := adapter.why_no_values():
        return ModelError(f"{reads}, so it needs a real run, but {reason}")
    if adapter.has_values() and mode == "auto":
        return ModelError(
            f"{reads}, so it needs a real run, which would not fit in this machine's memory. "
            "Count a smaller batch."
        )
    if adapter.has_values():
        return ModelError(f'{reads}, which mode="shapes" does not have. Use mode="auto".')
    return WeightsNeeded(f"{reads}, so it needs weights to be counted, and this model has none.")


def _layer_of(attempt: Attempt, incident: Incident) -> str:
    node = incident.node
    layer = f"Layer '{node.name}' ({node.type})" if node.name else f"The model ({node.type})"
    shapes = incident.input_shapes
    if not shapes and node.parent is None:
        shapes = tuple(shape for _, shape, _ in attempt.recorder.trace.inputs)
    return f"{layer}, given input {' and '.join(map(str, shapes))}," if shapes else layer


def _values_hint(failed: Attempt) -> str:
    made_up = " and ".join(probes.inputs_read(failed.recorder, failed.inputs))
    return made_up and f" It takes sizes from the values of {made_up}: pass a real one."


def _memory_hint(failed: Attempt, incident: Incident, mode: str) -> str:
    if failed.shapes_only or not lacks_memory(incident.error):
        return ""
    if mode == "real":
        return ' With mode="auto", most models are counted in little memory at any size.'
    return ' It needs a real run, as mode="shapes" will explain. Count a smaller batch.'


def _takes_arguments(function: Callable[..., Any] | None) -> bool:
    return function is not None and bool(inspect.signature(function).parameters)
