"""Registering and looking up operators.

An entry is a function of an `AtenCall` and of the operator's own arguments. It returns the
operations that the call amounts to: none if it is free, or None if this call has no price.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Container, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar

import torch

from flopcore.formulas.operation import Operand, Pair
from flopcore.trace.errors import ValuesNeeded
from flopcore.trace.operation import Operation
from flopcore.tracing.language.masks import Masks
from flopcore.tracing.recorder import Recorder
from flopcore.tracing.tensors import TensorTable
from flopcore.tracing.unseen.decisions import note_selection
from flopcore_torch.model.weights import non_zeros, stored_values
from flopcore_torch.schema import Operator, in_order, tensors_in
from flopcore_torch.stand_in import StandIn

Operations = Sequence[Operation]
_Entry = TypeVar("_Entry", bound=Callable[..., Operations | None])

# By ATen name without the namespace or a trailing underscore, or as `namespace::name`.
# `python::name` is a function of `torch.nn.functional` or `Tensor` that is written in Python.
TABLE: dict[str, Callable[..., Operations | None]] = {}
# The entries that are priced when Python calls them, before PyTorch breaks them into operators.
WHOLE: set[str] = set()
# The entry for operators that PyTorch tags as pointwise and that have none of their own.
POINTWISE = "any pointwise operator"
# The entry for the operators that apply another to each tensor of a list.
FOR_EACH = "any foreach operator"
# The entry for all other operators that have none.
REGISTERED = "any operator with a registered formula"


class AtenCall(NamedTuple):
    """One call of an operator, as an entry of the table sees it."""

    key: str
    inputs: list[Any]
    results: list[Any]
    recorder: Recorder
    tensors: TensorTable
    # With `skip_masked`, what knows the masks.
    masks: Masks | None = None
    # The ids of the operands whose gradients a backward kernel finds.
    wanted: Container[int] | None = None

    @property
    def output(self) -> Any:
        return self.results[0]

    @property
    def outputs(self) -> int:
        return int(self.results[0].numel())

    @property
    def floating(self) -> bool:
        """Whether this is arithmetic, not integer or boolean bookkeeping."""
        return any(
            tensor.is_floating_point() or tensor.is_complex() or tensor.is_quantized
            for tensor in (*self.inputs, *self.results)
        )

    def operand(self, tensor: Any) -> Operand:
        """Describe a factor that may be a weight or an activation."""
        return self.describe(tensor, weight=self._is_weight(tensor))

    def activation(self, tensor: Any) -> Operand:
        """Describe a layer's input. Its zeros are never skipped, even if it is a learnt query."""
        return self.describe(tensor, weight=False)

    def weight(self, tensor: Any) -> Operand:
        """Describe the factor in the weight's position, which is one unless an input went in."""
        return self.describe(tensor, weight=self._skips_zeros and self.tensors.is_constant(tensor))

    def pair(self, left: Any, right: Any) -> Pair:
        first = self.activation if self._is_weight(right) else self.operand
        return first(left), self.operand(right)

    def describe(self, tensor: Any, *, weight: bool) -> Operand:
        """Return what the formulas need to know about a tensor beyond its shape."""
        density: Fraction | int = 1
        if weight and self._skips_zeros and tensor.numel():
            density = Fraction(non_zeros(self.with_values(tensor, "skip_zeros")), tensor.numel())
        elif tensor.layout is not torch.strided and tensor.numel():
            density = Fraction(stored_values(tensor).numel(), tensor.numel())
        gradient = self.tensors.tracks_gradients and tensor.requires_grad
        if self.wanted is not None:
            gradient = id(tensor) in self.wanted
        return Operand(gradient, density, tensor.is_complex())

    def as_if(self, key: str, output: Any, /, *args: Any, **kwargs: Any) -> Operations | None:
        """Price a call of another operator, which gives a result like `output`.

        Without an entry, it is taken to be pointwise.
        """
        call = self._replace(key=key, inputs=tensors_in(args), results=[output])
        return TABLE.get(key, TABLE[POINTWISE])(call, *args, **kwargs)

    def with_values(self, tensor: Any, reader: str) -> Any:
        """Return a tensor whose values decide the price, or ask for a real run."""
        if self.lacks_values(tensor):
            raise self.recorder.values_needed(reader)
        note_selection(self.recorder, [self.tensors.of(tensor)])
        return tensor

    def lacks_values(self, tensor: Any) -> bool:
        return type(tensor) is StandIn or self.tensors.is_tainted(tensor)

    @property
    def _skips_zeros(self) -> bool:
        return self.recorder.trace.settings.skip_zeros

    def _is_weight(self, tensor: Any) -> bool:
        return self._skips_zeros and self.tensors.is_weight(tensor)


def prices(keys: str, *, whole: bool = False) -> Callable[[_Entry], _Entry]:
    """Make the decorated function the entry for these space-separated operators."""

    def register(entry: _Entry) -> _Entry:
        TABLE.update(dict.fromkeys(keys.split(), entry))
        if whole:
            WHOLE.update(keys.split())
        return entry

    return register


def describe(
    name: str, call: AtenCall, args: tuple[Any, ...], kwargs: dict[str, Any],
    operator: Operator | None,
) -> Operations | None:  # fmt: skip
    """Return the operations of a call. Without `operator`, it is one of a Python function."""
    if kwargs and not operator:
        args, kwargs = in_order(name, args, kwargs)
        call = call._replace(inputs=tensors_in([*args, *kwargs.values()]))
    entry = TABLE.get(call.key)
    if entry is None and operator and operator.name.startswith("aten::"):
        if operator.only_moves:
            return ()
        if operator.has_pointwise_form():
            entry = TABLE[POINTWISE]
        elif call.key.startswith("_foreach_"):
            entry = TABLE[FOR_EACH]
    entry = entry or TABLE[REGISTERED]
    try:
        operations = entry(call, *args, **{k: v for k, v in kwargs.items() if k != "out"})
        for operation in operations or ():
            operation.cost  # noqa: B018 - fails here if a size is ragged or symbolic
    except ValuesNeeded:
        raise
    except (TypeError, ValueError, IndexError, RuntimeError, AttributeError):
        # A form that the entry does not know is reported, not guessed at.
        logging.getLogger("flopcore").debug("The entry for %s failed.", call.key, exc_info=True)
        return None
    return operations
