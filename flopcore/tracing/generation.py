"""A model that generates text: what its adapter gives the core, and what a run of it does."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple

from flopcore.guard.undo import Undo
from flopcore.trace.errors import InputError
from flopcore.trace.tensors import Shape
from flopcore.tracing.adapter import ModelAdapter
from flopcore.tracing.constants import COMPUTED_ELEMENTS
from flopcore.tracing.inputs import Inputs, InputSpec, is_array, shape_of
from flopcore.tracing.recorder import Recorder
from flopcore.tracing.steps import NotASeries, Steps


class Plan(NamedTuple):
    prompt: int
    new_tokens: int
    batch: int


class Generator(ModelAdapter):
    """An adapter whose `run` is a whole greedy generation."""

    plan: Plan
    # How many prompts were given. Every batch is a multiple of that.
    prompts: int
    # The batch of the run that is going on, and whether that run may skip steps.
    batch: int
    may_jump: bool
    # A run leaves these behind.
    steps: Steps
    cache_bytes: int

    @abstractmethod
    def set_prompt(self, given: Inputs) -> None:
        """Complete the inputs given, or make some of the plan's length, for `use_prompt`."""

    @abstractmethod
    def repeated(self, tensor: Any, times: int) -> Any:
        """Return a tensor so many times over, along its first dimension."""

    @abstractmethod
    def generate(self, prompt: Inputs, recorder: Recorder, undo: Undo) -> None:
        """Generate once. Raises `NotASeries` if it has skipped steps that it should have run."""

    def use_prompt(self, inputs: Inputs, text: Shape) -> None:
        """Generate from the plan's batch of these inputs, whose text has this shape."""
        self._given, (self.prompts, tokens) = inputs, text
        self.plan = Plan(tokens, self.plan.new_tokens, self.plan.batch * self.prompts)

    def entry_point(self) -> None:
        return None

    def run(self, inputs: Inputs, recorder: Recorder, undo: Undo) -> None:
        self.batch = inputs.batch or self.plan.batch
        times, left = divmod(self.batch, self.prompts)
        if left:
            raise InputError(f"A batch must be a multiple of the {self.prompts} prompts given.")
        given = self._given.kwargs
        prompt = Inputs((), {name: self._batched(it, times) for name, it in given.items()})
        try:
            self._jumping_if_regular(prompt, recorder)
        except Exception:
            tokens = self.plan.prompt + self.plan.new_tokens
            if recorder.value_read is None or tokens <= COMPUTED_ELEMENTS:
                raise
            # It was a mask or the positions that had no values, and weights would be no cure.
            recorder.value_read = None
            raise InputError(
                f"prompt + new_tokens is {tokens:,}. generate() reads each sequence's mask and "
                f"positions, which a count from shapes has for {COMPUTED_ELEMENTS:,} tokens."
            ) from None

    def _jumping_if_regular(self, prompt: Inputs, recorder: Recorder) -> None:
        # Only a shapes run proves that the work does not depend on values.
        self.may_jump = recorder.trace.settings.shapes_only
        try:
            with Undo() as undo:
                self.generate(prompt, recorder, undo)
        except NotASeries:
            self.may_jump = False
            recorder.cut().inputs.clear()
            with Undo() as undo:
                self.generate(prompt, recorder, undo)

    def _batched(self, value: Any, times: int) -> Any:
        """Return one of a prompt's inputs for so many such prompts."""
        import numpy as np

        if times == 1 or not (isinstance(value, list) or shape_of(value)):
            return value
        if isinstance(value, list):
            return value * times
        if isinstance(value, InputSpec):
            return replace(value, shape=(times * value.shape[0], *value.shape[1:]))
        return np.concatenate([value] * times) if is_array(value) else self.repeated(value, times)


class LanguageModel(ModelAdapter):
    @abstractmethod
    def generator(self, plan: Plan, dtype: str | None) -> Generator:
        """Raises InputError if the model does not generate, or is not in that precision."""
