"""The model's tree of layers, put together again from what its graph remembers."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.nn import Module, Parameter

from flopcore_torch.graphs.program import Program
from flopcore_torch.internals import FakeTensor, buffers_of, children_of, parameters_of
from flopcore_torch.model.kept_tensors import storage_key
from flopcore_torch.model.packed import unpack

# How tracers spell the root, a slice of a container, and a layer's second call.
_NOT_PATH = re.compile(r"^L\['\w+'\]|^_export_root|slice\([^)]*\)|(?<![^.])_modules(?![^.])|@\d+")


class Frame(NamedTuple):
    """One call of one layer."""

    call: str
    path: str
    # The layer's class, or that class's qualified name.
    origin: Any


def frames(node: Any) -> list[Frame]:
    """Returns the layers that were running when this node was traced, outermost first."""
    stack = node.meta.get("nn_module_stack") or {}
    return [Frame(f"{call} {path}", _clean(path), origin) for call, (path, origin) in stack.items()]


def _clean(path: str) -> str:
    return ".".join(filter(None, _NOT_PATH.sub("", path).split(".")))


class Traced(Module):  # type: ignore[misc]
    """A layer that was traced through. It has the original's weights, and passes for its class."""

    # Named so that no weight or child of the original clashes with them.
    traced_type = "Module"
    traced_class: type | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # So that `rules` and `ignore` find it, though none of the original's code runs.
        return self.traced_class or Traced

    def __getattr__(self, name: str) -> Any:
        for store in parameters_of(self), buffers_of(self), children_of(self):
            if name in store:
                return store[name]
        raise AttributeError(
            f"A graph keeps the tensors of a {self.traced_type} but not its {name}"
        )

    def run(self, body: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Runs `body` as this layer's forward pass, so that its hooks fire."""
        object.__setattr__(self, "forward", body)
        return self(*args, **kwargs)


class Layers:
    def __init__(self, program: Program, root_name: str) -> None:
        self.root = Traced()
        self.root.traced_type = root_name
        for path in program.paths:
            self.at(_clean(path))
        for path, module in program.modules.items():
            parent, _, key = path.rpartition(".")
            if isinstance(holder := self.at(parent), Traced):
                children_of(holder)[key] = module
        self._tensors = _tied(program)
        for path, tensor in self._tensors.items():
            holder, key = self._home(path)
            if isinstance(holder, Traced):
                store = (
                    parameters_of(holder) if isinstance(tensor, Parameter) else buffers_of(holder)
                )
                store[key] = tensor
        self._name_types(program)
        self._join_aliases()
        # Quantised weights, by the id of their layer. Outside the tree, they set no input's dtype.
        self.packed: dict[int, Any] = defaultdict(torch.nn.ParameterList)
        for path, value in program.others.items():
            holder = self.at(_clean(path.rpartition(".")[0]))
            if isinstance(value, torch.ScriptObject) and isinstance(holder, Traced):
                self.packed[id(holder)].extend(Parameter(one, False) for one in unpack(value))

    def at(self, path: str) -> Any:
        """Returns the layer at `path`, made if need be; None if a real layer has no such child."""
        layer = self.root
        for key in path.split(".") if path else ():
            if key not in children_of(layer) and isinstance(layer, Traced):
                children_of(layer)[key] = Traced()
            if (layer := children_of(layer).get(key)) is None:
                break
        return layer

    def tensor(self, path: str) -> Any:
        layer, key = self._home(path)
        if not isinstance(layer, Traced):
            return getattr(layer, key)
        return parameters_of(layer)[key] if key in parameters_of(layer) else buffers_of(layer)[key]

    def _home(self, path: str) -> tuple[Any, str]:
        """Returns the layer that holds a tensor, and its name there."""
        parent, _, key = path.rpartition(".")
        tensor = self._tensors[path]
        # "head@1" is a second call of "head", unless it has weights of its own.
        own = self._tensors.get(f"{_clean(parent)}.{key}", tensor) is not tensor
        return self.at(parent if own else _clean(parent)), key

    def _name_types(self, program: Program) -> None:
        nodes = (node for graph in program.graphs for node in graph.nodes)
        origins = {frame.path: frame.origin for node in nodes for frame in frames(node)}
        classes = _loaded_classes() if str in map(type, origins.values()) else {}
        for path, origin in origins.items():
            if isinstance(layer := self.at(path), Traced):
                named = isinstance(origin, str)
                layer.traced_type = origin.rpartition(".")[2] if named else origin.__name__
                original = classes.get(origin) if named else origin
                if original and not issubclass(original, torch.jit.ScriptModule):
                    layer.traced_class = original

    def _join_aliases(self) -> None:
        """Joins layers of the same type and weights, since export lists one for each path."""
        first: dict[frozenset[tuple[str, int]], Any] = {}
        pending = [(self.root, key) for key in reversed(children_of(self.root))]
        while pending:
            parent, key = pending.pop()
            if not isinstance(layer := children_of(parent)[key], Traced):
                continue
            weights = frozenset(
                (name, id(one)) for name, one in layer.named_parameters(remove_duplicate=False)
            )
            twin = first.setdefault(weights, layer) if weights else layer
            if twin is not layer and len({twin.traced_type, layer.traced_type} - {"Module"}) < 2:
                children_of(parent)[key] = _merged(twin, layer)
            else:
                pending += [(layer, inner) for inner in reversed(children_of(layer))]


def _merged(kept: Any, alias: Any) -> Any:
    if isinstance(kept, Traced) and isinstance(alias, Traced):
        if kept.traced_type == "Module":
            kept.traced_type, kept.traced_class = alias.traced_type, alias.traced_class
        buffers_of(kept).update(buffers_of(alias) | buffers_of(kept))
        for key, child in children_of(alias).items():
            children_of(kept)[key] = _merged(children_of(kept).get(key, child), child)
    return kept


def _loaded_classes() -> dict[str, type]:
    """Returns every layer class by qualified name. A name in a file is never imported."""
    found: dict[str, type] = {}
    pending: list[type] = [Module]
    for base in pending:
        found[f"{base.__module__}.{base.__qualname__}"] = base
        pending += type.__subclasses__(base)
    return found


def _tied(program: Program) -> dict[str, Any]:
    """Returns the tensors by path, with one object for a tied weight, which loads as several."""
    first: dict[Any, Any] = {}
    tensors = {}
    for path, tensor in program.tensors.items():
        key: Any = id(tensor)
        if isinstance(tensor, Parameter) and not tensor.is_meta and storage_key(tensor):
            key = storage_key(tensor), tensor.storage_offset(), tensor.shape, tensor.stride()
        if key not in first:
            first[key] = _plain(tensor)
        tensors[path] = first[key]
    return tensors | {path: tensors[other] for path, other in _weightless_ties(program)}


def _plain(tensor: Any) -> Any:
    if tensor.is_meta and not isinstance(tensor, Parameter):
        # A file of meta weights can give its buffers a gradient, which batch norm refuses.
        return tensor.detach()
    if not isinstance(tensor, FakeTensor):
        return tensor
    meta = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
    return Parameter(meta, tensor.requires_grad) if isinstance(tensor, Parameter) else meta


def _weightless_ties(program: Program) -> Iterator[tuple[str, str]]:
    """Yields the paths of tied weights, which a file of meta weights forgets.

    The graph uses just one name for each. So a layer that uses another's weight, and not its own of
    the same shape, shares that weight.
    """
    weights = {
        node: path
        for node in program.graph.nodes
        if (path := program.lifted.get(node, node.target if node.op == "get_attr" else None))
        and isinstance(tensor := program.tensors.get(path), Parameter)
        and tensor.is_meta
    }
    used = {path for node, path in weights.items() if node.users}
    idle: dict[tuple[str, Any], list[str]] = defaultdict(list)
    for path in dict.fromkeys(weights.values()):
        if path not in used:
            idle[path.rpartition(".")[0], program.tensors[path].shape].append(path)
    for node, path in weights.items():
        owner, _, key = path.rpartition(".")
        for layer in {frame.path for user in node.users for frame in frames(user)[-1:]} - {owner}:
            if candidates := idle[layer, program.tensors[path].shape]:
                same = f"{layer}.{key}"
                yield candidates.pop(candidates.index(same) if same in candidates else 0), path
