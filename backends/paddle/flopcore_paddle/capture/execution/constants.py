"""What becomes of the tensors that a model keeps, outside itself, from a run without values.

Paddle has no way to tell when a tensor is used after the count. So a large constant is a real
tensor of one repeated element while the count runs, and gets its values when the count ends, but
only if the model has kept it.
"""

from __future__ import annotations

import gc
import sys
import traceback
import weakref
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import paddle

from flopcore.trace import nested
from flopcore.trace.tensors import FROM_INPUTS, FROM_WEIGHTS, bytes_of, is_inexact
from flopcore.tracing.constants import COMPUTED_ELEMENTS, Constant, add_step, drop_from_caches
from flopcore_paddle.capture.tensors import PaddleTensors
from flopcore_paddle.internals import drop_values, share_whole
from flopcore_paddle.model.state import kept_random_state
from flopcore_paddle.spec import Spec
from flopcore_paddle.stand_in import StandIn
from flopcore_paddle.tensors import DTYPES, dtype_of, lacks_storage, with_plain_flags

# A constant that the model keeps is left without values if computing it would take more than this.
_MOST_ELEMENTS = 2**30


class Constants:
    """The valueless tensors of one run that no input went into, or no activation."""

    def __init__(self, tensors: PaddleTensors, with_inputs: bool) -> None:
        self._tensors = tensors
        # Whether what follows from the inputs alone is such a tensor too.
        self._with_inputs = with_inputs
        self._made: dict[int, tuple[weakref.ref[Any], Constant]] = {}

    def constant_of(self, tensor: Any) -> Constant | None:
        reference, constant = self._made.get(id(tensor), (None, None))
        return constant if reference and reference() is tensor else None

    def can_compute(self, tensor: Any) -> bool:
        """Return whether a tensor has, or can get, values that depend on no input."""
        if type(tensor) is StandIn or lacks_storage(tensor):
            return False
        if constant := self.constant_of(tensor):
            return constant.computable
        storage = self._tensors.storage_of(tensor)
        from_inputs = storage.origin & FROM_INPUTS and not self._with_inputs
        return not (from_inputs or storage in self._tensors.tainted)

    def can_follow(self, operands: Sequence[Any]) -> bool:
        """Return whether a call's results are constants. Weights make activations of inputs."""
        if not all(map(self.can_compute, operands)):
            return False
        origins = [self._tensors.storage_of(it).origin for it in operands if self._with_inputs]
        has_weight = any(it & FROM_WEIGHTS and not it & FROM_INPUTS for it in origins)
        return not (has_weight and any(it & FROM_INPUTS for it in origins))

    def made_up(self, spec: Spec, values: Callable[[], Any]) -> Any:
        """Return an input that gets its values only where they are read."""
        self._with_inputs = True
        tensor = self.make(spec)
        self.follow(values, ((), {}), tensor, None)
        return tensor

    def is_affordable(self, tensor: Any) -> bool:
        """Return whether a constant's values can be had now, for less than a real run."""
        constant = self.constant_of(tensor)
        return bool(constant and constant.computable and constant.elements() <= COMPUTED_ELEMENTS)

    def computed(self, value: Any) -> Any:
        """Return an argument with its values, if it is such a constant."""
        constant = self.constant_of(value)
        with paddle.no_grad():
            return constant.compute(paddle.Tensor) if constant else value

    def make(self, spec: Spec, view_of: Any = None) -> Any:
        """Return a tensor of one repeated element, in place of a constant."""
        if view_of is not None and dtype_of(view_of) == spec.dtype and self.constant_of(view_of):
            element = view_of.detach()
        else:
            filler = float("nan") if spec.inexact else 0
            element = with_plain_flags(paddle.full, [1], filler, DTYPES[spec.dtype])
            storage = self._tensors.storage_of_result(element)
            storage.bytes = bytes_of(spec.shape, spec.dtype)
            self._tensors.tainted.add(storage)
        tensor = with_plain_flags(element.as_strided, list(spec.shape), [0] * len(spec.shape))
        self._tensors.storage_of_result(tensor)
        self._made[id(tensor)] = weakref.ref(tensor), Constant(self.constant_of(view_of))
        return tensor

    def follow(
        self, function: Callable[..., Any], arguments: tuple[Any, Any], result: Any, target: Any
    ) -> None:
        """Note a call on such tensors, so that its results can be computed later."""
        results = nested.find(result, paddle.Tensor) if target is None else [target]
        constants = [constant for one in results if (constant := self.constant_of(one))]
        size = max((prod(one.shape) for one in results), default=0)
        made, written = (constants, []) if target is None else ([], constants)
        if constants:
            function = kept_random_state.drawing_alike(function)
            add_step(function, nested.replace(arguments, self._argument), made, size, written)

    def release(self) -> None:
        """Give their values to those that the model has kept."""
        for tensor, constant in self._survivors() if self._with_inputs else ():
            # The count itself may still hold its inputs, which are not worth computing.
            if self._tensors.storage_of(tensor).origin & FROM_INPUTS:
                constant.abandon()
        if self._survivors():
            # Or a failed run's frames, and cycles that the paused collector left, would keep some.
            traceback.clear_frames(sys.exc_info()[2])
            gc.collect(0)
        drop_from_caches([it for it, one in self._survivors() if _size(one) > COMPUTED_ELEMENTS])
        for tensor, constant in self._survivors():
            if constant.computable and _size(constant) <= _MOST_ELEMENTS:
                with paddle.no_grad(), paddle.amp.auto_cast(False):
                    share_whole(constant.value(paddle.Tensor), tensor)
            else:
                drop_values(tensor)
        self._made.clear()

    def _survivors(self) -> list[tuple[Any, Constant]]:
        alive = [(reference(), constant) for reference, constant in self._made.values()]
        return [(tensor, constant) for tensor, constant in alive if tensor is not None]

    def _argument(self, value: Any) -> Any:
        if not isinstance(value, paddle.Tensor):
            return value
        # The run may yet write to a tensor of its own making.
        own = self._tensors.storage_of(value).role is None
        return self.constant_of(value) or (value.detach().clone() if own else value)


def _size(constant: Constant) -> int:
    return constant.elements() if constant.computable else 0


def disable(tensor: Any) -> None:
    """Keep a real tensor that an activation should have been written to from passing for data."""
    if lacks_storage(tensor):
        return
    # For its other views, which cannot be found.
    if is_inexact(dtype_of(tensor)) and tensor.element_size() >= 4:
        nan = with_plain_flags(paddle.full, [], float("nan"), tensor.dtype)
        with_plain_flags(tensor.detach().add_, nan)
    # Like a lazy weight, it keeps its shape, and Paddle refuses to compute with it.
    drop_values(tensor)
