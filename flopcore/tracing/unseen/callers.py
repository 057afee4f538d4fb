"""Whose code is calling, and whose code a function is."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_handler(frame: FrameType) -> bool:
    """Return whether a frame only passes on a call, as that of a mode or a tensor subclass does."""
    return frame.f_code.co_name in ("__torch_function__", "__torch_dispatch__")


def frame_outside(modules: tuple[str, ...], frame: FrameType | None = None) -> FrameType:
    """Return the first frame, from this or the running one outwards, that is in none of these."""
    frame = frame or sys._getframe(1)
    while frame.f_back and (module_of(frame).startswith(modules) or is_handler(frame)):
        frame = frame.f_back
    return frame


def modules_of_code(code: Any) -> set[str]:
    """Return where code was written. A wrapper has its own globals, but another's module name."""
    code = getattr(code, "func", code)
    name = getattr(code, "__module__", "")
    return {str(name), str(getattr(code, "__globals__", {}).get("__name__", name))}
