"""What a TorchScript module keeps on the C++ side."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import torch

from flopcore_torch.internals import has_script_method, inner_script_attributes

FROZEN_NOTE = (
    "A frozen module does not say which of its constants were parameters. All its floating-point "
    "tensors count as such, buffers too, and those that freezing has folded or merged do not."
)


def frozen_constants(module: Any) -> list[Any]:
    """Return the weights, packed or not, that `torch.jit.freeze` has turned into constants."""
    if not is_frozen(module):
        return []
    nodes = (
        it for graph in with_forks(module.graph) for it in graph.findAllNodes("prim::Constant")
    )
    constants = [*(node.output().toIValue() for node in nodes), *inner_script_attributes(module)]
    # A recurrent layer's are in a list.
    listed = (one for it in constants for one in (it if isinstance(it, (list, tuple)) else [it]))
    values = {id(one): one for one in listed}.values()
    return [
        value
        for value in values
        if isinstance(value, torch.ScriptObject)
        or (isinstance(value, torch.Tensor) and value.is_floating_point() and value.dim())
    ]


def with_forks(graph: Any) -> Iterator[Any]:
    """Yield a graph, and then those that it forks, at any depth."""
    yield graph
    for node in graph.findAllNodes("prim::fork"):
        yield from with_forks(node.g("Subgraph"))


def hidden_kernels(module: Any) -> list[str]:
    """Return the oneDNN calls that `optimize_for_inference` has made, which no capture sees."""
    text = str(module.graph) if is_frozen(module) else ""
    return sorted(set(re.findall(r"prim::(?:mkldnn_|MKLDNN)\w+", text)))


def is_frozen(module: Any) -> bool:
    return not hasattr(module, "training") and has_script_method(module, "forward")
