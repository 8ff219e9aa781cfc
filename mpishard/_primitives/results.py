"""What every operation does last: delivering its result as NumPy does."""

from __future__ import annotations

from typing import Any

import numpy as np

from mpishard._array import detached
from mpishard._array.distarray import DistArray, wrap
from mpishard._array.methods import Out
from mpishard._device import bridge
from mpishard._device.arrays import is_array, packed
from mpishard._primitives.arguments import Casting
from mpishard._primitives.writing import assign


def c_ordered(x: DistArray) -> DistArray:
    """For a result that in NumPy is C-ordered, so that a later ravel is a view."""
    # Through a vector, which also gives an axis of length 1 its stride in C order.
    return wrap(packed(x._local).reshape(-1).reshape(x._local.shape), x._layout, x._mesh)


def as_ordered(x: DistArray, order: str | None) -> DistArray:
    """A new array for which `order` was asked. Shards are C-ordered anyway, so views that need "F" become copies."""
    if order in ("F", "f"):
        detached.note_reordered(x._local)
    return x


def to_result(result: DistArray, out: Out = None, casting: Casting = "unsafe") -> Any:
    """What NumPy returns for `result`: `out`, filled, if one was given, and a scalar in place of a 0-d array."""
    if out is None:
        return result if result._layout._shape else bridge.scalar_of(result._local)
    if not isinstance(out, DistArray) and not is_array(out):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    if out.shape != result.shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {result.shape}")
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(f"cannot cast the result from {result.dtype!r} to {out.dtype!r} by the rule {casting!r}")
    if isinstance(out, DistArray):
        assign(out, result)
    else:
        result.astype(out.dtype, copy=False).unshard(out=out)
    return out
