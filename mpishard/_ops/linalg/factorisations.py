"""QR, SVD and least squares of tall matrices, by TSQR: only small triangles travel."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.methods import Operand
from mpishard._array.registry import NoDistributedForm, implements
from mpishard._device.interface import Array
from mpishard._layout.derived import with_axis
from mpishard._layout.layout import Split, is_replicated, make_layout, replicated
from mpishard._layout.requests import layout_for
from mpishard._primitives.alignment import aligned
from mpishard._primitives.arguments import as_distarrays, resolve_partial, untyped_np
from mpishard._primitives.once import computed_once
from mpishard._primitives.results import c_ordered

_FAN_IN = 8
_QRResult: Any = type(np.linalg.qr(np.ones((1, 1))))
_SVDResult: Any = type(np.linalg.svd(np.ones((1, 1))))


def _tall(a: DistArray) -> DistArray:
    """`a` with its rows split over the whole mesh, so that no two ranks factorise, and disagree on, the same rows."""
    if a.ndim != 2 or a.shape[0] < a.shape[1] or not a.size or is_replicated(a._layout):
        raise NoDistributedForm("for anything but one tall matrix")
    dtype = np.linalg.qr(np.ones((1, 1), a.dtype)).R.dtype
    mesh_shape, rows = a._mesh._shape, a._layout._splits[0]
    if len(rows.mesh_axes) < len(mesh_shape):
        rows = Split.even(tuple(range(len(mesh_shape))), rows.length, mesh_shape)
    a = aligned(resolve_partial(a), make_layout(mesh_shape, (rows, Split.whole(a.shape[1]))))
    return a if a.dtype == dtype else a.astype(dtype)


def _tsqr(a: DistArray) -> tuple[DistArray, DistArray]:
    """Factorise each block, stack the triangles on an eighth of the ranks, and factorise that stack in the same way."""
    mesh, rows, width = a._mesh, a._layout._splits[0], a.shape[1]
    q, r = np.linalg.qr(a._local) if a._local.size else (a._local[:, :0], a._local)
    heights = [min(size, width) for size in rows.sizes]
    stack = wrap(r, with_axis(a._layout, 0, rows._replace(bounds=Split.of_sizes((), heights).bounds)), mesh)
    filled = [block for block, height in enumerate(heights) if height]
    if len(filled) == 1:
        return wrap(q if q.size else a._local, a._layout, mesh), aligned(stack, replicated(stack.shape, mesh._shape))
    merged = [0] * len(heights)
    for place, block in enumerate(filled):
        merged[filled[place - place % _FAN_IN]] += heights[block]
    above, r = _tsqr(aligned(stack, with_axis(a._layout, 0, rows._replace(bounds=Split.of_sizes((), merged).bounds))))
    mine = aligned(above, stack._layout)._local
    return wrap(q @ mine if q.size else a._local, a._layout, mesh), r


def _householder_signs(top: Array) -> Array:
    """The signs that turn any Q, given its top square, into LAPACK's: the pivots of an LU factorisation of Q - S."""
    top, signs = top.copy(), np.empty(len(top), top.real.dtype)
    for column in range(len(top)):
        pivot = top[column, column]
        signs[column] = -math.copysign(1, pivot.real)
        if abs(pivot.real) > 1 - 8 * np.finfo(signs.dtype).eps:
            signs[column] *= -1  # nothing below the diagonal, so LAPACK does not reflect
        else:
            rest = slice(column + 1, None)
            top[rest, rest] -= np.outer(top[rest, column] / (pivot - signs[column]), top[column, rest])
    return signs


def _factorised(a: DistArray) -> tuple[DistArray, DistArray]:
    q, r = _tsqr(_tall(a))
    top = q[: a.shape[1]].unshard(device="cpu")
    signs = computed_once(a._mesh, lambda: _householder_signs(top))
    q *= signs
    return q, r * signs[:, None]


@implements(np.linalg.qr)
def qr(a: DistArray, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "r"):
        raise NoDistributedForm(f"with mode={mode!r}")
    q, r = _factorised(a)
    return c_ordered(r) if mode == "r" else _QRResult(c_ordered(q), c_ordered(r))


@implements(np.linalg.svd)
def svd(a: DistArray, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if a.ndim != 2 or hermitian or a.shape[0] == a.shape[1] or (full_matrices and compute_uv):
        raise NoDistributedForm("for a square matrix, a stack of matrices, or with full_matrices=True")
    is_wide = a.shape[0] < a.shape[1]
    q, r = _factorised(a.T if is_wide else a)
    if not compute_uv:
        return np.linalg.svd(r, compute_uv=False)
    u, values, vh = untyped_np.linalg.svd(r)
    return _SVDResult(c_ordered(vh.T), values, u.T @ q.T) if is_wide else _SVDResult(q @ u, values, vh)


@implements(np.linalg.svdvals)
def svdvals(x: DistArray, /) -> Any:
    return svd(x, compute_uv=False)


@implements(np.linalg.lstsq)
def lstsq(a: Operand, b: Operand, rcond: float | None = None) -> Any:
    matrix, wanted = as_distarrays(a, b)
    if matrix.ndim != 2 or wanted.ndim not in (1, 2) or len(wanted) != len(matrix):
        raise np.linalg.LinAlgError(f"Incompatible dimensions: {matrix.shape} and {wanted.shape}")
    if is_replicated(matrix._layout) and any(isinstance(x, DistArray) and not is_replicated(x._layout) for x in (a, b)):
        matrix = aligned(matrix, layout_for(matrix.shape, matrix._mesh._shape, None))
    # As in NumPy, the work is done in double precision.
    dtype = np.linalg.lstsq(np.ones((1, 1), matrix.dtype), np.ones(1, wanted.dtype))[0].dtype
    matrix = _tall(matrix).astype(np.result_type(matrix.dtype, np.float64), copy=False)
    q, r = _tsqr(matrix)
    projected = q.T.conj() @ wanted
    projected = aligned(projected, replicated(projected.shape, q._mesh._shape))
    solution, _, rank, values = np.linalg.lstsq(
        r, projected, np.finfo(float).eps * len(matrix) if rcond is None else rcond
    )
    residuals = (abs(wanted - matrix @ solution) ** 2)[(..., *[None] * (2 - wanted.ndim))].sum(0)
    if rank < matrix.shape[1] or len(matrix) == matrix.shape[1]:
        residuals = residuals[:0]
    real = np.finfo(dtype).dtype
    return solution.astype(dtype), residuals.astype(real), rank, values.astype(real)
