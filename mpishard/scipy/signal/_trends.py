"""Taking a mean or a straight line out of samples."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import scipy.signal

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand
from mpishard._array.registry import NoDistributedForm
from mpishard._device.interface import Array
from mpishard._primitives.arguments import mesh_of, on_host, stacked
from mpishard._primitives.blocks import empty
from mpishard._primitives.declining import as_operand
from mpishard._primitives.views import moveaxis
from mpishard.scipy._lines import places_along
from mpishard.scipy._standing_in import stands_for


def is_linear(trend: str) -> bool:
    if trend not in ("linear", "l", "constant", "c"):
        raise ValueError(f"the trend's type must be 'linear' or 'constant', not {trend!r}")
    return trend.startswith("l")


def without_trend(lines: DistArray | Array, places: DistArray | Array | None) -> Any:
    """Less the mean along the last axis, and given `arange` of its length, less the least-squares line."""
    centred, length = lines - lines.mean(-1, keepdims=True), lines.shape[-1]
    if places is not None and length > 1:
        ramp = (places - (length - 1) / 2).astype(np.finfo(centred.dtype).dtype, copy=False)
        centred -= ramp * ((centred * ramp).sum(-1, keepdims=True) / (length * (length**2 - 1) / 12))
    return centred


@stands_for(scipy.signal.detrend)
def detrend(
    data: Operand, axis: int = -1, type: str = "linear", bp: Operand = 0, overwrite_data: bool = False
) -> DistArray:
    x = as_operand(data, mesh_of(stacked(data), bp))
    if not x.size:
        raise NoDistributedForm("for an empty array")
    lines = moveaxis(x, axis, -1)
    if not is_linear(type):
        return moveaxis(without_trend(lines, None), -1, axis)
    breaks = sorted({0, *np.ravel(on_host(bp)).tolist(), lines.shape[-1]})
    if breaks[0] < 0 or breaks[-1] > lines.shape[-1]:
        raise ValueError(f"the breakpoints must lie between 0 and the axis's length, {lines.shape[-1]}, but bp={bp!r}")
    if not np.isfinite(lines).all():
        raise ValueError("array must not contain infs or NaNs")
    lines = lines if lines.dtype.char in "fdFD" else lines.astype(float)
    if len(breaks) == 2:
        return moveaxis(without_trend(lines, places_along(lines)), -1, axis)
    result = empty(lines._layout, lines.dtype, lines._mesh)
    for start, stop in itertools.pairwise(breaks):
        piece = lines[..., start:stop]
        result[..., start:stop] = without_trend(piece, places_along(piece))
    return moveaxis(result, -1, axis)
