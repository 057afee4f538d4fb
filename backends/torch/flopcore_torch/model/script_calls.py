"""Running TorchScript as it was written.

A function that has run a few times keeps an optimised plan, and uses it even when told not to
optimise. The plan drops and fuses steps, and hides them from autograd. So a copy runs in its place.
"""

from __future__ import annotations

import re
import threading
from contextlib import nullcontext
from functools import partialmethod
from typing import Any, NamedTuple

import torch
from torch.overrides import handle_torch_function

from flopcore.guard.undo import Shared, Undo
from flopcore_torch import internals
from flopcore_torch.internals import NO_FUNCTION_OVERRIDE, below_autograd
from flopcore_torch.model.scripted import with_forks
from flopcore_torch.schema import overloads_of

# Autograd breaks these up before any capture sees them, and their parts would be priced wrongly.
_MISLEADING = re.compile(
    r"aten::(einsum|istft|fft_i?hfft[2n]|svd|nuclear_norm"
    r"|linalg_(svdvals|eigvalsh?|matrix_rank|matrix_norm|norm|cond))\("
)
# Calls of Python, of an interface or of a C++ class, which inlining leaves as they are.
_CALLS = re.compile(r"= (\^|prim::Call)")
_EXTENSIONS = re.compile(r"= (?!aten::|prim::)(\w+::\w+)")
_plain_call = torch.ScriptFunction.__call__
# The thread of each count and block that is running.
_threads: dict[object, int] = {}


class _Copy(NamedTuple):
    function: Any
    misleading: bool
    # Whether all that it runs is PyTorch's own, or an operator that a capture sees.
    closed: bool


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
    if graph not in copies:
        copies[graph] = _copy_of(script)
    copy = copies[graph]
    # TorchScript makes a literal by filling an empty tensor directly, just as an extension would.
    # Inside a function that the capture is shown, that is not taken for work outside.
    if copy.closed and internals.function_mode_active():
        return handle_torch_function(_run, (), copy, arguments)
    return _run(copy, arguments)


def _run(copy: _Copy, arguments: list[Any]) -> Any:
    whole = copy.misleading and not torch.is_grad_enabled()
    with torch.jit.optimized_execution(False), below_autograd() if whole else nullcontext():
        return _plain_call(copy.function, *arguments)


def _copy_of(script: Any) -> _Copy:
    # Callees keep the form in which they are first inlined, which must be the usual one. Inlining
    # and printing look at constants, which is no work of the model's.
    with torch.jit.optimized_execution(True), internals.without_operators():
        graph = script.inlined_graph
        for forked in with_forks(graph):
            internals.inline_calls(forked)
        text = str(graph)
    function = internals.function_of_graph(script.name, graph)
    return _Copy(function, bool(_MISLEADING.search(text)), not _has_way_out(graph, text))


def _has_way_out(graph: Any, text: str) -> bool:
    operators = map(overloads_of, set(_EXTENSIONS.findall(text)))
    unseen = any(not forms or any(map(internals.is_composite, forms)) for forms in operators)
    # Values that are listed only for an error's message are not worked on.
    listed = any(
        "float" in str(node.output().type())
        and not node.owningBlock().findNode("prim::RaiseException", False)
        for node in graph.findAllNodes("prim::tolist")
    )
    return unseen or listed or bool(_CALLS.search(text))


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
