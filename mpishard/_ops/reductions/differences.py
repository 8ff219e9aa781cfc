"""Functions of the differences between neighbours."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.methods import NO_VALUE, Axes, Operand
from mpishard._array.registry import implements
from mpishard._device.arrays import packed
from mpishard._device.interface import Array
from mpishard._layout.boxes import Box
from mpishard._layout.layout import with_splits
from mpishard._primitives.alignment import aligned
from mpishard._primitives.arguments import as_distarray, as_distarrays, mesh_of, on_host, resolve_partial, untyped_np
from mpishard._primitives.blocks import empty
from mpishard._primitives.declining import as_operand
from mpishard._primitives.flat_order import flattened
from mpishard._primitives.overlapping import with_halo
from mpishard._primitives.views import along

# Before, the steps between integers wrap around.
_UNWRAP_CASTS_FIRST = np.lib.NumpyVersion(np.__version__) >= "2.6.0"


@implements(np.diff)
def diff(a: Operand, n: int = 1, axis: int = -1, prepend: Operand = NO_VALUE, append: Operand = NO_VALUE) -> Any:
    if operator.index(n) < 0:
        raise ValueError(f"order must be non-negative but got {n!r}")
    if n == 0:
        return a
    parts = as_distarrays(*(part for part in (prepend, a, append) if part is not NO_VALUE))
    x = parts[prepend is not NO_VALUE]
    if not x.ndim:
        raise ValueError("diff requires input that is at least one dimensional")
    axis = normalize_axis_index(axis, x.ndim)
    if len(parts) > 1:
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        x = untyped_np.concatenate([part if part.ndim else np.broadcast_to(part, edge) for part in parts], axis)
    difference = np.not_equal if x.dtype == np.bool_ else np.subtract
    for _ in range(n):
        x = difference(x[along(axis, slice(1, None))], x[along(axis, slice(-1))])
    return x


@implements(np.ediff1d)
def ediff1d(ary: Operand, to_end: Operand | None = None, to_begin: Operand | None = None) -> Any:
    mesh = mesh_of(ary, to_end, to_begin)
    x = flattened(as_operand(ary, mesh))
    steps = x[1:] - x[:-1]
    if to_begin is None and to_end is None:
        return steps
    parts = [flattened(as_operand(part, mesh)) for part in (to_begin, steps, to_end) if part is not None]
    return untyped_np.concatenate(parts, dtype=x.dtype, casting="same_kind")


@implements(np.unwrap)
def unwrap(p: DistArray, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> DistArray:
    """Add the running total of the corrections that bring each step within half a period."""
    x, discont, period = resolve_partial(p), on_host(discont), on_host(period)
    if _UNWRAP_CASTS_FIRST:
        x = x.astype(np.result_type(x.dtype, period), copy=False)
    steps = untyped_np.diff(x, axis=axis)
    axis, dtype = normalize_axis_index(axis, x.ndim), np.result_type(steps.dtype, period)
    is_exact = dtype.kind in "iu"
    half = period // 2 if is_exact else period / 2
    corrections = (steps - -half) % period + -half
    if not (is_exact and period % 2):
        # A step of just half a period keeps its direction.
        np.copyto(corrections, half, where=(corrections == -half) & (steps > 0))
    corrections -= steps
    np.copyto(corrections, 0, where=abs(steps) < (period / 2 if discont is None else discont))
    del steps
    result, later = x.astype(dtype), along(axis, slice(1, None))
    result[later] = x[later] + corrections.cumsum(axis)
    return result


@implements(np.trapezoid)
def trapezoid(y: Operand, x: Operand | None = None, dx: Operand = 1.0, axis: int = -1) -> Any:
    values = as_distarray(y, mesh_of(y, x, dx))
    axis = normalize_axis_index(axis, values.ndim)
    if x is not None:
        x = as_distarray(x, values._mesh)
        dx = np.diff(x)[(..., *[None] * (values.ndim - axis - 1))] if x.ndim == 1 else np.diff(x, axis=axis)
    return (dx * (values[along(axis, slice(1, None))] + values[along(axis, slice(-1))]) / 2.0).sum(axis)


@implements(np.gradient)
def gradient(f: Operand, *varargs: Operand, axis: Axes = None, edge_order: int = 1) -> Any:
    x = as_distarray(f, mesh_of(f, *varargs))
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    spacings = list(varargs or [1.0])
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    slopes = [_slope(x, axis, spacing, edge_order) for axis, spacing in zip(axes, spacings, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _coordinates(spacing: Operand, x: DistArray, axis: int, reach: int) -> Callable[[Box], Array]:
    """Those within `reach` of this rank's block, by their box; or the one spacing. Collective."""
    if isinstance(spacing, DistArray) and spacing.ndim:
        layout = with_splits(x._layout, [x._layout._splits[axis]])
        return with_halo(aligned(resolve_partial(spacing), layout), layout, ((-reach, reach),))[1]
    whole = on_host(spacing)
    return lambda box: x._mesh._device.adopt(np.asarray(whole)[slice(*box[0])]) if np.ndim(whole) else whole


def _slope(x: DistArray, axis: int, spacing: Operand, edge_order: Any) -> DistArray:
    """NumPy's gradient of each block with a halo, whose own one-sided edges are then cut off."""
    mesh, layout, length = x._mesh, x._layout, x.shape[axis]
    if np.ndim(spacing) and np.shape(spacing) != (length,):
        raise ValueError("distances must be scalars, or 1-D and as long as the corresponding dimension")
    dtype = np.gradient(np.zeros(min(length, 3), x.dtype), edge_order=edge_order).dtype
    edge_order = int(edge_order)
    reach = tuple((-edge_order, edge_order) if index == axis else (0, 0) for index in range(x.ndim))
    box, values_in = with_halo(x, layout, reach)
    coordinates = _coordinates(spacing, x, axis, edge_order)
    if box is None or not x._local.size:
        return empty(layout, dtype, mesh)
    start, mine = box[axis][0], x.local_slices[axis]
    slope = np.gradient(values_in(box), coordinates((box[axis],)), axis=axis, edge_order=edge_order)
    return wrap(packed(slope[along(axis, slice(mine.start - start, mine.stop - start))]), layout, mesh)
