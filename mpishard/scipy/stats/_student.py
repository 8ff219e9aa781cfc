"""Student's and Welch's t-tests."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.special
import scipy.stats

from mpishard._array.methods import Axes, Operand
from mpishard._array.registry import NoDistributedForm
from mpishard._primitives.arguments import untyped_np
from mpishard._primitives.declining import as_operands
from mpishard.scipy._standing_in import stands_for
from mpishard.scipy.stats._samples import Sample, as_floats

_MODEL = scipy.stats.ttest_1samp([0, 1], 0)
_SIDES = {"less": -1, "two-sided": 0, "greater": 1}


def p_value(t: Any, freedom: Any, alternative: str) -> Any:
    if alternative not in _SIDES:
        raise ValueError(f"alternative must be 'less', 'greater' or 'two-sided', not {alternative!r}")
    side = _SIDES[alternative]
    tail = scipy.special.stdtr(freedom, -side * t if side else -abs(t))
    return (tail if side else 2 * tail).astype(t.dtype)


def _result(sample: Sample, estimate: Any, null: Any, error: Any, freedom: Any, side: str, keepdims: bool) -> Any:
    t = (estimate - null) / error
    p = p_value(t, freedom, side)
    if (is_lost := np.isnan(estimate)).any():
        freedom = untyped_np.where(is_lost, np.nan, freedom).astype(t.dtype)
    t, p, freedom, error, estimate = (sample.finished(value, keepdims) for value in (t, p, freedom, error, estimate))
    return type(_MODEL)(t, p, df=freedom, alternative=_SIDES[side], standard_error=error, estimate=estimate)


@np.errstate(divide="ignore", invalid="ignore")
def _against(sample: Sample, null: Any, alternative: str, keepdims: bool) -> Any:
    sample.warn_if_nearly_constant()
    error = np.sqrt(sample.variance(1) / sample.count)
    freedom = sample.count - 1 if sample.omits else np.asarray(_MODEL.df).dtype.type(sample.length - 1)
    return _result(sample, sample.mean, null, error, freedom, alternative, keepdims)


@stands_for(scipy.stats.ttest_1samp)
def ttest_1samp(
    a: Operand,
    popmean: Operand,
    axis: Axes = 0,
    nan_policy: str = "propagate",
    alternative: str = "two-sided",
    *,
    keepdims: bool = False,
) -> Any:
    if np.ndim(popmean):
        raise NoDistributedForm("with an array as popmean (subtract it, and pass 0)")
    return _against(Sample(as_operands(a, popmean)[0], axis, nan_policy), popmean, alternative, keepdims)


@stands_for(scipy.stats.ttest_rel)
def ttest_rel(
    a: Operand,
    b: Operand,
    axis: Axes = 0,
    nan_policy: str = "propagate",
    alternative: str = "two-sided",
    *,
    keepdims: bool = False,
) -> Any:
    first, second = as_floats(*as_operands(a, b))
    if first.shape != second.shape:
        raise NoDistributedForm("for samples of different shapes")
    if nan_policy != "propagate":  # the NaN between two infinities is no missing value
        second = untyped_np.where(np.isinf(second) & (first == second), 0, second)
    return _against(Sample(first - second, axis, nan_policy), 0, alternative, keepdims)


@stands_for(scipy.stats.ttest_ind)
@np.errstate(divide="ignore", invalid="ignore")
def ttest_ind(
    a: Operand,
    b: Operand,
    *,
    axis: Axes = 0,
    equal_var: bool = True,
    nan_policy: str = "propagate",
    alternative: str = "two-sided",
    trim: float = 0,
    method: object = None,
    keepdims: bool = False,
) -> Any:
    if trim or method is not None:
        raise NoDistributedForm("with trim or method")
    one, two = (Sample(x, axis, nan_policy) for x in as_floats(*as_operands(a, b)))
    if one.mean.shape != two.mean.shape:
        raise NoDistributedForm("for samples whose other axes differ")
    one.warn_if_nearly_constant()
    two.warn_if_nearly_constant()
    if equal_var:
        freedom = one.count + two.count - 2
        square = (one.count * one.spread + two.count * two.spread) / freedom * (1 / one.count + 1 / two.count)
    else:
        first, second = (sample.variance(1) / sample.count for sample in (one, two))
        square = first + second
        freedom = square**2 / (first**2 / (one.count - 1) + second**2 / (two.count - 1))
        freedom = untyped_np.where(square == 0, 1, freedom)  # then t is infinite or NaN, with any number
    return _result(one, one.mean - two.mean, 0, np.sqrt(square), freedom, alternative, keepdims)
