"""What follows from the singular values: least squares, pseudo-inverses, ranks and condition numbers."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand
from mpishard._array.registry import implements
from mpishard._layout.layout import is_replicated
from mpishard._layout.requests import layout_for
from mpishard._ops.linalg.factorisations import is_tall_and_split
from mpishard._ops.linalg.matrix_cases import check_square, for_each_matrix, is_small, leave_small_to_numpy, model_of
from mpishard._primitives.alignment import aligned, copied_to_all
from mpishard._primitives.arguments import as_distarray, as_distarrays, mesh_of, on_host, resolve_partial, untyped_np
from mpishard._primitives.results import c_ordered

_ABSENT: Any = object()


@implements(np.linalg.lstsq)
def lstsq(a: Operand, b: Operand, rcond: float | None = None) -> Any:
    matrix, wanted = as_distarrays(a, b)
    if matrix.ndim != 2 or wanted.ndim not in (1, 2) or len(wanted) != len(matrix):
        raise np.linalg.LinAlgError(f"Incompatible dimensions: {matrix.shape} and {wanted.shape}")
    (height, width), mesh = matrix.shape, matrix._mesh
    if is_replicated(matrix._layout) and not is_replicated(wanted._layout):
        matrix = aligned(matrix, layout_for(matrix.shape, mesh._shape, None))
    if not is_tall_and_split(matrix):
        leave_small_to_numpy(a, b)
    dtype = np.linalg.lstsq(model_of(matrix), model_of(wanted))[0].dtype
    # As in NumPy, the work is done in double precision. LAPACK takes a cutoff outside (0, 1) for its own.
    matrix = matrix.astype(np.result_type(np.linalg.inv(model_of(matrix)), np.float64), copy=False)
    cutoff = np.finfo(float).eps * max(height, width) if rcond is None else float(on_host(rcond))
    cutoff = cutoff if 0 < cutoff < 1 else np.finfo(float).eps / 2
    real = np.finfo(dtype).dtype
    with np.errstate(all="ignore"):  # as within LAPACK
        solution, rank, values = _shortest_solution(matrix, wanted, cutoff)
        if rank < width or height <= width:
            residuals = as_distarray(np.empty(0, real), mesh)
        else:
            residuals = (abs(wanted - matrix @ solution) ** 2)[(..., *[None] * (2 - wanted.ndim))].sum(0)
    return solution.astype(dtype), residuals.astype(real), rank, values.astype(real)


def _shortest_solution(matrix: DistArray, wanted: DistArray, cutoff: float) -> tuple[Any, Any, Any]:
    """With the rank and the singular values. An oblong matrix is first reduced to a triangle."""
    height, width = matrix.shape
    if not matrix.size or not (max(height, width) >= 2 * min(height, width) or is_small(matrix)):
        return _by_svd(matrix, wanted, cutoff)
    if height < width:
        # The matrix is `R^T Q^T`, and the rows of `Q^T` are orthonormal.
        q, r = untyped_np.linalg.qr(matrix.T)
        weights, rank, values = _of_triangle(r.T, wanted, cutoff)
        return _adjoint_times(q.T, weights), rank, values
    q, r = untyped_np.linalg.qr(matrix)
    projected = _adjoint_times(q, wanted)
    del q
    return _of_triangle(r, projected, cutoff)


def _of_triangle(triangle: DistArray, wanted: DistArray, cutoff: float) -> tuple[Any, Any, Any]:
    if is_small(triangle) and is_small(wanted):
        wanted = copied_to_all(wanted)
    if not (is_replicated(triangle._layout) and is_replicated(wanted._layout)):
        return _by_svd(triangle, wanted, cutoff)
    solution, _, rank, values = np.linalg.lstsq(triangle, wanted, cutoff)
    return solution, rank, values


def _adjoint_times(matrix: DistArray, other: DistArray) -> Any:
    return (matrix.T @ other.conj()).conj() if matrix.dtype.kind == "c" else matrix.T @ other


def _by_svd(matrix: DistArray, wanted: DistArray, cutoff: float) -> tuple[Any, Any, Any]:
    u, values, vh = untyped_np.linalg.svd(matrix, full_matrices=False)
    scales = _reciprocals(values, cutoff)
    weights = _adjoint_times(u, wanted) * scales[(..., *[None] * (wanted.ndim - 1))]
    return _adjoint_times(vh, weights), np.int32(np.count_nonzero(scales)), values


def _reciprocals(values: Any, cutoff: Any) -> Any:
    """Zero for the singular values that are at most this share of the largest."""
    is_kept = values > cutoff * values.max(-1, keepdims=True, initial=0)
    return 1 / np.where(is_kept, values, np.inf)


@implements(np.linalg.pinv)
def pinv(a: Operand, rcond: Operand | None = None, hermitian: bool = False, *, rtol: Operand = _ABSENT) -> Any:
    leave_small_to_numpy(a, rcond, rtol)
    matrix = as_distarray(a, mesh_of(a, rcond, rtol))
    if rcond is not None and rtol is not _ABSENT:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if not matrix.size:
        return for_each_matrix(np.linalg.pinv, None, matrix)
    if rcond is None:
        rcond = (
            1e-15 if rtol is _ABSENT else max(matrix.shape[-2:]) * np.finfo(matrix.dtype).eps if rtol is None else rtol
        )
    u, values, vh = untyped_np.linalg.svd(matrix, full_matrices=False, hermitian=hermitian)
    u = u * _reciprocals(values, as_distarray(rcond, matrix._mesh)[..., None])[..., None, :]
    product = vh.mT @ u.mT
    return c_ordered(product.conj() if product.dtype.kind == "c" else product)


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Operand, tol: Operand | None = None, hermitian: bool = False, *, rtol: Operand | None = None) -> Any:
    leave_small_to_numpy(A, tol, rtol)
    matrix = as_distarray(A, mesh_of(A, tol, rtol))
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    if matrix.ndim < 2:
        return int(matrix.any())
    values = untyped_np.linalg.svd(matrix, compute_uv=False, hermitian=hermitian)
    if tol is not None:
        return np.count_nonzero(values > as_distarray(tol, matrix._mesh)[..., None], axis=-1)
    share = (
        max(matrix.shape[-2:]) * np.finfo(values.dtype).eps
        if rtol is None
        else as_distarray(rtol, matrix._mesh)[..., None]
    )
    return np.count_nonzero(values > share * values.max(-1, keepdims=True, initial=0), axis=-1)


@implements(np.linalg.cond)
def cond(x: DistArray, p: Any = None) -> Any:
    leave_small_to_numpy(x)
    real = np.linalg.cond(model_of(x), p).dtype
    if p not in (None, 2, -2):
        check_square(x)

    def shared(matrix: DistArray) -> Any:
        if p in (None, 2, -2):
            values = on_host(np.linalg.svdvals(matrix))
            ratio = values[-1] / values[0] if p == -2 else values[0] / values[-1]
        else:
            try:
                ratio = np.linalg.norm(matrix, p) * np.linalg.norm(np.linalg.inv(matrix), p)
            except np.linalg.LinAlgError:
                ratio = np.nan
        return real.type(np.inf if np.isnan(ratio) and not np.isnan(matrix).any() else ratio)

    return for_each_matrix(partial(np.linalg.cond, p=p), shared, resolve_partial(x))
