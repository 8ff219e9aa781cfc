"""Ranks, from the sorting order and scans over the runs of equal values."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.stats

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand
from mpishard._array.registry import NoDistributedForm
from mpishard._primitives.arguments import untyped_np
from mpishard._primitives.declining import as_operands
from mpishard._primitives.flat_order import flattened
from mpishard._primitives.views import moveaxis
from mpishard.scipy._lines import places_along
from mpishard.scipy._standing_in import stands_for
from mpishard.scipy.stats._samples import omits_nan


def _tied_ranks(ordered: DistArray, method: str) -> Any:
    """Of sorted lines along the last axis."""
    is_first = untyped_np.ones_like(ordered, bool)
    is_first[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
    if method == "dense":
        return is_first.cumsum(-1)
    places = places_along(ordered) + 1
    if is_first.all():
        return places
    lowest = np.maximum.accumulate(is_first * places, -1)
    if method == "min":
        return lowest
    ends = untyped_np.where(np.roll(is_first, -1, -1), places, ordered.shape[-1])
    highest = np.minimum.accumulate(ends[..., ::-1], -1)[..., ::-1]
    return highest if method == "max" else (lowest + highest) / 2


@stands_for(scipy.stats.rankdata)
def rankdata(a: Operand, method: str = "average", *, axis: int | None = None, nan_policy: str = "propagate") -> Any:
    (x,) = as_operands(a)
    if not x.size or x.dtype.kind not in "biuf":
        raise NoDistributedForm("for an empty array, or one that is not of real numbers")
    dtype = scipy.stats.rankdata(np.ones(1, x.dtype), method).dtype  # and SciPy's own check of the method
    omits = omits_nan(x, nan_policy)
    lines = flattened(x) if axis is None else moveaxis(x, axis, -1)
    order = untyped_np.argsort(lines, -1, kind="stable" if method == "ordinal" else None)
    ranks = untyped_np.empty_like(order, dtype)
    in_order = places_along(order) + 1 if method == "ordinal" else _tied_ranks(untyped_np.sort(lines, -1), method)
    untyped_np.put_along_axis(ranks, order, in_order, -1)
    if (is_nan := untyped_np.isnan(lines)).any():
        ranks = untyped_np.where(is_nan if omits else is_nan.any(-1, keepdims=True), np.nan, ranks)
    return ranks if axis is None else moveaxis(ranks, -1, axis)
