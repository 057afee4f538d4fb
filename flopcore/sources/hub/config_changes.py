"""Puts the user's settings in place of a config's own."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from flopcore.sources.building import did_you_mean
from flopcore.sources.hub.settings import parts_of
from flopcore.trace.errors import InputError


def changed(config: Any, content: Mapping[str, Any], changes: Mapping[str, Any]) -> Any:
    """Return a transformers config made anew from `content`, so that derived sizes follow."""
    if not changes:
        return config
    result = type(config).from_dict(_changed_content(config, content, changes))
    result.name_or_path = config.name_or_path
    for key, value in changes.items():
        # Some configs work a size out from other settings, whatever they are given.
        if type(value) is type(getattr(result, key)) is int and getattr(result, key) != value:
            setattr(result, key, value)
            if getattr(result, key) != value:
                raise InputError(f"{type(config).__name__} derives {key!r}, so it cannot be set.")
    return result


def unknown_setting(owner: type, key: str, known: Collection[str]) -> str:
    """Return the error message for an option that is not among a class's known settings."""
    message = f"{key!r} is neither a setting of {owner.__name__} nor an option for hf:."
    return message + did_you_mean(key, known)


def _changed_content(
    config: Any, content: Mapping[str, Any], changes: Mapping[str, Any]
) -> dict[str, Any]:
    content, parts = dict(content), parts_of(config)
    if "num_labels" in changes:
        content = {key: content[key] for key in content.keys() - {"id2label", "label2id"}}
    if type(layers := changes.get("num_hidden_layers")) is int:
        for key, kinds in content.items():
            if key.endswith("layer_types") and isinstance(kinds, list):
                content[key] = _resized(kinds, layers)
    for key, value in changes.items():
        if not hasattr(config, key) or callable(getattr(type(config), key, None)):
            raise InputError(_unknown(config, key))
        if key in parts and isinstance(value, Mapping):
            value = _changed_content(parts[key], content.get(key) or parts[key].to_dict(), value)
        content[config.attribute_map.get(key, key)] = value
    return content


def _resized(kinds: list[Any], layers: int) -> list[Any]:
    """Return the kind of each layer, cut short, or continued if it is a repeating pattern."""
    for period in range(1, len(kinds) // 2 + 1):
        if kinds[period:] == kinds[:-period]:
            return [kinds[at % period] for at in range(layers)]
    return kinds[:layers]


def _unknown(config: Any, key: str) -> str:
    if owners := [name for name, part in parts_of(config).items() if hasattr(part, key)]:
        return unknown_setting(type(config), key, ()) + (
            f" Give it to a part: {' or '.join(owners)}, as {owners[-1]}={{{key!r}: ...}}."
        )
    return unknown_setting(type(config), key, [name for name in vars(config) if name[0] != "_"])
