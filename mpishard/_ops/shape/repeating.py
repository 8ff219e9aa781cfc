"""tile and repeat."""

from __future__ import annotations

import operator

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.methods import Operand
from mpishard._array.registry import implements
from mpishard._layout.derived import with_axis
from mpishard._layout.layout import Split, with_splits
from mpishard._primitives.alignment import aligned, spread
from mpishard._primitives.arguments import (
    as_distarray,
    mesh_of,
    on_host,
    untyped_np,
)
from mpishard._primitives.blocks import counting, map_blocks, with_new_rows
from mpishard._primitives.flat_order import flattened
from mpishard._primitives.results import c_ordered
from mpishard._primitives.views import along


@implements(np.tile)
def tile(A: Operand, reps: Operand) -> DistArray:
    counts = [operator.index(count) for count in np.atleast_1d(on_host(reps))]
    x = spread(as_distarray(A, mesh_of(A, reps)))[(*[None] * (len(counts) - np.ndim(A)), ...)]
    counts = [1] * (x.ndim - len(counts)) + counts
    if min(counts, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    local_counts = [1 if split.mesh_axes else count for split, count in zip(x._layout._splits, counts, strict=True)]
    tiled = map_blocks(x, lambda block: np.tile(block, local_counts))
    for axis, (split, count) in enumerate(zip(x._layout._splits, counts, strict=True)):
        if split.mesh_axes and count != 1:
            index = counting(x, Split.even(split.mesh_axes, split.length * count, x._mesh._shape))
            tiled = tiled[along(axis, index % max(split.length, 1))]
    return c_ordered(tiled)


@implements(np.repeat)
def repeat(a: Operand, repeats: Operand, axis: int | None = None) -> DistArray:
    x = as_distarray(a, mesh_of(a, repeats))
    x = flattened(x) if axis is None or not x.ndim else x
    axis = normalize_axis_index(axis or 0, x.ndim)
    split = x._layout._splits[axis]
    if np.size(repeats) == 1:
        count = len(np.repeat(np.empty(1, []), on_host(repeats)))  # with NumPy's own checks
        layout = with_axis(x._layout, axis, split._replace(bounds=tuple(bound * count for bound in split.bounds)))
        return wrap(x._local.repeat(count, axis), layout, x._mesh)
    counts = as_distarray(repeats, x._mesh)
    if hasattr(repeats, "dtype"):
        np.repeat(np.zeros(1), np.ones(1, counts.dtype))  # for NumPy's own checks
    if counts.shape != (x.shape[axis],):
        raise ValueError(f"operands could not be broadcast together with shape ({x.shape[axis]},) {counts.shape}")
    if counts.size and counts.min() < 0:
        raise ValueError("repeats may not contain negative values.")
    rows = untyped_np.moveaxis(x, axis, 0)
    mine = aligned(counts, with_splits(x._layout, [split]))._local.astype(np.intp)
    return c_ordered(untyped_np.moveaxis(with_new_rows(rows, rows._local.repeat(mine, 0)), 0, axis))
