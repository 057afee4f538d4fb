"""Telling the core where tensors' values are read, leave PyTorch, or come into it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch

from flopcore.trace.nested import find
from flopcore.trace.tensors import FROM_MADE_UP, Tensor, is_inexact
from flopcore.tracing.recorder import Recorder
from flopcore.tracing.unseen.decisions import note_reading, note_selection
from flopcore.tracing.unseen.escapes import Escapes, holds_array, scrambled
from flopcore_torch.capture.execution.real_run import COPYING_READERS, PADDING_CHECK
from flopcore_torch.capture.functions import Function
from flopcore_torch.capture.functions import Role as FunctionRole
from flopcore_torch.capture.tensors import TorchTensors
from flopcore_torch.internals import without_operators
from flopcore_torch.model import distributed
from flopcore_torch.model.kept_tensors import is_borrowed, storage_key
from flopcore_torch.schema import Operator, tensors_in

# Sane values all give these the same answer.
VALIDITY_TESTS = frozenset({"aten::isnan", "aten::isinf", "aten::isfinite"})
_AS_VALUES = "numpy", "tolist", "__array__"


class Values:
    def __init__(self, recorder: Recorder, tensors: TorchTensors, escapes: Escapes) -> None:
        self._recorder = recorder
        self._tensors = tensors
        self._escapes = escapes
        # Whether the next tensor that no operator makes is a copy of an array.
        self._copies_array = False
        # By id, those that the running function has made.
        self._buffers: dict[int, tuple[Any, Tensor]] | None = None
        # From shapes, an extension has nothing to work on, unless the user has given real inputs.
        made_up = tensors.made_up
        self.watches_buffers = not recorder.trace.settings.shapes_only or len(made_up) < len(
            recorder.trace.inputs
        )

    def before(
        self, operator: Operator, operands: list[Any], reads: list[Tensor], muted: int
    ) -> None:
        """Note an operator that is about to run. It is `muted` inside one that is priced whole."""
        key = operator.key
        copies = key in ("_to_copy", "clone") and self._escapes.came_back(reads[0])
        if not (operator.aliases or operator.uses_only_shapes or copies):
            self._escapes.check(operands, reads)
        if muted or not operator.takes_sizes or key == PADDING_CHECK:
            return
        if key == "_local_scalar_dense":
            note_reading(self._recorder, reads[0])
        elif key == "index":
            masks = [tensor for tensor in reads[1:] if tensor.dtype in ("bool", "uint8")]
            note_selection(self._recorder, masks)
        elif key in ("equal", "allclose"):
            for tensor in reads:
                note_reading(self._recorder, tensor._replace(shape=(), dtype="bool"))
        else:
            note_selection(self._recorder, reads)

    def after(
        self, operator: Operator, reads: list[Tensor], results: Sequence[Any], writes: list[Tensor]
    ) -> None:
        """Note an operator's results, and watch those that an extension may be about to fill."""
        key, result, write = operator.key, results[0], writes[0]
        if key == "lift_fresh":
            # `torch.tensor` makes its result out of sight, and then shows it with this operator.
            self._escapes.made(result, from_array=self._copies_array or is_borrowed(result))
            self._copies_array = False
            return
        if operator.uses_only_shapes:
            write.storage.origin = 0
        elif key == "_pack_padded_sequence":
            # The sizes of the steps follow from the lengths alone.
            writes[1].storage.origin = reads[1].storage.origin
        if key in ("_to_copy", "clone") and self._escapes.came_back(reads[0]):
            self._escapes.pass_on(reads[0], write)
        elif self.watches_buffers and (key == "clone" or not write.storage.origin):
            plain = type(result) is torch.Tensor and storage_key(result) and not result.is_meta
            if plain and write.storage.role is None and not operator.aliases:
                if "empty" in key:
                    # Its memory may hold, from an earlier run, just what a kernel would write.
                    with without_operators():
                        result.untyped_storage().fill_(1)
                if self._buffers is not None:
                    self._buffers[id(result)] = result, write
                elif is_inexact(write.dtype):
                    self._escapes.watch(result, write)

    def call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Call a function of PyTorch's, whose own C++ code may fill the buffers that it makes."""
        before, self._buffers = self._buffers, {}
        try:
            result = function(*args, **kwargs)
        finally:
            buffers, self._buffers = self._buffers, before
        for tensor in find(result, torch.Tensor) if buffers else ():
            if id(tensor) in buffers:
                self._escapes.watch(*buffers[id(tensor)])
        return result

    def handed_out(self, function: Function, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Note a function that reads values without an operator, and return its arguments."""
        if function.role is FunctionRole.COPIES_DATA:
            self._copies_array = bool(self._escapes.exits) and holds_array(args)
        elif function.role is FunctionRole.READS_SIZES:
            note_selection(self._recorder, self._tensors.all_in(args[1:]))
        if function.role is not FunctionRole.READS_MEMORY:
            return args
        # FSDP takes a weight's storage only to resize it.
        if distributed.in_use() and distributed.is_caller():
            return args
        tensor, name, as_values = args[0], function.name, function.name in _AS_VALUES
        if as_values:
            note_reading(self._recorder, self._tensors.of(tensor))
        self._escapes.leave(tensor, shared=name not in COPYING_READERS, by_address=not as_values)
        if as_values and self._escapes.is_scrambled(tensor):
            with without_operators():
                args = torch.from_numpy(scrambled(tensor.shape)).to(tensor), *args[1:]
        if as_values and self._escapes.is_out(tensor):
            # One without plain values fails in the model's own call, if at all.
            with without_operators(), suppress(RuntimeError, TypeError):
                self._escapes.shown(
                    args[0].detach().real.to("cpu", torch.float32, copy=True).numpy()
                )
        return args

    def only_checked(self, result: Any) -> Any:
        """Return a test's result, with a note that no made-up value decides it."""
        for tensor in self._tensors.all_in(tensors_in([result])):
            tensor.storage.origin &= FROM_MADE_UP - 1
        return result
