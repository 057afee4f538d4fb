"""Counting a model that is spread over several ranks as the one model that it stands for.

Its weights give way to stand-ins of their whole shapes, and the hooks that gather and scatter are
taken off. So nothing communicates, and none of the state of FSDP or of tensor parallelism moves.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from types import MethodType
from typing import Any

import torch

from flopcore.trace.layers import Node
from flopcore.tracing.unseen.callers import frame_outside, module_of, modules_of_code
from flopcore_torch import internals
from flopcore_torch.model.kept_tensors import storage_key

FSDP1_NOTE = "FSDP keeps a shard of the weights here. The figures are for the whole model."
SPLIT_NOTE = (
    "The model's layers are split over several ranks. Work on distributed tensors is counted "
    "whole, and work on local ones as this rank's part, so the figures may be neither. "
    "flopcore.count gives the whole model's."
)
_SYNCHRONISED = torch.nn.SyncBatchNorm
# What Megatron and DeepSpeed set on a parameter that they have split.
_SHARD_MARKS = "tensor_model_parallel", "ds_numel"


def in_use() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def is_caller() -> bool:
    """Return whether the call that the capture is handling comes from `torch.distributed`."""
    frame = frame_outside(("flopcore", "torch._tensor", "torch.overrides"))
    return module_of(frame).startswith("torch.distributed.")


def is_distributed(tensor: Any) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return isinstance(tensor, getattr(module, "DTensor", ()))


def whole_local(tensor: Any) -> Any:
    """Return a distributed tensor's values if this rank has them all, and else None."""
    local, mesh = internals.local_tensor(tensor), tensor.device_mesh
    alone = all(it.is_replicate() or mesh.size(at) == 1 for at, it in enumerate(tensor.placements))
    return local if alone and local.shape == tensor.shape else None


def is_split(tensor: Any) -> bool:
    """Return whether a tensor is a distributed one, of which this rank has only a part."""
    return is_distributed(tensor) and whole_local(tensor) is None


def is_shard(parameter: Any) -> bool:
    """Return whether a parameter is a part of a larger one, in a way that hides the whole."""
    return internals.is_flattened(parameter) or any(map(vars(parameter).get, _SHARD_MARKS))


def is_freed(tensor: Any) -> bool:
    """Return whether a tensor views a gathered weight whose memory FSDP1 has given back."""
    plain = type(tensor) is torch.Tensor and storage_key(tensor) and not tensor.is_meta
    return bool(plain and tensor.numel() and not tensor.untyped_storage().nbytes())


def flattened_weights(nodes: Sequence[Node]) -> Iterator[tuple[Any, list[tuple[Any, str]], Any]]:
    """Yield the shape, the places and a likeness of each weight that an FSDP1 wrapper holds."""
    for node in nodes:
        if _is_fsdp(node.layer):
            yield from internals.flattened_weights(node.layer)


def bypass(modules: Sequence[Any]) -> None:
    """Take off all that would communicate. The snapshot puts it back."""
    for module in modules:
        own = vars(module)
        internals.unmark_fsdp(module)
        for hooks in internals.forward_hooks(module):
            for key in [key for key, hook in hooks.items() if _is_distributed_code(hook)]:
                del hooks[key]
        # FSDP2 wraps the methods that are registered with it, such as `generate`.
        for name in [name for name, it in own.items() if type(it) is MethodType]:
            if _is_distributed_code(own[name]) and hasattr(type(module), name):
                del own[name]
        if _is_fsdp(module, "FSDPModule"):
            # Under mixed precision, those that are gathered have another dtype than the rest.
            internals.use_sharded_weights(module)
        elif _is_fsdp(module):
            own["forward"] = module.module.__call__
        elif isinstance(module, _SYNCHRONISED) and type(module).forward is _SYNCHRONISED.forward:
            own["forward"] = MethodType(internals.batch_norm_forward, module)


def _is_fsdp(module: Any, kind: str = "FullyShardedDataParallel") -> bool:
    package = sys.modules.get("torch.distributed.fsdp")
    return isinstance(module, getattr(package, kind, ()))


def _is_distributed_code(function: Any) -> bool:
    return any(home.startswith("torch.distributed.") for home in modules_of_code(function))
