"""Showing a call of TorchScript to function modes, as one of PyTorch's own functions.

TorchScript makes a literal by filling an empty tensor directly, just as an extension would. Inside
one of PyTorch's functions, that is not taken for work outside the framework.
"""

from __future__ import annotations

import re
from functools import partial, partialmethod
from typing import Any

import torch
from torch.overrides import handle_torch_function

from flopcore.guard.undo import Shared, Undo
from flopcore_torch.internals import (
    function_mode_active,
    function_of_graph,
    is_composite,
    without_operators,
)
from flopcore_torch.schema import overloads_of

# Calls of Python, of an interface or of a C++ class, which inlining leaves as they are.
_CALLS = re.compile(r"= (\^|prim::Call)")
_EXTENSIONS = re.compile(r"= (?!aten::|prim::)(\w+::\w+)")


def _call(script: Any, original: Any, closed: dict[Any, bool], /, *args: Any, **kwargs: Any) -> Any:
    call = partial(original, script, *args, **kwargs)
    if function_mode_active() and _is_closed(script, closed):
        return handle_torch_function(_run_script, (), call)
    return call()


def _run_script(call: Any) -> Any:
    return call()


def _is_closed(script: Any, known: dict[Any, bool]) -> bool:
    """Return whether all that it runs is PyTorch's own, or an operator that a capture sees."""
    try:
        graph = script.graph
    except RuntimeError:
        # It is a method of a C++ class.
        return False
    if graph not in known:
        with without_operators():
            known[graph] = not _has_way_out(_inlined(graph))
    return known[graph]


def _inlined(graph: Any) -> Any:
    """Return a copy with all calls inlined. While nothing is optimised, a pass does one level."""
    deeper = function_of_graph("copy", graph).inlined_graph
    return _inlined(deeper) if str(deeper).count("\n") > str(graph).count("\n") else deeper


def _has_way_out(graph: Any) -> bool:
    text = str(graph)
    operators = map(overloads_of, set(_EXTENSIONS.findall(text)))
    unseen = any(not forms or any(map(is_composite, forms)) for forms in operators)
    # Values that are listed only for an error's message are not worked on.
    listed = any(
        "float" in str(node.output().type())
        and not node.owningBlock().findNode("prim::RaiseException", False)
        for node in graph.findAllNodes("prim::tolist")
    )
    return unseen or listed or bool(_CALLS.search(text))


def _patch(undo: Undo) -> None:
    closed: dict[Any, bool] = {}
    for kind in torch.ScriptFunction, torch.ScriptMethod:
        undo.set(kind, "__call__", partialmethod(_call, kind.__call__, closed))


scripts_shown = Shared(_patch)
