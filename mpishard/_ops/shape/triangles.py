"""Triangles, diagonal matrices and traces."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.methods import Operand
from mpishard._array.registry import implements
from mpishard._device.block_functions import on_blocks
from mpishard._layout.layout import Split, with_splits
from mpishard._primitives.alignment import spread
from mpishard._primitives.arguments import resolve_partial, untyped_np
from mpishard._primitives.blocks import origin, positions
from mpishard._primitives.flat_order import flattened


def _triangle(is_lower: bool, m: DistArray, k: int = 0) -> DistArray:
    x = (
        resolve_partial(m)
        if m.ndim != 1
        else untyped_np.broadcast_to(spread(resolve_partial(m))[:, None], m.shape * 2).T
    )
    if not x.ndim:
        raise TypeError("a triangle needs an array with at least one axis")
    row, column = origin(x)[-2:]
    return wrap((np.tril if is_lower else np.triu)(x._local, operator.index(k) + row - column), x._layout, x._mesh)


implements(np.tril)(partial(_triangle, True))
implements(np.triu)(partial(_triangle, False))


@implements(np.diag)
def diag(v: DistArray, k: int = 0) -> Any:
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    k = operator.index(k)
    length, mesh = len(v) + abs(k), v._mesh
    values = untyped_np.pad(spread(resolve_partial(v)), (max(-k, 0), max(k, 0)))
    layout = with_splits(values._layout, (values._layout._splits[0], Split.whole(length)))
    on_diagonal = positions(layout, 0, mesh) + k == positions(layout, 1, mesh)
    block = on_blocks(np.where, on_diagonal, values._local[:, None], np.zeros((), v.dtype)[()])
    return wrap(block.astype(v.dtype, copy=False), layout, mesh)


@implements(np.diagflat)
def diagflat(v: DistArray, k: int = 0) -> Any:
    return diag(flattened(resolve_partial(v)), k)


@implements(np.trace)
def trace(
    a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None, out: Any = None
) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1, dtype, out)


@implements(np.linalg.trace)
def last_trace(x: DistArray, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Any:
    return trace(x, offset, -2, -1, dtype)
