"""Pearson's and Spearman's correlations of paired samples, and the line through them."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.stats

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Axes, Operand
from mpishard._array.registry import NoDistributedForm
from mpishard._primitives.arguments import untyped_np
from mpishard._primitives.declining import as_operands
from mpishard.scipy._standing_in import stands_for, warn
from mpishard.scipy.stats._ranks import rankdata
from mpishard.scipy.stats._samples import Sample, as_floats, omits_nan
from mpishard.scipy.stats._student import p_value

_Pearson, _Spearman, _Line = (
    type(function([0, 1, 2], [0, 2, 1]))
    for function in (scipy.stats.pearsonr, scipy.stats.spearmanr, scipy.stats.linregress)
)


def _paired(x: DistArray, y: DistArray, axis: Axes) -> tuple[Sample, Sample]:
    one, two = (Sample(values, axis) for values in as_floats(x, y))
    if x.shape != y.shape:
        if x.ndim != y.ndim or any(x.shape[axis] != y.shape[axis] for axis in one.axes):
            raise NoDistributedForm("for samples of different lengths or numbers of axes")
        one, two = (Sample(values, axis) for values in untyped_np.broadcast_arrays(one.values, two.values))
    if one.count < 3:
        raise NoDistributedForm("for fewer than three pairs")
    return one, two


def _whole_pairs(x: Operand, y: Operand, nan_policy: str) -> list[DistArray]:
    """Of two vectors."""
    first, second = as_operands(x, y)
    if first.ndim != 1 or first.shape != second.shape:
        raise NoDistributedForm("except for two vectors of one length")
    if not omits_nan(first, nan_policy) | omits_nan(second, nan_policy):
        return [first, second]
    is_whole = ~(np.isnan(first) | np.isnan(second))
    return [first[is_whole], second[is_whole]]


@np.errstate(divide="ignore", invalid="ignore")
def _correlation(one: Sample, two: Sample, alternative: str) -> tuple[Any, Any]:
    """With its p-value. Both keep their axes."""
    # Scaled, so that no square overflows.
    u, v = (sample.deviations / abs(sample.deviations).max(sample.axes, keepdims=True) for sample in (one, two))
    r = np.clip(one.mean_of(u * v) / np.sqrt(one.mean_of(u * u) * one.mean_of(v * v)), -1, 1)
    r = untyped_np.where(one.is_constant | two.is_constant, np.nan, r)
    freedom = one.count - 2
    return r, p_value(r * np.sqrt(freedom / ((1 - r) * (1 + r))), freedom, alternative)


def _tested(x: DistArray, y: DistArray, axis: Axes, alternative: str) -> tuple[Any, Any]:
    one, two = _paired(x, y, axis)
    r, p = _correlation(one, two, alternative)
    if np.isnan(r).any() and (one.is_constant | two.is_constant).any():
        message = "An input array is constant; the correlation coefficient is not defined."
        warn(message, scipy.stats.ConstantInputWarning)
    return one.finished(r), one.finished(p)


@stands_for(scipy.stats.pearsonr)
def pearsonr(
    x: Operand, y: Operand, *, alternative: str = "two-sided", method: object = None, axis: int | None = 0
) -> Any:
    if method is not None:
        raise NoDistributedForm("with a method")
    first, second = as_operands(x, y)
    r, p = _tested(first, second, axis, alternative)
    count = first.size if axis is None else first.shape[axis]
    return _Pearson(statistic=r, pvalue=p, alternative=alternative, n=count, x=first, y=second, axis=axis)


@stands_for(scipy.stats.spearmanr)
def spearmanr(
    a: Operand,
    b: Operand | None = None,
    axis: int | None = 0,
    nan_policy: str = "propagate",
    alternative: str = "two-sided",
) -> Any:
    if b is None or axis not in (0, None):
        raise NoDistributedForm("except for two vectors of one length")
    first, second = map(rankdata, _whole_pairs(a, b, nan_policy))
    result = _Spearman(*_tested(first, second, 0, alternative))
    result.correlation = result.statistic
    return result


@stands_for(scipy.stats.linregress)
def linregress(
    x: Operand,
    y: Operand,
    alternative: str = "two-sided",
    *,
    axis: int | None = 0,
    nan_policy: str = "propagate",
    keepdims: bool = False,
) -> Any:
    first, second = as_operands(x, y) if nan_policy == "propagate" else _whole_pairs(x, y, nan_policy)
    one, two = _paired(first, second, axis)
    if one.is_constant.any():
        raise ValueError("Cannot calculate a linear regression if all x values are identical")
    r, p = _correlation(one, two, alternative)
    slope = one.mean_of(one.deviations * two.deviations) / one.spread
    error = np.sqrt((1 - r) * (1 + r) * two.spread / one.spread / (one.count - 2))
    fields = slope, two.mean - slope * one.mean, r, p, error, error * np.sqrt(one.spread + one.mean**2)
    *line, intercept_error = (one.finished(field, keepdims) for field in fields)
    return _Line(*line, intercept_stderr=intercept_error)
