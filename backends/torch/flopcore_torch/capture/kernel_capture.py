"""The capture for an estimate: each kernel is an event, and each result's lifetime is followed."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import torch

from flopcore.guard.undo import Undo
from flopcore.trace.events import BACKWARD_END, CallSite
from flopcore.trace.tensors import Tensor
from flopcore.tracing.lifetimes import Lifetimes
from flopcore.tracing.recorder import Recorder
from flopcore_torch.capture.capture import Args, Capture, Kwargs
from flopcore_torch.capture.execution.flex import FLEX
from flopcore_torch.capture.execution.gpu_kernels import as_on_gpu
from flopcore_torch.capture.execution.gradients import Gradients, Loss, starts_of
from flopcore_torch.capture.execution.real_run import RealRun
from flopcore_torch.capture.execution.shape_run import RECURRENT
from flopcore_torch.capture.functions import Function, Role
from flopcore_torch.capture.tensors import TorchTensors
from flopcore_torch.internals import (
    SPARSE_TENSOR,
    next_node_number,
    running_node_number,
    without_functions,
)
from flopcore_torch.operators import AtenCall
from flopcore_torch.schema import Operator, in_order
from flopcore_torch.shapes.inference import infer
from flopcore_torch.stand_in import StandIn, dense, stand_in


class KernelCapture(Capture):
    _next_node = 0

    def __init__(
        self, recorder: Recorder, tensors: TorchTensors, executor: RealRun, undo: Undo,
        first_node: int,
    ) -> None:  # fmt: skip
        """Autograd's nodes from the number `first_node` on are the run's own."""
        super().__init__(recorder, tensors, executor)
        self._lifetimes = Lifetimes(recorder, undo)
        # No remembered answer has a part in autograd's graph.
        self.remembers = self.remembers and not recorder.trace.settings.training
        self._replay.lifetimes = self._lifetimes
        self._gradients = Gradients(tensors, first_node)
        # The layer calls in order, and the number of the first node of autograd's graph in each.
        self._sites: list[CallSite] = []
        self._first_nodes: list[int] = []

    def run_backward(self, output: Any) -> None:
        """Run the backward pass from a model's output, and leave no gradient on any weight."""
        recorder, outputs = self.recorder, starts_of(output)
        recorder.start_backward(self.tensors.all_in(outputs))
        if outputs:
            with self.suspended():
                loss = Loss.apply(self._gradient, *outputs)
            with recorder.backward_of(recorder.site):
                self.backward.run(self._gradients.backward, (loss,), {})
        recorder.link(BACKWARD_END, self.tensors.all_in(self._gradients.of_weights), ())

    def _gradient(self, like: Any) -> Any:
        if not self.recorder.trace.settings.shapes_only:
            return torch.ones(like.shape, dtype=like.dtype, device=like.device)
        gradient = stand_in(dense(like.shape, like.dtype, like.device))
        self._lifetimes.hold(self.tensors.of(gradient).storage, gradient)
        return gradient

    def _call(self, function: Function, target: Any, args: Args, kwargs: Kwargs) -> Any:
        name = function.name
        if self.recorder.backward and name in ("requires_grad", "requires_grad_"):
            self._gradients.detached(args[0])
        # Which kernel attention runs follows from settings that no remembered answer knows.
        self.executor.effects += name.endswith("scaled_dot_product_attention")
        # PyTorch's own composites are seen as the kernels that they run.
        is_composite = "::" not in name or name.startswith(("aten::", "python::"))
        if function.role in (Role.WHOLE, Role.PLAIN) and is_composite and name not in RECURRENT:
            if function.role is Role.WHOLE:
                args, kwargs = in_order(name, args, kwargs)
            with without_functions():
                target = as_on_gpu(name, self.executor.shortcut(name, args) or target, args)
            function = function._replace(role=Role.PLAIN)
        return super()._call(function, target, args, kwargs)

    def _backward(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        if not self.recorder.backward or target.__name__ == "grad":
            return super()._backward(target, args, kwargs)
        # It is a reentrant checkpoint's.
        given = kwargs.get("grad_tensors", kwargs.get("gradient"))
        with self.functions:
            return self._gradients.backward(args[0], given)

    def _on_operator(self, overload: Any, args: Args, kwargs: Kwargs) -> Any:
        recorder = self.recorder
        # Autograd makes an operator's node, if it has one, just before the operator runs.
        first_node, self._next_node = self._next_node, next_node_number()
        if not recorder.backward and self._sites[-1:] != [recorder.site]:
            self._sites.append(recorder.site)
            self._first_nodes.append(first_node)
        elif (
            recorder.backward and not recorder.depth and (node := running_node_number()) is not None
        ):
            recorder.site = self._sites[max(bisect_right(self._first_nodes, node) - 1, 0)]
        if recorder.backward and overload is SPARSE_TENSOR and type(args[4]) is StandIn:
            return self._sparse_gradient(*args[2:5])
        return super()._on_operator(overload, args, kwargs)

    def _sparse_gradient(self, shape: Sequence[int], _indices: Any, values: Any) -> Any:
        """Return what stands for a table's sparse gradient, which holds only the rows looked up."""
        record = self.tensors.of_operand(values)._replace(shape=tuple(shape))
        gradient = stand_in(values.spec._replace(shape=record.shape, strides=(0, 0)), record)
        self._lifetimes.hold(record.storage, gradient)
        return gradient

    def _report(
        self, name: str, call: AtenCall, args: Args, kwargs: Kwargs, reads: Sequence[Tensor],
        writes: Sequence[Tensor], operator: Operator | None,
    ) -> None:  # fmt: skip
        if name == "aten::mkldnn_rnn_layer" and operator and len(writes) == 4:
            # What oneDNN really keeps for the backward pass is far more than a GPU's kernel needs.
            writes[3].storage.bytes = infer(operator, args, kwargs)[3].bytes
        # An operand may be new too, as a cache that was lengthened is. Flex's masks are ours.
        operands = call.inputs[:3] if name == FLEX else call.inputs
        pairs = *zip(operands, reads, strict=False), *zip(call.results, writes, strict=False)
        for tensor, record in pairs if self.recorder.recording else ():
            if name == "aten::lift_fresh":
                record.storage.role = None
            owner = tensor if type(tensor) is StandIn else self.tensors.memory_of(tensor)[2]
            self._lifetimes.hold(record.storage, owner)
        reads = () if operator and operator.uses_only_shapes else reads
        super()._report(name, call, args, kwargs, reads, writes, operator)
