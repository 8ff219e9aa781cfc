"""Sums, extremes and truth tests."""

import math
from functools import partial
from sys import _getframe
from typing import Any

import numpy as np

from mpishard._array import detached
from mpishard._array.distarray import DistArray, wrap
from mpishard._array.methods import NO_VALUE
from mpishard._array.provenance import as_call
from mpishard._array.registry import PLAIN_REDUCTION, NoDistributedForm, dispatch, implements
from mpishard._comm.monitor.calls import number_of_operation
from mpishard._device import bridge
from mpishard._engine.combining import all_reduce, reduce_scalars
from mpishard._layout.boxes import Shape
from mpishard._layout.caches import cached
from mpishard._layout.groups import ReductionGroup, plan_reduction
from mpishard._layout.layout import Layout, is_held_by_all
from mpishard._ops.reductions.in_order import reduced_in_order
from mpishard._primitives.alignment import with_whole
from mpishard._primitives.arguments import as_distarray, as_distarrays, axes_of, mesh_of, on_host, stacked, untyped_np
from mpishard._primitives.flat_order import reshaped
from mpishard._primitives.reducing import loop_dtype, reduced_by, reduced_in_strips
from mpishard._primitives.reproducible_sums import reproducible_total
from mpishard._primitives.results import to_result
from mpishard._settings import settings

COMMON_FLOATS = frozenset(map(np.dtype, "fdFD"))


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
    if ufunc not in bridge.REORDERABLE and len(axes) == 1:
        mask = as_distarray(where, x._mesh) if is_masked else None
        totals = reduced_in_order(ufunc, x, axes[0], dtype, initial if has_initial else None, mask)
        is_kept = keepdims is not NO_VALUE and keepdims
        return to_result(totals if is_kept else reshaped(totals, x.shape[: axes[0]] + x.shape[axes[0] + 1 :]), out)
    if ufunc not in bridge.REORDERABLE:
        ufunc.reduce(np.ones((1,) * x.ndim, x.dtype), axes, dtype)  # NumPy refuses several axes if the order matters
        if has_initial or is_masked:
            raise NoDistributedForm("with initial= or where=, unless along one axis")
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


@implements(PLAIN_REDUCTION)
def reduce_plainly(name: str, ufunc: np.ufunc, x: DistArray, axis: Any, keepdims: bool = False) -> Any:
    """`reduce_with` when no more is given: on small arrays, in a third of the time.

    A method calls it without `as_call`, so it gives the provenance that that would.
    """
    layout = x._layout
    if settings().reproducible and ufunc is np.add:
        if axis is None and not keepdims and not layout._partial and x.dtype in COMMON_FLOATS:
            return as_call(name, reproducible_total, (x, x.dtype))
        return dispatch(np.sum, x, axis, None, None, keepdims)
    if axis is None and not keepdims:
        if layout._is_plain and not layout._owned and (ufunc is np.add or is_held_by_all(layout)):
            call = name, _getframe(1), x._origin, x._history
            folded = reduced_in_strips(ufunc, x, tuple(range(x.ndim))) if settings().fuse else None
            total = bridge.reduce_all(ufunc, x._local) if folded is None else folded[()]
            return reduce_scalars(x._mesh, layout._splitting, total, ufunc, layout, call)
    elif type(axis) is int and (plan := _plan_along(layout, axis, keepdims, x._mesh._rank)):
        reduced, shape, group, axis, about = plan
        folded, history = reduced_in_strips(ufunc, x, (axis,)) if settings().fuse else None, x._history + axis
        totals = bridge.reduce_along(ufunc, x._local, axis, shape) if folded is None else folded.reshape(shape)
        all_reduce(x._mesh, group, totals, ufunc, about, (name, _getframe(1), x._origin, history))
        if len(shape) > 1:
            detached.pass_order_on(totals, (x,))
        result = wrap(totals, reduced, x._mesh)
        result._origin, result._history = x._origin, hash((number_of_operation(name), x._history, axis))
        return result
    result = as_call(name, reduce_with, (ufunc, x, axis, None, None, keepdims))
    if isinstance(result, DistArray):
        detached.pass_order_on(result._local, (x,))
    return result


@cached(maxsize=256)
def _plan_along(
    layout: Layout, axis: int, keepdims: bool, rank: int
) -> tuple[Layout, Shape, ReductionGroup, int, object] | None:
    """None unless every rank has elements, and an axis is left."""
    ndim = len(layout._shape)
    if not (layout._is_plain and -ndim <= axis < ndim and (keepdims or ndim > 1) and is_held_by_all(layout)):
        return None
    axis %= ndim
    return *plan_reduction(layout, (axis,), keepdims, rank), axis, ((axis,), layout)  # type: ignore[return-value]


@implements(np.sum)
def sum_(a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    return reduce_with(np.add, a, axis, *args, **options) if args or options else reduce_plainly("sum", np.add, a, axis)


@implements(np.prod)
def prod(a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    return reduce_with(np.multiply, a, axis, *args, **options)


def _extreme(ufunc: np.ufunc, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    return (
        reduce_with(ufunc, a, axis, None, *args, **options)
        if args or options
        else reduce_plainly(ufunc.__name__[:3], ufunc, a, axis)
    )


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


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> bool:
    return bool(np.all(np.isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    a1, a2 = stacked(a1), stacked(a2)
    if np.shape(a1) != np.shape(a2):  # first, as one may be None
        return False
    first, second = as_distarrays(a1, a2)
    same = first == second
    return bool(np.all(same | ((first != first) & (second != second)) if equal_nan else same))


@implements(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> bool:
    first, second = as_distarrays(a1, a2)
    pairs = zip(first.shape[::-1], second.shape[::-1], strict=False)
    return all(1 in pair or pair[0] == pair[1] for pair in pairs) and bool(np.all(first == second))
