"""Tensors that have a shape, a layout, a dtype and a true device, but no values."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from operator import mul
from typing import Any, NamedTuple

import torch

from flopcore.trace.errors import NO_ADDRESS, escaped_stand_in
from flopcore.trace.tensors import Shape, Tensor
from flopcore.tracing.constants import Constant
from flopcore_torch.internals import (
    NO_DISPATCH_OVERRIDE,
    NO_FUNCTION_OVERRIDE,
    dispatch_modes,
    forbid_address,
    inference_mode,
    make_wrapper,
    storage_id,
)

CPU = torch.device("cpu")
DTYPE_NAMES = {
    dtype: str(dtype).removeprefix("torch.")
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
}
# The methods that reach for a tensor's memory without going through an operator.
MEMORY_READERS = (
    "numpy", "tolist", "data_ptr", "storage", "untyped_storage", "__array__", "__dlpack__",
    "__reduce_ex__", "apply_", "map_",
)  # fmt: skip
# A distributed tensor is counted whole, so these leave what takes its place as it is.
DISTRIBUTED_METHODS = "to_local", "full_tensor", "redistribute"


class Spec(NamedTuple):
    """All that a stand-in is made from."""

    shape: Shape
    strides: Shape
    dtype: Any
    device: Any
    offset: int = 0

    @property
    def bytes(self) -> int:
        """The size of the smallest storage that holds it."""
        shape, strides, dtype, _, offset = self
        last = sum(map(mul, shape, strides)) - sum(strides)
        return 0 if 0 in shape else int((offset + last + 1) * dtype.itemsize)


class StandIn(torch.Tensor):  # type: ignore[misc]
    """A count's capture answers every operator on these. Anywhere else they raise."""

    spec: Spec
    # Its record in the trace, once it has one.
    traced: Tensor | None = None
    # The way to compute its values, if no input went into it.
    constant: Constant | None = None
    __torch_function__ = NO_FUNCTION_OVERRIDE

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> Any:
        raise escaped_stand_in()

    # These are asked so often that it pays to answer without going through the capture.
    is_nested = False

    @property
    def dtype(self) -> Any:
        return self.spec[2]

    def dim(self) -> int:
        return len(self.spec[0])

    @property
    def shape(self) -> Any:
        return torch.Size(self.spec[0])

    def size(self, dim: Any = None) -> Any:
        shape = self.spec[0]
        if type(dim) is int and -len(shape) <= dim < len(shape):
            return shape[dim]
        return torch.Size(shape) if dim is None else super().size(dim)

    def __repr__(self) -> str:
        return f"<flopcore stand-in of shape {self.spec.shape}, without values>"

    def __deepcopy__(self, _memo: Any) -> Any:
        return self.clone()


def _only_while_counting(name: str) -> Callable[..., Any]:
    def method(self: StandIn, *args: Any, **kwargs: Any) -> Any:
        if not dispatch_modes():
            raise escaped_stand_in()
        return getattr(torch.Tensor, name)(self, *args, **kwargs)

    return method


for _name in MEMORY_READERS:
    setattr(StandIn, _name, _only_while_counting(_name))
for _name in DISTRIBUTED_METHODS:
    setattr(StandIn, _name, lambda self, *_, **__: self)

_in_inference_mode, _STRIDED = torch.is_inference_mode_enabled, torch.strided


def stand_in(spec: Spec, traced: Tensor | None = None) -> Any:
    if _in_inference_mode():
        # Autograd refuses an inference tensor as the view of a normal one.
        with inference_mode(False):
            return stand_in(spec, traced)
    shape, strides, dtype, device, offset = spec
    # PyTorch takes longer to read an offset of 0 than none.
    tensor = make_wrapper(StandIn, shape, strides, offset or None, None, dtype, _STRIDED, device)
    # An extension would take its null address for data, and kill the process.
    forbid_address(storage_id(tensor), NO_ADDRESS)
    tensor.__dict__ = {"spec": spec, "traced": traced}
    return tensor


def spec_of(tensor: Any) -> Spec:
    """Return a tensor's spec. A meta tensor's is the CPU's, so that masks made for it are real."""
    if type(tensor) is StandIn:
        return tensor.spec
    device = CPU if tensor.is_meta else tensor.device
    return Spec(tuple(tensor.shape), tensor.stride(), tensor.dtype, device, tensor.storage_offset())


def dense(
    shape: Iterable[int], dtype: Any, device: Any, order: Iterable[int] | None = None
) -> Spec:
    """Return a spec without gaps. `order` lists the dimensions innermost first; else row-major."""
    shape = tuple(shape)
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape))) if order is None else order:
        strides[axis] = step
        step *= shape[axis] or 1
    return Spec(shape, tuple(strides), dtype, device)


def memory_order(spec: Spec) -> list[int]:
    """Return the dimensions, innermost first."""
    ranks = [(step, size > 1) for size, step in zip(spec.shape, spec.strides, strict=True)]
    return sorted(range(len(ranks) - 1, -1, -1), key=ranks.__getitem__)


def is_leaf(tensor: Any) -> bool:
    """Return whether a tensor is a leaf. PyTorch refuses to say of some outdated views."""
    try:
        return bool(tensor.is_leaf)
    except RuntimeError:
        return False


def inner_tensors(tensor: Any) -> list[Any]:
    """Return the tensors that a subclass wraps, as a quantised or a distributed one does."""
    kind = type(tensor)
    if kind is StandIn or kind.__torch_dispatch__ is NO_DISPATCH_OVERRIDE:
        return []
    if hasattr(kind, "__tensor_flatten__"):
        values = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
    else:
        slots = (name for base in kind.__mro__ for name in vars(base).get("__slots__", ()))
        values = [*vars(tensor).values(), *(getattr(tensor, name, None) for name in slots)]
    return [value for value in values if isinstance(value, torch.Tensor) and value is not tensor]
