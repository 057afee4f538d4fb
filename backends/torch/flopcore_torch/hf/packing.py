"""Keeping packed sequences apart, as the attention kernel that a count replaces would."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, wraps
from typing import Any

import torch

from flopcore.trace.layers import Node
from flopcore.tracing.adapter import positional_names
from flopcore.tracing.inputs import Inputs
from flopcore.tracing.recorder import Recorder
from flopcore_torch.hf.kernels import has_kernel

_MASK = "attention_mask"
# What an attention layer is given if its keys come from another sequence.
_SOURCES = "key_value_states", "encoder_hidden_states", "cross_attention_states"
_NOT_APART = (
    "The sequences are packed, but an attention layer's mask does not fit them. It is counted as "
    "if they were one."
)


def keep_sequences_apart(nodes: Sequence[Node], padding: Any, recorder: Recorder) -> None:
    """Have each layer that would call a kernel mask the pairs of two sequences.

    A kernel finds them in the layer's arguments. PyTorch's attention knows only a mask.
    """
    for layer in (node.layer for node in nodes):
        if hasattr(layer, "is_causal") and has_kernel(layer):
            attend = partial(_attend, layer, layer.forward, padding, recorder)
            vars(layer)["forward"] = wraps(layer.forward)(attend)


def _attend(
    layer: Any, forward: Any, padding: Any, recorder: Recorder, /, *args: Any, **kwargs: Any
) -> Any:
    names = positional_names(forward)
    given = Inputs(args, kwargs).by_name(names)
    with recorder.paused():
        numbers = _sequence_numbers(given)
        # With padding, a kernel goes by that alone.
        if numbers is not None and not (getattr(padding, "ndim", 0) == 2 and not padding.all()):
            mask, tokens = given.get(_MASK), numbers.shape[1]
            fits = mask is None or mask.shape[2:] == (tokens, tokens)
            if fits and _MASK in names and len(args) <= len(names):
                given[_MASK] = _apart(numbers, mask, layer.is_causal, _states(given).dtype)
                args, kwargs = (), given
            else:
                recorder.note(_NOT_APART)
    return forward(*args, **kwargs)


def _states(given: dict[str, Any]) -> Any:
    return next(filter(torch.is_tensor, given.values()))


def _sequence_numbers(given: dict[str, Any]) -> Any:
    """Return the number of each token's sequence, or None if no row has more than one."""
    starts, positions, states = (
        given.get("cu_seq_lens_q"),
        given.get("position_ids"),
        _states(given),
    )
    if states.dim() != 3 or any(given.get(name) is not None for name in _SOURCES):
        return None
    batch, tokens, _ = states.shape
    if starts is not None:
        places = torch.arange(batch * tokens, device=starts.device).view(batch, tokens)
        numbers = torch.bucketize(places, starts, right=True)
    elif positions is not None and positions.shape[1:] == (tokens,):
        numbers = (positions == positions.min()).cumsum(-1)
    else:
        return None
    return numbers if tokens > 1 and (numbers[:, 0] != numbers[:, -1]).any() else None


def _apart(numbers: Any, mask: Any, causal: bool, dtype: Any) -> Any:
    """Return a mask that also hides the other sequences."""
    kept = numbers[:, None, :, None] == numbers[:, None, None, :]
    if mask is None:
        kept = kept.tril() if causal else kept
        mask = torch.zeros((), dtype=dtype, device=numbers.device)
    if not mask.is_floating_point():
        return mask & kept
    return torch.where(kept, mask, torch.finfo(mask.dtype).min)
