"""Putting back the state that a model's hooks and other functions keep in their closures.

A closure is also how a hook tells its author what it saw, so most changes to one stay. But if a
tensor there gives way to a stand-in, or to one that is made from it as a running mean is, then the
closures are put back whole.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from types import FunctionType
from typing import Any

from flopcore.guard.snapshot import Snapshot
from flopcore.guard.undo import Undo
from flopcore.trace.nested import ATOMS


def keep_closures(model: Snapshot, used: Callable[[Any], bool] | None, undo: Undo) -> None:
    """Guard the closures and default arguments of the functions that a snapshot has met.

    In a real run, `used` says whether the run has read a tensor.
    """
    if not (roots := _state_of(model.functions)):
        return
    log = Undo()
    # Listing them keeps their ids their own. What an earlier run left there is no loss.
    tensors = [it for it in model.of_others(roots, log).tensors if not _is_stand_in(it)]
    lost = False

    def restore() -> None:
        # Once it has begun, it must go on to the end if Ctrl-C makes it start again.
        nonlocal lost
        # The model's snapshot has since taken in the layers that ran.
        held = model.of_others(roots, Undo()).held | model.held
        if lost := lost or any(id(it) not in held and (not used or used(it)) for it in tensors):
            log.run()

    if tensors:
        undo.add(restore)


def _state_of(functions: Sequence[FunctionType]) -> list[Any]:
    """Return the cells and the defaults that may hold state, looking through decorators."""
    found: list[Any] = []
    pending = list(functions)
    for function in pending:
        found += [it for it in function.__defaults__ or () if type(it) not in ATOMS]
        for cell in function.__closure__ or ():
            with suppress(ValueError):
                if type(value := cell.cell_contents) is FunctionType:
                    pending += [value] * (value not in pending)
                elif not isinstance(value, type):
                    found.append(cell)
    return found


def _is_stand_in(tensor: Any) -> bool:
    return type(tensor).__module__.startswith("flopcore")
