"""A `torch.nn.Module` as the core sees it."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from flopcore.guard.closures import keep_closures
from flopcore.guard.undo import Undo
from flopcore.trace.layers import Node, Weight
from flopcore.tracing.adapter import SHARD_NOTE, SHARDED, LiveAdapter, positional_names
from flopcore.tracing.hooks import LayerHook, Watcher
from flopcore.tracing.inputs import Inputs
from flopcore.tracing.recorder import Recorder
from flopcore.tracing.unseen.streams import read_out
from flopcore_torch.capture.autograd import AutogradWatcher
from flopcore_torch.capture.capture import Capture
from flopcore_torch.capture.execution import flex
from flopcore_torch.capture.execution.gpu_kernels import enter_autocast, leave_autocast
from flopcore_torch.capture.execution.gradients import silence_hooks
from flopcore_torch.capture.execution.real_run import RealRun
from flopcore_torch.capture.execution.routed_run import RoutedRun
from flopcore_torch.capture.execution.shape_run import ShapeRun
from flopcore_torch.capture.gpu import pretend_gpu
from flopcore_torch.capture.inputs import build_inputs
from flopcore_torch.capture.kernel_capture import KernelCapture
from flopcore_torch.capture.modes import keep_modes
from flopcore_torch.capture.stock_layers import STOCK_KINDS
from flopcore_torch.capture.tensors import TorchTensors
from flopcore_torch.internals import (
    CALL_OVERRIDE,
    buffers_of,
    children_of,
    next_node_number,
    parameters_of,
    plain_call,
)
from flopcore_torch.model import distributed, process, wrappers
from flopcore_torch.model.packed import HOLDERS, bypass_unquantised
from flopcore_torch.model.scripted import FROZEN_NOTE, hidden_kernels, is_frozen
from flopcore_torch.model.state import State
from flopcore_torch.model.twins import twins_of, weight_stand_in
from flopcore_torch.model.weights import measured, own_weights
from flopcore_torch.stand_in import dense, spec_of

_LOOKUPS = torch.nn.Embedding, torch.nn.EmbeddingBag
_INDEX_ERRORS = ("indices", "index", "LongTensor", "Long", "int64", "boolean", "Boolean")
# The code of `Module.__call__` must stay as it is, since PyTorch's profiler knows layers by it.
_hook = LayerHook(torch.nn.Module, CALL_OVERRIDE, plain_call)


class ModuleAdapter(LiveAdapter):
    framework = "torch"
    runs_autocast = True

    # Those of the run that is going on.
    tensors: TorchTensors

    def __init__(self, model: Any) -> None:
        super().__init__(model, parameters_of, children_of, HOLDERS)
        self.versions = {"torch": str(torch.__version__)}
        for node in self.nodes_of(torch.nn.MultiheadAttention):
            node.attention = True
        for node in self.nodes_of(torch.jit.ScriptModule):
            node.type = str(getattr(node.layer, "original_name", node.type))
        # Stand-ins for the weights that FSDP1 has flattened, by their module's id and their name.
        self._unflattened: dict[int, dict[str, Any]] = defaultdict(dict)
        flattened = distributed.flattened_weights(self.nodes) if distributed.in_use() else ()
        for shape, places, like in flattened:
            twin = weight_stand_in(dense(shape, like.dtype, spec_of(like).device), like)
            for module, name in places:
                self._unflattened[id(module)][name] = twin

    def weights(self, node: Node, skip_zeros: bool) -> Sequence[Weight]:
        if not self._unflattened:
            return own_weights(node.layer, skip_zeros)
        whole = self._unflattened.get(id(node.layer), {})
        own = [it for name, it in parameters_of(node.layer).items() if name not in whole]
        own = [*whole.values(), *(it for it in own if not (it is None or distributed.is_shard(it)))]
        return [measured(id(tensor), tensor, skip_zeros) for tensor in own]

    def buffer_bytes(self) -> int:
        buffers = {id(it): it for module in self.layers for it in buffers_of(module).values()}
        sized = (
            it for it in buffers.values() if not (it is None or torch.nn.parameter.is_lazy(it))
        )
        return sum(measured(None, tensor, False).bytes for tensor in sized)

    def has_values(self) -> bool:
        return not (any(tensor.is_meta for tensor in self._tensors()) or self.why_no_values())

    def why_no_values(self) -> str | None:
        spread = filter(distributed.is_distributed, self._tensors()) if distributed.in_use() else ()
        sharded = self._unflattened or any(distributed.whole_local(it) is None for it in spread)
        return SHARDED if sharded or self._is_inside_fsdp1() else None

    def complete_inputs(self, inputs: Inputs) -> Inputs:
        forward = self.entry_point()
        return inputs.named(positional_names(forward) if forward else [])

    def entry_point(self) -> Callable[..., Any] | None:
        return getattr(wrappers.unwrapped(self.model), "forward", None)

    def lacks_gpu(self) -> bool:
        return not torch.cuda.is_available()

    def may_want_indices(self, error: BaseException) -> bool:
        return any(word in str(error) for word in _INDEX_ERRORS) or bool(self.lookup_tables())

    def lookup_tables(self) -> list[tuple[int, int | None]]:
        tables = [node.layer for node in self.nodes_of(_LOOKUPS)]
        # A layer that a graph was traced through has its weight, but not its settings.
        return [
            (size, getattr(table, "padding_idx", None))
            for table in tables
            if (size := getattr(table, "num_embeddings", 0) or len(getattr(table, "weight", ())))
        ]

    def run(self, inputs: Inputs, recorder: Recorder, undo: Undo) -> None:
        settings = recorder.trace.settings
        keep_modes(undo)
        process.keep_settings(undo, settings.training or settings.autograd)
        process.run_eagerly(undo)
        if settings.shapes_only:
            process.hide_from_profiler(undo)
        flex.allow_any_device(undo)
        state = State(self.layers, dict(inputs.items()).values(), undo, settings.copy_arrays)
        self.prepare(recorder, undo)
        first_node = next_node_number()
        twins = twins_of(state.snapshot.tensors, settings.shapes_only)
        tensors = TorchTensors(tracks_gradients=settings.training)
        tensors.held = state.snapshot.held
        keep_closures(state.snapshot, None if settings.shapes_only else tensors.has_met, undo)
        args, kwargs = build_inputs(inputs, self._tensors(), twins, tensors, recorder.trace)
        if twins:
            state.snapshot.substitute(twins)
            state.snapshot.held.update(map(id, twins.values()))
        if settings.shapes_only:
            kind = RoutedRun if recorder.route else ShapeRun
            executor: RealRun = kind(recorder, tensors, state.tensors, undo)
        else:
            executor = RealRun(recorder, tensors, state.tensors)
        if settings.kernels:
            capture: Capture = KernelCapture(recorder, tensors, executor, undo, first_node)
        else:
            capture = Capture(recorder, tensors, executor)
        autograd = AutogradWatcher(capture, undo) if settings.training else None
        if autograd and autograd.runs_backward:
            silence_hooks(self.layers, state.snapshot.tensors, undo)
        state.initialise_lazily_within(capture.suspended)
        self._start(capture, state.keep_layer, undo)
        undo.set(self, "tensors", tensors)
        if settings.pretend_gpu:
            pretend_gpu(undo)
        with recorder.paused():
            state.set_training(settings.training)
        if settings.autocast:
            enter_autocast(settings.autocast)
        before = self.members()
        output = read_out(self.call(args, kwargs, recorder), recorder)
        if not self.has_members(before) or capture.executor.rebound:
            with capture.suspended():
                self.keep_made_weights()
        if autograd and settings.autograd and isinstance(capture, KernelCapture):
            leave_autocast()
            capture.run_backward(output)
        elif autograd:
            recorder.start_backward(tensors.all_in(output))
            autograd.functions.run_backward(self.has_values)

    def prepare(self, recorder: Recorder, undo: Undo) -> None:
        """Change the layers as a count needs them. They are already guarded."""
        wrappers.bypass([node.layer for node in self.nodes_of(wrappers.PARALLEL)])
        if "bitsandbytes" in sys.modules:
            bypass_unquantised([node.layer for node in self.nodes_of((torch.nn.Linear, _LOOKUPS))])
        if not distributed.in_use():
            return
        distributed.bypass(self.layers)
        inside = self._is_inside_fsdp1()
        if self._unflattened and not inside:
            recorder.note(distributed.FSDP1_NOTE)
        elif inside or any(map(distributed.is_shard, self._tensors())):
            recorder.note(SHARD_NOTE)
        for module in self.layers:
            for name, twin in self._unflattened.get(id(module), {}).items():
                vars(module).pop(name, None)
                parameters_of(module)[name] = twin

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], recorder: Recorder) -> Any:
        """Run the forward pass. What it changes on the model's layers is undone afterwards."""
        if (network := wrappers.network_behind(self.model)) is None:
            return self.model(*args, **kwargs)
        vars(self.model)["forward"] = network.__call__
        return torch.nn.Module.__call__(self.model, *args, **kwargs)

    def watch(self, recorder: Recorder, undo: Undo) -> None:
        process.run_eagerly(undo)
        tensors = TorchTensors(tracks_gradients=True, inputs_known=False)
        # The list keeps their ids from being used again.
        held = list(self._tensors())
        undo.add(held.clear)
        tensors.held = set(map(id, held))
        capture = Capture(recorder, tensors, RealRun(recorder, tensors))
        AutogradWatcher(capture, undo)
        self._start(capture, None, undo)

    def _start(self, capture: Capture, guard: Callable[[Any], None] | None, undo: Undo) -> None:
        recorder = capture.recorder
        watcher = Watcher(recorder, capture.tensors, capture.escapes, self.is_trainable, guard)
        if guard is None:
            undo.add(watcher.finish)
        for node in self.nodes_of(torch.jit.ScriptModule):
            if is_frozen(node.layer):
                recorder.note(FROZEN_NOTE)
            if node not in recorder.rules.layers:
                for name in hidden_kernels(node.layer):
                    recorder.add_unseen(name, node)
        if capture.remembers:
            watcher.answerable, watcher.answer = STOCK_KINDS, capture.on_layer
        wrappers.uncompile(self.layers, undo)
        _hook.attach(watcher, undo)
        capture.start(undo)

    def _is_inside_fsdp1(self) -> bool:
        """Return whether some weights belong to an FSDP1 wrapper that is not part of the model."""
        return distributed.in_use() and any(
            distributed.is_freed(value) and name not in self._unflattened.get(id(module), ())
            for module in self.layers
            for name, value in vars(module).items()
        )

    def _tensors(self) -> Iterator[Any]:
        """Yield the parameters, and then the buffers."""
        for store_of in parameters_of, buffers_of:
            for module in self.layers:
                for _, tensor in store_of(module).items():
                    if tensor is not None:
                        yield tensor
