"""Which layer call each of a flat graph's nodes came from."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import torch

from flopcore.graph.calls import Placed
from flopcore_torch.graphs.layers import Frame, Layers, Traced, frames
from flopcore_torch.graphs.program import GUARDS, Program
from flopcore_torch.internals import HigherOrderOperator

# Questions about the example input's device and strides, which need not be this input's.
_SKIPPED = {GUARDS, "aten._assert_tensor_metadata.default"}
_NUMBERS = torch.SymInt, torch.SymBool, torch.SymFloat, int, float


def placed(
    graph: Any, program: Program, layers: Layers, running: list[Any], owners: dict[Any, str]
) -> Iterator[Placed]:
    """Yields each node that does work. Its scope has the key and the layer of each call.

    The layers that are already `running` are left out. `owners` has the layers of the weights that
    are passed to the graph.
    """
    for node in graph.nodes:
        if node.op in ("placeholder", "get_attr", "output") or is_skipped(node):
            continue
        if _is_bookkeeping(node):
            yield Placed(node, None, (), [node])
            continue
        calls = [(frame.call, layers.at(frame.path)) for frame in _frames(node, owners)]
        # A real layer's own hooks fire when the graph calls it.
        scope = tuple(
            (key, it) for key, it in calls if isinstance(it, Traced) and it not in running
        )
        reads = [
            source
            for source in node.all_input_nodes
            if source.op != "get_attr" and source not in program.lifted and source not in owners
        ]
        yield Placed(node, scope, reads, [node])


def is_skipped(node: Any) -> bool:
    return str(node.target) in _SKIPPED


def _is_bookkeeping(node: Any) -> bool:
    """Returns whether it is a size or an assertion, which export moves away from its layer."""
    return "val" in node.meta and (
        isinstance(node.meta["val"], _NUMBERS) or (node.meta["val"] is None and not node.users)
    )


def _frames(node: Any, owners: dict[Any, str]) -> list[Frame]:
    source = node.args[0] if node.target is operator.getitem else None
    if isinstance(getattr(source, "target", None), HigherOrderOperator):
        # Unpacking a block's results is labelled as the last layer inside it.
        return frames(source)
    # The body of a branch or a loop may have no labels, but its weights tell whose work it is.
    layers = {owners[one] for one in node.all_input_nodes if one in owners}
    return frames(node) or [Frame(node.name, path, None) for path in layers if len(layers) == 1]
