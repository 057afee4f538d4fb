"""Tells whether a model's decode steps form a series, and where a series may break."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from transformers import GenerationConfig

from flopcore.sources.hub.settings import lengths_in
from flopcore.trace.layers import Node
from flopcore.tracing.unseen.callers import modules_of_code
from flopcore_torch.hf.internals import ATTENTION, UNHOOKED_FORWARD, accelerate_hooks
from flopcore_torch.hf.kernels import PLAIN_ATTENTION
from flopcore_torch.internals import forward_hooks, global_forward_hooks

# Their layers keep no count of tokens but the cache's, and compare it only with their configs.
_KNOWN_PACKAGES = {
    "transformers", "torch", "peft", "timm", "accelerate", "kernels", "contextlib",
    "flopcore_torch",
}  # fmt: skip
# Release 4 keeps these in every config, and they are set aside.
_OF_GENERATION = set(vars(GenerationConfig()))


def is_known_code(nodes: Sequence[Node]) -> bool:
    """Return whether all the model's code is known. Other code may do anything at any step."""
    code = global_forward_hooks()
    for node in nodes:
        layer, own = node.layer, vars(node.layer)
        code += [type(layer), layer.forward, own.get("generate")]
        code += [hook for hooks in forward_hooks(layer) for hook in hooks.values()]
        code += [*accelerate_hooks(layer), own.get(UNHOOKED_FORWARD)]
        attention = getattr(own.get("config"), ATTENTION, None)
        if attention not in (None, *PLAIN_ATTENTION):
            return False
    return all(packages(one) <= _KNOWN_PACKAGES for one in code if one is not None)


def packages(code: Any) -> set[str]:
    return {home.partition(".")[0] for home in modules_of_code(code)}


def thresholds(config: Any) -> set[int]:
    """Return the lengths at which a series may break."""
    return lengths_in(config, besides=_OF_GENERATION)
