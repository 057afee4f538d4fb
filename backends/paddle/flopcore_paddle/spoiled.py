"""Real tensors that a stand-in should have been written to, and that so have no true values."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import paddle

from flopcore import _nested
from flopcore_paddle.tensors import dtype_of, storage_of


class Spoiled:
    """Goes by storage, so a tensor's views are spoiled with it."""

    def __init__(self) -> None:
        self._tensors: dict[int, Any] = {}
        self._made_by_the_run: set[int] = set()

    def __contains__(self, tensor: Any) -> bool:
        return bool(self._tensors) and storage_of(tensor) in self._tensors

    def add(self, tensor: Any) -> None:
        if storage := storage_of(tensor):
            self._tensors[storage] = tensor

    def note_new(self, result: Any, operands: Iterable[Any]) -> None:
        made = set(map(storage_of, _nested.find(result, paddle.Tensor)))
        self._made_by_the_run |= made.difference(map(storage_of, operands))

    def retire(self) -> None:
        """The model may have cached one that it made, which must not pass for data."""
        for storage in self._made_by_the_run.intersection(self._tensors):
            tensor = self._tensors[storage]
            # For its other views, which cannot be found.
            if dtype_of(tensor) in ("float32", "float64"):
                tensor.detach().add_(paddle.full([], float("nan"), tensor.dtype))
            # Like a lazy weight, it keeps its shape, and Paddle refuses to compute with it.
            tensor._clear_data()
        self._tensors.clear()
