"""The local maxima of one long vector."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.signal

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand
from mpishard._array.registry import NoDistributedForm
from mpishard._primitives.arguments import as_distarray, mesh_of, on_host, stacked, untyped_np
from mpishard._primitives.declining import as_operand
from mpishard._settings import is_too_much_to_gather
from mpishard.scipy._standing_in import stands_for


def _plateaus(x: DistArray) -> tuple[Any, Any]:
    """The first and last index of each run of equal values that lies above both of its neighbours."""
    differs = x[1:] != x[:-1]
    rises, falls = x[1:] > x[:-1], x[1:] < x[:-1]
    if not (rises[:-1] & ~differs[1:]).any():
        peaks = untyped_np.flatnonzero(rises[:-1] & falls[1:]) + 1
        return peaks, peaks
    steps = untyped_np.flatnonzero(differs)
    is_peak = rises[differs][:-1] & falls[differs][1:]
    return steps[:-1][is_peak] + 1, steps[1:][is_peak]


def _within(interval: Any, least: Any, most: Any, x: DistArray, peaks: Any) -> Any:
    """`interval` is a lower bound or a pair, each of which is None, a number, or one number for each sample."""
    is_pair = len(interval) == 2 if isinstance(interval, (tuple, list)) else np.shape(interval) == (2,)
    is_kept = untyped_np.ones_like(peaks, bool)
    low, high = interval if is_pair else (interval, None)
    for bound, holds, values in [(low, np.less_equal, least), (high, np.greater_equal, most)]:
        if bound is None:
            continue
        if np.size(bound) not in (1, x.size):
            raise ValueError(f"a bound that is an array needs one value for each of the {x.size} samples")
        is_kept &= holds(as_distarray(bound, x._mesh)[peaks] if np.size(bound) > 1 else bound, values)
    return is_kept


def _far_enough(peaks: DistArray, heights: DistArray, distance: int) -> Any:
    """The highest peak removes its neighbours, then the next that is left, and so on. That order needs them all."""
    if is_too_much_to_gather(peaks.nbytes + heights.nbytes, peaks._mesh.size):
        raise NoDistributedForm(f"with a distance among {peaks.size:,} peaks (leave fewer, by a height)")
    places = on_host(peaks)
    starts, stops = np.searchsorted(places, places - distance, "right"), np.searchsorted(places, places + distance)
    is_kept = np.ones(len(places), bool)
    for peak in np.argsort(on_host(heights))[::-1]:
        if is_kept[peak]:
            is_kept[starts[peak] : peak] = is_kept[peak + 1 : stops[peak]] = False
    return is_kept


@stands_for(scipy.signal.find_peaks)
def find_peaks(
    x: Operand,
    height: Any = None,
    threshold: Any = None,
    distance: float | None = None,
    prominence: Any = None,
    width: Any = None,
    wlen: float | None = None,
    rel_height: float = 0.5,
    plateau_size: Any = None,
) -> tuple[DistArray, dict[str, DistArray]]:
    if prominence is not None or width is not None:
        raise NoDistributedForm("with a prominence or a width")
    x = as_operand(x, mesh_of(stacked(x), height, threshold, plateau_size))
    scipy.signal.find_peaks(np.zeros((1,) * x.ndim), distance=distance)  # for SciPy's own checks
    x = x.astype(float, copy=False)
    first, last = _plateaus(x)
    found = {"peaks": (first + last) // 2}

    def keep(is_kept: Any, **properties: Any) -> None:
        found.update({name: values[is_kept] for name, values in (found | properties).items()})

    if plateau_size is not None:
        sizes = last - first + 1
        is_kept = _within(plateau_size, sizes, sizes, x, found["peaks"])
        keep(is_kept, plateau_sizes=sizes, left_edges=first, right_edges=last)
    if height is not None:
        heights = x[found["peaks"]]
        keep(_within(height, heights, heights, x, found["peaks"]), peak_heights=heights)
    if threshold is not None:
        peaks = found["peaks"]
        heights = x[peaks]
        left, right = heights - x[peaks - 1], heights - x[peaks + 1]
        is_kept = _within(threshold, np.minimum(left, right), np.maximum(left, right), x, peaks)
        keep(is_kept, left_thresholds=left, right_thresholds=right)
    if distance is not None:
        keep(_far_enough(found["peaks"], x[found["peaks"]], math.ceil(distance)))
    return found.pop("peaks"), found
