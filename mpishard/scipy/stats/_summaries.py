"""What describes one sample: its moments, its standard scores and its robust spreads."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.stats

from mpishard._array.methods import Axes, Operand
from mpishard._array.registry import NoDistributedForm
from mpishard._primitives.arguments import untyped_np
from mpishard._primitives.declining import as_operands
from mpishard.scipy._standing_in import stands_for
from mpishard.scipy.stats._samples import Sample

_Description = type(scipy.stats.describe([0, 1]))
_NORMAL_QUARTILE = float(scipy.stats.norm.ppf(0.75))


def _sample(a: Operand, axis: Axes, nan_policy: str) -> Sample:
    return Sample(as_operands(a)[0], axis, nan_policy)


@stands_for(scipy.stats.zscore)
@np.errstate(divide="ignore", invalid="ignore")
def zscore(a: Operand, axis: Axes = 0, ddof: int = 0, nan_policy: str = "propagate") -> Any:
    sample = _sample(a, axis, nan_policy)
    deviation = sample.unless_constant(np.sqrt(sample.variance(ddof)))
    return sample.deviations / untyped_np.where(sample.count > ddof, deviation, np.nan)


@stands_for(scipy.stats.sem)
@np.errstate(divide="ignore", invalid="ignore")
def sem(a: Operand, axis: Axes = 0, ddof: int = 1, nan_policy: str = "propagate", *, keepdims: bool = False) -> Any:
    sample = _sample(a, axis, nan_policy)
    return sample.finished(np.sqrt(sample.variance(ddof) / sample.count), keepdims)


@np.errstate(divide="ignore", invalid="ignore")
def _skewness(sample: Sample, bias: bool) -> Any:
    d, n = sample.deviations, sample.count
    skewness = sample.unless_constant(sample.mean_of(d * d * d) / sample.spread**1.5)
    return skewness if bias else untyped_np.where(n > 2, np.sqrt(n * (n - 1)) / (n - 2) * skewness, skewness)


@np.errstate(divide="ignore", invalid="ignore")
def _excess_kurtosis(sample: Sample, bias: bool) -> Any:
    d, n = sample.deviations, sample.count
    excess = sample.unless_constant(sample.mean_of(np.square(d * d)) / sample.spread**2 - 3)
    return excess if bias else untyped_np.where(n > 3, ((n + 1) * excess + 6) * ((n - 1) / (n - 2) / (n - 3)), excess)


@stands_for(scipy.stats.skew)
def skew(
    a: Operand, axis: Axes = 0, bias: bool = True, nan_policy: str = "propagate", *, keepdims: bool = False
) -> Any:
    sample = _sample(a, axis, nan_policy)
    return sample.finished(_skewness(sample, bias), keepdims)


@stands_for(scipy.stats.kurtosis)
def kurtosis(
    a: Operand,
    axis: Axes = 0,
    fisher: bool = True,
    bias: bool = True,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Any:
    sample = _sample(a, axis, nan_policy)
    return sample.finished(_excess_kurtosis(sample, bias) + (0 if fisher else 3), keepdims)


@stands_for(scipy.stats.describe)
@np.errstate(divide="ignore", invalid="ignore")
def describe(a: Operand, axis: Axes = 0, ddof: int = 1, bias: bool = True, nan_policy: str = "propagate") -> Any:
    (x,) = as_operands(a)
    sample = Sample(x, axis, nan_policy)
    if sample.omits:
        raise NoDistributedForm("with nan_policy='omit', for which SciPy gives masked arrays")
    moments = sample.mean, sample.variance(ddof), _skewness(sample, bias), _excess_kurtosis(sample, bias)
    return _Description(np.int64(sample.length), (x.min(axis), x.max(axis)), *map(sample.finished, moments))


def _divisor(scale: float | str, of_normal: float) -> Any:
    if isinstance(scale, str) and scale.lower() != "normal":
        raise ValueError(f"scale must be a number or 'normal', not {scale!r}")
    return of_normal if isinstance(scale, str) else scale


@stands_for(scipy.stats.iqr)
def iqr(
    x: Operand,
    axis: Axes = None,
    rng: tuple[float, float] = (25, 75),
    scale: float | str = 1.0,
    nan_policy: str = "propagate",
    interpolation: str = "linear",
    keepdims: bool = False,
) -> Any:
    sample = _sample(x, axis, nan_policy)
    if len(rng) != 2:
        raise TypeError(f"rng must be a pair of percentiles, not {rng!r}")
    percentile = untyped_np.nanpercentile if sample.omits else untyped_np.percentile
    low, high = percentile(sample.values, sorted(rng), sample.axes, method=interpolation, keepdims=True)
    span = (high - low) / _divisor(scale, 2 * _NORMAL_QUARTILE)
    return sample.finished(span.astype(sample.values.dtype), keepdims)


@stands_for(scipy.stats.median_abs_deviation)
def median_abs_deviation(
    x: Operand,
    axis: Axes = 0,
    center: Callable[..., Any] | None = None,
    scale: float | str = 1.0,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Any:
    if center not in (None, np.median):
        raise NoDistributedForm("with another center than the median")
    sample = _sample(x, axis, nan_policy)
    median = untyped_np.nanmedian if sample.omits else untyped_np.median
    distances = abs(sample.values - median(sample.values, sample.axes, keepdims=True))
    return sample.finished(median(distances, sample.axes, keepdims=True) / _divisor(scale, _NORMAL_QUARTILE), keepdims)
