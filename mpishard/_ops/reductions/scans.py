"""Cumulative operations."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from mpishard._array.distarray import wrap
from mpishard._array.methods import Operand, Out
from mpishard._array.registry import implements
from mpishard._device import bridge
from mpishard._device.arrays import device_of
from mpishard._device.ufunc_loops import corrected
from mpishard._engine.combining import exclusive_scan
from mpishard._layout.groups import group_for
from mpishard._ops.reductions.in_order import accumulated_in_order
from mpishard._primitives.arguments import as_distarray, mesh_of, untyped_np
from mpishard._primitives.flat_order import with_axis_or_flat
from mpishard._primitives.reducing import loop_dtype
from mpishard._primitives.results import to_result
from mpishard._primitives.views import along


@implements(np.ufunc.accumulate)
def accumulate_with(
    ufunc: np.ufunc, array: Operand, axis: int = 0, dtype: DTypeLike | None = None, out: Out = None
) -> Any:
    """Scan each block, then fold in the total of the blocks before it."""
    x = as_distarray(array, mesh_of(array, out))
    if not x.ndim:
        raise TypeError("cannot accumulate on a scalar")
    axis = normalize_axis_index(axis, x.ndim)
    dtype = loop_dtype(x, dtype, out)
    if ufunc not in bridge.REORDERABLE:
        return to_result(accumulated_in_order(ufunc, x, axis, dtype), out)
    block = bridge.accumulate(ufunc, x._local, axis, dtype)
    total = device_of(block).clone(block[along(axis, slice(-1, None))])
    carry = exclusive_scan(x._mesh, group_for(x._layout, (axis,)), total, ufunc, axis, x._layout)
    if carry is not None:
        corrected(ufunc)(carry, block, out=block)
    return to_result(wrap(block, x._layout, x._mesh), out)


def _cumulative(
    ufunc: np.ufunc, a: Operand, axis: int | None = None, dtype: DTypeLike | None = None, out: Out = None
) -> Any:
    return accumulate_with(ufunc, *with_axis_or_flat(as_distarray(a, mesh_of(a, out)), axis), dtype, out)


def _standard_cumulative(
    ufunc: np.ufunc,
    x: Operand,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: Out = None,
    include_initial: bool = False,
) -> Any:
    if axis is None and np.ndim(x) > 1:
        raise ValueError("For arrays which have more than one dimension ``axis`` argument is required.")
    if not include_initial:
        return _cumulative(ufunc, x, axis, dtype, out)
    scanned = _cumulative(ufunc, x, axis, dtype)
    widths = [(int(index == (axis or 0) % scanned.ndim), 0) for index in range(scanned.ndim)]
    return to_result(untyped_np.pad(scanned, widths, constant_values=ufunc.identity), out)


implements(np.cumsum)(partial(_cumulative, np.add))
implements(np.cumprod)(partial(_cumulative, np.multiply))
implements(np.cumulative_sum)(partial(_standard_cumulative, np.add))
implements(np.cumulative_prod)(partial(_standard_cumulative, np.multiply))
