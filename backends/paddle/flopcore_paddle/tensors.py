"""Paddle's dtypes by name, and the private interfaces that tell where a tensor's values are."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle

_NAMES = (
    "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64 "
    "complex64 complex128 float8_e4m3fn float8_e5m2"
)
DTYPES = {name: getattr(paddle, name) for name in _NAMES.split() if hasattr(paddle, name)}
# By number, because hashing a dtype is slow. Paddle spells bfloat16 as uint16 in places.
_NAME_OF = {dtype.value: name for name, dtype in DTYPES.items()}
DTYPE_TYPES = (paddle.base.core.DataType, paddle.base.core.VarDesc.VarType)
Parameter = paddle.base.framework.EagerParamBase


def dtype_of(tensor: Any) -> str:
    return _NAME_OF.get(tensor.dtype.value, "other")


def autocasting() -> bool:
    return bool(paddle.base.core._get_amp_attrs()._amp_level != paddle.base.core.AmpLevel.O0)


def is_lazy(tensor: Any) -> bool:
    """Whether it was made under LazyGuard, and so has a shape but no storage."""
    return not tensor._is_initialized() and 0 not in tensor.shape


def storage_of(tensor: Any) -> int:
    """The same number for a tensor and all its views; 0 if it has no dense storage."""
    if not (tensor.is_dense() and tensor._is_initialized()):
        return 0
    return int(tensor.data_ptr() - tensor._offset())


def nonzeros(tensor: Any) -> int:
    values = (tensor.values() if tensor.is_sparse() else tensor).numpy()
    if dtype_of(tensor) == "bfloat16":
        # These arrive as bit patterns, and minus zero has its sign bit set.
        values = values & 0x7FFF
    return int(np.count_nonzero(values))
