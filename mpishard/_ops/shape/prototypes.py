"""New arrays laid out like an existing one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpishard._array import detached
from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand
from mpishard._array.registry import implements
from mpishard._layout.broadcasting import narrowed
from mpishard._layout.derived import resized
from mpishard._layout.layout import make_layout, replicated, splitting_axes
from mpishard._layout.requests import Placements, layout_for
from mpishard._primitives.arguments import as_distarrays, as_shape
from mpishard._primitives.blocks import empty
from mpishard._primitives.results import as_ordered
from mpishard._primitives.writing import assign


@implements(np.empty_like)
def empty_like(
    prototype: DistArray,
    /,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: str | None = None,
) -> DistArray:
    mesh = prototype._mesh if device is None else prototype._mesh._on_device(device)
    layout = make_layout(mesh._shape, prototype._layout._splits, (), prototype._layout._owned)
    if shape is not None and len(shape := as_shape(shape)) == prototype.ndim:
        layout = resized(layout, shape)
    elif shape is not None:
        layout = layout_for(shape, mesh._shape, None) if splitting_axes(layout) else replicated(shape, mesh._shape)
    return as_ordered(empty(layout, prototype.dtype if dtype is None else np.empty(0, dtype).dtype, mesh), order)


@implements(np.full_like)
def full_like(a: DistArray, fill_value: Operand, *args: Any, **options: Any) -> DistArray:
    result = empty_like(a, *args, **options)
    assign(result, fill_value)
    return result


def _constant_like(make: Callable[..., Any], a: DistArray, *args: Any, **options: Any) -> DistArray:
    result = empty_like(a, *args, **options)
    assign(result, make((), result.dtype))
    return result


implements(np.zeros_like)(partial(_constant_like, np.zeros))
implements(np.ones_like)(partial(_constant_like, np.ones))


def grids_of(
    vectors: Sequence[DistArray], sparse: bool, indexing: str, placements: Placements, copy: bool = True
) -> tuple[DistArray, ...]:
    """Each vector stretched along the others' axes, in one layout; sparse ones in the layouts that broadcast to it."""
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grids = []
    for vector, axis in zip(vectors, axes, strict=True):
        layout = layout_for(tuple(vectors[index].size for index in axes), vector._mesh._shape, placements)
        line = vector.reshape([-1 if index == axis else 1 for index in range(len(axes))])
        grid = empty(narrowed(layout, line.shape if sparse else layout._shape), line.dtype, line._mesh)
        assign(grid, line)
        grids.append(grid.redistribute(placements) if layout._partial else grid)
        if not copy:
            detached.mark(grids[-1], vector._local, "meshgrid")
    return tuple(grids)


@implements(np.meshgrid)
def meshgrid(*xi: Operand, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[DistArray, ...]:
    return grids_of(as_distarrays(*xi), sparse, indexing, None, copy)
