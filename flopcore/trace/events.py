"""The trace of a run: which layers were called, and what each operator read, wrote and did."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from flopcore.trace.layers import Node, Weight
from flopcore.trace.operation import Operation
from flopcore.trace.tensors import Shape, Shapes, Storage, Tensor

# The event at which a backward pass starts. It reads the tensors that gradients start from.
BACKWARD_START = "start of the backward pass"
# The event at which a backward pass that is traced by kernel ends. It reads the weights' gradients.
BACKWARD_END = "end of the backward pass"
# The events around work that the backward pass does again. The first reads its inputs. The second
# is in place, and reads its outputs if the work then has a backward pass of its own.
RECOMPUTED = "checkpoint"
# The event after a step of a generation that reads the cache's tensors.
CACHE = "KV cache"
# Names in `uncounted` for work that is not one operator.
BACKWARD_PASS = "backward pass"
OTHER_THREAD = "work in another thread"
OUTSIDE_WORK = "work outside the framework"
# The input's name follows.
MADE_UP_VALUES = "work that depends on the values of "


class Settings(NamedTuple):
    """How to run the model once."""

    shapes_only: bool = False
    training: bool = False
    skip_zeros: bool = False
    skip_masked: bool = False
    serving: bool = False
    # Whether all events that touch one storage must name the same `Storage`, as gradients need.
    # If not, a remembered event shows only which of its own tensors share one, which is quicker.
    linked: bool = False
    # Whether the framework must build its true autograd graph, as the model runs it backward.
    autograd: bool = False
    # Whether the model writes to NumPy arrays that are too large to copy without need.
    copy_arrays: bool = False
    # Whether the CPU must pass for a GPU, as the model is written for one and there is none.
    pretend_gpu: bool = False
    # Whether activations leave the framework with other values, to see what then comes back.
    scramble: bool = False
    # Whether routers spread the tokens evenly, as there are no weights to choose the experts.
    balanced: bool = False
    # Whether each kernel is an event of its own, with the lifetimes of tensors, as for an estimate.
    kernels: bool = False
    # The dtype of the framework's own mixed precision, if that is to be on.
    autocast: str | None = None


class CallSite:
    """All the calls of one layer from one chain of callers."""

    __slots__ = ("caller", "calls", "input_shapes", "node", "output_shapes", "step")

    def __init__(
        self, node: Node, caller: CallSite | None, input_shapes: Shapes = (), step: int = 0,
        calls: int = 0,
    ) -> None:  # fmt: skip
        self.node = node
        self.caller = caller
        self.calls = calls
        # These three are the first call's.
        self.input_shapes = input_shapes
        self.output_shapes: Shapes = ()
        self.step = step


class Event(NamedTuple):
    """One operator, or one function that is priced whole."""

    # The framework's name for it, which `rules` and `uncounted` use.
    name: str
    site: CallSite
    reads: Sequence[Tensor]
    writes: Sequence[Tensor]
    # What it costs: nothing if it is free, and None if it has no price.
    operations: Sequence[Operation] | None
    # How many layer calls and operations came before it.
    step: int = 0
    in_place: bool = False
    # Whether it ran as part of a backward pass.
    backward: bool = False

    @property
    def is_view(self) -> bool:
        """Whether its results only look at its operands' memory in another way."""
        if self.in_place or not self.writes:
            return False
        return {it.storage for it in self.writes} <= {it.storage for it in self.reads}


class Change(NamedTuple):
    """Memory that is taken, if `sign` is 1, or given back."""

    storage: Storage
    sign: int
    site: CallSite
    # How many events came before it.
    position: int = 0


@dataclass
class Trace:
    """Everything that an adapter tells the core about one run of one model."""

    framework: str
    # The versions of the packages that took part, by name.
    versions: Mapping[str, str]
    settings: Settings
    # Every layer once, the root first and parents before their children.
    nodes: Sequence[Node]
    ignored: Sequence[Node]
    # The root's site first, and callers before the layers that they call.
    sites: list[CallSite]
    events: list[Event] = field(default_factory=list)
    # The name, shape and dtype of each input tensor. A positional one has no name.
    inputs: list[tuple[str, Shape, str]] = field(default_factory=list)
    # The parameters that each layer itself holds.
    weights: Mapping[Node, Sequence[Weight]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # The parameters of the experts that one token skips, where an operator routes by itself.
    idle_params: int = 0
    # For scores that a mask went into, what gives the share that it kept, or None if it is unread.
    kept: dict[Storage, Callable[[], Fraction | None]] = field(default_factory=dict)
    # With `Settings.kernels`, when each storage that the run made lived. A stored graph has none.
    changes: list[Change] | None = None
    # The storages that have been part of a generation's cache.
    cached: set[Storage] = field(default_factory=set)
    # Whether a run from shapes had to compute, on zeros, so that a larger batch would take longer.
    ran_on_zeros: bool = False

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def called(self) -> set[Node]:
        """Return the layers that ran."""
        return {site.node for site in self.sites if site.calls}
