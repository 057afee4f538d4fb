"""Backward passes that really run.

One inside a layer is work of the forward pass, and is priced kernel by kernel. A training step's
is derived from the trace, as with `training=True`, so that the two agree.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from flopcore.tracing.gradients import leaves_reached, start_real_backward
from flopcore.tracing.recorder import Recorder
from flopcore.tracing.unseen.callers import frame_outside, is_handler, module_of
from flopcore_torch.capture.tensors import TorchTensors
from flopcore_torch.internals import FORMULAS
from flopcore_torch.schema import tensors_in

# The modules between an operator's caller and the capture.
_PLUMBING = "flopcore", "torch._", "torch.utils._"
_ENGINE = "torch.autograd", "torch.autograd.graph"


class Backward:
    """One capture's backward passes."""

    def __init__(self, recorder: Recorder, tensors: TorchTensors) -> None:
        self._recorder = recorder
        self._tensors = tensors
        # Whether a pass is running whose cost has been derived.
        self.derived = False
        # Whether a checkpointed function is being run again.
        self.recomputing = False

    def run(self, target: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Run a pass in this thread, where a GPU's would run in another."""
        with torch.autograd.set_multithreading_enabled(False):
            return target(*args, **kwargs)

    def run_in_block(self, target: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Run a pass of the user's own, and record it."""
        recorder = self._recorder
        inside = (recorder.depth or recorder.backward) and not self.recomputing
        if inside or not recorder.recording:
            return self.run(target, args, kwargs)
        outputs = self._tensors.all_in(tensors_in(args[:1]))
        wanted = kwargs.get("inputs") or (args[1:2] if target.__name__ == "grad" else None)
        leaves = {tensor.storage for tensor in self._tensors.all_in(wanted)}
        partial = wanted and not leaves.issuperset(leaves_reached(recorder.trace.events, outputs))
        if partial or kwargs.get("create_graph"):
            recorder.start_backward(())
            with recorder.backward_of(recorder.site):
                return self.run(target, args, kwargs)
        start_real_backward(recorder, outputs)
        before, self.derived = self.derived, True
        try:
            with recorder.paused():
                return self.run(target, args, kwargs)
        finally:
            self.derived = before

    def hook_work(self) -> AbstractContextManager[None]:
        """Return the context for an operator of a derived pass: one that records a hook's work."""
        # With gradients on, it is a checkpoint's forward pass again.
        if torch.is_grad_enabled() or self._recorder.recording or _called_by_engine():
            return nullcontext()
        return self._recorder.backward_of(self._recorder.site)


def _called_by_engine() -> bool:
    """Return whether autograd itself asked for the running operator, through any dispatch modes."""
    frame, direct = frame_outside(_PLUMBING), True
    while frame.f_back and module_of(frame) not in _ENGINE:
        if module_of(frame).startswith(FORMULAS) and frame.f_code.co_name == "backward":
            return True
        # What a mode's handler calls is part of the operator that the mode was shown.
        direct = is_handler(frame) or (direct and module_of(frame).startswith(_PLUMBING))
        frame = frame.f_back
    return direct
