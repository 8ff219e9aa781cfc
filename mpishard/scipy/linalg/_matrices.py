"""Operands as SciPy takes them, and the solve that the factors share."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.linalg.blas import find_best_blas_type

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand
from mpishard._array.registry import NoDistributedForm
from mpishard._dense.cyclic import Cyclic, block_for
from mpishard._dense.triangular import substitute, substitute_in_shards
from mpishard._layout.layout import is_replicated, replicated
from mpishard._ops.linalg.matrix_cases import is_small, layout_like, leave_small_to_numpy, model_of
from mpishard._primitives.alignment import aligned
from mpishard._primitives.arguments import as_distarrays, as_replicated, untyped_np

_MOST_COLUMNS_IN_PLACE = 16


def taken(*values: Operand, check_finite: bool, is_square: bool = True, promotes: bool = False) -> list[Any]:
    """A matrix and what goes with it, in one of LAPACK's dtypes. Small ones are left to SciPy itself.

    A function that `promotes` takes short integers as doubles, where the others take them as singles.
    """
    leave_small_to_numpy(*values)
    operands = as_distarrays(*values)
    shape = operands[0].shape
    if any(x.ndim > 2 or not x.size for x in operands):
        raise NoDistributedForm("for a stack of matrices or an empty one; numpy.linalg takes those")
    if len(shape) != 2 or (is_square and shape[0] != shape[1]):
        raise ValueError(f"expected a {'square ' * is_square}matrix, but its shape is {shape}")
    if any(x.shape[:1] != shape[:1] for x in operands):
        raise ValueError(f"shapes {' and '.join(str(x.shape) for x in operands)} are incompatible: their rows differ")
    models = [model_of(x) for x in operands]
    dtype = find_best_blas_type([np.ones(1, np.result_type(*models, 1.0))] if promotes else models)[1]
    operands = [x.astype(dtype, copy=False) for x in operands]
    return [finite(x, check_finite) for x in operands]


def finite(x: DistArray, is_checked: bool) -> DistArray:
    if is_checked and not np.isfinite(x).all():
        raise ValueError("array must not contain infs or NaNs")
    return x


def adjoint(a: DistArray) -> Any:
    return a.T.conj() if a.dtype.kind == "c" else a.T


def mirrored(a: DistArray, is_lower: bool, is_hermitian: bool = True) -> Any:
    """The matrix that one half of `a` stands for."""
    half = untyped_np.tril(a, -1) if is_lower else untyped_np.triu(a, 1)
    half += adjoint(half) if is_hermitian else half.T
    untyped_np.fill_diagonal(half, a.diagonal().real if is_hermitian else a.diagonal())
    return half


def divided(a: DistArray, b: DistArray, is_lower: bool, has_unit_diagonal: bool = False) -> Any:
    """`inv(a) @ b` for a triangular `a` of the same dtype."""
    if b.ndim == 1:
        return divided(a, b[:, None], is_lower, has_unit_diagonal)[:, 0]
    mesh = a._mesh
    layout = layout_like(b.shape, a) if is_replicated(b._layout) and not is_small(b) else b._layout
    if b.shape[1] <= min(_MOST_COLUMNS_IN_PLACE, max(1, len(b) // mesh.size)):
        whole = aligned(b, replicated(b.shape, mesh._shape))._local
        return aligned(as_replicated(substitute_in_shards(a, whole, is_lower, has_unit_diagonal), mesh), layout)
    triangle, columns = (Cyclic.of(x, a.dtype, block_for(a)) for x in (a, b))
    substitute(triangle, columns, is_lower, has_unit_diagonal)
    return columns.to_array(layout, mesh)
