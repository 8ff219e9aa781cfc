"""Observations along an axis, of which a `nan_policy` may leave some out."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Axes
from mpishard._array.registry import NoDistributedForm
from mpishard._primitives.arguments import axes_of, untyped_np
from mpishard.scipy._standing_in import warn


def omits_nan(x: DistArray, nan_policy: str) -> bool:
    """Whether there are any to leave out."""
    if nan_policy not in ("propagate", "omit", "raise"):
        raise ValueError(f"nan_policy must be one of 'propagate', 'omit' and 'raise', not {nan_policy!r}")
    if nan_policy == "propagate" or not np.isnan(x).any():
        return False
    if nan_policy == "raise":
        raise ValueError("The input contains nan values; pass nan_policy='omit' to leave them out")
    return True


def as_floats(*arrays: DistArray) -> list[DistArray]:
    """Of one dtype. SciPy has a rule of its own for each function's other inputs, so those are left to it."""
    if not all(x.size and (x.dtype.kind in "biu" or x.dtype.char in "fd") for x in arrays):
        raise NoDistributedForm("for an empty array, or one of neither integers nor single or double floats")
    dtype = np.result_type(*(x.dtype for x in arrays), 1.0)
    return [x.astype(dtype, copy=False) for x in arrays]


class Sample:
    """Its statistics keep the array's axes until they are `finished`."""

    def __init__(self, x: DistArray, axis: Axes, nan_policy: str = "propagate") -> None:
        (self.values,) = as_floats(x)
        self.axes, self.omits = axes_of(axis, x.ndim), omits_nan(self.values, nan_policy)
        self.length = math.prod(x.shape[axis] for axis in self.axes)
        self.count: Any = self.values.dtype.type(self.length)
        if self.omits:
            self._is_kept = ~untyped_np.isnan(self.values)
            self.count = self._is_kept.sum(self.axes, keepdims=True).astype(self.values.dtype)

    def mean_of(self, terms: Any) -> Any:
        """Given one term for each observation."""
        kept = untyped_np.where(self._is_kept, terms, 0) if self.omits else terms
        return kept.sum(self.axes, keepdims=True) / self.count

    @cached_property
    def mean(self) -> Any:
        return self.mean_of(self.values)

    @cached_property
    def deviations(self) -> Any:
        return self.values - self.mean

    @cached_property
    def spread(self) -> Any:
        """The second central moment."""
        return self.mean_of(self.deviations * self.deviations)

    @cached_property
    def is_constant(self) -> Any:
        return self.values.min(self.axes, keepdims=True) == self.values.max(self.axes, keepdims=True)

    def variance(self, ddof: float) -> Any:
        return self.spread * (self.count / np.maximum(self.count - ddof, 0))

    def warn_if_nearly_constant(self) -> None:
        """What is divided by the spread then shows only how the mean was rounded."""
        if self.length > 1 and (np.sqrt(self.spread) < 10 * np.finfo(self.values.dtype).eps * abs(self.mean)).any():
            message = "Precision loss occurred in moment calculation, as the data are nearly identical"
            warn(message, RuntimeWarning)

    def unless_constant(self, statistic: Any) -> Any:
        """NaN where the observations differ by no more than rounding."""
        self.warn_if_nearly_constant()
        is_flat = np.sqrt(self.spread) <= np.finfo(self.values.dtype).eps * abs(self.mean)
        return untyped_np.where(is_flat, np.nan, statistic) if is_flat.any() else statistic

    def finished(self, statistic: Any, keepdims: bool = False) -> Any:
        if not np.ndim(statistic):
            statistic = untyped_np.full_like(self.mean, statistic, statistic.dtype)
        return statistic if keepdims else untyped_np.squeeze(statistic, self.axes)[()]
