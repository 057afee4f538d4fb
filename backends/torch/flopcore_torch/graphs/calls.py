"""Grouping a flat graph's nodes into the layer calls that they came from."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from typing import Any

import torch

from flopcore_torch.graphs.layers import Frame, Layers, Traced, frames
from flopcore_torch.graphs.program import GUARDS, Program

# Questions about the example input's device and strides, which need not be this input's.
_SKIPPED = {GUARDS, "aten._assert_tensor_metadata.default"}
_NUMBERS = torch.SymInt, torch.SymBool, torch.SymFloat, int, float


@dataclass
class LayerCall:
    layer: Any
    key: str = ""
    # Nodes and inner calls, in order.
    steps: list[Any] = field(default_factory=list)
    # The nodes that it takes from outside; a dict for its order.
    inputs: dict[Any, None] = field(default_factory=dict)
    # All that it computes, inner calls included.
    nodes: dict[Any, None] = field(default_factory=dict)


def group(
    graph: Any, program: Program, layers: Layers, running: list[Any], owners: dict[Any, str]
) -> LayerCall:
    """The graph as one call, within the layers that are already `running`.

    `owners` has the layers of the weights that are passed to it.
    """
    stack = [LayerCall(None)]
    for node in graph.nodes:
        if node.op in ("placeholder", "get_attr", "output") or is_skipped(node):
            continue
        if not _is_bookkeeping(node):
            _move_to(stack, _layers_of(_frames(node, owners), layers, running))
            for source in node.all_input_nodes:
                if (
                    source.op != "get_attr"
                    and source not in program.lifted
                    and source not in owners
                ):
                    for call in stack:
                        if source not in call.nodes:
                            call.inputs[source] = None
        stack[-1].steps.append(node)
        for call in stack:
            call.nodes[node] = None
    return stack[0]


def is_skipped(node: Any) -> bool:
    return str(node.target) in _SKIPPED


def _is_bookkeeping(node: Any) -> bool:
    """Export moves sizes and assertions about, so their place says nothing about layer calls."""
    return "val" in node.meta and (
        isinstance(node.meta["val"], _NUMBERS) or (node.meta["val"] is None and not node.users)
    )


def _frames(node: Any, owners: dict[Any, str]) -> list[Frame]:
    source = node.args[0] if node.target is operator.getitem else None
    if isinstance(getattr(source, "target", None), torch._ops.HigherOrderOperator):
        # Unpacking a block's results is labelled as the last layer inside it.
        return frames(source)
    # The body of a branch or a loop may have no labels, but its weights tell whose work it is.
    layers = {owners[one] for one in node.all_input_nodes if one in owners}
    return frames(node) or [Frame(node.name, path, None) for path in layers if len(layers) == 1]


def _layers_of(stack: list[Frame], layers: Layers, running: list[Any]) -> list[tuple[Frame, Any]]:
    found = []
    for frame in stack:
        layer = layers.at(frame.path)
        # A real layer's own hooks fire when the graph calls it.
        if isinstance(layer, Traced) and layer not in running:
            found.append((frame, layer))
    return found


def _move_to(stack: list[LayerCall], wanted: list[tuple[Frame, Any]]) -> None:
    depth = 1
    for frame, layer in wanted:
        if depth >= len(stack) or stack[depth].key != frame.call:
            del stack[depth:]
            stack.append(LayerCall(layer, frame.call))
            stack[-2].steps.append(stack[-1])
        depth += 1
    del stack[depth:]
