"""What the dispatcher's schema says about an operator."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor

from flopcore.trace.nested import ATOMS
from flopcore_torch.internals import has_own_kernel, is_composite, needs_gpu, schema_of

# Batch norm updates its running statistics, though these schemas do not say so.
_UNDECLARED_WRITES = {"running_mean", "running_var"}
# These use only the shape and type of the tensor that they are given.
_MODELLED_ON = {
    "empty_like", "zeros_like", "ones_like", "full_like", "rand_like", "randn_like",
    "randint_like", "new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full",
}  # fmt: skip
# The sizes of their results follow from values, though their tags do not say so.
_SIZED_BY_VALUES = "_pack_padded_sequence", "_coalesce", "_to_sparse", "_nested_tensor_from_mask"
# Values size only a side result of these: a solution's residuals, and the table of CTC's states.
_SIZED_BY_RULE = "linalg_lstsq", "_ctc_loss"
# The other keywords that Python's functions take for a schema's names, most of them NumPy's.
_ALIASES = {
    "input": "self", "x": "self", "a": "self", "x1": "self", "x2": "other", "axis": "dim",
    "keepdims": "keepdim",
}  # fmt: skip


class Operator:
    """One overload, such as `aten::add_.Tensor`."""

    def __init__(self, overload: Any) -> None:
        schema, tags = schema_of(overload), overload.tags
        self.overload = overload
        # As `uncounted` and `rules` name it.
        self.name: str = schema.name
        self.key = table_key(self.name)
        self.parameters: list[str] = [argument.name for argument in schema.arguments]
        self.written = [
            argument.name
            for argument in schema.arguments
            if argument.alias_info and argument.alias_info.is_write
        ]
        self.updated = self.written + [n for n in self.parameters if n in _UNDECLARED_WRITES]
        self.returns: int = len(schema.returns)
        self.view: bool = overload.is_view
        self.reshapes_in_place = torch.Tag.inplace_view in tags or self.key == "set"
        self.pointwise = torch.Tag.pointwise in tags
        self.reads_values = self.key not in _SIZED_BY_RULE and (
            torch.Tag.data_dependent_output in tags or torch.Tag.dynamic_output_shape in tags
        )
        self.takes_sizes = self.reads_values or self.key.startswith(_SIZED_BY_VALUES)
        self.only_moves = self.view or self.reshapes_in_place or torch.Tag.view_copy in tags
        # Whether its results share the memory of its first operand.
        self.aliases = self.view or self.key in ("_unsafe_view", "unsafe_split")
        self.returns_written = bool(schema.returns) and schema.returns[0].alias_info is not None
        self.uses_only_shapes = self.key in _MODELLED_ON
        self.communicates = "c10d" in self.name or self.key == "_dtensor::shard_dim_alltoall"
        # An extension's gradient is a custom function, which runs it with gradients off. Whether
        # one passes through it then shows only in the results, once they are read.
        self.hides_grad_mode = not (self.name.startswith("aten::") or self.returns_written)
        self._gpu_only = needs_gpu(overload)
        self.composite = self.name.startswith("aten::") and is_composite(overload)
        # A few composites, such as `silu_backward`, are one kernel on a real device.
        self.fused = self.composite and has_own_kernel(overload)

    def has_pointwise_form(self) -> bool:
        """Return whether it is pointwise, or another form of it is: `abs_` lacks the tag."""
        forms = overloads_of(f"aten::{self.key}")
        return self.pointwise or any(torch.Tag.pointwise in one.tags for one in forms)

    def runs_on(self, tensors: Sequence[Any]) -> bool:
        """Return whether it has a kernel for these tensors: one for a GPU alone may not."""
        on_cpu = (one.is_cpu and one.layout is torch.strided for one in tensors)
        return not (tensors and self._needs_gpu() and all(on_cpu))

    def _needs_gpu(self) -> bool:
        # An extension may register further kernels at any time.
        return self._gpu_only if self.name.startswith("aten::") else needs_gpu(self.overload)

    def argument(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        position = self.parameters.index(name)
        return args[position] if position < len(args) else kwargs.get(name)

    def tensors(self, names: list[str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        return tensors_in([self.argument(name, args, kwargs) for name in names])


operator_of = lru_cache(maxsize=4096)(Operator)


@lru_cache(maxsize=4096)
def overloads_of(name: str) -> list[Any]:
    """Return the overloads of the operator with a name such as `aten::add`, if there is one."""
    namespace, _, name = name.partition("::")
    packet = getattr(getattr(torch.ops, namespace), name, None)
    return [] if packet is None else [getattr(packet, one) for one in packet.overloads()]


def in_order(
    name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the arguments of an operator's Python function in one spelling, whatever was written.

    Keywords become positional for as long as none is left out. The others get their usual names.
    """
    if not kwargs or "::" not in name or name.startswith(("python::", "higher_order::")):
        return args, kwargs
    moved, named = _spelling(name, len(args), tuple(kwargs))
    return (*args, *map(kwargs.get, moved)), {usual: kwargs[given] for usual, given in named}


@lru_cache(maxsize=4096)
def _spelling(
    name: str, positional: int, keywords: tuple[str, ...]
) -> tuple[list[str], list[tuple[str, str]]]:
    """Return the keywords that become positional, and the usual and given names of the others."""
    for overload in overloads_of(name):
        rest = schema_of(overload).arguments[positional:]
        names = {one.name for one in rest}
        given = {word if word in names else _ALIASES.get(word, word): word for word in keywords}
        if "input" in names and "self" in given:
            given["input"] = given.pop("self")
        required = {one.name for one in rest if not (one.has_default_value() or one.is_out)}
        if required <= given.keys() <= names | {"out"}:
            leading = takewhile(given.__contains__, [it.name for it in rest if not it.kwarg_only])
            moved = [given.pop(one) for one in leading]
            named = [(one.name, given.pop(one.name)) for one in rest if one.name in given]
            return moved, [*named, *given.items()]
    return [], [(word, word) for word in keywords]


def table_key(name: str) -> str:
    """Return `add` for `aten::add_`: in-place forms share an entry. Other namespaces stay."""
    key = name.removeprefix("aten::")
    return key if key.endswith("__") else key.removesuffix("_")


def tensors_in(values: Iterable[Any]) -> list[Any]:
    """Return the tensors among an operator's arguments or results, which nest only in lists."""
    tensors = []
    for value in values:
        if type(value) in ATOMS:
            continue
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, (list, tuple)) and value and type(value[0]) is not int:
            tensors += tensors_in(value)
    return tensors
