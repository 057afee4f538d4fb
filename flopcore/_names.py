"""Building the model that a name stands for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from flopcore._errors import InputError
from flopcore._source import Source


def resolve(model: Any, options: Mapping[str, Any] | None) -> Source:
    """`model` itself, or the model that it names."""
    if options:
        raise InputError("model_options is for a model given by name; this one is already built.")
    return Source(model)
