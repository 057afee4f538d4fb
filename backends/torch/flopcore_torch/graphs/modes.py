"""`train()` and `eval()` for a graph, where the mode is an argument of some of its nodes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from flopcore_torch.internals import OpOverload, schema_of

_FLAGS = "train", "training"
_EVAL_NORM = "aten._native_batch_norm_legit_no_training.default"


def needs_switching(graphs: Iterable[Any], training: bool) -> bool:
    """Returns whether all was traced in the other mode. A mix, as with a frozen norm, is kept."""
    modes = {_mode(node) for graph in graphs for node in graph.nodes} - {None}
    return modes == {not training}


def switched(node: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Changes the arguments to the other mode's, and returns the function to call."""
    mode = _mode(node)
    if mode is None:
        return node.target
    if str(node.target) == _EVAL_NORM:
        args.insert(5, True)
        return torch.ops.aten.native_batch_norm.default
    if isinstance(place := _flag(node), int):
        args[place] = not mode
    else:
        kwargs[str(place)] = not mode
    return node.target


def _mode(node: Any) -> bool | None:
    if node.op != "call_function":
        return None
    if str(node.target) == _EVAL_NORM:
        return False
    place = _flag(node)
    if place is None:
        return None
    # Without running statistics, batch norm computes its own in either mode.
    if "batch_norm" in str(node.target) and len(node.all_input_nodes) < 5:
        position = 3 if isinstance(node.target, OpOverload) else 1
        if not isinstance((*node.args, None)[position], torch.fx.Node):
            return None
    mode = node.args[place] if isinstance(place, int) else node.kwargs[place]
    return mode if isinstance(mode, bool) else None


def _flag(node: Any) -> int | str | None:
    arguments = schema_of(node.target).arguments if isinstance(node.target, OpOverload) else ()
    for position, argument in enumerate(arguments[: len(node.args)]):
        if argument.name in _FLAGS:
            return position
    ours = arguments or getattr(node.target, "__module__", "") == "torch.nn.functional"
    return next((name for name in _FLAGS if ours and name in node.kwargs), None)
