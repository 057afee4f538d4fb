"""The tree of a graph's layers, made from the scopes of its ops."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from flopcore.graph.stored import Op, Stored
from flopcore.trace.layers import Node, walk


class Label(NamedTuple):
    """One call of one layer. `key` tells calls apart, and the layer is named after `stem`."""

    key: str
    stem: str
    type: str
    # Whether the stem is the model's own name for it. Only that name then tells which layer it is.
    named: bool = False


# The layer calls that were running, outermost first.
Scope = tuple[Label, ...]


class GraphLayer:
    """A layer that passes for the class of its type's name, so `rules` and `ignore` find it."""

    def __init__(self, type_name: str, original: type | None) -> None:
        self.type = type_name
        self.original = original
        self.children: dict[str, GraphLayer] = {}
        self._held: set[GraphLayer] = set()
        self._stems: Counter[str] = Counter()

    def hold(self, layer: GraphLayer, stem: str) -> None:
        """Lists a layer once, as `Linear`, `Linear_1` and so on."""
        key = stem = stem.replace(".", "_")
        if layer not in self._held:
            self._held.add(layer)
            while key in self.children:
                self._stems[stem] += 1
                key = f"{stem}_{self._stems[stem]}"
            self.children[key] = layer

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self.original or GraphLayer

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"A program keeps the shapes of a {self.type} but not its {name}")


class Layers:
    """The layers of a graph, and the weights that each one holds.

    `weights` are the stored tensors that are parameters, by number. `used` has the weights that
    each scope's own ops work with. A weight that nothing uses is the root's.
    """

    def __init__(
        self, scopes: Mapping[Op, Scope], used: Mapping[Scope, Iterable[int]],
        weights: Mapping[int, Stored], root_type: str,
        class_named: Callable[[str], type | None] = lambda name: None,
    ) -> None:  # fmt: skip
        self.scopes = scopes
        self.weights = weights
        # The layers of which what looks like one call may be several.
        self.unsure: set[Node] = set()
        layers = _tree({**dict.fromkeys(scopes.values(), ()), **used}, root_type, class_named)
        self.nodes = walk(layers[()], lambda layer: layer.children, lambda layer: layer.type)
        by_layer = {id(node.layer): node for node in self.nodes}
        self.node_of = {scope: by_layer[id(layer)] for scope, layer in layers.items()}
        self.held: dict[Node, dict[int, Stored]] = defaultdict(dict)
        for scope, numbers in used.items():
            self.held[self.node_of[scope]] |= {number: weights[number] for number in numbers}
        taken = set().union(*self.held.values())
        self.held[self.nodes[0]] |= {n: weight for n, weight in weights.items() if n not in taken}

    def is_trainable(self, node: Node) -> bool:
        """Returns whether this layer, or any inside it, has a trainable weight."""
        held = (self.held[inner] for inner in node.with_contents())
        return any(weight.trainable for weights in held for weight in weights.values())


def _tree(
    used: Mapping[Scope, Iterable[int]], root_type: str, class_named: Callable[[str], type | None]
) -> dict[Scope, GraphLayer]:
    """Returns each scope's layer. Calls of one type with the same weights are of one layer."""
    inside: dict[Scope, set[int]] = defaultdict(set)
    for scope, numbers in used.items():
        for depth in range(1, len(scope) + 1):
            inside[scope[:depth]].update(numbers)
    layers: dict[Scope, GraphLayer] = {(): GraphLayer(root_type, None)}
    # A layer without a name of its own is known by its weights, and by its label under a layer
    # that is called again.
    known: dict[Any, GraphLayer] = {}
    for scope, weights in inside.items():
        parent, label = layers[scope[:-1]], scope[-1]
        keys = [(parent, label), *[(label.type, frozenset(weights))] * bool(weights)]
        if label.named:
            keys = [(parent, label.stem)]
        layer = next((known[key] for key in keys if key in known), None)
        # A wrapper around a layer of its own type has the same weights, but is not that layer.
        if layer is None or any(layer is layers[scope[:n]] for n in range(len(scope))):
            layer = GraphLayer(label.type, class_named(label.type))
        known |= dict.fromkeys(keys, layer)
        parent.hold(layer, label.stem)
        layers[scope] = layer
    return layers
