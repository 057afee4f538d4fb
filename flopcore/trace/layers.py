"""A model's layers as a tree, whatever the framework."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple


class Weight(NamedTuple):
    """One parameter tensor. Tied weights have the same `key`."""

    key: Hashable
    elements: int
    bytes: int
    trainable: bool


class Node:
    """One layer, under the first path that leads to it."""

    __slots__ = ("attention", "children", "holders", "layer", "name", "parent", "type")

    def __init__(self, layer: Any, name: str, type: str, parent: Node | None) -> None:
        self.layer = layer
        self.name = name
        self.type = type
        self.parent = parent
        # Every layer that holds this one, the parent first.
        self.holders = [parent] if parent else []
        self.children: dict[str, Node] = {}
        # Whether this is the framework's built-in attention, which compares as one row.
        self.attention = False

    def path_to(self, key: str) -> str:
        return f"{self.name}.{key}" if self.name else key

    def with_holders(self) -> set[Node]:
        """This layer and all that contain it, by any path."""
        found, pending = {self}, [self]
        while pending:
            fresh = [holder for holder in pending.pop().holders if holder not in found]
            found.update(fresh)
            pending += fresh
        return found

    def with_contents(self) -> Iterator[Node]:
        """This layer and all inside it, by any path."""
        found, pending = {self}, [self]
        while pending:
            yield (node := pending.pop())
            fresh = [child for child in node.children.values() if child not in found]
            found.update(fresh)
            pending += fresh

    def find(self, path: str) -> Node | None:
        node: Node | None = self
        for key in path.split(".") if path else ():
            node = node.children.get(key) if node else None
        return node


def walk(
    root: Any,
    children: Callable[[Any], Mapping[str, Any]],
    type_name: Callable[[Any], str] = lambda layer: type(layer).__name__,
    hidden: Container[str] = (),
) -> list[Node]:
    """Return every layer once, parents first. It is a loop, as models outgrow the stack.

    Children with the names in `hidden` are no layers.
    """
    top = Node(root, "", type_name(root), None)
    nodes = {id(root): top}
    pending = [(top, "", iter(children(root).items()))]
    while pending:
        parent, prefix, remaining = pending[-1]
        for key, layer in remaining:
            if layer is None or key in hidden:
                continue
            if id(layer) in nodes:
                node = parent.children[key] = nodes[id(layer)]
                if parent not in node.holders:
                    node.holders.append(parent)
                continue
            node = Node(layer, prefix + key, type_name(layer), parent)
            nodes[id(layer)] = parent.children[key] = node
            if inside := children(layer):
                pending.append((node, f"{node.name}.", iter(inside.items())))
                break
        else:
            pending.pop()
    return list(nodes.values())


def dismantle(nodes: Iterable[Node]) -> None:
    """Cut the ties from parents to children, so that the tree goes with its last reference."""
    for node in nodes:
        node.children.clear()
