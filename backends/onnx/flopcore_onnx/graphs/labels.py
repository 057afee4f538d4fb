"""What a file says of each op's layer: in its metadata, its name, or else its weights' names."""

import re
from typing import Any

from flopcore.graph.layers import Layers
from flopcore.graph.reading.placing import Owner, Placing
from flopcore.graph.stored import Graph, Line, Origin
from flopcore.graph.tables.weights import NAMED
from flopcore_onnx.graphs.weights import Weights

_CONTRACTION = re.compile("Conv|MatMul|Gemm|Einsum|Attention|LSTM|GRU|RNN|MoE")
_LAYERS = "pkg.torch.onnx.name_scopes", "pkg.torch.onnx.class_hierarchy"
_QUOTED = re.compile(r"'([^']*)'")
_FRAME = re.compile(r", line (\d{1,9}), in forward$(?:\n    (.*))?", re.MULTILINE)


def origin_of(node: Any) -> Origin:
    # A fused node often has a new name, but a result that is still named after its layer.
    title, result = node.name, "".join(node.output[:1])
    title = result if "/" not in title and result.startswith("/") else title
    about = {it.key: it.value for it in node.metadata_props}
    # Both lists end with the operator.
    (*paths, step), (*classes, target) = (
        _QUOTED.findall(about.get(key, "")) or [""] for key in _LAYERS
    )
    frames = _FRAME.findall(about.get("pkg.torch.onnx.stack_trace", ""))
    lines = tuple(Line(int(number), text) for number, text in frames)
    operator = target.removeprefix("aten.").partition(".")[0]
    calls = tuple(filter(None, title.split("/")[:-1])) if "/" in title else None
    return Origin(
        node.op_type, title, calls, paths[: len(classes)], classes, lines, (step, operator)
    )


def layers_of(graph: Graph, weights: Weights) -> Layers:
    owners = {op: Owner() for op in graph.walk() if _CONTRACTION.search(op.name)}
    for op, (first, *_) in weights.used.items():
        named = NAMED.fullmatch(graph.stored[first].name)
        # A convolution that a batch norm was folded into has the norm's metadata.
        folded = op in owners and "BatchNorm" in "".join(op.origins[-1].classes[-1:])
        owners[op] = Owner(named[1].replace("/", "."), folded) if named else Owner()
    return Placing(graph, owners, weights.used, weights.biases).layers(weights.all)
