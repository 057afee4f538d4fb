"""PyTorch's settings for the process and the thread, which a count changes or a model may."""

from __future__ import annotations

from functools import partial, wraps
from operator import methodcaller
from typing import Any

import torch

from flopcore.guard.process import Generator, KeptRandomState
from flopcore.guard.undo import Shared, Undo
from flopcore_torch import internals
from flopcore_torch.model.script_calls import run_as_written

# No generator, but put back like one: a run may stop before the model has set it back.
_DEFAULT_DTYPE = torch.get_default_dtype, torch.set_default_dtype


def _generators() -> list[Generator]:
    generators: list[Generator] = [(torch.get_rng_state, torch.set_rng_state), _DEFAULT_DTYPE]
    for kind in "cuda", "xpu", "mps", "mtia", "npu":
        module: Any = getattr(torch, kind, None)
        # Asking a device for its state would start it. MPS has nothing to start.
        started = getattr(module, "is_initialized", getattr(module, "is_available", bool))
        for index in range(module.device_count()) if started() else ():
            device = torch.device(kind, index)
            get, set = module.get_rng_state, module.set_rng_state
            generators.append((partial(get, device), partial(set, device=device)))
    return generators


kept_random_state = KeptRandomState(_generators)


def keep_settings(undo: Undo, gradients: bool) -> None:
    """Switch gradients on or off for a run, and log all that its end must put back."""
    kept_random_state.hold(undo)
    _unchecked.hold(undo)
    _keep_autocast(undo)
    undo.add(_pop_saving_hooks, internals.top_saving_hooks(True))
    if gradients and torch.is_inference_mode_enabled():
        guard = internals.inference_mode(False)
        undo.add(guard.__exit__, None, None, None)
        guard.__enter__()
    undo.add(torch.set_grad_enabled, torch.is_grad_enabled())
    torch.set_grad_enabled(gradients)


def hide_from_profiler(undo: Undo) -> None:
    """Keep this thread's operators from a running profiler, which reads tensors' addresses."""
    if internals.profiler_enabled():
        undo.add(internals.show_to_profiler, True)
        internals.show_to_profiler(False)


def _stop_detecting_anomalies(undo: Undo) -> None:
    """Keep autograd from searching each gradient for NaN, which is work, and needs values."""
    if torch.is_anomaly_enabled():
        undo.add(torch.set_anomaly_enabled, True, torch.is_anomaly_check_nan_enabled())
        torch.set_anomaly_enabled(False)


def _pop_saving_hooks(top: Any) -> None:
    """Take off the hooks on saved tensors that a checkpoint has left, down to the user's own."""
    while internals.top_saving_hooks(True) not in (top, None):
        internals.pop_saving_hooks()


def _keep_autocast(undo: Undo) -> None:
    # It keeps its casts of the weights, which may be stand-ins.
    undo.add(torch.clear_autocast_cache)
    undo.add(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
    for device in "cpu", "cuda":
        undo.add(torch.set_autocast_enabled, device, torch.is_autocast_enabled(device))
        undo.add(torch.set_autocast_dtype, device, torch.get_autocast_dtype(device))
    # Its depth can be read only by changing it. Ctrl-C cannot come between two steps of a `map`.
    steps = torch.autocast_increment_nesting, torch.autocast_decrement_nesting
    _, depth = map(methodcaller("__call__"), steps)
    undo.add(_set_autocast_depth, depth)


def _set_autocast_depth(depth: int) -> None:
    while torch.autocast_increment_nesting() <= depth:
        pass
    while torch.autocast_decrement_nesting() > depth:
        pass


def run_eagerly(undo: Undo) -> None:
    """Run compiled and scripted code operator by operator, without fusing or recompiling it."""
    _uncompiled.hold(undo)
    run_as_written(undo)


def _stop_compiling(undo: Undo) -> None:
    if internals.keep_compiler_stance(undo):
        torch.compiler.set_stance("force_eager")
        return
    # Importing the compiler takes over a second, so that waits until something is compiled.
    original, waiting = torch.compile, [undo]

    @wraps(original)
    def compile(*args: Any, **kwargs: Any) -> Any:
        compiled = original(*args, **kwargs)
        while waiting and internals.keep_compiler_stance(waiting.pop()):
            torch.compiler.set_stance("force_eager")
        return compiled

    undo.add(waiting.clear)
    undo.set(torch, "compile", compile)


_uncompiled = Shared(_stop_compiling)
_unchecked = Shared(_stop_detecting_anomalies)
