"""Lists the matrices of a model without weights, for a config that says which are quantised."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from math import prod
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from flopcore.analysis.experts import banks
from flopcore.sources.hub.quantisation import Matrix
from flopcore.sources.hub.stored_sizes import (
    HeldMatrix,
    aliases,
    expert_names,
    is_transposed,
    quantisation_of,
    sizes_of,
    without_adapters,
)
from flopcore.trace.layers import Node
from flopcore_torch.hf import internals
from flopcore_torch.hf.buffers import model_around
from flopcore_torch.internals import identity_of


def stored_sizes(nodes: Sequence[Node]) -> tuple[dict[Hashable, int], list[str]]:
    """Return the bytes of each quantised weight, by its key, and notes."""
    sizes: dict[Hashable, int] = {}
    notes: list[str] = []
    covered = set[Node]()
    for node in nodes:
        model = node.layer
        if not isinstance(model, PreTrainedModel) or node in covered:
            continue
        if not quantisation_of(model.config):
            continue
        covered.update(node.with_contents())
        # Weights that were loaded are measured, whatever the config says.
        if hasattr(model, "hf_quantizer") or not all(it.is_meta for it in model.parameters()):
            continue
        sizes |= sizes_of(model.config, _matrices(node), _paths(model), notes)
    return sizes, notes


def _paths(model: Any) -> Iterator[str]:
    for path, layer in model.named_modules():
        yield from (path, type(layer).__name__)
        yield from (f"{path}.{name}" for name, _ in layer.named_parameters(recurse=False))


def _matrices(root: Node) -> Iterator[HeldMatrix]:
    model = root.layer
    nodes = list(without_adapters(root))
    in_banks = {inner for bank in banks(nodes) for inner in bank.with_contents()}
    head = model.get_output_embeddings()
    last = [None, *model.parameters()][-1]
    rename = internals.checkpoint_names(model)
    text, kept = type(model.config.get_text_config()), internals.kept_in_float32(model)
    for node in nodes:
        layer, config = node.layer, model_around(node).config
        path = node.name.removeprefix(root.name).strip(".").removesuffix(".base_layer")
        if not kept.isdisjoint(path.split(".")):
            continue
        in_block = type(config) is text and any(map(str.isdigit, path.split(".")))
        classes = tuple(base.__name__ for base in type(layer).__mro__)
        own = {
            name: weight
            for name, weight in layer.named_parameters(recurse=False)
            if type(weight) is torch.nn.Parameter and weight.dim() > 1 and "bias" not in name
        }
        for name, weight in own.items():
            sides, bits = tuple(weight.shape[-2:]), 8 * weight.element_size()
            key, size = identity_of(weight), weight.nbytes
            kind: Any = "expert" if node in in_banks else "linear"
            if isinstance(layer, torch.nn.Embedding):
                kind = "embedding"
            elif not isinstance(layer, (torch.nn.Linear, Conv1D)):
                if kind == "expert":
                    names = expert_names(path, name, rename)
                    matrix = Matrix(names, kind, ("Linear", *classes), in_block, bits)
                    sides = sides[::-1] if is_transposed(layer, name, sides, config) else sides
                    yield HeldMatrix(key, size, matrix, sides[0], sides[1], prod(weight.shape[:-2]))
                continue
            elif layer is head or any(one is last for one in layer.parameters()):
                kind = "head"
            if name == "weight" and weight.dim() == 2:
                names = aliases(path, rename(f"{path}.weight").removesuffix(".weight"))
                sides = sides[::-1] if isinstance(layer, Conv1D) else sides
                yield HeldMatrix(key, size, Matrix(names, kind, classes, in_block, bits), *sides)
