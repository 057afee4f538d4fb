"""Made-up prompts that hold images, videos or sound.

A processor gives each of them as many placeholder tokens as the model's encoder yields features.
So the model is first run as far as its encoder, from shapes, to learn how many that is.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from flopcore.sources.hub.inputs.defaults import TOKENS, Fixed
from flopcore.sources.hub.settings import plain_token
from flopcore.trace.errors import InputError, ModelError
from flopcore.tracing.adapter import positional_names
from flopcore.tracing.inputs import Inputs, InputSpec, shape_of

# The input of each kind of medium, in the order in which `mm_token_type_ids` numbers them from 1.
_MEDIA = {"image": "pixel_values", "video": "pixel_values_videos", "audio": "input_features"}
_HOLDS_SIZES = re.compile(r"_(grid_thw|sizes|sizes_videos|shapes|ratio_ids)$")
# Runs the model until the named method returns, and gives what it returned, if it was called.
Encode = Callable[[Inputs, str], Any]


@dataclass(frozen=True)
class _Content(InputSpec):
    """Pixels with values, since some models leave out the images that are all zero, as padding."""

    @property
    def has_values(self) -> bool:
        return True

    @property
    def is_typical(self) -> bool:
        return True


def _placeholders(model: Any) -> dict[str, int]:
    """Return the placeholder token of each kind of medium that the model puts into its text."""
    parameters, found = positional_names(model.forward), {}
    for kind, name in _MEDIA.items() if "input_ids" in parameters else ():
        tokens = (getattr(model.config, f"{kind}_token_{end}", None) for end in ("id", "index"))
        token = next((it for it in tokens if type(it) is int), None)
        if name in parameters and token is not None:
            found[kind] = token
    return found


def with_media(model: Any, submodels: Iterable[Any], inputs: Inputs, encode: Encode) -> Inputs:
    """Return the inputs with made-up ids that have room for their media, if they have any.

    `submodels` are the transformers models within the model.
    """
    tokens = _placeholders(model)
    given = dict(zip(positional_names(model.forward), inputs.args, strict=False))
    # A bare shape that is an image's.
    if tokens and isinstance(bare := given.get("input_ids"), InputSpec) and len(bare.shape) > 3:
        given["pixel_values"] = replace(given.pop("input_ids"), name="pixel_values", dtype=None)
    given |= inputs.kwargs
    tokens = {kind: it for kind, it in tokens.items() if given.get(_MEDIA[kind]) is not None}
    if not tokens or given.get("inputs_embeds") is not None:
        return inputs
    given = _with_sizes(submodels, given)
    if type(pixels := given.get("pixel_values")) is InputSpec:
        given["pixel_values"] = _Content(pixels.shape, pixels.dtype, pixels.name)
    ids = given.pop("input_ids", None)
    if not isinstance(ids, InputSpec | None):
        return Inputs((), {"input_ids": ids, **given})
    if ids and len(ids.shape) != 2:
        raise InputError(f"input_ids has the shape (batch, tokens); got {ids.shape}.")
    batch = ids.shape[0] if ids else 1
    text = {"input_ids": ids or InputSpec((1, TOKENS), "int64", "input_ids")}
    rows: list[list[tuple[str, int]]] = []
    for kind in tokens:
        others = {_MEDIA[other] for other in tokens if other != kind}
        alone = text | {name: it for name, it in given.items() if name not in others}
        shares = _shared_out(_features(model, alone, kind, encode), batch, kind)
        rows = _joined(rows, [[(kind, size) for size in share] for share in shares])
    if not any(rows):
        return Inputs((), text | given)
    length = ids.shape[1] if ids else TOKENS + sum(size for _, size in rows[0])
    made = _texts(model, rows, length, tokens)
    for name, values in made.items():
        if isinstance(given.get(name), InputSpec | None):
            alike = Fixed((batch, length), "int64", name, row=values[0])
            given[name] = alike if len(values) == 1 else values
    return Inputs((), {"input_ids": given.pop("input_ids"), **given})


def _with_sizes(submodels: Iterable[Any], given: dict[str, Any]) -> dict[str, Any]:
    """Return the inputs with values in those that hold the sizes of images."""
    for name, value in given.items():
        if not _HOLDS_SIZES.search(name):
            continue
        if isinstance(value, (list, tuple)):
            # Among shapes, a list of sizes was read as a list of shapes.
            rows = [getattr(it, "shape", it) if type(it) is InputSpec else it for it in value]
            given[name] = np.array(rows) if len({np.shape(it) for it in rows}) == 1 else value
        elif isinstance(value, InputSpec):
            raise InputError(f"A shape does not do for {name}. {_needs_values([name])}")
    # An encoder of images of any size is told each one's, which is that of all if none is padded.
    shape = shape_of(given.get("pixel_values"))
    if len(shape) == 4 and "image_sizes" not in given:
        takes = [positional_names(it.forward) for it in submodels]
        if any("image_sizes" in names and "input_ids" not in names for names in takes):
            given["image_sizes"] = np.array([shape[2:]] * shape[0])
    return given


def _needs_values(names: Sequence[str]) -> str:
    return (
        f"The work depends on the values of {' and '.join(names)}: pass them as the model's "
        "processor gives them, in a tensor or a list of lists."
    )


def _features(model: Any, given: dict[str, Any], kind: str, encode: Encode) -> list[int]:
    """Return how many features the encoder yields for each image, or for all of them together."""
    try:
        result = encode(Inputs((), given), f"get_{kind}_features")
    except ModelError as error:
        sizes = filter(_HOLDS_SIZES.search, positional_names(model.forward))
        missing = [name for name in sizes if name.startswith(kind) and name not in given]
        if missing and "NoneType" in str(error):
            raise InputError(f"An input is missing. {_needs_values(missing[:1])}") from error
        raise
    if isinstance(result, Mapping):
        result = next(result[it] for it in ("pooler_output", *result) if it in result)
    # Features for deeper layers may follow those that go into the text.
    if isinstance(result, tuple) and result and not hasattr(result[0], "shape"):
        result = result[0]
    if hasattr(result, "shape"):
        each = prod(result.shape[1:-1])
        return [each] * result.shape[0] if len(result.shape) > 2 else [result.shape[0]]
    return [prod(piece.shape[:-1]) for piece in result or ()]


def _shared_out(sizes: list[int], batch: int, kind: str) -> list[list[int]]:
    """Return the sizes in each prompt, or in only one if all are alike."""
    each, left = divmod(len(sizes), batch)
    if not left:
        shares = [sizes[at * each : (at + 1) * each] for at in range(batch if each else 1)]
        return shares[:1] if all(share == shares[0] for share in shares) else shares
    if len(sizes) == 1 and not sizes[0] % batch and batch < sizes[0]:
        return [[sizes[0] // batch]]
    raise InputError(
        f"{_MEDIA[kind]} cannot be shared evenly among {batch:,} prompts. Give each prompt as "
        "many, or pass the real input_ids."
    )


def _joined(first: list[list[Any]], second: list[list[Any]]) -> list[list[Any]]:
    """Return the rows side by side. A single one stands for all."""
    if not first:
        return second
    rows = range(max(len(first), len(second)))
    return [first[at % len(first)] + second[at % len(second)] for at in rows]


def _texts(
    model: Any, rows: list[list[tuple[str, int]]], length: int, tokens: dict[str, int]
) -> dict[str, Any]:
    """Return the ids, with the placeholders first, and whatever else marks their places."""
    config = model.config
    parameters = positional_names(model.forward) + positional_names(model.base_model.forward)
    ids = np.full((len(rows), length), plain_token(config))
    kinds = np.zeros_like(ids)
    # Models that give an image positions in two dimensions find it by a token before it.
    start = getattr(config, "vision_start_token_id", None)
    for at, row in enumerate(rows):
        needed = sum(size for _, size in row)
        gap = start is not None or needed + len(row) < length
        if needed + gap * len(row) > length:
            raise InputError(
                f"The {' and '.join(map(_MEDIA.__getitem__, tokens))} of one prompt take "
                f"{needed + gap * len(row):,} tokens, but input_ids has only {length:,}. Its "
                "length includes them."
            )
        end = 0
        for kind, size in row:
            if start is not None:
                ids[at, end] = start
            end += gap + size
            ids[at, end - size : end] = tokens[kind]
            kinds[at, end - size : end] = 1 + list(_MEDIA).index(kind)
    # These mark the images where those are delimited, and otherwise what follows the prompt.
    delimited = any(name.startswith("boi_token") for name in vars(config))
    marks = {"mm_token_type_ids": kinds, "token_type_ids": (kinds == 1) * int(delimited)}
    return {"input_ids": ids} | {name: it for name, it in marks.items() if name in parameters}
