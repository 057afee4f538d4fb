"""What an adapter gives the core: a model that can list its layers and be run."""

from __future__ import annotations

import gc
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, repeat
from types import FunctionType, MappingProxyType
from typing import Any

from flopcore.guard.copies import same_objects
from flopcore.guard.undo import Undo
from flopcore.trace.errors import InputError
from flopcore.trace.events import CallSite, Settings, Trace
from flopcore.trace.layers import Node, Weight, walk
from flopcore.trace.tensors import Shape
from flopcore.tracing.inputs import Inputs
from flopcore.tracing.recorder import Recorder
from flopcore.tracing.rules import Rules

# In a shapes run, a tensor that no activation went into keeps its values up to this many elements,
# because models branch on positions and masks.
REAL_ELEMENTS = 2**22
# Made-up ids and masks of more elements than this are computed only when they are read, and so is
# all else of that size in their run. That keeps the time flat in the batch.
FEW_ELEMENTS = 2**16
# What adapters say of models that are spread over several ranks.
SHARDED = (
    "its weights are sharded, and a count never gathers them. Count the model before it is sharded."
)
SHARD_NOTE = (
    "Some weights are this rank's shard of a larger whole, which is not known here. The figures "
    "count only the shard."
)
COMMUNICATION_NOTE = (
    "The model communicates with other ranks. Nothing was sent, and the figures are those of "
    "this rank's part of the work."
)
# Gives one of a layer's own dicts.
Store = Callable[[Any], Mapping[str, Any]]


class ModelAdapter(ABC):
    """One model, as one adapter sees it."""

    framework: str
    # The versions of the packages that took part, by name.
    versions: dict[str, str]
    # Every layer once, the root first and parents before their children.
    nodes: list[Node]
    # Whether the framework's own mixed precision works from shapes. If not, the core derives it.
    runs_autocast = False
    # By the id of a layer, the weights that it had at the end of a run that made some.
    _made: Mapping[int, Sequence[Weight]] = MappingProxyType({})

    @abstractmethod
    def weights(self, node: Node, skip_zeros: bool) -> Sequence[Weight]:
        """Return the parameters that this layer itself holds."""

    @abstractmethod
    def has_values(self) -> bool:
        """Return whether the model can really run, which one without weights cannot."""

    @abstractmethod
    def run(self, inputs: Inputs, recorder: Recorder, undo: Undo) -> None:
        """Call the model once as the trace's settings say, and tell the recorder what it does.

        Log every change in `undo`. The model's errors pass through. In training, end with
        `recorder.start_backward`.
        """

    def watch(self, recorder: Recorder, undo: Undo) -> None:
        """Record what this thread really runs until `undo` does, and change nothing about it."""
        raise InputError(
            f"counting() needs a model that can be called; got a {self.nodes[0].type}."
        )

    def complete_inputs(self, inputs: Inputs) -> Inputs:
        """Return the user's inputs, which may be empty, with what the model is known to need."""
        return inputs

    def entry_point(self) -> Callable[..., Any] | None:
        """Return the function that is given the inputs, if the model may run without any."""
        return None

    def lacks_gpu(self) -> bool:
        """Return whether this machine has no GPU, and the adapter can pretend that it has."""
        return False

    def lookup_tables(self) -> list[tuple[int, int | None]]:
        """Return the number of rows and the padding index of each embedding layer."""
        return []

    def may_want_indices(self, error: BaseException) -> bool:
        """Return whether integer inputs in place of floating ones might cure this error."""
        return False

    def why_no_values(self) -> str | None:
        """Return why a model that has weights cannot really run, as the end of a sentence."""
        return None

    def buffer_bytes(self) -> int:
        """Return the size of the tensors that the model keeps beside its parameters."""
        return 0

    def weight_shapes(self, node: Node) -> Sequence[Shape]:
        """Return the shapes of the parameters that this layer itself holds, to find experts by."""
        return ()

    def is_trainable(self, node: Node) -> bool:
        """Return whether any weight in or below this layer needs a gradient."""
        weights = (one for inner in node.with_contents() for one in self.weights(inner, False))
        return any(weight.trainable for weight in weights)

    def new_trace(self, rules: Rules, settings: Settings) -> Trace:
        linked = settings.linked or settings.training or settings.skip_masked or settings.kernels
        settings = settings._replace(linked=linked)
        root = CallSite(self.nodes[0], None)
        return Trace(self.framework, self.versions, settings, self.nodes, rules.ignored, [root])

    def with_weights(self, trace: Trace) -> Trace:
        """Return the trace of a run that has ended, with the weights that the model now has."""
        skip_zeros = trace.settings.skip_zeros
        weights = self.weights_after_run if self._made else self.weights
        return replace(trace, weights={node: weights(node, skip_zeros) for node in trace.nodes})

    def makes_weights(self) -> bool:
        """Return whether the last run ended with weights that the model does not have."""
        made = [(it, self._made[id(it.layer)]) for it in self.nodes if id(it.layer) in self._made]
        return any(_elements(own) > _elements(self.weights(it, False)) for it, own in made)

    def weights_after_run(self, node: Node, skip_zeros: bool) -> Sequence[Weight]:
        """Return a layer's weights, or those that it made as it ran if they are more."""
        made = self._made.get(id(node.layer), ())
        if made and _elements(made) > _elements(self.weights(node, False)):
            return made
        return self.weights(node, skip_zeros)


class LiveAdapter(ModelAdapter):
    """A model of the framework's own layers, which keep their parameters and children by name."""

    def __init__(
        self, model: Any, parameters_of: Store, children_of: Store, hidden: Container[str] = ()
    ) -> None:
        """Children with the names in `hidden` are no layers."""
        self.model = model
        self._parameters_of, self._children_of = parameters_of, children_of
        self._hidden = hidden
        self.nodes = walk(model, children_of, hidden=hidden)
        self.layers = [node.layer for node in self.nodes]
        self.kinds = {layer.__class__ for layer in self.layers}

    def weight_shapes(self, node: Node) -> Sequence[Shape]:
        own = self._parameters_of(node.layer).values()
        return [tuple(it.shape) for it in own if it is not None]

    def nodes_of(self, kind: Any) -> list[Node]:
        """Return the layers of a class. Most models have none, which their few classes show."""
        if not any(map(issubclass, self.kinds, repeat(kind))):
            return []
        return [node for node in self.nodes if isinstance(node.layer, kind)]

    def members(self) -> list[Any]:
        """Return the layers' parameters and children, for `has_members` to look for later."""
        stores = chain(map(self._parameters_of, self.layers), map(self._children_of, self.layers))
        # It lists a dict's values, and takes a compiled layer's stores too, which are no dicts.
        return gc.get_referents(*stores)

    def has_members(self, before: list[Any]) -> bool:
        return same_objects(self.members(), before)

    def keep_made_weights(self) -> None:
        """Measure the weights before a run is undone. A new layer's count as its parent's."""
        known, children, hidden = set(map(id, self.layers)), self._children_of, self._hidden
        self._made = {}
        for node in self.nodes:
            own = [it for key, it in children(node.layer).items() if key not in hidden]
            new = [it for it in own if not (it is None or id(it) in known)]
            inside = [one for it in new for one in walk(it, children, hidden=hidden)]
            owners = node, *(one for one in inside if id(one.layer) not in known)
            self._made[id(node.layer)] = [it for one in owners for it in self.weights(one, False)]


@lru_cache(maxsize=256)
def named_subclass(layer_type: type, name: str) -> type:
    """Return a class of layer that differs only in its name, to stand for what is no layer."""
    return type(name, (layer_type,), {})


def _elements(weights: Iterable[Weight]) -> int:
    return sum(weight.elements for weight in weights)


def positional_names(function: Callable[..., Any]) -> list[str]:
    """Return the names of a forward method's positional parameters, where it has a signature."""
    plain = getattr(function, "__func__", None)
    if type(plain) is FunctionType and not vars(plain):
        # The usual case, at a twentieth of the time.
        return list(plain.__code__.co_varnames[1 : plain.__code__.co_argcount])
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]
