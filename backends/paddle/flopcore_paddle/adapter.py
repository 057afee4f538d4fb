"""A live `paddle.nn.Layer`, as the core sees it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import paddle

from flopcore.guard.closures import keep_closures
from flopcore.guard.undo import Undo
from flopcore.trace.caching import cached_property
from flopcore.trace.errors import InputError
from flopcore.trace.layers import Node, Weight
from flopcore.trace.nested import find
from flopcore.trace.tensors import bytes_of
from flopcore.tracing.adapter import SHARD_NOTE, SHARDED, LiveAdapter, positional_names
from flopcore.tracing.hooks import LayerHook, Watcher
from flopcore.tracing.inputs import Inputs
from flopcore.tracing.lifetimes import Lifetimes
from flopcore.tracing.recorder import Recorder
from flopcore.tracing.unseen.streams import read_out
from flopcore.tracing.unseen.triton import watch_launches
from flopcore_paddle import internals
from flopcore_paddle.capture.capture import Capture, current
from flopcore_paddle.capture.execution.shape_run import ShapeRun
from flopcore_paddle.capture.gpu import missing_devices_refused, pretended_gpu
from flopcore_paddle.capture.inputs import build_inputs
from flopcore_paddle.capture.patches import patch
from flopcore_paddle.capture.tensors import PaddleTensors
from flopcore_paddle.model.state import State, keep_settings
from flopcore_paddle.model.weights import weights_of
from flopcore_paddle.tensors import dtype_of, is_sharded, lacks_storage

_ATTENTION = frozenset({"MultiHeadAttention", "MultiheadAttention", "FusedMultiHeadAttention"})
_INDEX_WORDS = ("int32", "int64", "integer", "embedding", "index", "indices", "one_hot")
_call = paddle.nn.Layer.__call__


def _check() -> None:
    current.audit.check()


def _audited_call(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return _call(layer, *args, **kwargs)
    finally:
        _check()


# Stray kernels are looked for whenever the running layer changes, so that the right one is named.
_hook = LayerHook(paddle.nn.Layer, "__call__", _audited_call.__get__, _check)


class LayerAdapter(LiveAdapter):
    framework = "paddle"

    def __init__(self, model: Any) -> None:
        if not internals.is_built(model):
            raise InputError(f"{type(model).__name__} did not call super().__init__().")
        super().__init__(model, internals.parameters_of, internals.children_of)
        self.versions = {"paddle": paddle.__version__}
        for node in self.nodes_of(tuple(filter(_is_attention, self.kinds))):
            node.attention = True

    def weights(self, node: Node, skip_zeros: bool) -> Sequence[Weight]:
        return weights_of(node, skip_zeros) if internals.parameters_of(node.layer) else ()

    def buffer_bytes(self) -> int:
        weights = {one.key for node in self.nodes for one in self.weights(node, False)}
        held = {id(it): it for it in (*self._parameters(), *self.model.buffers()) if it is not None}
        others = [tensor for key, tensor in held.items() if key not in weights]
        return sum(bytes_of(tensor.shape, dtype_of(tensor)) for tensor in others)

    def has_values(self) -> bool:
        return not any(map(lacks_storage, self._parameters()))

    def why_no_values(self) -> str | None:
        return SHARDED if any(map(is_sharded, self._parameters())) else None

    def complete_inputs(self, inputs: Inputs) -> Inputs:
        names = positional_names(self.entry_point())
        return inputs.named(names[1:] if names[:1] == ["self"] else names)

    def entry_point(self) -> Callable[..., Any]:
        parallel = isinstance(self.model, paddle.DataParallel)
        model = internals.parallel_layer(self.model) if parallel else self.model
        forward: Callable[..., Any] = getattr(model.forward, "dygraph_function", model.forward)
        return forward

    def lacks_gpu(self) -> bool:
        return not (paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count())

    def may_want_indices(self, error: BaseException) -> bool:
        return any(word in str(error).lower() for word in _INDEX_WORDS)

    def lookup_tables(self) -> list[tuple[int, int | None]]:
        tables = [node.layer for node in self.nodes_of(paddle.nn.Embedding)]
        return list(map(internals.embedding_table, tables))

    def run(self, inputs: Inputs, recorder: Recorder, undo: Undo) -> None:
        settings = recorder.trace.settings
        # Setting up and cleaning up are no work of any `counting` block that is open.
        current.push(None, undo)
        if not paddle.in_dynamic_mode():
            eager = internals.eager_mode()
            undo.add(eager.__exit__, None, None, None)
            eager.__enter__()
        keep_settings(undo, settings.training)
        floating, place = self._home
        tensors = PaddleTensors(self._parameters(), tracks_gradients=settings.training)
        tensors.separates_weights = settings.kernels
        # It must end after the model has been put back, to see what is kept elsewhere.
        shapes = ShapeRun(recorder, tensors, place, undo) if settings.shapes_only else None
        state = State(self.layers, dict(inputs.items()).values(), undo, settings.copy_arrays)
        tensors.held = state.snapshot.held
        keep_closures(state.snapshot, None if settings.shapes_only else tensors.has_met, state.undo)
        twins = state.twins()
        args, kwargs = build_inputs(inputs, floating, place, twins, tensors, shapes, recorder.trace)
        if twins:
            state.snapshot.substitute(twins)
        self._bypass_parallelism(recorder)
        lifetimes = Lifetimes(recorder, undo) if settings.kernels else None
        capture = Capture(recorder, tensors, state, shapes, lifetimes)
        self._start(capture, undo)
        with recorder.paused():
            state.set_training(settings.training)
        missing_devices_refused.hold(undo)
        if settings.pretend_gpu:
            pretended_gpu.hold(undo)
        before = self.members()
        output = read_out(self.model(*args, **kwargs), recorder)
        if not self.has_members(before):
            with capture.unseen():
                self.keep_made_weights()
        if settings.training:
            recorder.start_backward(tensors.all_in(output))
            capture.custom_functions.run_backward(self.has_values)

    def watch(self, recorder: Recorder, undo: Undo) -> None:
        tensors = PaddleTensors(self._parameters(), tracks_gradients=True, inputs_known=False)
        # The list keeps their ids from being used again.
        values = (value for node in self.nodes for value in vars(node.layer).values())
        held = find([it for it in values if isinstance(it, (dict, paddle.Tensor))], paddle.Tensor)
        undo.add(held.clear)
        tensors.held = set(map(id, held))
        self._start(Capture(recorder, tensors), undo)

    def _start(self, capture: Capture, undo: Undo) -> None:
        guard = capture.state.keep_layer if capture.state else None
        watcher = Watcher(
            capture.recorder, capture.tensors, capture.escapes, self.is_trainable, guard
        )
        capture.hooked = watcher.nodes
        undo.add(watcher.finish)
        patch(self.layers, undo)
        _hook.attach(watcher, undo)
        current.push(capture, undo)
        watch_launches(capture.launch, undo)

    def _bypass_parallelism(self, recorder: Recorder) -> None:
        """Keep data parallelism from expecting a backward pass, and own up to any shards."""
        for node in self.nodes_of(paddle.DataParallel):
            if type(node.layer).forward is paddle.DataParallel.forward:
                vars(node.layer)["forward"] = internals.parallel_layer(node.layer)
        if any(getattr(one, "is_distributed", False) for one in self._parameters()):
            recorder.note(SHARD_NOTE)

    def _parameters(self) -> Iterator[Any]:
        for store in filter(None, map(internals.parameters_of, self.layers)):
            for parameter in store.values():
                if parameter is not None:
                    yield parameter

    @cached_property
    def _home(self) -> tuple[str, Any]:
        """The model's floating type and device. Norms stay float32 in half-precision models."""
        floating = (one for one in self._parameters() if "float" in dtype_of(one))
        first = next(floating, None)
        if first is not None and len(first.shape) < 2:
            first = next((one for one in floating if len(one.shape) > 1), first)
        dtype = paddle.get_default_dtype() if first is None else dtype_of(first)
        if first is None or lacks_storage(first):
            return dtype, paddle.empty([1]).place
        return dtype, first.place


def _is_attention(kind: type) -> bool:
    return any(
        base.__name__ in _ATTENTION and base.__module__.startswith("paddle.")
        for base in kind.__mro__
    )
