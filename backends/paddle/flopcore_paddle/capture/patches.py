"""Routing Paddle's operators to the capture for the length of a count.

Paddle has no dispatch mode. Its functions look their operators up in `paddle._C_ops` on each call,
so those are wrapped, with the Tensor methods that are written in C++. The wrappers do nothing in a
thread that is not counting.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from types import ModuleType
from typing import Any

import paddle

from flopcore.guard.bindings import Namespace, Wrappers
from flopcore.guard.undo import Shared, Undo
from flopcore.trace.errors import escaped_stand_in
from flopcore.trace.events import BACKWARD_PASS
from flopcore_paddle import internals
from flopcore_paddle.capture import wrappers
from flopcore_paddle.capture.capture import current
from flopcore_paddle.operators.functions import FUNCTIONS, CompositeOp
from flopcore_paddle.operators.spellings import spelling_of
from flopcore_paddle.stand_in import strayed

Function = Callable[..., Any]
_ARITHMETIC = {
    "add": "add", "sub": "subtract", "mul": "multiply", "div": "divide", "truediv": "divide",
    "floordiv": "floor_divide", "pow": "elementwise_pow", "mod": "remainder", "matmul": "matmul",
}  # fmt: skip
_PLAIN_METHODS = (
    "numpy clone detach contiguous copy_ set_value set_tensor to_sparse_csr _copy_to "
    "_inplace_assign _share_buffer_to _share_underline_tensor_to _tensor_use_gpudnn "
    "_new_shared_tensor"
)
# Tensor method → the operator that it stands for.
_METHODS = {
    **{f"__{side}{name}__": it for name, it in _ARITHMETIC.items() for side in ("", "r")},
    **{name: name for name in _PLAIN_METHODS.split()},
    "__gt__": "greater_than", "__ge__": "greater_equal", "__lt__": "less_than",
    "__le__": "less_equal", "__eq__": "equal", "__ne__": "not_equal",
    **internals.INDEXING_METHODS,
}  # fmt: skip

_lock = threading.RLock()


def _holds_originals(module: str) -> bool:
    is_paddles = module.partition(".")[0] == "paddle"
    return is_paddles and (module.endswith(("_C_ops", "_pir_ops")) or "libpaddle" in module)


_wrappers = Wrappers(spared=_holds_originals)


def _operator(name: str, function: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        capture = current.capture
        if capture is not None:
            if not kwargs:
                return capture.operator(name, function, args, kwargs)
            spelling = spelling_of(function, name, len(args), *kwargs)
            return capture.operator(name, spelling.function, *spelling.bind(args, kwargs))
        try:
            return function(*args, **kwargs)
        except Exception:
            if strayed((args, kwargs)):
                raise escaped_stand_in() from None
            raise

    wrapper.__name__ = getattr(function, "__name__", name)
    return wrapper


def _whole(whole: CompositeOp, function: Function) -> Function:
    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        capture = current.capture
        if capture is None:
            return function(*args, **kwargs)
        if not kwargs:
            return capture.whole(whole, function, args, kwargs)
        spelling = spelling_of(function, whole.name, len(args), *kwargs)
        if not spelling.fits:
            # Paddle refuses it, or knows an alias that the price would overlook.
            return function(*args, **kwargs)
        return capture.whole(whole, spelling.function, *spelling.bind(args, kwargs))

    return wrapper


class _Operators:
    """One module's operators, swapped in bulk because there are over a thousand."""

    def __init__(self, module: ModuleType, names: dict[str, str]) -> None:
        self._namespace = vars(module)
        self._names = {key: name for key, name in names.items() if key in self._namespace}
        self._originals: Namespace = {}
        self._wrappers: Namespace = {}
        # The module as it was when those were made.
        self._as_wrapped: Namespace = {}

    def apply(self, undo: Undo) -> None:
        if self._namespace != self._as_wrapped:
            found = self._namespace.copy()
            self._originals = {key: found[key] for key in self._names}
            self._wrappers = {
                key: _wrappers.of(function, _operator, self._names[key])
                for key, function in self._originals.items()
            }
            self._as_wrapped = found
        undo.add(self._namespace.update, self._originals)
        self._namespace.update(self._wrappers)


def _names(module: Any, prefix: str = "") -> dict[str, str]:
    return {name: prefix + name for name in module.__all__ if not name.startswith("__")}


_MODULES = [
    _Operators(internals.OPERATORS, _names(internals.OPERATORS)),
    _Operators(internals.LEGACY_OPERATORS, _names(internals.LEGACY_OPERATORS, "legacy_")),
    _Operators(
        internals.EAGER,
        {
            "run_backward": BACKWARD_PASS,
            "run_partial_grad": BACKWARD_PASS,
            "_run_custom_op": "_run_custom_op",
        },
    ),
]


def _members() -> Iterator[tuple[Any, str, Any]]:
    """Yield the class attributes to replace. Functions of modules only get a wrapper to bind."""
    tensor, methods = paddle.Tensor, vars(paddle.Tensor)
    for key, name in _METHODS.items():
        if key in methods:
            wrapper = _wrappers.of(methods[key], _operator, name)
            yield tensor, key, wrappers.for_method(key, wrapper)
    for path, whole in FUNCTIONS.items():
        owner, key = internals.owner_of(path)
        if function := owner and getattr(owner, key):
            wrapper = _wrappers.of(function, _whole, whole)
            if isinstance(owner, type):
                yield owner, key, wrapper
            elif methods.get(key) is function:
                yield tensor, key, wrapper
    yield from wrappers.members()


# The names in modules that have been rebound, which all counts share.
_rebound = Undo()


def _patch_paddle(undo: Undo) -> None:
    for module in _MODULES:
        module.apply(undo)
    for owner, key, member in _members():
        undo.set(owner, key, member)
    undo.add(_rebound.run)
    _wrappers.bind_in_modules(_rebound)


_patched = Shared(_patch_paddle)


def patch(layers: Sequence[Any], undo: Undo) -> None:
    """Wrap Paddle's functions, and also those that the model's own modules and layers hold."""
    kinds = {kind for kind in set(map(type, layers)) if not kind.__module__.startswith("paddle.")}
    own = [layer for layer in layers if type(layer) in kinds]
    forwards = (vars(base).get("forward") for kind in kinds for base in kind.__mro__)
    spaces = {id(it): it for forward in forwards if (it := getattr(forward, "__globals__", None))}
    _patched.hold(undo)
    with _lock:
        _wrappers.bind_in(spaces.values(), _rebound)
        _wrappers.bind_in(map(vars, own), undo)
