"""The call to make: the user's shapes, arguments and dtypes, checked and in one form."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from reprlib import repr as brief
from typing import TYPE_CHECKING, Any

from flopcore.trace import nested
from flopcore.trace.errors import InputError
from flopcore.trace.tensors import Shape

if TYPE_CHECKING:
    from numpy.typing import NDArray

_DTYPE_ALIASES = {
    "float": "float32", "fp32": "float32", "double": "float64", "fp64": "float64",
    "half": "float16", "fp16": "float16", "bf16": "bfloat16", "long": "int64", "int": "int32",
    "short": "int16", "cfloat": "complex64", "cdouble": "complex128",
}  # fmt: skip
_DTYPES = {
    *_DTYPE_ALIASES.values(), "bool", "int8", "uint8", "float8_e4m3fn", "float8_e5m2",
}  # fmt: skip
_EXAMPLE = "such as (1, 3, 224, 224)"


# An argument's position or name. For a value nested in one, a tuple of that and the keys to it.
Key = int | str | tuple[Any, ...]


@dataclass(frozen=True)
class InputSpec:
    """An input that flopcore makes up. Without a dtype it has the model's floating type."""

    shape: Shape
    dtype: str | None = None
    name: str = ""
    # What it is filled with if it turns out to hold ids.
    token: int = 1

    @property
    def discrete(self) -> bool:
        """Whether it holds integers or booleans."""
        return self.dtype is not None and self.dtype.startswith(("int", "uint", "bool"))

    @property
    def has_values(self) -> bool:
        """Whether it has values in a shapes run too. Models branch on ids and masks."""
        return self.discrete

    @property
    def may_hold_sizes(self) -> bool:
        """Whether its shape is that of lengths, offsets or sizes: a few numbers for each sample."""
        return len(self.shape) < 2 or (len(self.shape) == 2 and self.shape[1] <= 4)

    @property
    def is_typical(self) -> bool:
        """Whether its values are known to be those of a full-size input."""
        return self.name.endswith(("attention_mask", "position_ids"))

    def values(self) -> NDArray[Any]:
        """Return contents from a private generator, for the adapter to cast to the dtype."""
        import numpy as np

        if self.name.endswith("mask") or self.dtype == "bool":
            return np.ones(self.shape, np.uint8)
        if self.name == "position_ids" and self.shape:
            return np.broadcast_to(np.arange(self.shape[-1]), self.shape).copy()
        if self.discrete:
            return np.full(self.shape, self.token, np.uint8)
        return np.asarray(np.random.default_rng(prod(self.shape)).random(self.shape, np.float32))


@dataclass(frozen=True, eq=False)
class KeptArray:
    """A NumPy array that reaches the model as it is, and not as a tensor."""

    array: NDArray[Any]


@dataclass(frozen=True)
class Inputs:
    """Arguments for the model, with an `InputSpec` for each that is made up."""

    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    # The batch to give them once they are complete, as the command's option asks.
    batch: int | None = None
    # For each argument that has the batch, its axes that do, where a graph names them.
    batch_axes: Mapping[Key, tuple[int, ...]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.args or self.kwargs)

    def items(self) -> list[tuple[int | str, Any]]:
        return [*enumerate(self.args), *self.kwargs.items()]

    def by_name(self, parameters: Iterable[str]) -> dict[str, Any]:
        """Return the arguments by name, given those of the positional parameters."""
        return {**dict(zip(parameters, self.args, strict=False)), **self.kwargs}

    def leaves(self) -> dict[Key, Any]:
        """Return the arguments, with those that are containers opened."""
        paths = (pair for key, value in self.items() for pair in nested.leaves(value, (key,)))
        return {path if len(path) > 1 else path[0]: value for path, value in paths}

    def specs(self) -> dict[Key, InputSpec]:
        return {key: value for key, value in self.leaves().items() if isinstance(value, InputSpec)}

    def arrays(self) -> dict[Key, NDArray[Any]]:
        """Return the NumPy arrays that become tensors."""
        return {key: value for key, value in self.leaves().items() if _is_numeric_array(value)}

    def changing(self, changes: Mapping[Any, Any]) -> Inputs:
        """Return these inputs with other values under some keys."""
        args = tuple(changes.get(index, value) for index, value in enumerate(self.args))
        kwargs = {name: changes.get(name, value) for name, value in self.kwargs.items()}
        if tuple in map(type, changes):
            inner = {id(it): changes[key] for key, it in self.leaves().items() if key in changes}
            args, kwargs = nested.replace((args, kwargs), lambda it: inner.get(id(it), it))
        return type(self)(args, kwargs, batch_axes=self.batch_axes)

    def named(self, parameters: Sequence[str]) -> Inputs:
        """Return these inputs with each spec named after its place, and integer if it holds ids."""
        changes: dict[Key, InputSpec] = {}
        for key, spec in self.specs().items():
            first, *inner = key if isinstance(key, tuple) else [key]
            name = first if isinstance(first, str) else "".join(parameters[first : first + 1])
            name = next((it for it in reversed(inner) if isinstance(it, str)), name)
            ids = name.endswith("_ids") and spec.dtype is None
            changes[key] = replace(spec, name=name, dtype="int64" if ids else spec.dtype)
        return self.changing(changes)

    def avoiding_padding(self, tables: Sequence[tuple[int, int | None]]) -> Inputs:
        """Made-up ids must fit every (size, padding index) table, and models skip padding."""
        valid = [token for token in (1, 2, 0) if all(token < size for size, _ in tables)] or [0]
        token = min(valid, key=lambda token: any(token == padding for _, padding in tables))
        specs = self.specs().items()
        changes = {key: replace(it, token=token) for key, it in specs if it.token != token}
        return self.changing(changes) if changes else self

    def named_batch(self) -> int | None:
        """Return the size of the batch, if a graph names its axes."""
        sizes = (self.leaves()[key].shape[axes[0]] for key, axes in self.batch_axes.items())
        return next(sizes, None)

    def with_batch(self, batch: int) -> Inputs:
        """Return these inputs at another batch.

        That is the size of `batch_axes`, or else the first size of all that start as the first.
        """
        leaves = self.leaves().items()
        sized = {key: it for key, it in leaves if isinstance(it, InputSpec) or _is_tensor(it)}
        sized = {key: it for key, it in sized.items() if len(it.shape)}
        if not sized:
            raise InputError("A batch can be set only for a model whose input has a shape.")

        def resized(value: Any, axes: tuple[int, ...]) -> Any:
            if isinstance(value, InputSpec):
                shape = [batch if at in axes else size for at, size in enumerate(value.shape)]
                return replace(value, shape=_one(shape).shape)
            for axis in axes:
                value = value[(*[slice(None)] * axis, [0] * batch) if axis else [0] * batch]
            return value

        old = next(iter(sized.values())).shape[0]
        chosen = self.batch_axes or {key: (0,) for key, it in sized.items() if it.shape[0] == old}
        return self.changing({key: resized(sized[key], axes) for key, axes in chosen.items()})

    def with_small_batch(self) -> Inputs | None:
        """Return these inputs cut down to a batch of two, or None if they are no larger."""
        sizes: list[int] = []

        def cut(value: Any) -> Any:
            if not (isinstance(value, InputSpec) or _is_tensor(value)) or not len(value.shape):
                return value
            sizes.append(value.shape[0])
            if sizes[-1] != sizes[0] or sizes[0] <= 2:
                return value
            spec = isinstance(value, InputSpec)
            return replace(value, shape=(2, *value.shape[1:])) if spec else value[:2]

        small = Inputs(*self.build(cut))
        return small if sizes and sizes[0] > 2 else None

    def build(self, convert: Callable[[Any], Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the arguments, with `convert` applied to each spec, array and other leaf."""

        def built(value: Any) -> Any:
            if type(value) is KeptArray:
                # A copy, because the model may write to it.
                return value.array.copy()
            return value if is_array(value) and not _is_numeric_array(value) else convert(value)

        args, kwargs = nested.replace((self.args, dict(self.kwargs)), built)
        return args, kwargs


def shape_of(value: Any) -> Shape:
    """Return the shape of a spec, an array or a tensor, and an empty one for anything else."""
    return tuple(getattr(value, "shape", ()))


def is_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray)


def _is_numeric_array(value: Any) -> bool:
    return is_array(value) and value.dtype.name in _DTYPES


def parse_inputs(shape: Any, args: Any, kwargs: Any) -> Inputs:
    """Shapes come first among the positional inputs, then `args`."""
    if _is_tensor(args):
        args = (args,)
    if not isinstance(args, (tuple, list)):
        raise InputError(f"args must be a tuple of the model's arguments; got {brief(args)}.")
    if kwargs is None:
        kwargs = {}
    if not isinstance(kwargs, Mapping) or not all(isinstance(name, str) for name in kwargs):
        raise InputError(f"kwargs must map argument names to values; got {brief(kwargs)}.")
    if shape is None:
        return Inputs(tuple(args), dict(kwargs))
    if isinstance(shape, Inputs):
        return Inputs((*shape.args, *args), {**shape.kwargs, **kwargs}, shape.batch)
    if isinstance(shape, Mapping):
        if not shape or not all(isinstance(name, str) for name in shape):
            raise InputError(f"A dict of shapes needs argument names as keys; got {brief(shape)}.")
        if twice := sorted(shape.keys() & kwargs.keys()):
            raise InputError(f"{twice[0]!r} is given both in shape and in kwargs.")
        return Inputs(tuple(args), {**{name: _tree(it) for name, it in shape.items()}, **kwargs})
    if _is_sequence(shape) and len(shape) == 0:
        raise InputError(
            f"A shape needs sizes, {_EXAMPLE}; got {shape!r}. For a scalar, pass [()]."
        )
    several = _is_sequence(shape) and all(
        _is_container(item) or (_is_tensor(item) and len(item.shape)) for item in shape
    )
    return Inputs((*(map(_tree, shape) if several else [_one(shape)]), *args), dict(kwargs))


def with_dtypes(inputs: Inputs, dtype: Any) -> Inputs:
    """Apply `dtype`: one for all inputs, or a list or dict with one each."""
    if dtype is None:
        return inputs
    specs = inputs.specs()
    if isinstance(dtype, Mapping):
        names = {key: key[-1] if isinstance(key, tuple) else key for key in specs}
        if unknown := [name for name in dtype if name not in names.values()]:
            raise InputError(f"dtype names {unknown[0]!r}, which is not an input given by shape.")
        chosen = {key: dtype.get(name) for key, name in names.items()}
    elif isinstance(dtype, (tuple, list)):
        keys = list(specs) if len(dtype) == len(specs) else [key for key, _ in inputs.items()]
        if len(dtype) != len(keys):
            raise InputError(
                f"Got {len(dtype)} dtypes for {len(keys)} inputs; pass one, or one each."
            )
        chosen = dict(zip(keys, dtype, strict=True))
    else:
        chosen = dict.fromkeys(specs, dtype_name(dtype))
    return inputs.changing(
        {
            key: replace(spec, dtype=dtype_name(chosen[key]))
            for key, spec in specs.items()
            if chosen.get(key) is not None
        }
    )


def dtype_name(dtype: Any) -> str:
    """The NumPy-style name of a dtype of any framework."""
    if dtype is int:
        return "int64"
    name = (dtype.__name__ if isinstance(dtype, type) else str(dtype)).rpartition(".")[2].lower()
    name = _DTYPE_ALIASES.get(name, name.rstrip("_"))
    if name not in _DTYPES:
        raise InputError(f"Unknown dtype {dtype!r}; use one of {', '.join(sorted(_DTYPES))}.")
    return name


def _is_tensor(value: Any) -> bool:
    # NumPy's scalars have a shape and a dtype too, but no length.
    return all(hasattr(value, name) for name in ("shape", "dtype", "__len__"))


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, (str, bytes))


def _is_container(value: Any) -> bool:
    return _is_sequence(value) or isinstance(value, Mapping)


def _tree(value: Any, depth: int = 0) -> Any:
    """Return one argument: a shape, or lists and dicts of them. Other values in those stay."""
    if depth > nested.MAX_DEPTH // 2:
        raise InputError(f"The shapes are nested too deeply; got {brief(value)}.")
    if isinstance(value, Mapping):
        return {key: _tree(item, depth + 1) for key, item in value.items()}
    if not _is_sequence(value):
        return value if depth else _one(value)
    if value and all(_is_container(it) or (_is_tensor(it) and len(it.shape)) for it in value):
        return (tuple if isinstance(value, tuple) else list)(_tree(it, depth + 1) for it in value)
    words = depth and value and all(isinstance(item, str) for item in value)
    return value if words else _one(value)


def _one(shape: Any) -> Any:
    if _is_tensor(shape):
        return shape
    if not _is_sequence(shape):
        raise InputError(f"A shape is a sequence of integers, {_EXAMPLE}; got {brief(shape)}.")
    sizes = []
    for axis, size in enumerate(shape):
        try:
            size = -1 if size is None else operator.index(size)
        except TypeError:
            size = 0
        if axis == 0 and size == -1:
            size = 1
        if size < 1 or size >= 2**63 or isinstance(shape[axis], bool):
            raise InputError(
                f"A shape is a sequence of positive integers, {_EXAMPLE}, and only its first may "
                f"be -1 or None; got {brief(shape)}."
            )
        sizes.append(size)
    if prod(sizes) >= 2**63:
        raise InputError(f"The shape {brief(shape)} has more elements than a tensor can hold.")
    return InputSpec(tuple(sizes))
