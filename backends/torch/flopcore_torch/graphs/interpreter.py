"""Running a graph with each node inside the layer that it came from."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from flopcore.graph.calls import LayerCall, group
from flopcore.trace.caching import cached_property
from flopcore.tracing.recorder import Recorder
from flopcore_torch.capture.execution.control_flow import PLAIN_FORMS
from flopcore_torch.capture.tensors import TorchTensors
from flopcore_torch.graphs import modes
from flopcore_torch.graphs.calls import is_skipped, placed
from flopcore_torch.graphs.layers import Layers
from flopcore_torch.graphs.program import Program, at_hand, placeholders
from flopcore_torch.internals import HigherOrderOperator
from flopcore_torch.stand_in import StandIn, spec_of, stand_in

_COND, _WHILE = "higher_order::cond", "higher_order::while_loop"
_PRODUCT = re.compile(r"\.(__)?(matmul|mv|v?dot|linear)(__)?\b")


class Interpreter:
    """One forward pass. `weightless` says that no real run could settle a condition."""

    def __init__(
        self, program: Program, layers: Layers, recorder: Recorder, training: bool, weightless: bool
    ) -> None:
        self.program = program
        self.layers = layers
        self.running = [layers.root]
        self.switching = modes.needs_switching(program.graphs, training)
        self._recorder = recorder
        self._weightless = weightless

    def run(self, graph: Any, prefix: str, *inputs: Any) -> Any:
        return _GraphRun(self, graph, prefix).run(inputs)

    @cached_property
    def owners(self) -> dict[int, str]:
        """The path of the first layer that holds each of the model's tensors, by its id."""
        paths = reversed(self.program.tensors)
        return {id(self.fetch(path)): path.rpartition(".")[0] for path in paths}

    def fetch(self, path: str) -> Any:
        if path in self.program.tensors:
            return self.layers.tensor(path)
        subgraphs = self.program.subgraphs
        return subgraphs[path] if path in subgraphs else self.program.others[path]

    def control_flow(self, name: str, args: list[Any]) -> Any:
        paths = {id(module): path for path, module in self.program.subgraphs.items()}
        args = [
            partial(self.run, one.graph, f"{paths[id(one)]}.") if id(one) in paths else one
            for one in args
        ]
        if self._weightless and name == _COND and type(args[0]) is StandIn:
            return self._unresolved(name, args[1], args[3])
        if self._weightless and name == _WHILE:
            condition, body, carried, fixed = args
            while type(going := condition(*carried, *fixed)) is not StandIn:
                if not going:
                    return tuple(carried)
                carried = body(*carried, *fixed)
            return self._unresolved(name, body, [*carried, *fixed])
        return PLAIN_FORMS[name](*args)

    def _unresolved(self, name: str, body: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """Report it, and return results without values, so that the rest can still be counted."""
        with self._recorder.paused():
            results = [_without_values(result) for result in body(*operands)]
        tensors = TorchTensors(self._recorder.trace.settings.training)
        self._recorder.add(name, tensors.all_in(operands), tensors.all_in(results), None)
        return tuple(results)


def _without_values(value: Any) -> Any:
    real = isinstance(value, torch.Tensor) and type(value) is not StandIn
    return stand_in(spec_of(value)) if real else value


def _is_half_a_product(node: Any) -> bool:
    """Returns whether it multiplies for a product with a vector, which decomposition splits."""
    if getattr(node, "target", None) is not torch.ops.aten.mul.Tensor or len(node.users) != 1:
        return False
    vector = getattr(node.args[1], "meta", {}).get("val")
    return (
        next(iter(node.users)).target is torch.ops.aten.sum.dim_IntList
        and getattr(vector, "ndim", None) == 1
        and bool(_PRODUCT.search(f"{node.meta.get('torch_fn')} {node.meta.get('original_aten')}"))
    )


def _sums_one_term(node: Any) -> bool:
    """Return whether it is a decomposed einsum's sum over a size of 1, which is then dropped."""
    if node.target is not torch.ops.aten.mul.Tensor or len(node.users) != 1:
        return False
    product, result = (one.meta.get("val") for one in (node, *node.users))
    return (
        "einsum" in str(node.meta.get("torch_fn"))
        and next(iter(node.users)).target is torch.ops.aten.view.default
        and result.ndim < product.ndim
        and str(product.shape[-1]) == "1"
    )


class _GraphRun:
    def __init__(self, interpreter: Interpreter, graph: Any, prefix: str) -> None:
        self._interpreter = interpreter
        self._graph = graph
        self._prefix = prefix
        self._values: dict[Any, Any] = {}
        # A value is dropped after its last use, so a real run needs no more memory than the model.
        self._uses = {
            node: sum(not is_skipped(user) for user in node.users) for node in graph.nodes
        }

    def run(self, inputs: Sequence[Any]) -> Any:
        shared = self._interpreter
        own = [node for node in placeholders(self._graph) if node not in shared.program.lifted]
        self._values.update(zip(own, inputs, strict=True))
        known = shared.owners if self._prefix else {}
        owners = {node: known[id(it)] for node, it in self._values.items() if id(it) in known}
        nodes = placed(self._graph, shared.program, shared.layers, shared.running, owners)
        self._steps(group(nodes))
        output = next(node for node in reversed(self._graph.nodes) if node.op == "output")
        return self._resolved(output.args[0])

    def _steps(self, call: LayerCall, *_inputs: Any) -> list[Any]:
        """Does the call's work, and returns the values that outlive it."""
        running = self._interpreter.running
        for step in call.steps:
            if isinstance(step, LayerCall):
                _, layer = step.scope[-1]
                running.append(layer)
                layer.run(partial(self._steps, step), *map(self._resolved, step.inputs))
                running.pop()
                continue
            value = self._execute(step)
            if self._uses[step]:
                self._values[step] = value
            for source in step.all_input_nodes:
                self._uses[source] -= 1
                if not self._uses[source]:
                    self._values.pop(source, None)
        return [self._values[node] for node in call.made if node in self._values]

    def _execute(self, node: Any) -> Any:
        shared, target = self._interpreter, node.target
        args, kwargs = list(self._resolved(node.args)), self._resolved(node.kwargs)
        if node.op == "call_method":
            return getattr(args[0], target)(*args[1:], **kwargs)
        if node.op == "call_module":
            return shared.layers.at(self._prefix + target)(*args, **kwargs)
        if _is_half_a_product(node):
            return args
        if args and _is_half_a_product(node.args[0]):
            return torch.matmul(*args[0])
        if _sums_one_term(node):
            return torch.linalg.vecdot(*args).unsqueeze(-1)
        if isinstance(target, HigherOrderOperator):
            name = f"higher_order::{target.name()}"
            if name in PLAIN_FORMS:
                return shared.control_flow(name, args)
        elif shared.switching:
            target = modes.switched(node, args, kwargs)
        return target(*args, **kwargs)

    def _resolved(self, value: Any) -> Any:
        if isinstance(value, torch.fx.Node):
            if value.op == "get_attr":
                return self._interpreter.fetch(self._prefix + value.target)
            path = self._interpreter.program.lifted.get(value)
            return self._values[value] if path is None else self._interpreter.fetch(path)
        if isinstance(value, list):
            return [self._resolved(item) for item in value]
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)([self._resolved(item) for item in value])
        if isinstance(value, dict):
            return {key: self._resolved(item) for key, item in value.items()}
        if isinstance(value, slice):
            return slice(*map(self._resolved, (value.start, value.stop, value.step)))
        return at_hand(value) if isinstance(value, torch.device) else value
