"""flopcore's PyTorch adapter. Internal."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch

from flopcore.tracing.adapter import ModelAdapter, named_subclass
from flopcore_torch.adapter import ModuleAdapter
from flopcore_torch.internals import children_of, wrap_script_module
from flopcore_torch.model.wrappers import unwrapped

_GRAPHS = torch.fx.GraphModule, torch.export.ExportedProgram, torch.export.UnflattenedModule


def open_model(model: Any) -> ModelAdapter | None:
    """The model as the core sees it, or None if it is not one of PyTorch's."""
    if isinstance(model, _GRAPHS):
        graphs: ModelAdapter = importlib.import_module(f"{__name__}.graphs").open_model(model)
        return graphs
    if not isinstance(model, torch.nn.Module):
        return None
    adapter = ModuleAdapter(model)
    pretrained = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", None)
    if pretrained and adapter.nodes_of(pretrained):
        # It needs transformers, which only such a model has imported.
        from flopcore_torch.hf.generating import TransformersModel

        return TransformersModel(model)
    component = getattr(sys.modules.get("diffusers.models.modeling_utils"), "ModelMixin", None)
    if component and isinstance(unwrapped(model), component):
        from flopcore_torch.hf.diffusion import DiffusersAdapter

        return DiffusersAdapter(model)
    return adapter


def live_adapter(model: Any) -> ModelAdapter:
    """Return the adapter that counts a module as it runs inside another."""
    return ModuleAdapter(model)


def layer_behind(function: Any) -> Any:
    """Return the module of a scripted method, and None for anything else."""
    # PyTorch refuses if the method is that of another scripted object.
    with suppress(RuntimeError):
        if isinstance(function, torch.ScriptMethod):
            return wrap_script_module(function.owner)
    return None


def holding(type_name: str, children: Mapping[str, Any]) -> Any:
    """Return a module of a class of that name, which holds these and nothing else."""
    holder = named_subclass(torch.nn.Module, type_name)()
    children_of(holder).update(children)
    return holder
