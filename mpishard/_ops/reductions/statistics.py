"""Means and spreads, and the reductions that pass over NaN, composed from the plain reductions."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from mpishard._array.distarray import DistArray
from mpishard._array.methods import NO_VALUE, Axes, Operand, Out
from mpishard._array.registry import implements
from mpishard._device.ufunc_loops import loops_of
from mpishard._ops.reductions.totals import COMMON_FLOATS, reduce_plainly, reduce_with
from mpishard._primitives.arguments import as_distarray, as_distarrays, axes_of, mesh_of, untyped_np
from mpishard._primitives.reducing import reduced_by
from mpishard._primitives.results import to_result
from mpishard._user_frames import stack_level_of_user


class _Sample:
    """The elements that count, which are summed along `axes`."""

    def __init__(self, x: DistArray, axis: Axes, where: Operand, skips_nan: bool) -> None:
        self.axes = axes_of(axis, x.ndim)
        self.mask = (
            None
            if where is True or where is NO_VALUE
            else untyped_np.broadcast_to(as_distarray(where, x._mesh), x.shape)
        )
        if skips_nan and x.dtype.kind in "fc":
            self.mask = as_distarray(x == x if self.mask is None else (x == x) & self.mask, x._mesh)
        self._length = math.prod(x.shape[axis] for axis in self.axes)

    def count(self, keepdims: bool) -> Any:
        return (
            np.intp(self._length) if self.mask is None else reduced_by(np.add, self.mask, self.axes, np.intp, keepdims)
        )

    def average(self, x: DistArray, dtype: DTypeLike | None, keepdims: bool, divisor: Any) -> DistArray:
        counted = x if self.mask is None else untyped_np.where(self.mask, x, np.zeros((), x.dtype)[()])
        total = reduced_by(np.add, counted, self.axes, dtype, keepdims)
        untyped_np.true_divide(total, divisor, out=total, casting="unsafe")
        return total


def _plain_mean(x: DistArray, axis: int | None, keepdims: bool) -> Any:
    """Without a mask, a sum and one local division will do."""
    total = reduce_plainly("mean", np.add, x, axis, keepdims)
    count = np.intp(x.size if axis is None else x.shape[axis])
    if not isinstance(total, DistArray):
        return type(total)(total / count)
    block = total._local
    loops_of(np.true_divide)[type(block)](block, count, out=block, casting="unsafe")
    return total


def _mean(
    skips_nan: bool,
    a: Operand,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Out = None,
    keepdims: bool = False,
    *,
    where: Operand = True,
) -> Any:
    x = as_distarray(a, mesh_of(a, out, where))
    is_plain = dtype is out is None and where is True and type(keepdims) is bool and not skips_nan
    if is_plain and (axis is None or type(axis) is int) and x.dtype in COMMON_FLOATS and x.ndim and x.size:
        return _plain_mean(x, axis, keepdims)
    sample = _Sample(x, axis, where, skips_nan)
    is_half = dtype is None and x.dtype == np.float16
    if dtype is None:
        dtype = np.float64 if x.dtype.kind in "biu" else np.float32 if is_half else None
    if not x.size:
        warnings.warn("Mean of empty slice", RuntimeWarning, stacklevel=stack_level_of_user())
    with np.errstate(invalid="ignore"):
        result = sample.average(x, dtype, keepdims, sample.count(keepdims))
    return to_result(result.astype(np.float16) if is_half else result, out)


def _spread(
    skips_nan: bool,
    is_root: bool,
    a: Operand,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Out = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Operand = True,
    mean: Operand = NO_VALUE,
    correction: float = NO_VALUE,
) -> Any:
    """Two passes, as in NumPy: the deviations from the global mean stay exact when the mean is large."""
    if correction is not NO_VALUE:
        if ddof != 0:
            raise ValueError("ddof and correction can't be provided simultaneously.")
        ddof = correction
    x = as_distarray(a, mesh_of(a, out, where, mean))
    sample = _Sample(x, axis, where, skips_nan)
    if dtype is None and x.dtype.kind in "biu":
        dtype = np.float64
    freedom = np.maximum(sample.count(keepdims) - ddof, 0)
    if sample.mask is None and not freedom:
        warnings.warn("Degrees of freedom <= 0 for slice", RuntimeWarning, stacklevel=stack_level_of_user())
    if skips_nan and sample.mask is not None:
        freedom = np.where(freedom > 0, freedom, np.nan)
    with np.errstate(invalid="ignore", divide="ignore"):
        if mean is NO_VALUE or mean is None:
            mean = sample.average(x, dtype, True, sample.count(True))
        deviations = as_distarray(x - mean, x._mesh)
        if deviations.dtype.kind == "c":
            deviations = as_distarray(deviations.real**2 + deviations.imag**2, x._mesh)
        else:
            deviations *= deviations
        result = sample.average(deviations, dtype, keepdims, freedom)
    if is_root:
        untyped_np.sqrt(result, out=result, casting="unsafe")
    return to_result(result, out)


for _skips_nan, _functions in ((False, (np.mean, np.var, np.std)), (True, (np.nanmean, np.nanvar, np.nanstd))):
    implements(_functions[0])(partial(_mean, _skips_nan))
    implements(_functions[1])(partial(_spread, _skips_nan, False))
    implements(_functions[2])(partial(_spread, _skips_nan, True))


@implements(np.average)
def average(
    a: Operand, axis: Axes = None, weights: Operand | None = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    x, weights = (as_distarray(a, mesh_of(a)), None) if weights is None else as_distarrays(a, weights)
    axes = axes_of(axis, x.ndim)
    if weights is None:
        result = np.mean(x, axis, keepdims=keepdims)
        scale = result.dtype.type(math.prod(x.shape[axis] for axis in axes))
    else:
        if weights.shape != x.shape:
            if axis is None:
                raise TypeError("Axis must be specified when shapes of a and weights differ.")
            listed = normalize_axis_tuple(axis, x.ndim)
            if weights.shape != tuple(x.shape[axis] for axis in listed):
                raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")
            others = tuple(axis for axis in range(x.ndim) if axis not in axes)
            weights = np.expand_dims(weights.transpose(np.argsort(listed).tolist()), others)
        dtype = np.result_type(x.dtype, weights.dtype, np.float64 if x.dtype.kind in "biu" else x.dtype)
        scale = np.sum(weights, axes, dtype, keepdims=keepdims)
        if np.any(scale == 0):
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        result = np.sum(np.multiply(x, weights, dtype=dtype), axes, keepdims=keepdims) / scale
    if not returned:
        return result
    return result, np.full_like(result, scale) if isinstance(result, DistArray) else scale


def _without_nan(a: Operand, replacement: float) -> Any:
    is_inexact = isinstance(a, DistArray) and a.dtype.kind in "fc"
    return np.where(np.isnan(a), replacement, a) if is_inexact else a


def _with_nan_as(replacement: float, func: Callable[..., Any], a: Operand, *args: Any, **options: Any) -> Any:
    return func(_without_nan(a, replacement), *args, **options)


for _ours, _plain, _replacement in (
    (np.nansum, np.sum, 0),
    (np.nanprod, np.prod, 1),
    (np.nancumsum, np.cumsum, 0),
    (np.nancumprod, np.cumprod, 1),
):
    implements(_ours)(partial(_with_nan_as, _replacement, _plain))


def _nan_extreme(ufunc: np.ufunc, a: Operand, axis: Axes = None, *args: Any, **options: Any) -> Any:
    return reduce_with(ufunc, a, axis, None, *args, **options)


def _nan_position(
    func: Callable[..., Any], worst: float, a: Any, axis: int | None = None, out: Out = None, *, keepdims: bool = False
) -> Any:
    if a.dtype.kind in "fc" and a.size and np.any(np.all(np.isnan(a), axis)):
        raise ValueError("All-NaN slice encountered")
    return func(_without_nan(a, worst), axis, out, keepdims=keepdims)


implements(np.nanmax)(partial(_nan_extreme, np.fmax))
implements(np.nanmin)(partial(_nan_extreme, np.fmin))
implements(np.nanargmax)(partial(_nan_position, np.argmax, -np.inf))
implements(np.nanargmin)(partial(_nan_position, np.argmin, np.inf))
