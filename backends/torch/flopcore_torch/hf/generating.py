"""Running the model's own `generate`, with a mark after each step and jumps over regular ones."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import torch
import transformers

from flopcore.guard.undo import Undo
from flopcore.sources.hub.inputs.defaults import default_shape, main_input, suited
from flopcore.sources.hub.settings import plain_token
from flopcore.trace.errors import InputError
from flopcore.trace.tensors import Tensor
from flopcore.tracing.constants import COMPUTED_ELEMENTS
from flopcore.tracing.generation import Generator, LanguageModel, Plan
from flopcore.tracing.inputs import Inputs, InputSpec, is_array
from flopcore.tracing.language.serving import Engine
from flopcore.tracing.recorder import Recorder
from flopcore.tracing.steps import NotASeries, Steps
from flopcore_torch.hf import cache, regularity
from flopcore_torch.hf.adapter import TransformersAdapter
from flopcore_torch.hf.internals import IS_RELEASE_4
from flopcore_torch.model import wrappers

_IDS, _DECODER_IDS = "input_ids", "decoder_input_ids"


class TransformersModel(TransformersAdapter, LanguageModel):
    def generator(self, plan: Plan, dtype: str | None) -> Generator:
        return TransformersGenerator(self.model, plan, dtype)


class TransformersGenerator(TransformersAdapter, Generator):
    def __init__(self, model: Any, plan: Plan, dtype: str | None) -> None:
        super().__init__(model)
        self.plan = plan
        self._may_jump = False
        inner, name = self.inner, type(self.inner).__name__
        if not (isinstance(inner, transformers.GenerationMixin) and inner.can_generate()):
            raise InputError(f"{name} does not generate text. Count one pass with flopcore.count.")
        outer = wrappers.unwrapped(model)
        if not hasattr(outer, "generate"):
            raise InputError(f"{type(outer).__name__} has no generate(); pass the {name} in it.")
        if dtype and inner.dtype != getattr(torch, dtype):
            raise InputError(
                f"dtype is {dtype}, but this model is in {str(inner.dtype).removeprefix('torch.')}."
                f" Convert it first: model.to(torch.{dtype})."
            )

    def entry_point(self) -> None:
        return None

    def run(self, inputs: Inputs, recorder: Recorder, undo: Undo) -> None:
        self._batch = inputs.batch or self.plan.batch
        times, left = divmod(self._batch, self._prompts)
        if left:
            raise InputError(f"A batch must be a multiple of the {self._prompts} prompts given.")
        given = self._given.kwargs
        self._prompt = Inputs((), {name: _repeated(it, times) for name, it in given.items()})
        try:
            self._generate(recorder)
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

    def _generate(self, recorder: Recorder) -> None:
        # Only a shapes run proves that the work does not depend on values.
        self._may_jump = recorder.trace.settings.shapes_only
        try:
            with Undo() as undo:
                super().run(self._prompt, recorder, undo)
        except NotASeries:
            self._may_jump = False
            recorder.cut().inputs.clear()
            with Undo() as undo:
                super().run(self._prompt, recorder, undo)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], recorder: Recorder) -> Any:
        self.adjust(recorder)
        model, plan = self.inner, self.plan
        config = model.config
        # An encoder-decoder's decoder starts from one token.
        start = kwargs.get(_DECODER_IDS if config.is_encoder_decoder else _IDS)
        self.steps = Steps(
            recorder,
            1 if start is None else start.shape[1],
            plan.new_tokens,
            regularity.thresholds(config),
            Engine(self.weight_shapes),
        )
        self.steps.decode.outline.inputs = [("input_ids", (self._batch, 1), "int64")]
        may_jump = self._may_jump and regularity.is_known_code(self.nodes)
        loop = _Loop(self, recorder, may_jump)
        with loop.listening():
            loop.generate(kwargs)
            while self.steps.left:
                loop.jump()
        self.steps.finish()
        kept = cache.contents(loop.cache, self.nodes, self.settings.serving)
        self.cache_bytes = sum(prod(shape) * one.element_size() for one, shape in kept)

    def set_prompt(self, given: Inputs) -> None:
        model, (prompt, new_tokens, batch) = self.inner, self.plan
        main = main_input(model)
        # An encoder of sound or images leaves the text to the decoder.
        text = _DECODER_IDS if model.config.is_encoder_decoder and main != _IDS else _IDS
        inputs = dict(given.kwargs)
        if not given:
            inputs = {text: InputSpec((1, prompt))}
        if text != _IDS and _IDS in inputs:
            inputs.setdefault(text, inputs.pop(_IDS))
        if text != _IDS and main not in inputs:
            shape = default_shape(model, main)
            if shape is None:
                raise InputError(f"The shape of {main} is not known; give it in a dict as prompt.")
            inputs = {main: InputSpec((_batch_of(inputs.get(text)), *shape[1:])), **inputs}
        if text not in inputs:
            if text == _IDS:
                raise InputError(f"The prompt needs input_ids; it has {', '.join(inputs)}.")
            inputs[text] = InputSpec((_batch_of(inputs[main]), 1))
        if len(shape := tuple(getattr(inputs[text], "shape", ()))) != 2:
            raise InputError(f"The prompt's {text} must be a tensor or a shape (batch, tokens).")
        self.plan, self._prompts = Plan(shape[1], new_tokens, batch * shape[0]), shape[0]
        filled = suited(model, Inputs((), inputs)).kwargs
        plain = Inputs((), {name: filled[name] for name in inputs})
        self._given = self._with_media(plain)


def _batch_of(value: Any) -> int:
    return int(next(iter(getattr(value, "shape", ())), 1))


def _repeated(value: Any, times: int) -> Any:
    """Return one of a prompt's inputs for so many such prompts."""
    if times == 1 or not (isinstance(value, list) or len(getattr(value, "shape", ()))):
        return value
    if isinstance(value, list):
        return value * times
    if isinstance(value, InputSpec):
        return replace(value, shape=(times * value.shape[0], *value.shape[1:]))
    if is_array(value):
        return np.concatenate([value] * times)
    value = value.expand(times, *value.shape).flatten(0, 1)
    # Models view a batch of lists of images as one list, which takes a tensor without repeats.
    return value.contiguous() if value.dim() > 4 else value


class _Loop:
    """One generation, as one call of `generate` or as several that hand on the cache."""

    def __init__(self, adapter: TransformersGenerator, recorder: Recorder, may_jump: bool) -> None:
        self.cache: Any = None
        self._model = model = adapter.inner
        self._outer = wrappers.unwrapped(adapter.model)
        self._steps, self._tensors = adapter.steps, adapter.tensors
        self._recorder, self._nodes = recorder, adapter.nodes
        self._shapes_only = adapter.settings.shapes_only
        self._may_jump = may_jump
        self._token = plain_token(model.config)
        self._cache_name = ""
        self._encoded: Any = None
        self._tokens: Any = None
        self._mask: Any = None
        # Without the model's own settings: no sampling, no penalties and no early end.
        model.generation_config = transformers.GenerationConfig()

    @contextmanager
    def listening(self) -> Iterator[None]:
        with self._model.register_forward_hook(self._after_pass, with_kwargs=True):
            yield

    def generate(self, inputs: dict[str, Any]) -> None:
        config = transformers.GenerationConfig(
            max_new_tokens=self._steps.left,
            do_sample=False,
            use_cache=True,
            decoder_start_token_id=self._token,
        )
        self._mask = inputs.get("attention_mask")
        generate = self._outer.generate
        built_in = regularity.packages(generate) <= {"transformers", "torch"}
        if built_in and self._outer is self._model and self._model.config.is_encoder_decoder:
            # Speech models wrap the loop in a search for languages and timestamps.
            generate = transformers.GenerationMixin.generate.__get__(self._model)
        generate(
            **inputs,
            generation_config=config,
            logits_processor=transformers.LogitsProcessorList([self._choose]),
            stopping_criteria=transformers.StoppingCriteriaList([self._end_step]),
        )

    def jump(self) -> None:
        steps, model = self._steps, self._model
        skipped = steps.skippable()
        if not (self._may_jump and skipped):
            raise RuntimeError(f"generate() stopped with {steps.left:,} tokens to go")
        steps.skip(skipped)
        cache.lengthen(self.cache, steps.length, skipped)
        if (trace := self._recorder.trace).settings.kernels:
            for tensor in self._cached():
                trace.cached.add(tensor.storage)
                if trace.settings.serving:
                    tensor.storage.bytes = tensor.bytes
        one = torch.full_like(self._tokens[:, -1:], self._token)
        if model.config.is_encoder_decoder:
            inputs = {"decoder_input_ids": one, "encoder_outputs": self._encoded}
        elif self._cache_name == "cache_params":
            # A recurrent state has no length by which to cut off the tokens that it has seen.
            inputs = {"input_ids": one}
        else:
            inputs = {"input_ids": one.expand(-1, steps.length + 1)}
        if IS_RELEASE_4 and (model.config.is_encoder_decoder or self._cache_name == "cache_params"):
            inputs["cache_position"] = torch.tensor([steps.length], device=one.device)
        if (mask := self._mask) is not None and self._cache_name != "cache_params":
            # The prompt's padding stays. An encoder's mask does not grow.
            more = 0 if model.config.is_encoder_decoder else steps.length + 1 - mask.shape[1]
            inputs["attention_mask"] = torch.cat([mask, mask.new_ones(mask.shape[0], more)], 1)
        try:
            self.generate({**inputs, self._cache_name: self.cache})
        except Exception as error:
            failure = self._recorder.failure
            # Stepping would run out of positions or values too. Any other error may be the jump's.
            if self._recorder.value_read or (
                failure and isinstance(failure.node.layer, torch.nn.Embedding)
            ):
                raise
            raise NotASeries from error

    def _cached(self) -> list[Tensor]:
        kept = cache.contents(self.cache, self._nodes, self._recorder.trace.settings.serving)
        return [it._replace(shape=shape) for one, shape in kept for it in self._tensors.all_in(one)]

    def _after_pass(self, _model: Any, _args: Any, kwargs: dict[str, Any], output: Any) -> None:
        if not self._steps.left:
            return
        self._encoded = kwargs.get("encoder_outputs")
        # Some models fill the cache that they are given, and do not return it.
        for values in output if isinstance(output, Mapping) else {}, kwargs:
            for name in cache.CACHE_NAMES:
                if name in values and values[name] is not None:
                    self._cache_name, self.cache = name, values[name]
                    return

    def _choose(self, _tokens: Any, scores: Any) -> Any:
        """Without values, every step picks a plain token, which models can look at."""
        if not self._shapes_only:
            return scores
        with self._recorder.paused():
            picked = torch.arange(scores.shape[-1], device=scores.device) == self._token
            return picked.to(scores.dtype).expand(scores.shape)

    def _end_step(self, tokens: Any, *_: Any, **__: Any) -> Any:
        steps = self._steps
        kernels = self._recorder.trace.settings.kernels
        steps.end_step(self._cached() if kernels else ())
        self._tokens = tokens
        stop = not steps.left or (
            self._may_jump and steps.skippable() and cache.can_lengthen(self.cache, steps.length)
        )
        return torch.full((tokens.shape[0],), bool(stop), device=tokens.device)
