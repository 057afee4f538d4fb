"""Running TorchScript as it was written.

A function that has run a few times keeps an optimised plan, and uses it even when told not to
optimise. The plan drops and fuses steps, and hides them from autograd. So a copy runs in its place.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial, partialmethod
from typing import Any, NamedTuple

import torch

from flopcore.guard.undo import Shared, Undo
from flopcore_torch import internals
from flopcore_torch.internals import NO_FUNCTION_OVERRIDE, below_autograd

# Autograd breaks these up before any capture sees them, and their parts would be priced wrongly.
_MISLEADING = """
    einsum istft fft_hfft2 fft_hfftn fft_ihfft2 fft_ihfftn svd nuclear_norm linalg_svdvals
    linalg_eigvals linalg_eigvalsh linalg_matrix_rank linalg_matrix_norm linalg_norm linalg_cond
"""
_plain_call = torch.ScriptFunction.__call__


class _Copy(NamedTuple):
    function: Callable[..., Any]
    misleading: bool


def run_as_written(undo: Undo) -> None:
    """Have this thread run scripted code operator by operator."""
    _patched.hold(undo)
    _thread.unoptimised.hold(undo)


def _call(
    script: Any, original: Any, copies: dict[Any, _Copy], /, *args: Any, **kwargs: Any
) -> Any:
    # Other threads go on optimising. A trace or a tensor subclass must see the function itself.
    as_usual = internals.optimises_scripts() or torch.jit.is_tracing()
    as_usual = as_usual or any(map(_overrides_functions, (*args, *kwargs.values())))
    if as_usual or (graph := _graph_of(script)) is None:
        return original(script, *args, **kwargs)
    if (arguments := _all_arguments(script, args, kwargs)) is None:
        return original(script, *args, **kwargs)
    if graph not in copies:
        copies[graph] = _copy_of(script)
    function, misleading = copies[graph]
    with below_autograd() if misleading and not torch.is_grad_enabled() else nullcontext():
        return function(*arguments)


def _copy_of(script: Any) -> _Copy:
    # Inlining may look at constants, which is no work of the model's.
    with internals.without_operators():
        graph = script.inlined_graph
    function = partial(_plain_call, internals.function_of_graph(script.name, graph))
    return _Copy(function, any(graph.findNode(f"aten::{name}") for name in _MISLEADING.split()))


def _overrides_functions(value: Any) -> bool:
    handler = getattr(type(value), "__torch_function__", NO_FUNCTION_OVERRIDE)
    return type(value) is not torch.Tensor and handler is not NO_FUNCTION_OVERRIDE


def _graph_of(script: Any) -> Any:
    """Return a function's graph, or None for a method that is written in C++."""
    try:
        return script.graph
    except RuntimeError:
        return None


def _all_arguments(script: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any] | None:
    """Return a call's arguments in order, as a copy has no defaults. None if they do not fit."""
    given = [script.owner, *args] if isinstance(script, torch.ScriptMethod) else [*args]
    rest = script.schema.arguments[len(given) :]
    values = {it.name: it.default_value for it in rest if it.has_default_value()} | kwargs
    if values.keys() != {it.name for it in rest}:
        return None
    return given + [values[it.name] for it in rest]


def _patch(undo: Undo) -> None:
    copies: dict[Any, _Copy] = {}
    for kind in torch.ScriptFunction, torch.ScriptMethod:
        undo.set(kind, "__call__", partialmethod(_call, kind.__call__, copies))


def _stop_optimising(undo: Undo) -> None:
    undo.add(internals.set_optimises_scripts, internals.optimises_scripts())
    internals.set_optimises_scripts(False)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.unoptimised = Shared(_stop_optimising)


_thread = _Thread()
_patched = Shared(_patch)
