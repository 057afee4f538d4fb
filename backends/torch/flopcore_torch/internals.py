"""Every private interface of PyTorch that the adapter uses, checked when it loads."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import torch

from flopcore.guard.undo import Undo
from flopcore.trace.frameworks import PrivateInterfaces

PRIVATE = PrivateInterfaces("PyTorch", str(torch.__version__), "2.9 to 2.14")
_get, _attribute, _read, _used_by = PRIVATE.get, PRIVATE.attribute, PRIVATE.read, PRIVATE.used_by


def _core(name: str) -> Any:
    return _get(f"torch._C:{name}")


# Modes, which see functions and operators.
DispatchMode = _get("torch.utils._python_dispatch:TorchDispatchMode")
without_dispatch_modes = _get("torch.utils._python_dispatch:_disable_current_modes")
without_functions = _core("DisableTorchFunction")
without_operators = _core("_DisableTorchDispatch")
without_transforms = _core("_DisableFuncTorch")
NO_FUNCTION_OVERRIDE = _core("_disabled_torch_function_impl")
NO_DISPATCH_OVERRIDE = _core("_disabled_torch_dispatch_impl")
function_mode_active = _core("_is_torch_function_mode_enabled")
subclasses_see_functions = _core("_is_torch_function_enabled")
function_modes = _core("_len_torch_function_stack")
function_mode_at = _core("_get_function_stack_at")
push_function_mode = _core("_push_on_torch_function_stack")
pop_function_mode = _core("_pop_torch_function_stack")
dispatch_modes = _core("_len_torch_dispatch_stack")
dispatch_mode_at = _core("_get_dispatch_stack_at")
push_dispatch_mode = _core("_push_on_torch_dispatch_stack")
pop_dispatch_mode = _core("_pop_torch_dispatch_stack")

# The state of this thread.
inference_mode = _core("_InferenceMode")
autocast_enabled = _core("_is_any_autocast_enabled")
_functorch_active = _core("_are_functorch_transforms_active")
_get("torch.autograd.forward_ad:_current_level")
_forward_ad = torch.autograd.forward_ad
optimises_scripts = _core("_get_graph_executor_optimize")
set_optimises_scripts = _core("_set_graph_executor_optimize")
function_of_graph = _core("_create_function_from_graph")
inline_calls = _core("_jit_pass_inline")
profiler_enabled = _get("torch._C._autograd:_profiler_enabled")
show_to_profiler = _get("torch._C._autograd:_enable_record_function")
_tracing_state, _set_tracing_state = _core("_get_tracing_state"), _core("_set_tracing_state")

# Operators.
HigherOrderOperator = _get("torch._ops:HigherOrderOperator")
OpOverload = _get("torch._ops:OpOverload")
OPERATOR_TYPES = OpOverload, _get("torch._ops:OpOverloadPacket")
_COMPOSITE = _core("DispatchKey.CompositeImplicitAutograd")
_has_kernel = _core("_dispatch_has_kernel")
_has_kernel_for = _core("_dispatch_has_kernel_for_dispatch_key")
schema_of = _attribute(torch.ops.aten.add.Tensor, "_schema")
overload_name = _attribute(torch.ops.aten.add.Tensor, "_overloadname")
_kernel_runner = _attribute(torch.ops.aten.add.Tensor, "_op_dk")
qualified_name = _attribute(torch.ops.aten.add, "_qualified_op_name")
pack_padded_sequence = _get("torch:_pack_padded_sequence")
efficient_attention = _get("torch:_scaled_dot_product_efficient_attention")
attention_backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
SPARSE_TENSOR = torch.ops.aten._sparse_coo_tensor_with_dims_and_tensors.default
# Flex attention refuses gradients on a CPU in this function. Without it, there is nothing to lift.
FLEX_MODULE, FLEX_DEVICE_CHECK = "torch.nn.attention.flex_attention", "_validate_device"

# Tensors.
make_wrapper = _get("torch:Tensor._make_wrapper_subclass")
sparse_values = _get("torch:Tensor._values")
storage_id = _core("_storage_id")
forbid_address = _core("_set_storage_data_ptr_access_error_msg")
identity_of = _get("torch:Tensor._cdata").__get__
base_of = _get("torch:Tensor._base").__get__
version_of = _get("torch:Tensor._version").__get__
set_versions = _get("torch._C._autograd:_unsafe_set_version_counter")
_TENSOR_HOOKS = [
    _get(f"torch:Tensor.{name}") for name in ("_backward_hooks", "_post_accumulate_grad_hooks")
]
# `isinstance(x, Parameter)` is true of a tensor subclass that has this attribute.
PARAMETER_FLAG = _used_by("torch.nn.parameter:_ParameterMeta.__instancecheck__", "_is_param")
FunctionMeta = _get("torch.autograd.function:FunctionMeta")
# Here an operator's gradient formula is made a custom function. The operator's price covers it.
FORMULAS = "torch._library"
_get("torch._library.autograd:make_autograd_impl")
next_node_number = _get("torch._C._autograd:_get_sequence_nr")
# A reentrant checkpoint asks this function of `torch.autograd` whether it may run.
CHECKPOINT_CHECK = _used_by(
    "torch.utils.checkpoint:CheckpointFunction.backward", "_is_checkpoint_valid"
)
# The function of `torch.autograd` in which every backward pass starts.
RUN_ENGINE = _used_by("torch.autograd:backward", "_engine_run_backward")
top_saving_hooks = _get("torch._C._autograd:_top_saved_tensors_default_hooks")
pop_saving_hooks = _get("torch._C._autograd:_pop_saved_tensors_default_hooks")
_running_node = _core("_current_autograd_node")

# Modules.
with without_functions():
    _module = torch.nn.Module()
children_of = _attribute(_module, "_modules")
parameters_of = _attribute(_module, "_parameters")
buffers_of = _attribute(_module, "_buffers")
unsaved_buffer_names = _attribute(_module, "_non_persistent_buffers_set")
_HOOKS = [_attribute(_module, name) for name in ("_forward_pre_hooks", "_forward_hooks")]
_HOOK_NAMES = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"
_GLOBAL_HOOKS = [_get(f"torch.nn.modules.module:_global{name}") for name in _HOOK_NAMES]
for _name in _HOOK_NAMES:
    _attribute(_module, _name)
_all_hooks = itemgetter(*_HOOK_NAMES)
# A module's call goes to this attribute, if it is set, and else to the method that runs its hooks.
CALL_OVERRIDE = _used_by("torch.nn:Module._wrapped_call_impl", "_compiled_call_impl")
plain_call = _attribute(_module, "_call_impl")
batch_norm_forward = _get("torch.nn.modules.batchnorm:_BatchNorm.forward")
_get("torch.nn.utils.parametrize:_cache")
_LAZY_HOOK = _used_by("torch.nn.modules.lazy:LazyModuleMixin.__init__", "_initialize_hook")
_used_by("torch.jit:RecursiveScriptModule.__init__", "_c")
for _name in "_has_method", "_type":
    _core(f"ScriptModule.{_name}")
_script_members = _core("_jit_debug_module_iterators")
wrap_script_module = _get("torch.jit._recursive:wrap_cpp_module")

# Graphs.
FakeTensor = _get("torch._subclasses:FakeTensor")
code_generator_of = _attribute(torch.fx.Graph(), "_codegen")


def transforms_active() -> bool:
    """Return whether `torch.func` or forward-mode gradients add to each operator's work."""
    return bool(_functorch_active() or _forward_ad._current_level >= 0)


@contextmanager
def untraced() -> Iterator[None]:
    """Keep work out of the graph that `torch.jit.trace` may be recording."""
    # Beneath autograd there is none, and PyTorch refuses to set one.
    if (state := _tracing_state()) is None:
        yield
        return
    try:
        _set_tracing_state(None)
        yield
    finally:
        _set_tracing_state(state)


def running_node_number() -> int | None:
    """Return the number of the node of autograd's graph whose backward code is running."""
    node = _running_node()
    return None if node is None else node_number(node)


def node_number(node: Any) -> int:
    return int(_read(node, "_sequence_nr")())


def is_composite(overload: Any) -> bool:
    name = overload.name()
    return bool(_has_kernel(name) and _has_kernel_for(name, _COMPOSITE))


def has_own_kernel(overload: Any) -> bool:
    return bool(_has_kernel_for(overload.name(), "CPU"))


def needs_gpu(overload: Any) -> bool:
    """Return whether an operator has a CUDA kernel, and none that serves the CPU."""
    name = overload.name()
    if not (_has_kernel(name) and _has_kernel_for(name, "CUDA")):
        return False
    general = "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional", _COMPOSITE
    return not any(_has_kernel_for(name, key) for key in ("CPU", *general))


def decomposed(overload: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Run a composite operator as the operators that it is made of."""
    return _kernel_runner(overload)(_COMPOSITE, *args, **kwargs)


def tensor_hooks(tensor: Any) -> list[dict[int, Any]]:
    return [hooks for member in _TENSOR_HOOKS if (hooks := member.__get__(tensor))]


def forward_hooks(module: Any) -> list[dict[int, Any]]:
    """Return a module's own hooks before and after its forward pass."""
    return [hooks(module) for hooks in _HOOKS]


def backward_hooks(modules: Iterable[Any]) -> list[dict[int, Any]]:
    """Return the hooks around the backward pass of these modules, and of all, where any are set."""
    own = (vars(module).get(name) for module in modules for name in _HOOK_NAMES[2:])
    return [hooks for hooks in (*_GLOBAL_HOOKS[2:], *own) if hooks]


def hooks_apply(module: Any) -> bool:
    return any(_all_hooks(module.__dict__)) or any(_GLOBAL_HOOKS)


def global_forward_hooks() -> list[Any]:
    return [hook for hooks in _GLOBAL_HOOKS[:2] for hook in hooks.values()]


def parametrization_cache() -> dict[Any, Any]:
    cache: dict[Any, Any] = torch.nn.utils.parametrize._cache
    return cache


def lazy_hook_key(module: Any) -> int | None:
    """Return the key of the hook that will initialise a lazy module, if it has not yet run."""
    handle = vars(module).get(_LAZY_HOOK)
    return None if handle is None else int(handle.id)


def compiled_module(module: Any) -> Any:
    """Return the module that `torch.compile` has wrapped in this one, or None."""
    children = children_of(module)
    return children["_orig_mod"] if "_orig_mod" in children else None  # noqa: SIM401 - no dict


def keep_compiler_stance(undo: Undo) -> bool:
    """Log the stance of `torch.compile`, and return whether the compiler is loaded at all."""
    if "torch._dynamo" not in sys.modules:
        return False
    stance = _get("torch._dynamo.eval_frame:_stance")
    undo.set(sys.modules["torch._dynamo.eval_frame"], "_stance", stance)
    return True


def script_attributes(module: Any) -> Iterator[tuple[str, Any, Callable[[str, Any], None]]]:
    """Yield the names and values that a scripted module keeps in C++, each with their setter."""
    for name, value in _script_members(module._c)["named_attributes"]:
        if name not in children_of(module):
            yield name, value, module._c.setattr


def inner_script_attributes(module: Any) -> list[Any]:
    """Return the values in those of a scripted module's parts that Python shows no child for."""
    paths = (
        (name.split("."), value) for name, value in _script_members(module._c)["named_attributes_r"]
    )
    return [value for (first, *rest), value in paths if rest and first not in children_of(module)]


def has_script_method(module: Any, name: str) -> bool:
    return bool(module._c._has_method(name))


def script_class_name(value: Any) -> str:
    return str(value._type().name())


def finished_work() -> Any:
    """Return the handle of a collective that has ended, as an operator returns it."""
    return _get("torch._C._distributed_c10d:FakeWork")().boxed()


def local_tensor(distributed: Any) -> Any:
    return _read(distributed, "_local_tensor")


def unmark_fsdp(module: Any) -> None:
    """Take off the mark by which libraries know to keep in step with the other ranks."""
    vars(module).pop("_is_fsdp_managed_module", None)


def use_sharded_weights(module: Any) -> None:
    """Give an FSDP2 module its sharded weights, in place of any that it still has gathered."""
    state = _read(module, "_get_fsdp_state")()
    # Releases that have only one group for each module have no list of them.
    groups = getattr(state, "_fsdp_param_groups", None) or [_read(state, "_fsdp_param_group")]
    for group in filter(None, groups):
        for weight in _read(group, "fsdp_params"):
            _read(weight, "_setattr_on_modules")(_read(weight, "sharded_param"))


def flattened_weights(wrapper: Any) -> Iterator[tuple[Any, list[tuple[Any, str]], Any]]:
    """Yield the shape, the places and a likeness of each weight that FSDP1 has flattened."""
    if (handle := _read(wrapper, "_handle")) is None:
        return
    flat = _read(handle, "flat_param")
    shapes, places = _read(flat, "_shapes"), _read(flat, "_param_infos")
    # Without these marks, the shards would count on top of the whole.
    _read(flat, "_is_flat_param"), _read(flat, "_fsdp_flattened")
    for shape, (name, module, _) in zip(shapes, places, strict=True):
        tied = [it for it in _read(flat, "_shared_param_infos") if it[3:5] == (name, module)]
        like = parameters_of(module).get(name)
        yield (
            shape,
            [(module, name), *((it[1], it[0]) for it in tied)],
            flat if like is None else like,
        )


def is_flattened(parameter: Any) -> bool:
    """Return whether a parameter is FSDP1's flat one, or a part of this rank's shard of that."""
    return "_fsdp_flattened" in vars(parameter) or "_is_flat_param" in vars(parameter)


def registered_formulas() -> list[tuple[str, Any, Any]]:
    """Return each operator's name, the operator and its formula in PyTorch's own FLOP counter."""
    # Whoever registers one has imported the counter.
    registry = getattr(sys.modules.get("torch.utils.flop_counter"), "flop_registry", {})
    return [
        (qualified_name(packet), packet, formula)
        for packet, formula in registry.copy().items()
        if isinstance(packet, OPERATOR_TYPES[1])
    ]


below_autograd = _core("_AutoDispatchBelowAutograd")
