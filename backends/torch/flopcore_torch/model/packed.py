"""The weights of quantised layers, which are packed into opaque objects or into bytes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from flopcore.trace.nested import find
from flopcore_torch.internals import (
    children_of,
    parameters_of,
    script_attributes,
    script_class_name,
)
from flopcore_torch.model.scripted import frozen_constants

# The children in which quantised layers keep their packed weights. They are not layers.
HOLDERS = frozenset({"_packed_params", "_all_weight_values"})
_REPACKS = "support_avx512bf16_for_cpu"


def packed_weights(module: Any) -> list[Any]:
    """Return the weights and biases that a layer holds packed or frozen, in their stored type."""
    holders = [children_of(module)[name] for name in sorted(HOLDERS) if name in children_of(module)]
    tensors = []
    for owner in [module, *(inner for holder in holders for inner in holder.modules())]:
        scripted = isinstance(owner, torch.jit.ScriptModule)
        for _, value, *_ in script_attributes(owner) if scripted else vars(owner).items():
            if isinstance(value, torch.ScriptObject):
                tensors += unpack(value)
            elif isinstance(value, torch.Tensor) and value.is_quantized:
                tensors.append(value)
    if isinstance(module, torch.jit.ScriptModule):
        for value in frozen_constants(module):
            tensors += [value] if isinstance(value, torch.Tensor) else unpack(value)
    return tensors


def unpack(packed: Any) -> list[Any]:
    """Return the weight and any bias. For a recurrent cell, the input's and then the state's."""
    name = script_class_name(packed)
    if name == "CellParamsBase":
        products = packed.__getstate__()[0][4]
        return [tensor for product in products for tensor in unpack(product)]
    if name == "EmbeddingPackedParamsBase":
        return [torch.ops.quantized.embedding_bag_unpack(packed)]
    if name == "LinearPackedParamsBase":
        weight, *bias = find(torch.ops.quantized.linear_unpack(packed), torch.Tensor)
        # Half-precision weights are widened when they are unpacked.
        return [weight if weight.is_quantized else weight.half(), *bias]
    return find(packed.unpack(), torch.Tensor) if name.startswith("Conv") else []


def packed_shape(tensor: Any) -> Any:
    """Return the true shape of a weight that bitsandbytes has packed into 4 bits, or None."""
    return getattr(vars(tensor).get("quant_state"), "shape", None)


def scale_bytes(module: Any, tensor: Any) -> int:
    """Return the size of the scales that bitsandbytes keeps beside a weight."""
    own = vars(tensor)
    if (state := own.get("quant_state")) is not None:
        states = state, getattr(state, "state2", None)
        scales = [getattr(it, name, None) for it in states for name in ("absmax", "offset")]
    elif "SCB" in own:
        # A layer's first call moves them into its state.
        scales = [getattr(getattr(module, "state", None), "SCB", None), own["SCB"]]
        scales = [it for it in scales if it is not None][:1]
    else:
        return 0
    return sum(it.nbytes for it in scales if isinstance(it, torch.Tensor))


def bypass_unquantised(modules: Sequence[Any]) -> None:
    """Have bitsandbytes' layers run as plain ones, if they are yet to be quantised.

    They refuse to run until they are moved to a device, which a model without weights never is.
    """
    for module in modules:
        if _awaits_quantising(module):
            vars(module)["forward"] = partial(_plain_forward, module)
        # On some CPUs a first call would pack the weight anew, for a kernel that adds other steps.
        if vars(module).get(_REPACKS):
            vars(module)[_REPACKS] = False


def _awaits_quantising(module: Any) -> bool:
    if not type(module).forward.__module__.startswith("bitsandbytes."):
        return False
    # Not as an attribute: a parametrised weight runs code, which may update its state.
    if (weight := parameters_of(module).get("weight")) is None:
        return False
    if isinstance(module, torch.nn.Embedding) and hasattr(weight, "SCB"):
        return bool(weight.is_floating_point())
    return getattr(weight, "bnb_quantized", True) is False and weight.is_floating_point()


def _plain_forward(module: Any, input: Any) -> Any:
    weight = module.weight.data
    if isinstance(module, torch.nn.Embedding):
        return torch.nn.functional.embedding(input, weight)
    bias = None if module.bias is None else module.bias.to(input.dtype)
    return torch.nn.functional.linear(input, weight.to(input.dtype), bias)
