"""Real tensors that a stand-in should have been written to, and that so have no true values."""

from __future__ import annotations

from typing import Any

import torch

from flopcore._errors import escaped_stand_in
from flopcore_torch.kept_tensors import storage_key
from flopcore_torch.schema import tensors_in


class _Unusable(torch.Tensor):  # type: ignore[misc]
    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> Any:
        raise escaped_stand_in()

    def __repr__(self) -> str:
        return "<flopcore stand-in, without values>"


class Spoiled:
    """Goes by storage, so a tensor's views are spoiled with it."""

    def __init__(self) -> None:
        self._tensors: dict[int, Any] = {}
        self._made_by_the_run: set[int] = set()

    def __contains__(self, tensor: Any) -> bool:
        return bool(self._tensors) and storage_key(tensor) in self._tensors

    def add(self, tensor: Any) -> None:
        self._tensors[storage_key(tensor)] = tensor

    def note_new(self, result: Any, operands: list[Any]) -> None:
        fresh = set(map(storage_key, tensors_in([result]))).difference(map(storage_key, operands))
        self._made_by_the_run |= fresh

    def retire(self) -> None:
        """The model may have cached one that it made, which must not pass for data."""
        for key in self._made_by_the_run.intersection(self._tensors) - {0}:
            tensor = self._tensors[key]
            # Memory that cannot be resized is NumPy's, and may be the user's.
            if tensor.is_floating_point() and tensor.untyped_storage().resizable():
                # For its other views, which cannot be found.
                tensor.data.fill_(torch.nan)
            for one in [tensor] if tensor._base is None else [tensor._base, tensor]:
                if type(one) is torch.Tensor:
                    one.__class__ = _Unusable
