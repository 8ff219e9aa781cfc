"""Eigenvalues, generalised ones too, and NumPy's decompositions under SciPy's arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand
from mpishard._array.registry import NoDistributedForm
from mpishard._primitives.arguments import as_distarrays, as_replicated, on_host, untyped_np
from mpishard._primitives.results import c_ordered
from mpishard.scipy._standing_in import stands_for
from mpishard.scipy.linalg._matrices import adjoint, divided, finite, mirrored, taken


def _decline(**arguments: object) -> None:
    """Those that are given, of the arguments that choose one of LAPACK's algorithms."""
    for name, value in arguments.items():
        if value:
            raise NoDistributedForm(f"with {name}={value!r}")


@stands_for(scipy.linalg.eigh)
def eigh(
    a: Operand,
    b: Operand | None = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Sequence[int] | None = None,
    subset_by_value: Sequence[float] | None = None,
    driver: str | None = None,
) -> Any:
    """With `b = L L^H`, each type is an ordinary problem for a matrix that has L on both sides."""
    _decline(driver=driver not in ("evd", "gvd") and driver)
    matrix, *metric = taken(a, *([] if b is None else [b]), check_finite=check_finite)
    _check_subset(len(matrix), subset_by_index, subset_by_value)
    if metric:
        if metric[0].shape != matrix.shape or type not in (1, 2, 3):
            raise ValueError(f"b needs the shape {matrix.shape} and type 1, 2 or 3; got {metric[0].shape} and {type}")
        factor = untyped_np.linalg.cholesky(metric[0], upper=not lower)
        factor, matrix = factor if lower else adjoint(factor), mirrored(matrix, lower)
        if type == 1:
            matrix = divided(factor, adjoint(divided(factor, matrix, is_lower=True)), is_lower=True)
        else:
            matrix = adjoint(factor) @ matrix @ factor
    half = "L" if lower else "U"
    if eigvals_only:
        values = untyped_np.linalg.eigvalsh(matrix, half)
        return values[_subset(values, subset_by_index, subset_by_value)]
    values, vectors = untyped_np.linalg.eigh(matrix, half)
    del matrix
    chosen = _subset(values, subset_by_index, subset_by_value)
    vectors = c_ordered(vectors[:, chosen])
    if metric and vectors.size:
        vectors = factor @ vectors if type == 3 else divided(adjoint(factor), vectors, is_lower=False)
    return values[chosen], vectors


def _check_subset(size: int, by_index: Sequence[int] | None, by_value: Sequence[float] | None) -> None:
    if by_index is not None and by_value is not None:
        raise ValueError("pass subset_by_index or subset_by_value, not both")
    if by_index is not None and not 0 <= int(by_index[0]) <= int(by_index[1]) < size:
        raise ValueError(f"subset_by_index needs 0 <= first <= last < {size}, but is {by_index}")
    if by_value is not None and not by_value[0] < by_value[1]:
        raise ValueError(f"subset_by_value needs low < high, but is {by_value}")


def _subset(values: DistArray, by_index: Sequence[int] | None, by_value: Sequence[float] | None) -> slice:
    if by_value is not None:
        return slice(*np.searchsorted(on_host(values), by_value, "right").tolist())
    return slice(None) if by_index is None else slice(int(by_index[0]), int(by_index[1]) + 1)


@stands_for(scipy.linalg.eigvalsh)
def eigvalsh(a: Operand, b: Operand | None = None, **options: Any) -> Any:
    return eigh(a, b, eigvals_only=True, **options)


@stands_for(scipy.linalg.qr)
def qr(
    a: Operand,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    _decline(lwork=lwork != -1 and lwork, pivoting=pivoting, mode=mode not in ("full", "economic", "r") and mode)
    (matrix,) = taken(a, check_finite=check_finite, is_square=False)
    if mode == "r":
        r = untyped_np.linalg.qr(matrix, "r")
        return (np.concatenate([r, np.zeros_like(matrix[len(r) :])]),)
    return tuple(np.linalg.qr(matrix, "complete" if mode == "full" else "reduced"))


@stands_for(scipy.linalg.svd)
def svd(
    a: Operand,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    _decline(lapack_driver=lapack_driver != "gesdd" and lapack_driver)
    found = untyped_np.linalg.svd(*taken(a, check_finite=check_finite, is_square=False), full_matrices, compute_uv)
    return tuple(found) if compute_uv else found


@stands_for(scipy.linalg.svdvals)
def svdvals(a: Operand, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.svdvals(*taken(a, check_finite=check_finite, is_square=False))


@stands_for(scipy.linalg.lstsq)
def lstsq(
    a: Operand,
    b: Operand,
    cond: float | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> Any:
    _decline(lapack_driver=lapack_driver != "gelsd" and lapack_driver)
    matrix, wanted = taken(a, b, check_finite=check_finite, is_square=False)
    cutoff = float(np.finfo(matrix.dtype).eps) if cond is None else cond
    solution, residues, rank, values = untyped_np.linalg.lstsq(matrix, wanted, cutoff)
    # The residues' dtype, and whether a deficient rank gives none or NaN, depend on SciPy's version.
    ones = np.ones((2 if len(matrix) > len(solution) else 1, 1), matrix.dtype)
    model = scipy.linalg.lstsq(ones if int(rank) == len(solution) else 0 * ones, ones)[1]
    if model.size and not residues.size:
        residues = as_replicated(np.full(wanted.shape[1:] or 1, np.nan), matrix._mesh)
    residues = residues.astype(model.dtype)
    return solution, residues[0] if wanted.ndim == 1 and model.size else residues, int(rank), values


@stands_for(scipy.linalg.pinv)
def pinv(
    a: Operand,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    (matrix,) = taken(a, check_finite=check_finite, is_square=False)
    share = max(matrix.shape) * np.finfo(matrix.dtype).eps if rtol is None else rtol
    if share < 0 or (atol or 0) < 0:
        raise ValueError(f"atol and rtol must not be negative, but are {atol} and {rtol}")
    u, values, vh = untyped_np.linalg.svd(matrix, full_matrices=False)
    rank = np.count_nonzero(values > (atol or 0) + share * values[0])
    inverse = adjoint(vh[:rank]) @ adjoint(u[:, :rank] / values[:rank])
    return (inverse, rank) if return_rank else inverse


@stands_for(scipy.linalg.norm)
def norm(a: Operand, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True) -> Any:
    x = finite(as_distarrays(a)[0], check_finite)
    with np.errstate(over="ignore"):
        found = untyped_np.linalg.norm(x, ord, axis, keepdims)
    is_length = x.ndim == 1 and ord in (None, 2) and axis is None and not keepdims and x.dtype.kind in "fc" and x.size
    # Unlike NumPy, SciPy gives the length of a vector whose squares overflow or underflow.
    if is_length and not np.sqrt(np.finfo(x.dtype).tiny) / np.finfo(x.dtype).eps < found < np.inf:
        largest = abs(x).max()
        found = largest * np.linalg.norm(x / largest) if 0 < largest < np.inf else found
    return float(found) if is_length else found
