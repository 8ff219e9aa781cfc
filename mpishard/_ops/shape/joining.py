"""Arrays put together from others. The result is laid out first, and each part then moves straight to its place."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand, Out
from mpishard._array.registry import implements
from mpishard._layout.derived import with_axis
from mpishard._layout.layout import Split, make_layout, splitting_axes
from mpishard._primitives.arguments import Casting, as_distarray, as_distarrays, mesh_of
from mpishard._primitives.blocks import empty
from mpishard._primitives.flat_order import flattened
from mpishard._primitives.results import to_result
from mpishard._primitives.views import along
from mpishard._primitives.writing import assign


@implements(np.concatenate)
def concatenate(
    arrays: Sequence[Operand] | DistArray,
    /,
    axis: int | None = 0,
    out: Out = None,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Any:
    arrays = list(arrays)
    mesh = mesh_of(*arrays, out)
    parts = [as_distarray(array, mesh) for array in arrays]
    if axis is None:
        parts = [flattened(part) for part in parts]
    if not all(part.ndim for part in parts):
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = normalize_axis_index(axis or 0, parts[0].ndim)
    # NumPy checks the shapes and finds the dtype, on arrays without elements.
    hollow = [np.empty([n * (index != axis) for index, n in enumerate(part.shape)], part.dtype) for part in parts]
    model = np.concatenate(hollow, axis, dtype=dtype, casting=casting)
    bounds = list(itertools.accumulate((part.shape[axis] for part in parts), initial=0))
    leader = max(parts, key=lambda part: (len(splitting_axes(part._layout)), part.size))._layout
    if any(part._layout._owned != leader._owned for part in parts):
        # Rows from different ranks, as in np.stack([x[0], x[9]]), are spread over those ranks again.
        grown = Split.even(
            tuple(sorted([*leader._splits[axis].mesh_axes, *dict(leader._owned)])), bounds[-1], leader._mesh_shape
        )
        leader = make_layout(leader._mesh_shape, leader._splits)
    else:
        grown = Split.even(leader._splits[axis].mesh_axes, bounds[-1], leader._mesh_shape)
    result = empty(with_axis(leader, axis, grown), model.dtype, parts[0]._mesh)
    for part, (start, stop) in zip(parts, itertools.pairwise(bounds), strict=True):
        assign(result[along(axis, slice(start, stop))], part)
    return to_result(result, out, casting)


@implements(np.stack)
def stack(arrays: Sequence[Operand] | DistArray, axis: int = 0, out: Out = None, **options: Any) -> Any:
    arrays = list(arrays)
    mesh = mesh_of(*arrays, out)
    parts = [as_distarray(array, mesh) for array in arrays]
    if len({part.shape for part in parts}) > 1:
        raise ValueError("all input arrays must have the same shape")
    return concatenate([np.expand_dims(part, axis) for part in parts], axis, out, **options)


def _stack_along(widen: Callable[..., Any], axis: int, tup: Sequence[Operand] | DistArray, **options: Any) -> Any:
    parts = [widen(part) for part in as_distarrays(*tup)]
    return concatenate(parts, min(axis, parts[0].ndim - 1), **options)


implements(np.hstack)(partial(_stack_along, np.atleast_1d, 1))
implements(np.vstack)(partial(_stack_along, np.atleast_2d, 0))
implements(np.dstack)(partial(_stack_along, np.atleast_3d, 2))
implements(np.column_stack)(partial(_stack_along, lambda part: part if part.ndim > 1 else np.atleast_2d(part).T, 1))


@implements(np.append)
def append(arr: Operand, values: Operand, axis: int | None = None) -> Any:
    return concatenate([arr, values], axis)
