"""Noting where a model reads the values of made-up inputs, and so may do other work for others."""

from __future__ import annotations

from collections.abc import Sequence
from types import FrameType

from flopcore.trace.tensors import FROM_MADE_UP, FROM_WEIGHTS, Tensor, is_inexact
from flopcore.tracing.recorder import Decision, Recorder
from flopcore.tracing.unseen.callers import frame_outside, module_of
from flopcore.tracing.unseen.uses import use_at

# The modules between the code that asks for a value and the operator that reads it.
_PLUMBING = "flopcore", "torch._", "torch.overrides", "paddle.base", "numpy", "contextlib"
_FRAMEWORKS = "flopcore", "torch.", "paddle."


def note_selection(recorder: Recorder, operands: Sequence[Tensor]) -> None:
    """Note an operator whose result's size or price follows from values, as `nonzero`'s does."""
    deciding = [tensor for tensor in operands if not is_inexact(tensor.dtype)] or operands
    for tensor in deciding if recorder.pricing else ():
        if tensor.storage.origin >= FROM_MADE_UP:
            recorder.decisions[Decision(recorder.site.node, tensor.storage.origin, False)] = None


def note_comparison(recorder: Recorder, tensor: Tensor, other: object, above: bool = False) -> None:
    """Note a number that made-up integers are compared with, such as a special token or a cutoff.

    With `above`, it is the next number that gets another answer.
    """
    origin = tensor.storage.origin
    is_made_up = origin >= FROM_MADE_UP and not origin & FROM_WEIGHTS
    if type(other) is int and other > 2 and is_made_up and not is_inexact(tensor.dtype):
        value = other + above
        recorder.special_values[value] = recorder.special_values.get(value, 0) | origin


def note_reading(recorder: Recorder, tensor: Tensor) -> None:
    """Note that Python reads a tensor's values, unless it only checks or logs them."""
    origin = tensor.storage.origin
    if origin < FROM_MADE_UP or not recorder.pricing:
        return
    frame = frame_outside(_PLUMBING)
    use = use_at(frame.f_code, frame.f_lasti)
    while use.returns and not use.decides and (caller := frame.f_back):
        # The framework's own function hands it to the model, and the model hands it to nobody.
        if _is_frameworks(caller) and not _is_frameworks(frame):
            break
        frame = frame_outside(_FRAMEWORKS, caller)
        use = use_at(frame.f_code, frame.f_lasti)
    if not use.checks and (use.decides or not is_inexact(tensor.dtype)):
        branch = tensor.dtype == "bool" and not tensor.shape
        recorder.decisions[Decision(recorder.site.node, origin, branch)] = None


def _is_frameworks(frame: FrameType) -> bool:
    return module_of(frame).startswith(_FRAMEWORKS)
