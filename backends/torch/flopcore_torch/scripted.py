"""What a TorchScript module keeps on the C++ side."""

from __future__ import annotations

from typing import Any

import torch


def attributes(module: Any) -> list[tuple[str, Any]]:
    """Its own parameters, buffers, flags and other attributes, without its submodules."""
    listed = torch._C._jit_debug_module_iterators(module._c)["named_attributes"]
    return [(name, value) for name, value in listed if name not in module._modules]


def frozen_weights(module: Any) -> list[Any]:
    """The weights that `torch.jit.freeze` has turned into constants of the graph."""
    if hasattr(module, "training") or not module._c._has_method("forward"):
        return []
    constants = [node.output() for node in module.graph.findAllNodes("prim::Constant")]
    tensors = [value.toIValue() for value in constants if value.type().kind() == "TensorType"]
    return [tensor for tensor in tensors if tensor.is_floating_point() and tensor.dim()]
