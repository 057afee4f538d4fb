"""Adding up a trace into a report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import chain
from operator import attrgetter

from flopcore.analysis.experts import skipped_params
from flopcore.analysis.other_tools import Prices
from flopcore.results.data import Layer
from flopcore.results.report import Report
from flopcore.trace.cost import Cost
from flopcore.trace.events import BACKWARD_START, CallSite, Event, Trace
from flopcore.trace.layers import Node, Weight
from flopcore.trace.operation import Operation
from flopcore.tracing.gradients import reached
from flopcore.version import __version__

# MACs and FLOPs. A list, because making a `Cost` at each addition would be slow.
_Sum = list[int]
_elements, _bytes = attrgetter("elements"), attrgetter("bytes")
_NO_START = "The model returns no tensor that needs a gradient, so it has no backward pass."


def tally(trace: Trace, name: str | None = None) -> Report:
    """Return the cost of a run. `name` is the model's, if it has one."""
    layers = _blank_layers(trace.nodes)
    credited = credited_layers(trace.sites)
    # Those that ran come first, in the order in which they did.
    ordered = dict.fromkeys(chain.from_iterable(credited.values()), layers[trace.nodes[0]]) | layers
    totals, kinds = _add_own_work(layers, trace.events)
    _add_calls(layers, credited, totals)
    if trace.settings.training:
        _add_backward(layers, credited, trace.events)
    # Only a layer that is held twice has another path.
    is_tree = sum(map(len, map(attrgetter("children"), layers))) < len(layers)
    weights = _add_weights(trace.nodes, trace.weights, ordered, is_tree)
    if not is_tree:
        _add_aliases(layers)
    root, rows = layers[trace.nodes[0]], tuple(ordered.values())
    skipped, doubts = skipped_params(trace)
    trainable = sum(map(_elements, filter(attrgetter("trainable"), weights)))
    starts = (it for event in trace.events if event.name == BACKWARD_START for it in event.reads)
    if root.backward_flops == 0 and trainable and not any(it.gradient for it in starts):
        doubts.append(_NO_START)
    return Report(
        macs=root.macs,
        flops=root.flops,
        params=root.params,
        trainable_params=trainable,
        param_bytes=sum(map(_bytes, weights)),
        backward_macs=root.backward_macs,
        backward_flops=root.backward_flops,
        layers=rows,
        by_op={kind: Cost(*pair) for kind, pair in sorted(kinds.items()) if any(pair)},
        uncounted=_uncounted(trace.events),
        mode="shapes" if trace.settings.shapes_only else "real",
        _model=name or root.type,
        _framework=trace.framework,
        _versions={"flopcore": __version__, **trace.versions},
        _inputs=tuple(trace.inputs),
        _ignored=tuple(dict.fromkeys(node.name for node in trace.ignored)),
        _skip_zeros=trace.settings.skip_zeros,
        _skip_masked=trace.settings.skip_masked,
        _serving=trace.settings.serving,
        _prices=Prices(rows),
        notes=[*trace.notes, *doubts],
        _active_params=root.params - skipped,
    )


def _blank_layers(nodes: Iterable[Node]) -> dict[Node, Layer]:
    layers = {}
    for node in nodes:
        layer = layers[node] = Layer(node.name, node.type)
        layer._attention = node.attention
        layer._parent = node.parent.name if node.parent else None
    return layers


def _uncounted(events: Iterable[Event]) -> dict[str, list[str]]:
    paths: dict[str, dict[str, None]] = defaultdict(dict)
    for event in [event for event in events if event.operations is None]:
        paths[event.name][event.site.node.name] = None
    return {name: list(layers) for name, layers in paths.items()}


def credited_layers(sites: list[CallSite]) -> dict[CallSite, list[Node]]:
    """Return, for each site, the layers whose totals its work joins, outermost first.

    They are its layer and the containers around that layer, less those that a caller has already
    credited. So a shared layer's call counts for the parent that made it, and nothing counts twice.
    """
    credited = {site: [site.node] for site in sites}
    # In most models each layer is called by its parent alone, and there is nothing to work out.
    strays = [site for site in sites[1:] if site.node.parent is not site.caller.node]  # type: ignore[union-attr]
    if not strays and len(set(map(attrgetter("node"), sites))) == len(sites):
        return credited
    seen = {sites[0].node}
    for site in sites[1:]:
        assert site.caller is not None
        node = site.node
        if node in seen or node.parent is not site.caller.node:
            running: set[Node] = set()
            caller: CallSite | None = site.caller
            while caller:
                running.update(credited[caller])
                caller = caller.caller
            credited[site] = _route(node, site.caller.node, running)
        seen.update(credited[site])
    return credited


def _route(node: Node, caller: Node, running: set[Node]) -> list[Node]:
    """Return the layers from a running one down to `node`, by way of `caller` if possible."""
    route: list[Node] = []
    while node not in running and node not in route:
        route.append(node)
        if caller in node.holders:
            break
        near = (holder for holder in node.holders if caller in holder.with_holders())
        node = next(near, node.holders[0]) if len(node.holders) > 1 else node.holders[0]
    return route[::-1]


def _add_own_work(
    layers: dict[Node, Layer], events: Iterable[Event]
) -> tuple[dict[CallSite, _Sum], dict[str, _Sum]]:
    """Give each layer its own operations, and return what each site's and each kind's come to."""
    totals: dict[CallSite, _Sum] = {}
    kinds: dict[str, _Sum] = defaultdict(lambda: [0, 0])
    # Most layers have one event. The others' operations are gathered here.
    further: dict[Node, list[Operation]] = defaultdict(list)
    for event in events:
        operations = event.operations
        if not operations or event.backward:
            continue
        site, step = event.site, event.step
        layer = layers[site.node]
        if layer._operations:
            further[site.node] += operations
        else:
            layer._operations = tuple(operations)
        if site not in totals:
            totals[site] = [0, 0]
        total = totals[site]
        for operation in operations:
            kind, macs, flops = operation.figures
            step += 1
            of_kind = kinds[kind]
            of_kind[1] += flops
            total[1] += flops
            layer.own_flops += flops
            if macs:
                of_kind[0] += macs
                total[0] += macs
                layer.own_macs += macs
                layer._step = layer._step or step
    for node, more in further.items():
        layers[node]._operations += tuple(more)
    return totals, kinds


def _add_calls(
    layers: dict[Node, Layer], credited: dict[CallSite, list[Node]], totals: dict[CallSite, _Sum]
) -> None:
    """Give each layer its calls, its shapes, and the cost of all that runs inside it."""
    # Backwards, so that a site is complete before its caller, and the earliest has the last word.
    for site, nodes in reversed(credited.items()):
        if site.calls:
            layer = layers[site.node]
            layer.calls += site.calls
            layer.input_shapes, layer.output_shapes = site.input_shapes, site.output_shapes
            if not layer.own_macs:
                layer._step = site.step
        if total := totals.get(site):
            macs, flops = total
            for node in nodes:
                layer = layers[node]
                layer.macs += macs
                layer.flops += flops
            # A caller without a sum takes over this one, which is no longer needed.
            outer = totals.setdefault(site.caller or site, total)
            if outer is not total:
                outer[0] += macs
                outer[1] += flops


def _add_backward(
    layers: dict[Node, Layer], credited: dict[CallSite, list[Node]], events: Sequence[Event]
) -> None:
    """Add what the work that gradients reach costs backward, and the backward code that ran."""
    costs = [(it.site, one.backward_cost) for it in reached(events) for one in it.operations or ()]
    costs += [(it.site, one.cost) for it in events if it.backward for one in it.operations or ()]
    totals = {site: [0, 0] for site in credited}
    for site, cost in costs:
        totals[site][0] += cost.macs
        totals[site][1] += cost.flops
    # Each layer's own MACs and FLOPs, and then those with all that runs inside it.
    sums = {node: [0, 0, 0, 0] for node in layers}
    for site, (macs, flops) in totals.items():
        sums[site.node][0] += macs
        sums[site.node][1] += flops
    for site, (macs, flops) in _with_callees(totals).items():
        for node in credited[site]:
            sums[node][2] += macs
            sums[node][3] += flops
    for node, layer in layers.items():
        layer.own_backward_macs, layer.own_backward_flops = sums[node][:2]
        layer.backward_macs, layer.backward_flops = sums[node][2:]


def _with_callees(totals: dict[CallSite, _Sum]) -> dict[CallSite, _Sum]:
    for site, (macs, flops) in reversed(totals.items()):
        if site.caller:
            outer = totals[site.caller]
            outer[0] += macs
            outer[1] += flops
    return totals


def _add_weights(
    nodes: Sequence[Node],
    held: Mapping[Node, Sequence[Weight]],
    ordered: dict[Node, Layer],
    is_tree: bool,
) -> list[Weight]:
    weights: dict[Hashable, Weight] = {}
    owners: dict[Hashable, Node] = {}
    # For each weight that can be reached by several paths, the layers that hold it.
    shared: dict[Hashable, list[Node]] = {}
    twice = [] if is_tree else [node for node in nodes if len(node.holders) > 1]
    reused = {inner for node in twice for inner in node.with_contents()}
    for node in filter(held.get, ordered):
        for weight in held[node]:
            key = weight.key
            if key in weights:
                shared.setdefault(key, [owners[key]]).append(node)
                continue
            weights[key], owners[key] = weight, node
            ordered[node].own_params += weight.elements
            if node in reused:
                shared[key] = [node]
    for key in shared:
        ordered[owners[key]].params -= weights[key].elements
    for node in reversed(nodes):
        layer = ordered[node]
        if params := layer.params + layer.own_params:
            ordered[node.parent or node].params += params
        layer.params = params
    for key, holders in shared.items():
        for node in set().union(*map(Node.with_holders, holders)):
            ordered[node].params += weights[key].elements
        inner = holders[0]
        for node in holders[1:]:
            inner = node if inner in node.with_holders() else inner
        ordered[holders[0]]._tie_shift -= weights[key].elements
        ordered[inner]._tie_shift += weights[key].elements
    return list(weights.values())


def _add_aliases(layers: dict[Node, Layer]) -> None:
    for node in layers:
        for key, child in node.children.items():
            if (path := node.path_to(key)) != child.name:
                layers[child]._aliases += (path,)
