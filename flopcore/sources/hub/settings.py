"""Reads the settings of a transformers config, and of the configs of its parts."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from itertools import count
from typing import Any

from flopcore.trace.nested import ATOMS

# Settings that are no lengths. Any other integer may be one.
_NOT_A_LENGTH = re.compile(
    r"hidden|intermediate|vocab|head|embd|embed_|embedding_size|dim|layer|expert|rank|inner|ffn"
    r"|^d_(model|ff|kv)$|_ids?$|_index$|token_idx|theta|mel_bins|image_size|state_size|channels"
    r"|num_buckets|max_distance|^_|^beta_|factor|softcapping|scalar|multiplier"
)
# A limit for learned positions, which fail beyond it, and a threshold only for rescaled ones.
_POSITIONS = (
    "max_position_embeddings", "n_positions", "n_ctx", "max_source_positions",
    "max_target_positions",
)  # fmt: skip


def parts_of(config: Any) -> dict[str, Any]:
    """Return the configs that a config holds, by name."""
    # The core cannot import transformers' base class, but that gives each an `attribute_map`.
    return {
        name: it
        for name, it in vars(config).items()
        if type(it) not in ATOMS and hasattr(type(it), "attribute_map") and hasattr(it, "__dict__")
    }


def configs_in(config: Any) -> list[Any]:
    """Return a config and those of its parts, at any depth."""
    return [config, *(one for part in parts_of(config).values() for one in configs_in(part))]


def setting(config: Any, names: str, default: Any) -> Any:
    """Return the first of these settings that the config or one of its parts has."""
    values = (getattr(part, name, None) for name in names.split() for part in configs_in(config))
    return next((value for value in values if value is not None), default)


def plain_token(config: Any) -> int:
    """Return the first token that has no special meaning."""
    special = {
        token
        for part in configs_in(config)
        for name, value in vars(part).items()
        if name.endswith(("_id", "_index", "_ids"))
        for token in (value if isinstance(value, (list, tuple)) else [value])
        if isinstance(token, int)
    }
    token = next(token for token in count() if token not in special)
    return token if token < setting(config, "vocab_size", token + 1) else 0


def lengths_in(config: Any, besides: Container[str]) -> set[int]:
    """Return every length that a config may name: windows, chunks, and limits of positions."""
    settings = [pair for part in configs_in(config) for pair in _flattened(vars(part))]
    rescaled = any(value in ("dynamic", "longrope") for _, value in settings if type(value) is str)
    return {
        value
        for name, value in settings
        if type(value) is int
        and name not in besides
        and (rescaled if name in _POSITIONS else not _NOT_A_LENGTH.search(name))
    }


def _flattened(settings: dict[Any, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        for item in value if isinstance(value, (list, tuple)) else [value]:
            if not isinstance(item, dict):
                yield str(name), item
            elif name not in ("id2label", "label2id", "task_specific_params"):
                yield from _flattened(item)
