"""The table of shape rules, and how a live call gets its results from it.

A stored program takes every rule's word. A live call also needs dtypes and each of the kernel's
refusals, so Paddle's own inference answers it, but for the operators that are listed here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import paddle

from flopcore import shapes as shape_of
from flopcore.shapes import NO_ANSWER
from flopcore.trace.errors import ShapeError
from flopcore.trace.tensors import Shape
from flopcore_paddle.internals import DATA_TYPE_OF, VarType, autocasting
from flopcore_paddle.operators.call import OpCall, each, words
from flopcore_paddle.operators.contractions import factors
from flopcore_paddle.operators.elementwise import ELEMENTWISE, LEGACY_ACTIVATIONS
from flopcore_paddle.operators.fused import takes_a_residual
from flopcore_paddle.shapes import indexing, layer_rules, linalg_rules, tensor_rules
from flopcore_paddle.shapes.checks import CHECKS, check_convolution_sizes
from flopcore_paddle.shapes.inference import Unknown, infer
from flopcore_paddle.spec import Spec
from flopcore_paddle.tensors import DTYPES, dtype_of

RULES = tensor_rules.TABLE | layer_rules.TABLE | linalg_rules.TABLE

Function = Callable[..., Any]
_COMPARISONS = words("equal not_equal less_than less_equal greater_than greater_equal")
BROADCASTING = (
    words("add subtract multiply divide floor_divide remainder elementwise_pow maximum minimum")
    + _COMPARISONS
)
# Inference gives these a bound or a guess, if anything.
_NEED_VALUES = frozenset(
    words("""nonzero masked_select unique unique_consecutive bincount nms matrix_nms multiclass_nms3
    generate_proposals distribute_fpn_proposals collect_fpn_proposals segment_pool run_program
    class_center_sample viterbi_decode ctc_align print
    _run_custom_op _run_python_op""")
)
# Inference lets pass some operands that these operators' rules and kernels refuse.
_STRICT = frozenset(words("addmm baddbmm layer_norm topk expand reshape"))
_UNARY = """
relu relu6 leaky_relu prelu gelu silu swish sigmoid tanh hardswish hardsigmoid softmax log_softmax
scale pow sqrt rsqrt exp log sin cos square clip abs dropout layer_norm fused_softmax_mask
fused_softmax_mask_upper_triangle
"""
# Inference takes a millisecond, which would be most of a first count. So the commonest operators
# skip it when these tests find a call ordinary. The result then has the first operand's dtype.
_ORDINARY: dict[str, Callable[[OpCall], bool]] = {
    **each(_UNARY, lambda call: "float" in call.args[0].dtype),
    **each("conv2d depthwise_conv2d", lambda call: min(call.get(3, "paddings")) >= 0),
    "pool2d": lambda call: (
        len(call.shape()) == 4
        and not (call.get(4, "ceil_mode") or call.get(8, "global_pooling"))
        and min(call.get(3, "paddings")) >= 0
        and min(call.integers(1, "kernel_size")) > 0
    ),
    **each("reshape transpose", lambda call: True),
    "flatten": lambda call: bool(call.shape()),
    "concat": lambda call: all(call.shapes()) and len({x.dtype for x in call.args[0]}) == 1,
}


def predict(function: Function, call: OpCall) -> Any:
    """Returns the results of a live call as `Spec`s, nested as the operator returns them."""
    name = call.name.rstrip("_")
    # Many functions of an integer are floating, which inference does not know.
    on_integers = name in ELEMENTWISE and len(call.inputs) == 1 and not call.inputs[0].inexact
    if name in BROADCASTING or on_integers:
        return _broadcast(function, call)
    if check := CHECKS.get(name):
        check(call)
    if results := _RESULTS.get(name):
        return results(call)
    if name in _NEED_VALUES or (
        "sparse" in name and any(spec.density != 1 for spec in call.inputs)
    ):
        raise Unknown
    if ordinary := _by_rule(name, call):
        return ordinary
    check_convolution_sizes(call)
    result = infer(function, call)
    # Inference gives these their operand's dtype.
    return result._replace(dtype="bool") if name in ("all", "any", "equal_all") else result


def _by_rule(name: str, call: OpCall) -> Spec | None:
    """Returns the result of an ordinary call, or None to leave the call to inference."""
    if not (name in _STRICT or name in _ORDINARY):
        return None
    try:
        # For an empty tensor, what a size of 0 means differs between releases.
        if name == "reshape" and 0 in call.shape():
            return None
        shape = _shape(call)
        if not (name in _ORDINARY and call.args and _ORDINARY[name](call)):
            return None
    except ShapeError:
        if name in _STRICT:
            raise
        return None
    except (Unknown, *NO_ANSWER):
        return None
    first = call.args[0][0] if name == "concat" else call.args[0]
    return Spec(shape, first.dtype)


def _shape(call: OpCall) -> Shape:
    """Returns the shape of the first result by the operator's rule, or raises `Unknown`."""
    try:
        shapes = RULES[call.name.rstrip("_")](call)
    except NO_ANSWER:
        raise Unknown from None
    shape: Shape = shapes[0] if type(shapes) is dict else shapes
    if shape and (set(map(type, shape)) != {int} or min(shape) < 0):
        raise Unknown
    return shape


def _broadcast(function: Function, call: OpCall) -> Spec:
    """Finds the dtype by trying the operator on single elements, as promotion is intricate."""
    inputs = call.inputs
    shape = shape_of.broadcast(*[spec.shape for spec in inputs])

    def sample(value: Any) -> Any:
        if type(value) is not Spec:
            return value
        return paddle.ones([1] * bool(value.shape), DTYPES[value.dtype])

    try:
        result = function(*map(sample, call.args), **{k: sample(v) for k, v in call.kwargs.items()})
    except RuntimeError as error:
        if not lacks_kernel(error):
            raise
        dtypes = [spec.dtype for spec in inputs if spec.inexact] or [inputs[0].dtype]
        widest = "float32" if "float32" in dtypes else dtypes[0]
        return Spec(shape, "bool" if call.name.rstrip("_") in _COMPARISONS else widest)
    if not isinstance(result, paddle.Tensor):
        raise Unknown
    return Spec(shape, dtype_of(result))


def lacks_kernel(error: BaseException) -> bool:
    return "kernel" in str(error) and "not registered" in str(error)


def _product(call: OpCall) -> Spec:
    x, y = factors(call)
    complex_one = [spec.dtype for spec in (x, y) if spec.operand.complex]
    # The kernel casts an integer right operand.
    mixable = complex_one or (x.inexact and (autocasting() or not y.inexact))
    if x.dtype != y.dtype and not mixable:
        raise TypeError(f"{x.dtype} and {y.dtype} cannot be multiplied")
    dtype = complex_one[0] if complex_one else "int32" if x.dtype == "int8" else x.dtype
    return Spec(_shape(call), dtype)


def _linear(call: OpCall) -> Spec:
    result, bias = _product(call), call.get(2, "bias")
    return Spec(shape_of.broadcast(result.shape, bias.shape), result.dtype) if bias else result


def _rnn(call: OpCall) -> tuple[Spec, None, list[Spec]]:
    x, states, _, lengths, _, _, both, _, hidden, layers = call.args[:10]
    states = [states] if type(states) is Spec else states
    output = _shaped(call._replace(args=(x, states, *call.args[2:])))
    expected = (layers * (1 + both), x.shape[1], hidden)
    if any(state.shape != expected for state in states):
        raise ShapeError(f"the initial state should have shape {expected}")
    if lengths and lengths.shape != x.shape[1:2]:
        raise Unknown
    return output, None, [Spec(expected, x.dtype) for _ in states]


def _shaped(call: OpCall) -> Spec:
    """Returns a result with the rule's shape and the first operand's dtype."""
    return Spec(_shape(call), call.inputs[0].dtype)


def _same(call: OpCall) -> Spec:
    return Spec(*call.inputs[0][:2])


def _copied(call: OpCall) -> Spec:
    target, source = call.inputs[:2]
    # An empty tensor takes the shape of what is copied into it.
    if target.shape != source.shape and target.size <= 1:
        raise Unknown
    return _same(call)


def _reinterpreted(call: OpCall) -> Spec:
    shape, dtype = _cast(call)[:2]
    before, after = (paddle.empty([0], it).element_size() for it in (call.inputs[0].dtype, dtype))
    if before == after:
        return Spec(shape, dtype)
    if not shape or shape[-1] * before % after:
        raise ShapeError(f"the last dimension of {shape} does not hold whole elements of {dtype}")
    return Spec((*shape[:-1], shape[-1] * before // after), dtype)


def _residual_norm(call: OpCall) -> tuple[Spec, Spec, None]:
    return _same(call), _same(call), None


def _cast(call: OpCall) -> Spec:
    dtype = call.get(1, "dtype")
    if isinstance(dtype, VarType):
        dtype = DATA_TYPE_OF[dtype]
    names = (name for name, known in DTYPES.items() if known.name == dtype.name)
    return Spec(call.tensor(0, "x").shape, max(names, key=lambda name: name != "uint16"))


def _rms_norm(call: OpCall) -> tuple[Spec | None, ...]:
    return _residual_norm(call) if takes_a_residual(call) else (_same(call), None)


def _least_squares(call: OpCall) -> tuple[Spec, ...]:
    """Return the solution, residuals, rank and singular values, for matrices of full rank."""
    solution, (*batch, rows, columns) = _shaped(call), call.shape()
    has_residuals = rows > columns and call.get(3, "driver") != "gelsy"
    residuals = Spec((*batch, solution.shape[-1]) if has_residuals else (0,), solution.dtype)
    values = Spec((*batch, min(rows, columns)), solution.dtype)
    return solution, residuals, Spec(tuple(batch), "int32"), values


def _unpacked(call: OpCall) -> tuple[Spec, ...]:
    """Return P, L and U. In Paddle 3.0, inference gives all three their operand's shape."""
    wanted = call.get(3, "unpack_pivots"), *[call.get(2, "unpack_ludata")] * 2
    shapes, dtype = RULES["lu_unpack"](call), call.inputs[0].dtype
    return tuple(Spec(shapes[at] if it else (0,), dtype) for at, it in enumerate(wanted))


def _rotary(call: OpCall) -> tuple[Spec | None, ...]:
    return tuple(x and Spec(x.shape, x.dtype) for x in call.args[:3])


def _attended(call: OpCall) -> Spec:
    return Spec((*call.shape()[:-1], call.shape(2, "v")[-1]), call.inputs[0].dtype)


# The operators that inference cannot answer. None stands for a result that only a backward pass
# would use.
_RESULTS: dict[str, Callable[[OpCall], Any]] = {
    **each("matmul sparse_matmul", _product),
    **each("linear linear_v2", _linear),
    **each("weight_only_linear llm_int8_linear affine_grid slogdet solve", _shaped),
    **each("as_strided tensor_unfold repeat_interleave_with_tensor_index", _shaped),
    "einsum": lambda call: (Spec(RULES["einsum"](call), call.inputs[0].dtype), None, None),
    "rnn": _rnn,
    "lstsq": _least_squares,
    "lu_unpack": _unpacked,
    **each(
        "matrix_rank matrix_rank_tol matrix_rank_atol_rtol",
        lambda call: Spec(_shape(call), "int64"),
    ),
    **each("batch_norm sync_batch_norm", lambda call: (_same(call), *[None] * 5)),
    "flash_attn_unpadded": lambda call: (_attended(call), None),
    "flashmask_attention": lambda call: (_attended(call), None, None, None),
    "rms_norm": _rms_norm,
    "fused_rms_norm_quant": _residual_norm,
    "fused_rotary_position_embedding": _rotary,
    "cast": _cast,
    "view_dtype": _reinterpreted,
    "copy": _copied,
    "c_split": lambda c: Spec((*c.shape()[:-1], c.shape()[-1] // c.args[2]), c.args[0].dtype),
    "getitem": indexing.indexed,
    "setitem": indexing.assigned,
    **dict.fromkeys([*LEGACY_ACTIVATIONS, "legacy_softmax"], _same),
    **each("clone detach contiguous _copy_to set_value assign assign_out share_data", _same),
    **each("_tensor_use_gpudnn _new_shared_tensor", _same),
}
