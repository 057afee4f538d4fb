"""A transformers model, or a module that holds one, as the core sees it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial, wraps
from typing import Any

import transformers

from flopcore.api.attempts import Runner
from flopcore.guard.undo import Undo
from flopcore.sources.hub.inputs.defaults import main_input, suited, with_tokens
from flopcore.sources.hub.inputs.media import with_media
from flopcore.sources.hub.quiet import quiet
from flopcore.trace.caching import cached_property
from flopcore.trace.events import Settings
from flopcore.trace.layers import Node, Weight
from flopcore.tracing.adapter import positional_names
from flopcore.tracing.inputs import Inputs
from flopcore.tracing.recorder import Recorder
from flopcore.tracing.rules import Rules
from flopcore_torch.adapter import ModuleAdapter
from flopcore_torch.hf.buffers import fill_buffers
from flopcore_torch.hf.kernels import use_plain_code
from flopcore_torch.hf.overrides import override, substitutes
from flopcore_torch.hf.packing import keep_sequences_apart
from flopcore_torch.hf.quantised import stored_sizes
from flopcore_torch.internals import identity_of
from flopcore_torch.model import wrappers

# The attribute that tells which class a config named, on a model that was built as another.
NAMED_CLASS = "_flopcore_named_class"


class TransformersAdapter(ModuleAdapter):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.versions["transformers"] = transformers.__version__
        self.settings = Settings()
        # The outermost transformers model, which may be the root.
        self.inner = next(
            node.layer
            for node in self.nodes
            if isinstance(node.layer, transformers.PreTrainedModel)
        )

    def weights(self, node: Node, skip_zeros: bool) -> Sequence[Weight]:
        weights, (sizes, _) = super().weights(node, skip_zeros), self._quantised
        if not sizes:
            return weights
        frozen = self._frozen if self.settings.kernels else ()
        return [
            it._replace(
                bytes=sizes.get(it.key, it.bytes), trainable=it.trainable and it.key not in frozen
            )
            for it in weights
        ]

    def complete_inputs(self, inputs: Inputs) -> Inputs:
        if self._passes_inputs_on():
            return self._with_media(suited(self.inner, inputs))
        return super().complete_inputs(inputs)

    def run(self, inputs: Inputs, recorder: Recorder, undo: Undo) -> None:
        self.settings = recorder.trace.settings
        if self._passes_inputs_on():
            # Again, because default inputs get the user's dtype after they are made.
            inputs = with_tokens(self.inner, inputs)
        quiet.hold(undo)
        super().run(inputs, recorder, undo)

    def prepare(self, recorder: Recorder, undo: Undo) -> None:
        super().prepare(recorder, undo)
        for note in self._quantised[1]:
            recorder.note(note)
        if self.settings.kernels:
            self._prepare_estimate(recorder, undo)
        fill_buffers(self.nodes)
        use_plain_code(self.settings.shapes_only, undo)
        if named := vars(self.inner).get(NAMED_CLASS):
            recorder.note(
                f"The config names the class {named}. What is counted is "
                f"{type(self.inner).__name__}, which transformers builds in its place."
            )

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], recorder: Recorder) -> Any:
        if self.settings.skip_masked:
            keep_sequences_apart(self.nodes, kwargs.get("attention_mask"), recorder)
        self.adjust(recorder)
        return super().call(args, kwargs, recorder)

    def adjust(self, recorder: Recorder) -> None:
        """Make the changes to the layers that must wait until the capture has started."""
        if self.settings.skip_masked:
            with recorder.paused():
                fill_buffers(self.nodes, large=True)
        override(self.nodes, self.settings)

    def _prepare_estimate(self, recorder: Recorder, undo: Undo) -> None:
        for weight in self._frozen.values():
            undo.add(weight.requires_grad_, weight.requires_grad)
            weight.requires_grad_(False)
        for note in substitutes(self.nodes, self.settings):
            recorder.note(note)

    @cached_property
    def _frozen(self) -> dict[Hashable, Any]:
        """The weights that a config says are quantised. Once loaded, they get no gradients."""
        sizes = self._quantised[0]
        weights = {identity_of(it): it for it in self.model.parameters()} if sizes else {}
        return {key: it for key, it in weights.items() if sizes.get(key, it.nbytes) < it.nbytes}

    @cached_property
    def _quantised(self) -> tuple[dict[Hashable, int], list[str]]:
        return stored_sizes(self.nodes)

    def _with_media(self, inputs: Inputs) -> Inputs:
        parts = (it for it in self.inner.modules() if isinstance(it, transformers.PreTrainedModel))
        return with_media(self.inner, parts, inputs, self._encode)

    def _encode(self, inputs: Inputs, method: str) -> Any:
        encoder = _Encoder(self.model, method)
        Runner(encoder, Rules(encoder.nodes, None, ()), "auto", Settings()).run(inputs)
        return encoder.result

    def _passes_inputs_on(self) -> bool:
        """Return whether the root is called as the transformers model is, like PEFT's wrapper."""
        outer = wrappers.unwrapped(self.model)
        if outer is self.inner:
            return True
        # Such a wrapper hands on attributes too.
        hands_on = getattr(outer, "main_input_name", None) == self.inner.main_input_name
        return hands_on and positional_names(outer.forward)[:1] in ([], [main_input(self.inner)])


class _Encoded(BaseException):
    """Ends a run early, past any handler of the model's."""


class _Encoder(TransformersAdapter):
    """Runs the model until a method such as `get_image_features` returns, and keeps the result."""

    def __init__(self, model: Any, method: str) -> None:
        super().__init__(model)
        self._method = method
        self.result: Any = None

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], recorder: Recorder) -> Any:
        # A part of the model may have such a method too, whose features are not yet the last.
        layers = [node.layer for node in self.nodes if hasattr(node.layer, self._method)]
        owners = [
            it for it in layers if type(getattr(it, "config", None)) is type(self.inner.config)
        ]
        methods = [getattr(owner, self._method) for owner in owners]

        def stop_after(method: Any, /, *args: Any, **kwargs: Any) -> None:
            for owner in owners:
                del vars(owner)[self._method]
            self.result = method(*args, **kwargs)
            raise _Encoded

        for owner, method in zip(owners, methods, strict=True):
            vars(owner)[self._method] = wraps(method)(partial(stop_after, method))
        with suppress(_Encoded):
            return super().call(args, kwargs, recorder) if owners else None
