"""Shape rules for the operators that have no meta kernel, or one that needs values."""

from __future__ import annotations

from math import prod
from typing import Any

import torch

from flopcore import shapes as shape_of
from flopcore.trace.errors import ShapeError
from flopcore.trace.tensors import Shape
from flopcore_torch.schema import Operator
from flopcore_torch.shapes.layouts import batch_normalised
from flopcore_torch.shapes.rules import rule, same_dtype
from flopcore_torch.stand_in import Spec, dense


@rule("geqrf")
def _reflectors(_: Operator, x: Spec) -> Any:
    tau = dense((*x.shape[:-2], min(x.shape[-2:])), x.dtype, x.device)
    return _by_columns(x, x.shape), tau


@rule("linalg_lstsq")
def _least_squares(_: Operator, a: Spec, b: Spec, _rcond: Any = None, driver: Any = None) -> Any:
    """Return the solution, residuals, rank and singular values, for matrices of full rank."""
    vectors = len(b.shape) == 1 or b.shape == a.shape[:-1]
    (rows, columns), sides = a.shape[-2:], (*b.shape, 1) if vectors else b.shape
    if sides[-2] != rows:
        raise ShapeError(f"right-hand sides of shape {b.shape} do not fit the shape {a.shape}")
    same_dtype(a, b)
    batch, real = shape_of.broadcast(a.shape[:-2], sides[:-2]), a.dtype.to_real()
    driver = driver or ("gelsy" if a.device.type == "cpu" else "gels")
    # The solution is the top of the matrix that the routine works in.
    work = _by_columns(a, (*batch, max(rows, columns), sides[-1]))
    rank = len(batch) + 2 - vectors
    return (
        work._replace(shape=(*batch, columns, sides[-1])[:rank], strides=work.strides[:rank]),
        dense(
            (*batch, sides[-1]) if rows > columns and driver != "gelsy" else (0,), real, a.device
        ),
        dense((0,) if driver == "gels" else batch, torch.int64, a.device),
        dense(
            (*batch, min(rows, columns)) if driver in ("gelsd", "gelss") else (0,), real, a.device
        ),
    )


@rule("_ctc_loss")
def _ctc(_: Operator, x: Spec, targets: Spec, frames: Any, labels: Any, *_rest: Any) -> Any:
    """Return the losses and the states' table, for targets that are all equally long."""
    given = {prod(it.shape) if type(it) is Spec else len(it) for it in (frames, labels)}
    if len(x.shape) != 3 or len(targets.shape) > 2 or {*given, *targets.shape[:-1]} != {x.shape[1]}:
        raise ShapeError(f"the targets or the lengths do not fit log-probabilities of {x.shape}")
    steps, sequences, _classes = x.shape
    states = 2 * -(-prod(targets.shape) // sequences) + 1
    return _like(x, (sequences,)), _like(x, (sequences, steps, states))


@rule("_ctc_loss_backward")
def _ctc_backward(_: Operator, _gradient: Spec, x: Spec, *_rest: Any) -> Any:
    return _like(x, x.shape)


@rule("bitsandbytes::int8_vectorwise_quant", "bitsandbytes::int8_double_quant")
def _eight_bit(operator: Operator, x: Spec, threshold: float = 0) -> Any:
    # No column is an outlier. Which ones are does not change the count.
    values = dense(x.shape, torch.int8, x.device)
    rows = dense((prod(x.shape[:-1]),), torch.float32, x.device)
    if operator.returns == 3:
        return values, rows, None
    return values, values, rows, dense(x.shape[-1:], torch.float32, x.device), None


@rule("bitsandbytes::int8_mixed_scaled_mm")
def _mixed_product(_: Operator, x: Spec, rows: Spec, weight: Spec, *_rest: Any) -> Any:
    return _like(x, shape_of.matmul(rows.shape, weight.shape[::-1])), _like(x, (0,))


@rule("prims::add", "prims::sub", "prims::mul", "prims::div")
def _with_zero_tangent(_: Operator, *operands: Any) -> Any:
    # Their caller takes stand-ins for the CPU's tensors, and so leaves scalars unexpanded.
    specs = [one for one in operands if type(one) is Spec]
    return _like(specs[0], shape_of.broadcast(*(one.shape for one in specs)))


@rule("record_stream", "_fused_sgd", "_fused_adagrad", "_fused_adam", "_fused_adamw")
def _no_result(operator: Operator, *_: Any, **__: Any) -> Any:
    return None if operator.returns else ()


@rule("multi_margin_loss_backward", "fractional_max_pool3d_backward", "batch_norm_backward_elemt")
def _input_gradient(_: Operator, _gradient: Spec, x: Spec, *_options: Any) -> Any:
    return _like(x)


@rule("_weight_norm_interface_backward")
def _weight_norm_backward(_: Operator, _gradient: Spec, v: Spec, g: Spec, *_rest: Any) -> Any:
    return _like(v), _like(g)


@rule("_thnn_fused_gru_cell")
def _gru_gates(_: Operator, _gates: Spec, _hidden_gates: Spec, state: Spec, *_biases: Any) -> Any:
    # The second is the workspace.
    return _like(state), _like(state, (state.shape[0], 5 * state.shape[1]))


@rule("_thnn_fused_gru_cell_backward")
def _gru_gates_backward(_: Operator, gradient: Spec, _workspace: Spec, biased: bool) -> Any:
    gates = _like(gradient, (gradient.shape[0], 3 * gradient.shape[1]))
    bias = _like(gates, gates.shape[1:]) if biased else None
    return gates, gates, _like(gradient), bias, bias


@rule("_cudnn_rnn_backward")
def _recurrence_backward(_: Operator, x: Spec, weights: list[Spec], *args: Any) -> Any:
    hidden, memory = args[2:4]
    return _like(x), _like(hidden), memory and _like(memory), list(map(_like, weights))


@rule("cudnn_grid_sampler")
def _samples(_: Operator, x: Spec, grid: Spec) -> Any:
    if grid.shape[0] != x.shape[0] or grid.shape[3:] != (2,):
        raise ShapeError(f"a grid of shape {grid.shape} does not fit an input of shape {x.shape}")
    return _like(x, (*x.shape[:2], *grid.shape[1:3]))


@rule("cudnn_grid_sampler_backward")
def _samples_backward(_: Operator, x: Spec, grid: Spec, _gradient: Spec) -> Any:
    return _like(x), _like(grid)


@rule("batch_norm_stats", "batch_norm_gather_stats", "batch_norm_gather_stats_with_counts")
@rule("batch_norm_update_stats")
def _batch_statistics(_: Operator, x: Spec, *_options: Any) -> Any:
    return (dense(x.shape[1:2], torch.promote_types(x.dtype, torch.float32), x.device),) * 2


@rule("batch_norm_elemt")
def _normalised(_: Operator, x: Spec, *_options: Any) -> Any:
    return batch_normalised(x)


@rule("histogram")
def _histogram(_: Operator, x: Spec, bins: Any = 100, **_options: Any) -> Any:
    count = bins if type(bins) is int else bins.shape[0] - 1
    return _like(x, (count,)), _like(x, (count + 1,))


def _like(spec: Spec, shape: Shape | None = None) -> Spec:
    return dense(spec.shape if shape is None else shape, spec.dtype, spec.device)


def _by_columns(spec: Spec, shape: Shape) -> Spec:
    rank = len(shape)
    return dense(shape, spec.dtype, spec.device, (rank - 2, rank - 1, *range(rank - 3, -1, -1)))
