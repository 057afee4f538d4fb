"""Letting the CPU pass for a GPU, for code that is written for one on a machine that has none."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from typing import Any

import paddle

from flopcore.guard.undo import Shared, Undo
from flopcore_paddle import internals

_GPU = re.compile(r"(gpu|cuda)(:\d+|_pinned)?", re.IGNORECASE)


class _CpuPlace:
    """Stands for the class of a GPU's place, and makes the CPU's."""

    def __new__(cls, *_: Any) -> Any:
        return paddle.CPUPlace()


def _refuse_places(undo: Undo) -> None:
    for device in "CUDA", "XPU", "IPU":
        if not getattr(paddle.device, f"is_compiled_with_{device.lower()}")():
            undo.set(getattr(internals.CORE, f"{device}Place"), "__init__", _refuse)


def _refuse(place: Any, *_: Any) -> None:
    raise ValueError(f"Paddle is not compiled with {type(place).__name__.removesuffix('Place')}.")


def _on_cpu(parse: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda place: parse("cpu" if isinstance(place, str) and _GPU.fullmatch(place) else place)


def _replace_functions(undo: Undo) -> None:
    modules = [it for name, it in sys.modules.copy().items() if name.partition(".")[0] == "paddle"]
    for parse in internals.PLACE_PARSERS:
        for module in modules:
            if id(vars(module).get(parse.__name__)) == id(parse):
                undo.set(module, parse.__name__, _on_cpu(parse))
    for name in "CUDAPlace", "CUDAPinnedPlace":
        undo.set(paddle, name, _CpuPlace)
    for name in "cuda", "pin_memory":
        undo.set(paddle.Tensor, name, lambda tensor, *_, **__: tensor)
    for module in paddle.device, paddle.device.cuda:
        undo.set(module, "synchronize", lambda *_, **__: None)


# Makes it an error to name a device that this build lacks. Paddle 3.0 ends the process.
missing_devices_refused = Shared(_refuse_places)
# Sends to the CPU what is sent to a GPU. In other threads that would only have failed.
pretended_gpu = Shared(_replace_functions)
