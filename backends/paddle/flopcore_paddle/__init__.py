"""flopcore's PaddlePaddle adapter. Internal: `flopcore.count` loads it when given a Layer."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import paddle

from flopcore.tracing.adapter import ModelAdapter, named_subclass
from flopcore_paddle.adapter import LayerAdapter
from flopcore_paddle.internals import GRAPH_TYPES, StaticFunction, children_of

_GRAPHS = paddle.pir.Program, paddle.jit.TranslatedLayer, *GRAPH_TYPES


def open_model(model: Any) -> ModelAdapter | None:
    if isinstance(model, _GRAPHS):
        graph: ModelAdapter = importlib.import_module("flopcore_paddle.graphs.opening").open_graph(
            model
        )
        return graph
    return LayerAdapter(model) if isinstance(model, paddle.nn.Layer) else None


def live_adapter(model: Any) -> ModelAdapter:
    """Return the adapter that counts a layer as it runs inside another."""
    return LayerAdapter(model)


def layer_behind(function: Any) -> Any:
    """Return the layer of a `to_static` method, and None for anything else."""
    # If the layer is gone, the call will say so.
    with suppress(RuntimeError):
        return function.class_instance if isinstance(function, StaticFunction) else None
    return None


def holding(type_name: str, children: Mapping[str, Any]) -> Any:
    """Return a layer of a class of that name, which holds these and nothing else."""
    # It must not use up a name that the user's next layer would get.
    with paddle.utils.unique_name.guard():
        holder = named_subclass(paddle.nn.Layer, type_name)()
    children_of(holder).update(children)
    return holder
