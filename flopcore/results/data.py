"""The data of a count. Documents and JSON are built from it, and `Report` adds the methods."""

import copy
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from flopcore.trace.caching import cached_property
from flopcore.trace.cost import Cost
from flopcore.trace.errors import InputError
from flopcore.trace.operation import Operation
from flopcore.trace.tensors import Shape

# The other counters that `under` knows, each with what its headline figure includes.
TOOLS = {
    "thop": "MACs, norms, average pooling, softmax, PReLU, smooth resizing, RNN gates",
    "paddle": "MACs, convolution bias, batch norm, average pooling, leaky ReLU",
    "calflops": "2 per MAC, convolution bias, norms, pooling, softmax, resizing, some activations",
    "fvcore": "MACs, norms, adaptive average pooling, 2-D resizing",
}


@dataclass
class Layer:
    """One layer of a report. Its figures include what runs inside it; the `own_` ones do not.

    The shapes are its first call's. The backward figures are None unless counted in training.
    """

    name: str
    type: str
    input_shapes: tuple[Shape, ...] = ()
    output_shapes: tuple[Shape, ...] = ()
    calls: int = 0
    params: int = 0
    macs: int = 0
    flops: int = 0
    # A tied weight is the own parameter of the first layer to run that holds it.
    own_params: int = 0
    own_macs: int = 0
    own_flops: int = 0
    backward_macs: int | None = None
    backward_flops: int | None = None
    own_backward_macs: int | None = None
    own_backward_flops: int | None = None
    # The name of the layer that it is listed under; None for the root.
    _parent: str | None = field(default=None, repr=False)
    # Other paths that lead to it.
    _aliases: tuple[str, ...] = field(default=(), repr=False)
    # Whether it is the framework's built-in attention.
    _attention: bool = field(default=False, repr=False)
    # The step of the run at which it first did MACs, or else was first called; 0 if neither.
    _step: int = field(default=0, repr=False)
    # What `own_params` would gain or lose if no layer owned a weight that one inside it holds too.
    _tie_shift: int = field(default=0, repr=False, compare=False)
    # Its own work. A loaded or unpickled layer has none, and keeps `_summary` in its place.
    _operations: tuple[Operation, ...] = field(default=(), repr=False, compare=False)
    # The values of `_traits` and `_contractions`, for a layer without operations.
    _summary: tuple[dict[str, str], dict[int, int]] | None = field(
        default=None, repr=False, compare=False
    )

    @cached_property
    def _traits(self) -> dict[str, str]:
        """Its settings, such as kernel and groups. The first operation with MACs has priority."""
        if self._summary:
            return self._summary[0]
        traits: dict[str, str] = {}
        for operation in sorted(self._operations, key=lambda one: not one.cost.macs):
            traits = operation.traits() | traits
        return traits

    @cached_property
    def _contractions(self) -> dict[int, int]:
        """Maps each size of product in its own work, in MACs, to the number of such products."""
        if self._summary:
            return self._summary[1]
        return dict(Counter(one.cost.macs for one in self._operations if one.cost.macs))

    def __getstate__(self) -> dict[str, Any]:
        # Operations would put the names of internal modules into the pickle.
        state = vars(self) | {"_operations": (), "_summary": (self._traits, self._contractions)}
        state.pop("_traits", None)
        state.pop("_contractions", None)
        return state

    # Copies keep the operations, which the default would lose through `__getstate__`.
    def __copy__(self) -> "Layer":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "Layer":
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin


@dataclass(repr=False)
class ReportData:
    """The fields of a `Report`."""

    macs: int
    flops: int
    params: int
    trainable_params: int
    param_bytes: int
    backward_macs: int | None
    backward_flops: int | None
    layers: tuple[Layer, ...]
    by_op: dict[str, Cost]
    uncounted: dict[str, list[str]]
    mode: str
    # The model's name as it was given, or its class.
    _model: str
    _framework: str
    _versions: dict[str, str]
    # The name, shape and dtype of each input tensor; a positional one has no name.
    _inputs: tuple[tuple[str, Shape, str], ...]
    _ignored: tuple[str, ...]
    _skip_zeros: bool
    # Each other tool's headline figure. A fresh count computes them on first use.
    _prices: Mapping[str, int] = field(compare=False)
    # Sentences on what the figures assume or leave out. They do not make a count incomplete.
    notes: list[str] = field(default_factory=list)
    _skip_masked: bool = False
    _serving: bool = False
    # None in a report that the first release saved.
    _active_params: int | None = None

    @property
    def active_params(self) -> int:
        """All parameters but those of the experts that one token skips."""
        return self.params if self._active_params is None else self._active_params

    @property
    def complete(self) -> bool:
        """Whether every operation was priced."""
        return not self.uncounted

    def under(self, tool: str) -> int:
        """Returns the headline figure at the prices of "thop", "paddle", "calflops" or "fvcore"."""
        if not isinstance(tool, str) or tool not in TOOLS:
            raise InputError(f"The tool must be one of {', '.join(TOOLS)}; got {tool!r}.")
        if tool not in self._prices:
            raise InputError(f"This report was saved without {tool}'s figure; count it again.")
        return self._prices[tool]
