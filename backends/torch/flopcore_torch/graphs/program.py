"""The several kinds of graph model, in one form."""

from __future__ import annotations

from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import torch
from torch import fx

from flopcore_torch.internals import buffers_of, children_of, code_generator_of, parameters_of

# What `ExportedProgram.module()` adds to check its inputs, which flopcore does itself.
GUARDS = "_guards_fn"


@dataclass
class Program:
    graph: Any
    # What the graph can fetch or call, by dotted path.
    tensors: dict[str, Any] = field(default_factory=dict)
    modules: dict[str, Any] = field(default_factory=dict)
    subgraphs: dict[str, Any] = field(default_factory=dict)
    others: dict[str, Any] = field(default_factory=dict)
    # The placeholders that are not the caller's to fill, and the paths of their values.
    lifted: dict[Any, str] = field(default_factory=dict)
    # Every layer that the model is known to have had.
    paths: list[str] = field(default_factory=list)
    # How `(args, kwargs)` nest, and the arguments' names, where the graph has flattened them.
    nesting: Any = None
    argument_names: list[str] = field(default_factory=list)
    ranges: dict[Any, Any] = field(default_factory=dict)
    # The positions of the caller's results among the outputs; None if all are.
    results: list[int] | None = None

    @property
    def graphs(self) -> list[Any]:
        return [self.graph, *(module.graph for module in self.subgraphs.values())]

    @property
    def inputs(self) -> list[Any]:
        return [node for node in placeholders(self.graph) if node not in self.lifted]


def placeholders(graph: Any) -> list[Any]:
    return [node for node in graph.nodes if node.op == "placeholder"]


def at_hand(device: Any) -> Any:
    """Return the device if this machine has it, or else its first of that kind, or the CPU."""
    backend: Any = getattr(torch, device.type, None)
    if not (hasattr(backend, "is_available") and backend.is_available()):
        return torch.device("cpu")
    missing = device.index and device.index >= backend.device_count()
    return torch.device(device.type, 0) if missing else device


def read(model: Any) -> Program:
    if isinstance(model, torch.export.ExportedProgram):
        program = _from_export(model)
    elif isinstance(model, fx.GraphModule):
        program = Program(model.graph)
        _collect(program, model, model.graph, "")
        if info := getattr(code_generator_of(model.graph), "pytree_info", None):
            program.nesting, program.argument_names = info.in_spec, list(info.orig_args)
    else:
        program = Program(fx.Graph())
        stack = {"": ("", _original_type(model, "") or type(model).__name__)}
        program.graph.output(_inline(program.graph, model, "", None, stack))
        _collect(program, model, program.graph, "")
    program.ranges = getattr(model, "range_constraints", {})
    if calls := getattr(model, "module_call_graph", None):
        program.paths = [entry.fqn for entry in calls if entry.fqn != GUARDS]
        program.nesting = calls[0].signature.in_spec
        program.argument_names = calls[0].signature.forward_arg_names or []
    return program


def _from_export(exported: Any) -> Program:
    program = Program(exported.graph)
    _collect(program, exported.graph_module, exported.graph, "")
    stored = {**exported.state_dict, **exported.constants}
    # Some releases give a tied weight only one placeholder, but all list it under each name.
    program.tensors |= {path: it for path, it in stored.items() if isinstance(it, torch.Tensor)}
    signature = exported.graph_signature
    for node, spec in zip(placeholders(exported.graph), signature.input_specs, strict=True):
        if spec.kind.name == "USER_INPUT":
            continue
        # The token that orders side effects has no value.
        path = program.lifted[node] = spec.target or node.name
        value: Any = stored.get(path)
        if spec.kind.name == "PARAMETER" and not isinstance(value, torch.nn.Parameter):
            value = torch.nn.Parameter(value, requires_grad=value.requires_grad)
        (program.tensors if isinstance(value, torch.Tensor) else program.others)[path] = value
    kinds = [spec.kind.name for spec in signature.output_specs]
    program.results = [n for n, kind in enumerate(kinds) if kind in ("USER_OUTPUT", "LOSS_OUTPUT")]
    return program


def _collect(program: Program, owner: Any, graph: Any, prefix: str) -> None:
    """Notes all that `owner` holds, and whatever else `graph` takes from it."""
    called = {node.target for node in graph.nodes if node.op == "call_module"} - {GUARDS}
    fetched = {
        node.target: attrgetter(node.target)(owner) for node in graph.nodes if node.op == "get_attr"
    }
    pending = [("", owner)]
    while pending:
        path, module = pending.pop()
        if isinstance(module, fx.GraphModule) and path in fetched:
            program.subgraphs[prefix + path] = module
            _collect(program, module, module.graph, f"{prefix}{path}.")
        elif path in called or (path and not _only_holds(module)):
            program.modules[prefix + path] = module
        else:
            dot = f"{path}." if path else ""
            for name, tensor in (*parameters_of(module).items(), *buffers_of(module).items()):
                if tensor is not None:
                    program.tensors[prefix + dot + name] = tensor
            children = reversed(children_of(module).items())
            pending += [(dot + key, it) for key, it in children if it is not None and key != GUARDS]
    for path, value in fetched.items():
        if prefix + path not in program.subgraphs:
            store = program.tensors if isinstance(value, torch.Tensor) else program.others
            store[prefix + path] = value


def _only_holds(module: Any) -> bool:
    return type(module) is torch.nn.Module or _is_unflattened(module)


def _is_unflattened(module: Any) -> bool:
    return bool(type(module).__module__ == "torch.export.unflatten")


def _original_type(unflattened: Any, path: str) -> str | None:
    if hasattr(unflattened, "type_name"):
        return unflattened.type_name() or None
    # Older releases keep it only in the labels of the operators inside.
    graphs = (inner.graph for inner in unflattened.modules() if hasattr(inner, "graph"))
    stacks = (node.meta.get("nn_module_stack", {}) for graph in graphs for node in graph.nodes)
    labels = (label for stack in stacks for label in stack.values())
    return next((kind for at, kind in labels if at == path.partition("@")[0]), None)


def _inline(
    flat: Any, module: Any, prefix: str, arguments: dict[Any, Any] | None, stack: dict[str, Any]
) -> Any:
    """Copies an unflattened module's graph into `flat`, with its layers' graphs in their places."""
    copies: dict[Any, Any] = {}
    for position, node in enumerate(module.graph.nodes):
        if node.op == "output":
            return fx.map_arg(node.args[0], copies.__getitem__)
        callee: Any = attrgetter(node.target)(module) if node.op == "call_module" else None
        if node.op == "placeholder" and arguments is not None:
            copies[node] = arguments[position if position in arguments else node.target]
        elif _is_unflattened(callee) and hasattr(callee, "graph"):
            args, kwargs = fx.map_arg((node.args, node.kwargs), copies.__getitem__)
            given = {**dict(enumerate(args)), **kwargs}
            path = prefix + node.target
            call = {f"{path}@{len(flat.nodes)}": (path, _original_type(callee, path) or "Module")}
            copies[node] = _inline(flat, callee, f"{path}.", given, stack | call)
        else:
            copies[node] = flat.node_copy(node, copies.__getitem__)
            copies[node].meta["nn_module_stack"] = stack
            if node.op in ("get_attr", "call_module"):
                copies[node].target = prefix + node.target
    return None
