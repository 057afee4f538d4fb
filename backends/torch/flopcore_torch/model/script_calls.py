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
from flopcore_torch.model.scripted import with_forks

# Autograd breaks these up before any capture sees them, and their parts would be priced wrongly.
_MISLEADING = """
    einsum istft fft_hfft2 fft_hfftn fft_ihfft2 fft_ihfftn svd nuclear_norm linalg_svdvals
    linalg_eigvals linalg_eigvalsh linalg_matrix_rank linalg_matrix_norm linalg_norm linalg_cond
"""
_plain_call = torch.ScriptFunction.__call__
# The thread of each count and block that is running.
_threads: dict[object, int] = {}


class _Copy(NamedTuple):
    function: Callable[..., Any]
    misleading: bool


def run_as_written(undo: Undo) -> None:
    """Have this thread run scripted code operator by operator."""
    _patched.hold(undo)
    undo.add(internals.set_optimises_scripts, internals.optimises_scripts())
    undo.put(_threads, object(), threading.get_ident())


def _call(
    script: Any, original: Any, copies: dict[Any, _Copy], /, *args: Any, **kwargs: Any
) -> Any:
    as_usual = threading.get_ident() not in _threads.values() or torch.jit.is_tracing()
    if as_usual or _goes_to_subclass(script, (*args, *kwargs.values())):
        return original(script, *args, **kwargs)
    graph = _graph_of(script)
    if graph is None or (arguments := _all_arguments(script, args, kwargs)) is None:
        return original(script, *args, **kwargs)
    with torch.jit.optimized_execution(False):
        if graph not in copies:
            copies[graph] = _copy_of(script)
        function, misleading = copies[graph]
        with below_autograd() if misleading and not torch.is_grad_enabled() else nullcontext():
            return function(*arguments)


def _copy_of(script: Any) -> _Copy:
    # Inlining may look at constants, which is no work of the model's.
    with internals.without_operators():
        graph = script.inlined_graph
        for forked in with_forks(graph):
            internals.inline_calls(forked)
    function = partial(_plain_call, internals.function_of_graph(script.name, graph))
    return _Copy(function, any(graph.findNode(f"aten::{name}") for name in _MISLEADING.split()))


def _goes_to_subclass(script: Any, values: tuple[Any, ...]) -> bool:
    """Return whether PyTorch first hands a call to a tensor subclass, which makes it again."""
    kinds = {*map(type, values)} - {torch.Tensor}
    handlers = (getattr(kind, "__torch_function__", NO_FUNCTION_OVERRIDE) for kind in kinds)
    return (
        isinstance(script, torch.ScriptMethod)
        and internals.subclasses_see_functions()
        and any(handler is not NO_FUNCTION_OVERRIDE for handler in handlers)
    )


def _graph_of(script: Any) -> Any:
    """Return a function's graph, or None for a method that is written in C++."""
    try:
        return script.graph
    except RuntimeError:
        return None


def _all_arguments(script: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any] | None:
    """Return a call's arguments in order, as a copy has no schema. None if they do not fit."""
    given = [script.owner, *args] if isinstance(script, torch.ScriptMethod) else [*args]
    rest = script.schema.arguments[len(given) :]
    values = {it.name: it.default_value for it in rest if it.has_default_value()} | kwargs
    if values.keys() != {it.name for it in rest}:
        return None
    pairs = zip(script.schema.arguments, given + [values[it.name] for it in rest], strict=False)
    # One number may stand for a list of a fixed length.
    spelt = [
        [value] * it.N if it.N and type(value) in (int, float) else value for it, value in pairs
    ]
    return spelt if len(spelt) >= len(given) else None


def _patch(undo: Undo) -> None:
    copies: dict[Any, _Copy] = {}
    for kind in torch.ScriptFunction, torch.ScriptMethod:
        undo.set(kind, "__call__", partialmethod(_call, kind.__call__, copies))


_patched = Shared(_patch)
