"""How the capture treats each function that PyTorch shows it."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple

import torch

from flopcore_torch.internals import (
    NO_FUNCTION_OVERRIDE,
    OPERATOR_TYPES,
    HigherOrderOperator,
    autocast_enabled,
    qualified_name,
    transforms_active,
)
from flopcore_torch.operators import WHOLE
from flopcore_torch.schema import table_key, tensors_in
from flopcore_torch.stand_in import MEMORY_READERS


class Role(Enum):
    QUERY = auto()  # asks for a shape or a flag
    PLAIN = auto()  # priced by the operators that it runs
    WHOLE = auto()  # priced as one, whatever it runs
    WRITTEN_OUT = auto()  # Python code of PyTorch's, priced by the functions that it calls
    READS_MEMORY = auto()  # hands a tensor's values to Python or NumPy
    COPIES_DATA = auto()  # makes a tensor from a list, which may hold tensors
    READS_SIZES = auto()  # takes sizes from a tensor
    REBINDS = auto()  # changes a tensor without an operator
    BACKWARD = auto()
    CONTROL_FLOW = auto()


class Function(NamedTuple):
    role: Role
    name: str = ""
    # Whether its result follows from the shapes and types of its arguments alone.
    repeatable: bool = False


_QUERIES = {
    "size", "dim", "ndimension", "numel", "nelement", "stride", "is_contiguous", "element_size",
    "is_floating_point", "is_complex", "get_device", "storage_offset", "__len__", "__hash__",
    "_set_grad_enabled", "device",
}  # fmt: skip
_COMPUTED_ATTRIBUTES = {"T", "mT", "H", "mH", "real", "imag", "data"}
_WRITTEN_OUT_MODULES = "torch.nn.functional", "torch.functional"
_OVERRIDE_CHECKS = dict.fromkeys(
    ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic"),
    lambda *_: False,
)
_ROLES = {
    **dict.fromkeys(_QUERIES, Role.QUERY),
    **dict.fromkeys(MEMORY_READERS, Role.READS_MEMORY),
    **dict.fromkeys(("tensor", "as_tensor", "asarray", "new_tensor", "new"), Role.COPIES_DATA),
    "tensor_split": Role.READS_SIZES,
    **dict.fromkeys(("requires_grad_", "detach_"), Role.REBINDS),
    **dict.fromkeys(("backward", "grad"), Role.BACKWARD),
}


@lru_cache(maxsize=4096)
def classify(function: Any) -> Function:
    if isinstance(function, HigherOrderOperator):
        name = f"higher_order::{function.name()}"
        if name == "higher_order::custom_function_call":
            # It is how `torch.func` calls an autograd function, whose operators are then seen.
            return Function(Role.PLAIN, name)
        return Function(Role.WHOLE if name in WHOLE else Role.CONTROL_FLOW, name)
    if isinstance(function, OPERATOR_TYPES):
        name = qualified_name(getattr(function, "overloadpacket", function))
        if not name.startswith("aten::"):
            # An extension's kernel can do its work without the dispatcher seeing any.
            return Function(Role.WHOLE, name)
        return _of_operator(name)
    name = getattr(function, "__name__", "")
    if name in ("__get__", "__set__"):
        attribute = getattr(function.__self__, "__name__", "")
        if name == "__set__":
            rebinds = attribute in ("data", "requires_grad", "grad")
            return Function(Role.REBINDS, attribute) if rebinds else Function(Role.QUERY)
        return Function(Role.PLAIN if attribute in _COMPUTED_ATTRIBUTES else Role.QUERY)
    module = getattr(function, "__module__", None) or "torch"
    if module.partition(".")[0] != "torch":
        return Function(Role.PLAIN)
    if role := _ROLES.get(name):
        return Function(role, name)
    if not isinstance(function, FunctionType):
        return _of_operator(f"aten::{name}")
    if f"python::{name}" in WHOLE:
        return Function(Role.WHOLE, f"python::{name}", True)
    # A method such as `norm` only calls the function of its name, and must cost the same.
    is_method = module == "torch._tensor"
    written = module in _WRITTEN_OUT_MODULES or (is_method and name in torch.functional.__all__)
    if written and _OVERRIDE_CHECKS.keys() & function.__code__.co_names:
        return Function(Role.WRITTEN_OUT, name, True)
    return Function(Role.PLAIN, name, written or is_method)


def _of_operator(name: str) -> Function:
    return Function(Role.WHOLE if table_key(name) in WHOLE else Role.PLAIN, name, True)


def does_more_than_it_says(args: tuple[Any, ...]) -> bool:
    """Return whether `vmap`, forward-mode gradients or a tensor subclass add to a call's work."""
    return transforms_active() or any(
        type(tensor) is not torch.Tensor and tensor.__torch_function__ is not NO_FUNCTION_OVERRIDE
        for tensor in tensors_in(args)
    )


def nothing_intervenes() -> bool:
    """Return whether a call can be answered unmade, as autograd and autocast have no part in it."""
    return not (torch.is_grad_enabled() or autocast_enabled() or transforms_active())


def written_out(function: FunctionType) -> Callable[..., Any]:
    """Return a copy that runs its body, where the original would go to the capture again."""
    scope = function.__globals__ | _OVERRIDE_CHECKS
    copy = FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
