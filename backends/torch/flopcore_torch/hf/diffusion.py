"""A component of a diffusers pipeline, as the core sees it: with inputs to suit its config."""

from __future__ import annotations

from typing import Any

import diffusers
from torch import nn

from flopcore.guard.undo import Undo
from flopcore.sources.hub.inputs.diffusion import Component
from flopcore.sources.hub.quiet import quiet
from flopcore.trace.errors import InputError
from flopcore.tracing.inputs import Inputs
from flopcore.tracing.recorder import Recorder
from flopcore_torch.adapter import ModuleAdapter
from flopcore_torch.model.wrappers import unwrapped

_CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d


class DiffusersAdapter(ModuleAdapter):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.versions["diffusers"] = diffusers.__version__
        convolutions = (node.layer for node in self.nodes_of(_CONVOLUTIONS))
        kernel = next(((it.in_channels, *it.kernel_size) for it in convolutions), ())
        self._component = Component(unwrapped(model), kernel)
        self._guessed = False

    def complete_inputs(self, inputs: Inputs) -> Inputs:
        # With weights, a failure may be the stand-ins', which a real run would get past.
        self._guessed = not (inputs or self.has_values())
        return self._component.completed(super().complete_inputs(inputs))

    def run(self, inputs: Inputs, recorder: Recorder, undo: Undo) -> None:
        quiet.hold(undo)
        try:
            super().run(inputs, recorder, undo)
        except Exception as error:
            advice = self._component.advice(inputs, error, self._guessed)
            if advice and recorder.value_read is None:
                raise InputError(advice) from error
            raise
