"""Every private interface of Paddle that the adapter uses, checked when it loads."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import paddle

from flopcore.guard.undo import Undo
from flopcore.trace.frameworks import PrivateInterfaces

PRIVATE = PrivateInterfaces("PaddlePaddle", paddle.__version__, "3.0 to 3.3")
_get, _attribute, _read = PRIVATE.get, PRIVATE.attribute, PRIVATE.read


def _core(name: str) -> Any:
    return _get(f"paddle.base.core:{name}")


def _method(name: str) -> Any:
    return _get(f"paddle:Tensor.{name}")


# Operators, and the ways around them.
OPERATORS = _get("paddle:_C_ops")
LEGACY_OPERATORS = _get("paddle:_legacy_C_ops")
EAGER = _core("eager")
for _name in "run_backward", "run_partial_grad", "_run_custom_op":
    _core(f"eager.{_name}")
PROGRAM_OPERATORS = _core("pir.ops")
BUILTIN_MODULES = _core("eager.ops.legacy"), _core("eager.ops"), PROGRAM_OPERATORS
# The methods of Tensor that index, and those that go straight to C++.
INDEXING_METHODS = {
    "_getitem_dygraph": "getitem", "_setitem_dygraph": "setitem", "_getitem_from_offset": "item",
}  # fmt: skip
for _name in (*INDEXING_METHODS, "_copy_to", "_share_buffer_to"):
    _method(_name)
StaticFunction = _get("paddle.jit.dy2static.program_translator:StaticFunction")
call_as_written = _get(
    "paddle.jit.dy2static.program_translator:StaticFunction._call_dygraph_function"
)
LoadedProgram = _get("paddle.jit.dy2static.pir_partial_program:PartialProgramLayer")
TO_TENSOR = _get("paddle.tensor:creation"), "_to_tensor_non_static"
_get(f"paddle.tensor.creation:{TO_TENSOR[1]}")
_get("paddle.fft:fftn_r2c")
_RECOMPUTE = "paddle.distributed.fleet.recompute.recompute", "_recompute_without_reentrant"
_get(":".join(_RECOMPUTE))
RECOMPUTE_BY_HOOKS = sys.modules[_RECOMPUTE[0]], _RECOMPUTE[1]
Variable = _get("paddle.base.framework:Variable")
Group = _get("paddle.distributed.communication.group:Group")
CORE = _get("paddle.base:core")
GRAPH_TYPES = (
    _get("paddle.base.framework:Program"),
    _get("paddle.jit.pir_translated_layer:PirTranslatedLayer"),
)

_PUBLIC_MODULES = (
    "paddle", "paddle.linalg", "paddle.nn", "paddle.nn.functional", "paddle.vision.ops",
    "paddle.incubate.nn.functional",
)  # fmt: skip

# The list of the kernels that have run.
KERNEL_LIST_FLAG = "FLAGS_low_precision_op_list"
kernels_run = _core("get_low_precision_op_list")
forget_kernels = _core("clear_low_precision_op_list")
kernel_name = _core("_get_phi_kernel_name")

# Under other values of these, Paddle refuses to make a NaN, or a view with strides of its own.
PLAIN_FLAGS = {"FLAGS_check_nan_inf": False, "FLAGS_use_stride_kernel": True}

# The state of this thread.
_tracer = _get("paddle.base.framework:_dygraph_tracer")
_switch_tracer = _core("_switch_tracer")
_amp = _core("_get_amp_attrs")
_NO_AUTOCAST = _core("AmpLevel.O0")
_attribute(_amp(), "_amp_level")
eager_mode = _get("paddle.base.dygraph:guard")
cpu_generator = _core("default_cpu_generator")

# Tensors.
Parameter = _get("paddle.base.framework:EagerParamBase")
DataType, VarType, Place = _core("DataType"), _core("VarDesc.VarType"), _core("Place")
is_initialised = _method("_is_initialized")
offset_of = _method("_offset")
drop_values = _method("_clear_data")
# Makes its second argument another name for all that the first one holds, version included.
share_whole = _method("_share_underline_tensor_to")
_dense_of = _method("get_tensor")
_share_data = _core("DenseTensor._share_data_with")
_copy_data = _core("DenseTensor._copy_from")

# What turns a device's name into a place.
PLACE_PARSERS = (
    _get("paddle.base.framework:_get_paddle_place"),
    _get("paddle.device:_convert_to_place"),
)

# Layers.
with paddle.utils.unique_name.guard():
    _layer = paddle.nn.Layer()
children_of = _attribute(_layer, "_sub_layers")
parameters_of = _attribute(_layer, "_parameters")
BATCH_NORMS = _get("paddle.nn.layer.norm:_BatchNormBase"), paddle.nn.BatchNorm
Recurrent = _get("paddle.nn.layer.rnn:RNNBase")
PRIVATE.used_by("paddle.nn.layer.rnn:RNNBase.flatten_parameters", "_all_weights")
_get("paddle.nn:MultiHeadAttention._prepare_qkv")

# Programs.
save_program = _core("serialize_pir_program")
CORE_LIBRARY = _get("paddle.base:libpaddle.__file__")
LegacyProgram = _get("paddle.base.proto.framework_pb2:ProgramDesc")
DATA_TYPE_OF = _get("paddle.pir.core:vartype_to_datatype")


def owner_of(path: str) -> tuple[Any, str]:
    """Return what holds `module:name` or `module:Class.name`, and the name.

    Releases move functions between modules, so one that has gone is looked for under its public
    name. If it has none either, this release lacks it, and the holder is None.
    """
    first, method, homes = _places(path)
    for home in map(sys.modules.get, homes):
        if callable(found := getattr(home, "__dict__", {}).get(first)):
            return (found, method) if method else (home, first)
    if first.startswith("_"):
        raise PRIVATE.missing(path.replace(":", "."))
    return None, method or first


@cache
def _places(path: str) -> tuple[str, str, tuple[str, ...]]:
    """Return a path's name in its module, its method if any, and the modules to look in."""
    module, _, member = path.partition(":")
    first, _, method = member.partition(".")
    # Those of `paddle.compat` are public where they are, and have namesakes that differ.
    others = () if module.startswith("paddle.compat") else _PUBLIC_MODULES
    return first, method, (module, *others)


def is_built(layer: Any) -> bool:
    return "_sub_layers" in vars(layer)


def parallel_layer(wrapper: Any) -> Any:
    return _read(wrapper, "_layers")


def embedding_table(layer: Any) -> tuple[int, int | None]:
    """Return the number of rows and the padding index of an embedding layer."""
    rows, padding = _read(layer, "_num_embeddings"), _read(layer, "_padding_idx")
    return rows, None if padding is None else padding % rows


def initialiser_of(parameter: Any) -> Any:
    """Return the initialiser that a lazy parameter holds a bound and partly applied method of."""
    return getattr(getattr(_read(parameter, "_init_func"), "func", None), "__self__", None)


def list_every_bias(layer: Any) -> None:
    """Give the fused recurrent kernel the cells' zero biases, or it kills the process."""
    listed = vars(layer).get("_all_weights")
    if listed is not None and len(listed) < 4 * layer.num_layers * layer.num_directions:
        cells = [cell for level in layer for cell in level.children()]
        weights = [one for cell in cells for one in (cell.weight_ih, cell.weight_hh)]
        biases = [one for cell in cells for one in (cell.bias_ih, cell.bias_hh)]
        vars(layer)["_all_weights"] = weights + biases


def alias_of(tensor: Any) -> Any:
    """Return a tensor on the same memory, with a version counter of its own."""
    alias = paddle.Tensor()
    _share_data(_dense_of(alias), _dense_of(tensor))
    return alias


def copy_values(source: Any, target: Any) -> None:
    """Copy values of any dtype into a tensor that is contiguous or new."""
    _copy_data(_dense_of(target), _dense_of(source), source.place)


def keep_tracer_mode(undo: Undo) -> None:
    """Log the mode that `train` and `eval` set for the whole thread."""
    undo.add(setattr, _tracer(), "_train_mode", _read(_tracer(), "_train_mode"))


def autocasting() -> bool:
    return bool(_amp()._amp_level != _NO_AUTOCAST)


class _NoStack(list[Any]):
    """An empty list, made from any arguments without running a line of Python."""

    __init__ = object.__init__


@contextmanager
def building(program: Any) -> Iterator[None]:
    """Have this thread alone add its operators to a program, without autocast."""
    with Undo() as undo:
        undo.add(setattr, _amp(), "_amp_level", _amp()._amp_level)
        undo.add(_switch_tracer, _tracer())
        undo.add(paddle.pir.set_insertion_point, paddle.pir.get_current_insertion_point())
        # Paddle asks for the stack as it adds an operator, and crashes if Ctrl-C interrupts that.
        undo.set(traceback, "extract_stack", _NoStack)
        _amp()._amp_level = _NO_AUTOCAST
        _switch_tracer(None)
        paddle.pir.set_insertion_point_to_block_end(program.global_block())
        yield
