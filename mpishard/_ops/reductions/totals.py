"""Sums, extremes and truth tests."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard._array.distarray import DistArray
from mpishard._array.registry import NoDistributedForm, implements
from mpishard._device import bridge
from mpishard._device.block_functions import on_blocks
from mpishard._device.interface import Array
from mpishard._engine.combining import sum_of_scalars
from mpishard._layout.layout import splitting_axes
from mpishard._primitives.alignment import with_whole
from mpishard._primitives.arguments import NO_VALUE, as_distarray, as_distarrays, axes_of, mesh_of, on_host, untyped_np
from mpishard._primitives.blocks import origin
from mpishard._primitives.reducing import block_totals, loop_dtype, reduced_by
from mpishard._primitives.results import to_result


@implements(np.ufunc.reduce)
def reduce_with(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Any:
    x = as_distarray(array, mesh_of(array, out, where))
    axes = () if not x.ndim and axis in (0, -1) else axes_of(axis, x.ndim)
    has_initial = initial is not NO_VALUE and initial is not None
    is_masked, initial = where is not True and where is not NO_VALUE, on_host(initial)
    dtype = loop_dtype(x, dtype, out)
    if ufunc not in bridge.REORDERABLE:
        if has_initial or is_masked:
            raise NoDistributedForm("with initial= or where=")
        x = with_whole(x, axes)
    if not (has_initial or is_masked):
        return to_result(reduced_by(ufunc, x, axes, dtype, keepdims), out)
    # NumPy's checks, and its start in the result's dtype: `initial`, or else the identity.
    start = ufunc.reduce(np.ones(1, x.dtype), 0, dtype, initial=initial, where=[False])
    if is_masked:
        x = _masked(ufunc, x, as_distarray(where, x._mesh), dtype, start)
    if not math.prod(x.shape[axis] for axis in axes):
        return to_result(
            untyped_np.full_like(reduced_by(np.logical_or, x != x, axes, None, keepdims), start, start.dtype), out
        )
    result = reduced_by(ufunc, x, axes, dtype, keepdims)
    if has_initial:
        ufunc(start, result, out=result)
    return to_result(result, out)


def _masked(ufunc: np.ufunc, x: DistArray, mask: DistArray, dtype: Any, start: Any) -> DistArray:
    """`x` with a value that changes nothing outside `mask`. Without an identity, `start` twice is `start` once."""
    neutral = start if ufunc.identity is None else ufunc.reduce(np.empty(0, x.dtype), 0, dtype)
    if ufunc in (np.add, np.multiply) and x.dtype.kind in "biufc":
        neutral = x.dtype.type(ufunc.identity)  # fits, which spares a wider copy of `x`
    mask = untyped_np.broadcast_to(mask, x.shape)
    return untyped_np.where(mask, x.astype(neutral.dtype, copy=False), neutral)  # type: ignore[no-any-return]


@implements(np.sum)
def sum_(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Any:
    if axis is dtype is out is None and keepdims is False and initial is NO_VALUE and where is True:
        layout, local = a._layout, a._local
        if layout._is_plain and not layout._owned and type(local) is np.ndarray:
            return sum_of_scalars(a._mesh, splitting_axes(layout), np.add.reduce(local, None), layout)
    return reduce_with(np.add, a, axis, dtype, out, keepdims, initial, where)


@implements(np.prod)
def prod(a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    return reduce_with(np.multiply, a, axis, *args, **options)


def _extreme(ufunc: np.ufunc, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    return reduce_with(ufunc, a, axis, None, *args, **options)


def _truth(ufunc: np.ufunc, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    return reduce_with(ufunc, a, axis, bool, *args, **options)


implements(np.max, np.amax)(partial(_extreme, np.maximum))
implements(np.min, np.amin)(partial(_extreme, np.minimum))
implements(np.any)(partial(_truth, np.logical_or))
implements(np.all)(partial(_truth, np.logical_and))


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    x = as_distarray(a, mesh_of(a, out))
    highest, lowest = (
        reduced_by(ufunc, x, axes_of(axis, x.ndim), None, keepdims) for ufunc in (np.maximum, np.minimum)
    )
    return np.subtract(highest, lowest, out=out)


@implements(np.count_nonzero)
def count_nonzero(a: DistArray, axis: Any = None, *, keepdims: bool = False) -> Any:
    return sum_(a.astype(bool, copy=False), axis, np.intp, None, keepdims)


def _position_of(ufunc: np.ufunc, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    """Each block's best value and its global index; then the lowest index among the blocks that hold the best."""
    x, func = as_distarray(a, mesh_of(a, out)), np.argmax if ufunc is np.maximum else np.argmin
    if x.dtype.kind in "SUV" and x.dtype.name != "bfloat16":
        raise NoDistributedForm(f"for dtype {x.dtype}")
    axes = tuple(range(x.ndim)) if axis is None or not x.ndim else (normalize_axis_index(axis, x.ndim),)
    count = math.prod(x.shape[axis] for axis in axes)
    if not count:
        raise ValueError(f"attempt to get {func.__name__} of an empty sequence")
    xp, start = x._mesh._device.xp, origin(x)

    def global_index(block: Array) -> Array:
        if len(axes) == 1:
            return on_blocks(func, block, axes[0], keepdims=True) + start[axes[0]]
        rest, index, stride = on_blocks(func, block, None, keepdims=False), xp.zeros((1,) * x.ndim, np.intp), 1
        for axis in reversed(axes):
            index, rest = index + (rest % block.shape[axis] + start[axis]) * stride, rest // block.shape[axis]
            stride *= x.shape[axis]
        return index

    indices = block_totals(x, axes, global_index)
    if any(x._layout._splits[axis].mesh_axes for axis in axes):
        values = block_totals(x, axes, lambda block: bridge.reduce(ufunc, block, axes))
        # Where there is a NaN it is the best, though it equals nothing.
        indices = untyped_np.where(
            (values == reduced_by(ufunc, values, axes, None, True)) | (values != values), indices, count
        )
    return to_result(reduced_by(np.minimum, indices, axes, None, keepdims), out)


implements(np.argmax)(partial(_position_of, np.maximum))
implements(np.argmin)(partial(_position_of, np.minimum))


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> bool:
    return bool(np.all(np.isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    first, second = as_distarrays(a1, a2)
    if first.shape != second.shape:
        return False
    same = first == second
    return bool(np.all(same | ((first != first) & (second != second)) if equal_nan else same))


@implements(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> bool:
    first, second = as_distarrays(a1, a2)
    pairs = zip(first.shape[::-1], second.shape[::-1], strict=False)
    return all(1 in pair or pair[0] == pair[1] for pair in pairs) and bool(np.all(first == second))
