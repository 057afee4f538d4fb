"""The file of `-o`, checked before the count: it can be written, and is no part of a model."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from flopcore.output.files import as_path
from flopcore.sources.names import WEIGHT_FILES, is_code
from flopcore.trace.errors import InputError

# How the files of a model end: its code, its graph, its configs, its weights and its tokenizer.
_MODEL_FILES = (
    ".py", ".pt2", ".onnx", ".pdmodel", "inference.json", "inference.yml", "config.json",
    "model_index.json", ".index.json", *WEIGHT_FILES, ".onnx.data", ".onnx_data", ".pdiparams.info",
    "tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt", "merges.txt", "tokens.json",
    "tokens_map.json",
)  # fmt: skip
_FIRST_KEY = re.compile(rb'\s*\{\s*"(\w+)"')


def destination(text: str, models: Sequence[str]) -> Path:
    """Returns the output path, so that a bad one does not fail after a long count."""
    path = as_path(text)
    if os.path.isdir(path) or text.endswith(("/", os.sep)):
        raise InputError(f"Cannot write {text!r}: -o takes a file, not a folder.")
    if not os.path.isdir(path.parent):
        raise InputError(f"Cannot write {text}: its folder does not exist.")
    places = [it.rpartition(":")[0] if is_code(it) else it.removeprefix("hf:") for it in models]
    for place in places:
        if _is_same(as_path(place), path):
            raise InputError(f"-o would overwrite {place}, which is one of the models.")
    if os.path.isfile(path) and _is_of_a_model(path, places):
        raise InputError(f"-o would overwrite {text}, which is a file of a model.")
    return path.absolute()


def _is_of_a_model(file: Path, places: Sequence[str]) -> bool:
    """Goes by the file itself, since a model's name does not tell all of its files."""
    key = None
    with suppress(OSError), file.open("rb") as stream:
        key = _FIRST_KEY.match(stream.read(256))
    # An earlier report and a Paddle program may have any name.
    if key and key[1] in (b"format_version", b"base_code"):
        return key[1] == b"base_code"
    # Through a link, a model may know the file by another name.
    names = file, file.resolve(), *(it for place in places for it in _around(as_path(place)))
    return any(it.name.lower().endswith(_MODEL_FILES) and _is_same(it, file) for it in names)


def _around(place: Path) -> Iterator[Path]:
    """Yields what is beside a model's file, or in its folder and those of its components."""
    with suppress(OSError, ValueError):
        yield from (
            [*place.glob("*"), *place.glob("*/*")] if place.is_dir() else place.parent.glob("*")
        )


def _is_same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)
