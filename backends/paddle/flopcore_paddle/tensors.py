"""Paddle's dtypes by name, and where a tensor's values are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import paddle

from flopcore.guard.undo import Shared, Undo, restoring
from flopcore_paddle.internals import PLAIN_FLAGS, DataType, VarType, is_initialised, offset_of

_NAMES = (
    "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64 "
    "complex64 complex128 float8_e4m3fn float8_e5m2"
)
DTYPES = {name: getattr(paddle, name) for name in _NAMES.split() if hasattr(paddle, name)}
# By number, because hashing a dtype is slow. Paddle spells bfloat16 as uint16 in places.
_NAME_OF = {dtype.value: name for name, dtype in DTYPES.items()}
# Most releases hand out these very objects, whose ids are quicker still.
_NAME_BY_ID = {id(dtype): _NAME_OF[dtype.value] for dtype in DTYPES.values()}
# As they are before a count wraps them.
_to_numpy, _address_of = paddle.Tensor.numpy, paddle.Tensor.data_ptr
DTYPE_TYPES = DataType, VarType


def _set_plain_flags(undo: Undo) -> None:
    if (before := paddle.get_flags(list(PLAIN_FLAGS))) != PLAIN_FLAGS:
        undo.add(paddle.set_flags, before)
        paddle.set_flags(PLAIN_FLAGS)


_plain_flags = Shared(_set_plain_flags)


@restoring
def with_plain_flags(function: Callable[..., Any], *args: Any) -> Any:
    """Make or look at a filler. Flags hold for the whole process, so they change only for this."""
    with Undo() as undo:
        _plain_flags.hold(undo)
        return function(*args)


def dtype_of(tensor: Any) -> str:
    dtype = tensor.dtype
    return _NAME_BY_ID.get(id(dtype)) or _NAME_OF.get(dtype.value, "other")


def is_sharded(tensor: Any) -> bool:
    """Return whether it is a distributed tensor that has parts on other ranks."""
    return bool(tensor.is_dist() and len(tensor.process_mesh.process_ids) > 1)


def lacks_storage(tensor: Any) -> bool:
    """Return whether it has a shape but no values here, as one made under LazyGuard has."""
    return (not is_initialised(tensor) and 0 not in tensor.shape) or is_sharded(tensor)


def storage_of(tensor: Any) -> int:
    """Return the same number for a tensor and all its views; 0 if it has no dense storage."""
    if not (tensor.is_dense() and is_initialised(tensor)):
        return 0
    try:
        address = _address_of(tensor)
    except SystemError:
        # It is a filler, and the user has switched strides off.
        address = with_plain_flags(_address_of, tensor)
    return int(address - offset_of(tensor))


def values_of(tensor: Any) -> bytes:
    """Return a dense tensor's contents. No capture sees this."""
    return bytes(_to_numpy(tensor).tobytes()) if storage_of(tensor) else b""


def nonzeros(tensor: Any) -> int:
    values = (tensor.values() if tensor.is_sparse() else tensor).numpy()
    if dtype_of(tensor) == "bfloat16":
        # These arrive as bit patterns, and minus zero has its sign bit set.
        values = values & 0x7FFF
    return int(np.count_nonzero(values))
