"""Running the model's own `generate`, with a mark after each step and jumps over regular ones."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import Any

import torch
import transformers

from flopcore.guard.undo import Undo
from flopcore.sources.hub.inputs.defaults import prompt_for
from flopcore.sources.hub.settings import plain_token
from flopcore.trace.errors import InputError
from flopcore.trace.tensors import Tensor
from flopcore.tracing.generation import Generator, LanguageModel, Plan
from flopcore.tracing.inputs import Inputs
from flopcore.tracing.language.serving import Engine
from flopcore.tracing.recorder import Recorder
from flopcore.tracing.steps import NotASeries, Steps
from flopcore_torch.hf import cache, regularity
from flopcore_torch.hf.adapter import TransformersAdapter
from flopcore_torch.hf.internals import IS_RELEASE_4
from flopcore_torch.model import wrappers


class TransformersModel(TransformersAdapter, LanguageModel):
    def generator(self, plan: Plan, dtype: str | None) -> Generator:
        return TransformersGenerator(self.model, plan, dtype)


class TransformersGenerator(Generator, TransformersAdapter):
    def __init__(self, model: Any, plan: Plan, dtype: str | None) -> None:
        super().__init__(model)
        self.plan = plan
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

    def set_prompt(self, given: Inputs) -> None:
        inputs, shape = prompt_for(self.inner, given, self.plan.prompt)
        self.use_prompt(self._with_media(inputs), shape)

    def repeated(self, tensor: Any, times: int) -> Any:
        tensor = tensor.expand(times, *tensor.shape).flatten(0, 1)
        # Models view a batch of lists of images as one list, which takes a tensor without repeats.
        return tensor.contiguous() if tensor.dim() > 4 else tensor

    def generate(self, prompt: Inputs, recorder: Recorder, undo: Undo) -> None:
        TransformersAdapter.run(self, prompt, recorder, undo)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], recorder: Recorder) -> Any:
        self.adjust(recorder)
        model, plan = self.inner, self.plan
        config = model.config
        # An encoder-decoder's decoder starts from one token.
        start = kwargs.get("decoder_input_ids" if config.is_encoder_decoder else "input_ids")
        self.steps = Steps(
            recorder,
            1 if start is None else start.shape[1],
            plan.new_tokens,
            regularity.thresholds(config),
            Engine(self.weight_shapes),
        )
        self.steps.decode.outline.inputs = [("input_ids", (self.batch, 1), "int64")]
        may_jump = self.may_jump and regularity.is_known_code(self.nodes)
        loop = _Loop(self, recorder, may_jump)
        loop.run(kwargs)
        self.steps.finish()
        kept = cache.contents(loop.cache, self.nodes, self.settings.serving)
        self.cache_bytes = sum(prod(shape) * one.element_size() for one, shape in kept)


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

    def run(self, prompt: dict[str, Any]) -> None:
        with self._model.register_forward_hook(self._after_pass, with_kwargs=True):
            self._generate(prompt)
            while self._steps.left:
                self._jump()

    def _generate(self, inputs: dict[str, Any]) -> None:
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

    def _jump(self) -> None:
        steps, model = self._steps, self._model
        skipped = steps.skippable()
        if not (self._may_jump and skipped):
            raise RuntimeError(f"generate() stopped with {steps.left:,} tokens to go")
        steps.skip(skipped)
        cache.lengthen(self.cache, steps.length, skipped)
        steps.resume(self._cached())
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
            self._generate({**inputs, self._cache_name: self.cache})
        except Exception as error:
            failure = self._recorder.failure
            # Stepping would run out of positions or values too. Any other error may be the jump's.
            if self._recorder.value_read or (
                failure and isinstance(failure.node.layer, torch.nn.Embedding)
            ):
                raise
            raise NotASeries from error

    def _cached(self) -> list[Tensor]:
        """Return the cache's tensors, if the run is an estimate's."""
        settings = self._recorder.trace.settings
        kept = cache.contents(self.cache, self._nodes, settings.serving) if settings.kernels else ()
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
        steps.end_step(self._cached())
        self._tokens = tokens
        stop = not steps.left or (
            self._may_jump and steps.skippable() and cache.can_lengthen(self.cache, steps.length)
        )
        return torch.full((tokens.shape[0],), bool(stop), device=tokens.device)
