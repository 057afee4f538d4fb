"""The stored size of weights that a config says are quantised, in a model that has none."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from reprlib import repr as brief
from sys import maxsize
from typing import Any, NamedTuple

from flopcore.sources.hub.quantisation import (
    Matrix,
    UnknownScheme,
    method_of,
    read_scheme,
    unmatched,
)
from flopcore.trace.layers import Node

SETTING, OLD_SETTING = "quantization_config", "compression_config"
_UNCHANGED = "param_bytes is the size before quantisation"
_STACKED_NOTE = (
    "param_bytes takes the experts as quantised, as in a checkpoint that stores each apart. "
    "transformers does not give stacked experts to bitsandbytes, and loads them at full size."
)


class HeldMatrix(NamedTuple):
    """One layer's weight: a matrix, or a stack of one for each expert."""

    key: Hashable
    bytes: int
    matrix: Matrix
    outputs: int
    inputs: int
    stacked: int = 0


def quantisation_of(config: Any) -> Any:
    """Return the `quantization_config` of a config or of its text model, or None."""
    places = (config, SETTING), (config, OLD_SETTING), (config.get_text_config(), SETTING)
    return next(filter(None, (getattr(*place, None) for place in places)), None)


def sizes_of(
    config: Any, weights: Iterable[HeldMatrix], paths: Iterable[str], notes: list[str]
) -> dict[Hashable, int]:
    """Return the bytes of each of a model's matrices, by its key, and add to the notes.

    `paths` are all that the config could name: the model's layers, their classes and their weights.
    """
    try:
        return _sizes(config, weights, paths, notes)
    except UnknownScheme as reason:
        notes.append(f"The {SETTING} is not understood, as {reason}. So {_UNCHANGED}.")
        return {}


def _sizes(
    config: Any, weights: Iterable[HeldMatrix], paths: Iterable[str], notes: list[str]
) -> dict[Hashable, int]:
    settings = _as_dict(quantisation_of(config))
    scheme = read_scheme(settings)
    # Only a config that names single experts needs each to be looked at.
    singly = bool(re.search(r"experts\W+\d", repr(settings)))
    found: dict[Hashable, list[int]] = defaultdict(list)
    stacks, names, quantised, whole = False, set(aliases(*paths)), set[str](), {}
    for key, unquantised, matrix, outputs, inputs, stacked in weights:
        numbers = range(stacked if singly and stacked else 1)
        storages = Counter(scheme(_numbered(matrix, number)) for number in numbers)
        plain = outputs * inputs * matrix.plain_bits // 8
        size = sum((it.bytes(outputs, inputs) if it else plain) * n for it, n in storages.items())
        found[key].append(size * max(stacked, 1) // len(numbers))
        whole[key] = unquantised
        stacks |= bool(stacked) and any(storages)
        first = _numbered(matrix, 0).names
        names.update(first, matrix.classes)
        quantised.update(first if any(storages) else ())
    # A weight that is tied to one that is not quantised stays as it is.
    sizes = {key: max(each) for key, each in found.items()}
    if stacks and method_of(settings) == "bitsandbytes":
        notes.append(_STACKED_NOTE)
    depth = getattr(config.get_text_config(), "num_hidden_layers", None) or maxsize
    if idle := unmatched(settings, names, quantised, depth):
        notes.append(
            f"The {SETTING} leaves out {brief(idle)}, which no layer matches. "
            "param_bytes is too low if they stand for layers of this model."
        )
    if sizes == whole and not settings.get("dequantize"):
        notes.append(f"The {SETTING} covers none of this model's weights, so {_UNCHANGED}.")
    return sizes


def _as_dict(settings: Any) -> Mapping[str, Any]:
    settings = settings.to_dict() if hasattr(settings, "to_dict") else settings
    if not isinstance(settings, Mapping):
        raise UnknownScheme(f"it is a {type(settings).__name__}, and not a dict")
    return settings


def _numbered(matrix: Matrix, number: int) -> Matrix:
    return matrix._replace(names=tuple(it.replace("*", str(number)) for it in matrix.names))


def without_adapters(root: Node) -> Iterator[Node]:
    """Yield the layers, less those that PEFT has put beside a base layer."""
    added = set[Node]()
    for node in root.with_contents():
        if "base_layer" in node.children:
            beside = (child for key, child in node.children.items() if key != "base_layer")
            added.update(inner for child in beside for inner in child.with_contents())
        elif node not in added:
            yield node


def is_transposed(layer: Any, name: str, sides: tuple[int, ...], config: Any) -> bool:
    """Return whether experts' matrices have their inputs first. Only the last makes the width."""
    width = getattr(config, "hidden_size", None)
    guess = sides["down" in name or "output" in name] == width
    return bool(getattr(layer, "is_transposed", guess and name != "weight"))


def expert_names(path: str, name: str, rename: Callable[[str], str]) -> tuple[str, ...]:
    """Return the paths of a stacked weight, and of its matrices where each is a layer: `*`."""
    parts = ("gate_proj", "up_proj") if name == "gate_up_proj" else (name,)
    stored = rename(f"{path}.{name}").removesuffix(".weight")
    home = stored.partition(".*.")[0].removesuffix(f".{name}")
    singles = [f"{place}.*.{part}" for place in (path, home) for part in parts]
    return aliases(path, home, f"{path}.{name}", stored, *singles)


def aliases(*paths: str) -> tuple[str, ...]:
    """Return the paths, also as they are in a model without a head."""
    return tuple(dict.fromkeys([*paths, *(path.removeprefix("model.") for path in paths)]))
