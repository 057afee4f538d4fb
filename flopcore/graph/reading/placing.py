"""Which layer each op belongs to, from its origins or else from its weights."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from flopcore.graph.layers import Label, Layers, Scope
from flopcore.graph.reading.paths import Paths, numbered, scope_at, within
from flopcore.graph.reading.repeats import Repeats
from flopcore.graph.stored import Block, Graph, Op, Origin, Stored


class Owner(NamedTuple):
    """The path that an op's first weight is named after, and whether to believe it most."""

    path: str = ""
    overrules: bool = False


class Placing:
    """`owners` has each op with weights or MACs, and `used` the weights that each op works with."""

    def __init__(
        self, graph: Graph, owners: Mapping[Op, Owner], used: Mapping[Op, Sequence[int]],
        biases: Mapping[Op, Sequence[Op]],
    ) -> None:  # fmt: skip
        self._owners, self._used, self._biases = owners, used, biases
        self._paths = Paths({it.name.rpartition(".")[0] for it in graph.stored.values()})
        self._scopes: dict[Op, Scope] = {}
        self._uses: Counter[int] = Counter()
        self._repeats = Repeats(graph, used)
        self._label(graph, ())

    def layers(self, weights: Mapping[int, Stored]) -> Layers:
        paths = self._paths
        typed = {scope: paths.typed(scope) for scope in set(self._scopes.values())}
        scopes = {op: typed[scope] for op, scope in self._scopes.items()}
        used: dict[Scope, list[int]] = defaultdict(list)
        for op, numbers in self._used.items():
            used[scopes[op]] += numbers
        layers = Layers(scopes, used, weights, paths.root_type("Model"), paths.class_named)
        layers.unsure = {node for node in layers.nodes if node.name in self._repeats.unsure}
        return layers

    def _label(self, block: Block, outer: Scope) -> None:
        # Exporters leave some of a layer's steps unnamed. They stay with the last that has a name.
        running = before = outer
        for op in block.ops:
            around = outer
            for caller in op.origins[:-1]:
                called = self._paths.stated(caller)
                around = within(around, _made_up(caller) if called is None else called)
            stated = self._paths.stated(op.origins[-1]) if op.origins else None
            if op.origins and (stated is not None or around != before):
                running, before = within(around, self._in_call(op, stated or ())), around
            self._scopes[op] = running
            if op in self._owners:
                self._place(op, self._owners[op], around, stated is not None)
            for inner in op.blocks:
                self._label(inner, self._scopes[op])

    def _in_call(self, op: Op, scope: Scope) -> Scope:
        calls = self._repeats.calls.get(op)
        return numbered(scope, calls) if calls else scope

    def _place(self, op: Op, owner: Owner, around: Scope, stated: bool) -> None:
        if not stated and (route := self._biases.get(op)):
            self._scopes |= dict.fromkeys([*route, op], self._scopes[route[0]])
        elif owner.path and (owner.overrules or not stated):
            self._uses[weight := self._used[op][0]] += 1
            scope = scope_at(owner.path, str(self._uses[weight]))
            self._scopes[op] = within(around, self._in_call(op, scope))
        elif not stated:
            self._scopes[op] = around + _made_up(op.origins[-1])
        self._paths.guess_type(self._scopes[op], op.origins[-1].operator)


def _made_up(origin: Origin) -> Scope:
    return (Label(str(id(origin)), origin.title or origin.operator, origin.operator),)
