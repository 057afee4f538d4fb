"""The parts of a backward pass that are Python code: custom functions, and checkpointing."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.utils.checkpoint import CheckpointFunction

from flopcore.guard.undo import Shared, Undo
from flopcore.trace.events import CallSite
from flopcore.tracing.custom_functions import (
    CustomFunctions,
    Gradients,
    record_backward,
    record_recomputation,
)
from flopcore_torch.capture.capture import Capture
from flopcore_torch.capture.tensors import TorchTensors
from flopcore_torch.internals import (
    CHECKPOINT_CHECK,
    FORMULAS,
    FunctionMeta,
    transforms_active,
    without_functions,
)
from flopcore_torch.schema import tensors_in

# Those of training counts and of blocks, the outermost first, each with its thread.
_watchers: dict[AutogradWatcher, int] = {}
_UNWATCHED = "flopcore", FORMULAS


class AutogradWatcher:
    """Sees the custom functions that are called.

    A training count runs their backward code afterwards. In a block, PyTorch does.
    """

    def __init__(self, capture: Capture, undo: Undo) -> None:
        self.functions = CustomFunctions(capture.recorder)
        self._capture = capture
        self._depth = 0
        # The context of the function that is being applied.
        self._contexts: list[Any] = []
        self.in_block = capture.executor.is_the_users
        settings = capture.recorder.trace.settings
        # For an estimate, PyTorch runs all the backward code itself.
        self.runs_backward = settings.kernels and settings.autograd
        # In a block, where each context's function was called.
        self._sites: WeakKeyDictionary[Any, CallSite] = WeakKeyDictionary()
        _patched.hold(undo)
        undo.put(_watchers, self, threading.get_ident())

    @property
    def hidden(self) -> bool:
        return self._capture.recorder.hidden

    def forward(self, kind: Any, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        capture = self._capture
        if (
            self._depth
            or self.runs_backward
            or capture.muted
            or transforms_active()
            or not capture.recorder.recording
        ):
            return original(*args, **kwargs)
        inputs = capture.tensors.all_in([one for one in args if isinstance(one, torch.Tensor)])
        self._depth += 1
        try:
            result = original(*args, **kwargs)
        finally:
            self._depth -= 1
        outputs = result if isinstance(result, tuple) else (result,)
        tensors = [one for one in outputs if isinstance(one, torch.Tensor)]
        self._contexts = []
        if args and isinstance(args[0], torch.autograd.function.FunctionCtx):
            self.keep_context(args[0])
        backward = partial(_run_backward, capture, kind, self._contexts, outputs)
        writes = capture.tensors.all_in(tensors)
        self.functions.add(kind.__name__, inputs, writes, None if self.in_block else backward)
        return result

    def backward(self, kind: Any, original: Callable[..., Any], context: Any, *args: Any) -> Any:
        """Run the backward code that PyTorch asks for, and record it if nothing else does."""
        capture, results = self._capture, []
        if not capture.backward.derived or (site := self._sites.get(context)) is None:
            return original(context, *args)

        def run() -> Gradients:
            before = capture.backward.recomputing
            capture.backward.recomputing = "Checkpoint" in kind.__name__
            try:
                with capture.functions:
                    results.append(capture.escapes.backward(original, context, *args))
            finally:
                capture.backward.recomputing = before
            return _sorted(capture.tensors, context, results[0])

        record = record_recomputation if "Checkpoint" in kind.__name__ else record_backward
        record(capture.recorder, site, run)
        return results[0]

    def keep_context(self, context: Any) -> None:
        """Copy what forward left for backward. The context's own fields go with its graph."""
        recorder = self._capture.recorder
        if self.in_block:
            if not self._depth and recorder.pricing:
                self._sites[context] = recorder.site
        elif not (self._depth or self._contexts or self.runs_backward):
            fields = {"needs_input_grad": context.needs_input_grad, **vars(context)}
            self._contexts.append(SimpleNamespace(**fields, saved_tensors=context.to_save or ()))


def _run_backward(
    capture: Capture, kind: Any, contexts: list[Any], outputs: tuple[Any, ...]
) -> Gradients:
    given = [_gradient_like(one) if isinstance(one, torch.Tensor) else None for one in outputs]
    backward = kind.backward if kind.backward is not torch.autograd.Function.backward else kind.vjp
    arguments = [given] if getattr(kind, "boxed_grads_call", 0) else given
    with torch.no_grad():
        results = capture.escapes.backward(backward, contexts[0], *arguments)
    return _sorted(capture.tensors, contexts[0], results)


def _sorted(tensors: TorchTensors, context: Any, results: Any) -> Gradients:
    results = results if isinstance(results, tuple) else (results,)
    pairs = list(zip(results, context.needs_input_grad, strict=False))
    needed, dropped = ([it for it, need in pairs if need is wanted] for wanted in (True, False))
    return tensors.all_in(needed), tensors.all_in(dropped)


def _gradient_like(output: Any) -> Any:
    # A copy has no values where the output has none, and is no work.
    with torch.no_grad(), without_functions():
        return output.clone()


def _watched(name: str, undo: Undo) -> property:
    """Return the property that gives a custom function's class its `forward` or its `backward`.

    PyTorch's C++ asks the class for `forward` on each call, even through an `apply` that was bound
    long before. So this sees every call, which replacing `apply` would not.
    """

    def get(kind: Any) -> Any:
        owner = next(base for base in kind.__mro__ if name in vars(base))
        member = vars(owner)[name]
        member = member.__get__(None, kind) if hasattr(member, "__get__") else member
        if owner in torch.autograd.Function.__mro__ or kind.__module__.startswith(_UNWATCHED):
            return member
        for watcher in _active():
            _watch_setup(kind, undo)
            member = wraps(member)(partial(getattr(watcher, name), kind, member))
        return member

    def change(kind: Any, *value: Any) -> None:
        # Only without this property can the class's own attribute be reached.
        try:
            delattr(FunctionMeta, name)
            (setattr if value else delattr)(kind, name, *value)
        finally:
            setattr(FunctionMeta, name, found)

    found = property(get, change, change)
    return found


def _watch_setup(kind: Any, undo: Undo) -> None:
    """Wrap `setup_context` on the class. As a property, Ctrl-C in its lookup would be a crash."""
    original = kind.setup_context
    if original is torch.autograd.Function.setup_context or _is_ours(original):
        return

    def setup_context(context: Any, *args: Any, **kwargs: Any) -> None:
        original(context, *args, **kwargs)
        for watcher in _active():
            watcher.keep_context(context)

    undo.set(kind, "setup_context", staticmethod(setup_context))


def _is_ours(function: Any) -> bool:
    return getattr(function, "__module__", None) == __name__


def _active() -> list[AutogradWatcher]:
    thread = threading.get_ident()
    return [it for it, owner in _watchers.copy().items() if owner == thread and not it.hidden]


def _patch(undo: Undo) -> None:
    original = CheckpointFunction.apply

    def checkpoint(function: Any, keep_random_state: bool, *args: Any) -> Any:
        """Call a checkpointed function directly, since recomputation is left out."""
        if all(watcher.in_block for watcher in _active()) or _active()[-1].runs_backward:
            return original(function, keep_random_state, *args)
        # Without an input that needs a gradient, none reaches the weights inside either.
        needed = any(tensor.requires_grad for tensor in tensors_in(args))
        with torch.set_grad_enabled(needed and torch.is_grad_enabled()):
            return function(*args)

    def may_checkpoint() -> bool:
        """An estimate collects the gradients of a checkpoint's own backward pass too."""
        return any(watcher.runs_backward for watcher in _active()) or bool(check())

    check = getattr(torch.autograd, CHECKPOINT_CHECK)
    undo.set(torch.autograd, CHECKPOINT_CHECK, may_checkpoint)
    undo.set(CheckpointFunction, "apply", staticmethod(checkpoint))
    for name in "forward", "backward":
        undo.set(FunctionMeta, name, _watched(name, undo))


_patched = Shared(_patch)
