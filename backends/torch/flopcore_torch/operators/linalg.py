"""Fourier transforms and dense linear algebra.

Under a capture, PyTorch also finds the vectors behind eigenvalues and singular values, in case a
gradient needs them. So the functions that want only the values are priced whole.
"""

from __future__ import annotations

from typing import Any

from flopcore.formulas import fourier, linalg
from flopcore.formulas.norm import vector_norm
from flopcore_torch.operators.table import AtenCall, Operations, prices


@prices("_fft_c2c _fft_r2c _fft_c2r")
def _transform(call: AtenCall, input: Any, dim: Any, *_: Any) -> Operations:
    signal = call.output if call.key == "_fft_c2r" else input
    return fourier.transform(signal.shape, dim, real=call.key != "_fft_c2c")


@prices("fft_hfft2 fft_hfftn fft_ihfft2 fft_ihfftn", whole=True)
def _hermitian_transform(
    call: AtenCall, input: Any, s: Any = None, dim: Any = None, norm: Any = None
) -> Operations:
    # These run as two transforms, though a price takes all the axes together.
    rank = 2 if call.key.endswith("2") else len(_listed(s) or input.shape)
    axes, signal = _listed(dim) or range(-rank, 0), list(call.output.shape)
    if "ihfft" in call.key:
        length = (_listed(s) or [-1])[-1]
        signal[axes[-1]] = input.shape[axes[-1]] if length == -1 else length
    return fourier.transform(tuple(signal), axes, real=True)


@prices("istft", whole=True)
def _inverse_stft(call: AtenCall, input: Any, n_fft: int, *_: Any, **__: Any) -> Operations:
    real = not call.output.is_complex()
    return fourier.inverse_short_time(input.shape, n_fft, real, call.outputs)


# The operators whose price follows from their first argument's shape.
_METHODS = {
    "cholesky": "cholesky", "linalg_cholesky_ex": "cholesky", "linalg_ldl_factor_ex": "cholesky",
    "cholesky_inverse": "cholesky inverse", "linalg_inv_ex": "inverse", "linalg_lu": "lu",
    "linalg_lu_factor_ex": "lu", "_linalg_det": "lu", "_linalg_slogdet": "lu", "geqrf": "r",
    "linalg_eig": "eigenvectors", "_linalg_eigvals": "eigenvalues", "linalg_polar": "polar",
    "linalg_matrix_sqrth": "symmetric function",
}  # fmt: skip
_VALUES_ONLY = {
    "linalg_eigvals": "eigenvalues",
    "linalg_eigvalsh": "symmetric eigenvalues",
    "linalg_svdvals": "singular values",
}
# Each solver's method, and the place of the matrix among its arguments.
_SOLVERS = {
    "_linalg_solve_ex": ("general", 0), "linalg_lstsq": ("least squares", 0),
    "linalg_solve_triangular": ("triangular", 0), "triangular_solve": ("triangular", 1),
    "linalg_lu_solve": ("factored", 0), "linalg_ldl_solve": ("factored", 0),
    "cholesky_solve": ("factored", 1), "_cholesky_solve_helper": ("factored", 1),
}  # fmt: skip


def _factoring(call: AtenCall, method: str) -> Operations:
    return linalg.factoring(method, call.inputs[0].shape)


@prices(" ".join(_METHODS))
@prices(" ".join(_VALUES_ONLY), whole=True)
def _fixed_method(call: AtenCall, /, *_: Any, **__: Any) -> Operations:
    return _factoring(call, _METHODS.get(call.key) or _VALUES_ONLY[call.key])


@prices("linalg_qr")
def _qr(call: AtenCall, _matrix: Any, mode: str = "reduced") -> Operations:
    return _factoring(call, "r" if mode == "r" else "qr")


@prices("_linalg_eigh")
def _eigh(call: AtenCall, _matrix: Any, _half: str = "L", vectors: bool = True) -> Operations:
    return _factoring(call, "symmetric eigenvectors" if vectors else "symmetric eigenvalues")


@prices("_linalg_svd")
def _svd(
    call: AtenCall, _matrix: Any, full: bool = False, vectors: bool = True, **_: Any
) -> Operations:
    return _factoring(call, ("full svd" if full else "thin svd") if vectors else "singular values")


@prices("svd", whole=True)
def _older_svd(
    call: AtenCall, input: Any, some: bool = True, compute_uv: bool = True
) -> Operations:
    return _svd(call, input, not some, compute_uv)


@prices("linalg_pinv linalg_matrix_rank", whole=True)
def _thresholded(call: AtenCall, /, *args: Any, hermitian: bool = False, **_: Any) -> Operations:
    # The older forms take `hermitian` third.
    symmetric = hermitian or any(args[2:])
    if call.key == "linalg_pinv":
        return _factoring(call, "symmetric function" if symmetric else "pseudo-inverse")
    return _factoring(call, "symmetric eigenvalues" if symmetric else "singular values")


@prices(" ".join(_SOLVERS))
def _solve(call: AtenCall, /, *args: Any, **_: Any) -> Operations:
    method, at = _SOLVERS[call.key]
    return linalg.solving(method, args[at].shape, call.outputs)


@prices("linalg_householder_product")
def _form_q(call: AtenCall, _reflectors: Any, tau: Any) -> Operations:
    return linalg.forming_q(call.output.shape, tau.shape[-1])


@prices("ormqr")
def _apply_q(call: AtenCall, reflectors: Any, tau: Any, *_: Any) -> Operations:
    return linalg.applying_q(reflectors.shape[-2], tau.shape[-1], call.outputs)


@prices("linalg_matrix_norm", whole=True)
def _matrix_norm(
    call: AtenCall, input: Any, ord: Any = "fro", dim: Any = (-2, -1), *_: Any, **__: Any
) -> Operations:
    return linalg.matrix_norm(linalg.as_matrices(input.shape, *dim), ord)


@prices("nuclear_norm", whole=True)
def _nuclear_norm(call: AtenCall, input: Any, dim: Any = None, *_: Any, **__: Any) -> Operations:
    # One form has no `dim`, and takes `keepdim` in its place.
    return _matrix_norm(call, input, "nuc", dim if isinstance(dim, (list, tuple)) else (0, 1))


@prices("linalg_norm", whole=True)
def _any_norm(
    call: AtenCall, input: Any, ord: Any = None, dim: Any = None, *_: Any, **__: Any
) -> Operations:
    axes = _listed(dim) or range(input.dim())
    if ord is not None and len(axes) == 2:
        return _matrix_norm(call, input, ord, axes)
    return vector_norm(input.numel(), call.outputs, 2 if ord is None else ord)


@prices("linalg_cond", whole=True)
def _condition_number(call: AtenCall, input: Any, p: Any = None, **_: Any) -> Operations:
    return linalg.condition_number(input.shape, p)


def _listed(setting: Any) -> list[int]:
    if setting is None:
        return []
    return [setting] if isinstance(setting, int) else list(setting)
