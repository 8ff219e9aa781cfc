"""Arrays put together from others. The result is laid out first, and each part then moves straight to its place."""

import itertools
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.registry import NoDistributedForm, implements
from mpishard._device.block_functions import on_blocks
from mpishard._device.ufunc_loops import via_host
from mpishard._layout.derived import as_slice, resized, with_axis
from mpishard._layout.halo_plans import MODES, Border, runs_of
from mpishard._layout.layout import Split, make_layout, splitting_axes, with_splits
from mpishard._ops.indexing import with_new_rows
from mpishard._ops.operands import (
    aligned,
    assign,
    c_ordered,
    dnp,
    empty,
    finished,
    lift,
    lift_all,
    map_blocks,
    mesh_of,
    on_host,
    origin,
    positions,
    spread,
    summed,
    with_whole,
)
from mpishard._ops.reshaping import flattened, reshaped
from mpishard._ops.scans import along
from mpishard._ops.selection import counting


@implements(np.concatenate)
def concatenate(
    arrays: Any, /, axis: int | None = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    arrays = list(arrays)
    parts = [lift(array, mesh_of(*arrays, out)) for array in arrays]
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
    return finished(result, out, casting)


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, out: Any = None, **options: Any) -> Any:
    arrays = list(arrays)
    parts = [lift(array, mesh_of(*arrays, out)) for array in arrays]
    if len({part.shape for part in parts}) > 1:
        raise ValueError("all input arrays must have the same shape")
    return concatenate([np.expand_dims(part, axis) for part in parts], axis, out, **options)


def _stack_along(widen: Any, axis: int, tup: Any, **options: Any) -> Any:
    parts = [widen(part) for part in lift_all(*tup)]
    return concatenate(parts, min(axis, parts[0].ndim - 1), **options)


implements(np.hstack)(partial(_stack_along, np.atleast_1d, 1))
implements(np.vstack)(partial(_stack_along, np.atleast_2d, 0))
implements(np.dstack)(partial(_stack_along, np.atleast_3d, 2))
implements(np.column_stack)(partial(_stack_along, lambda part: part if part.ndim > 1 else np.atleast_2d(part).T, 1))


@implements(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return concatenate([arr, values], axis)


@implements(np.roll)
def roll(a: DistArray, shift: Any, axis: Any = None) -> DistArray:
    x = summed(a)
    if axis is None and x.ndim != 1:
        rolled = reshaped(roll(flattened(x), shift, 0), x.shape)
        return aligned(rolled, x._layout)
    shifts = dict.fromkeys(range(x.ndim), 0)
    pairs = np.broadcast(
        on_host(shift), normalize_axis_tuple(0 if axis is None else axis, x.ndim, allow_duplicate=True)
    )
    if pairs.ndim > 1:
        raise ValueError("'shift' and 'axis' should be scalars or 1D sequences")
    for amount, index in pairs:
        shifts[int(index)] += int(amount)
    moves = []
    for index, length in enumerate(x.shape):
        by = shifts[index] % (length or 1)
        moves.append([(slice(by, None), slice(-by)), (slice(by), slice(-by, None))] if by else [(slice(None),) * 2])
    result = empty(x._layout, x.dtype, x._mesh)
    for move in itertools.product(*moves):
        target, source = zip(*move, strict=True)
        assign(result[target], x[source])
    return result


def pairs_for_axes(values: Any, ndim: int) -> list[Any]:
    """A (before, after) pair for each axis, from any of the forms that `np.pad` takes."""
    array = np.asarray(on_host(values))
    return list(np.broadcast_to(array if array.ndim < 3 else array.reshape(-1, 2), (ndim, 2)))


@implements(np.pad)
def pad(array: DistArray, pad_width: Any, mode: Any = "constant", **options: Any) -> DistArray:
    x, pad_width = summed(array), on_host(pad_width)
    if isinstance(pad_width, dict):
        by_axis = {normalize_axis_index(axis, x.ndim): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(x.ndim)]
    if callable(mode) or not x.ndim:
        raise NoDistributedForm("with a function as its mode, or for a 0-d array")
    # For NumPy's own checks, on an array of at most one element.
    np.pad(np.zeros([min(n, 1) for n in x.shape], x.dtype), np.minimum(pad_width, 1), mode, **options)
    widths = [(int(before), int(after)) for before, after in pairs_for_axes(pad_width, x.ndim)]
    if (mode not in MODES and mode != "empty") or options.get("reflect_type") == "odd":
        return _pad_axis_by_axis(x, widths, mode, options)
    shape = tuple(length + sum(width) for length, width in zip(x.shape, widths, strict=True))
    result = empty(resized(x._layout, shape), x.dtype, x._mesh)
    inner = [slice(before, before + length) for (before, _), length in zip(widths, x.shape, strict=True)]
    assign(result[tuple(inner)], x)
    constants = pairs_for_axes(options.get("constant_values", 0), x.ndim)
    for axis, (before, after) in enumerate(widths if mode != "empty" else []):
        # The axes before this one are padded already, which gives the corners.
        region = result[(*[slice(None)] * (axis + 1), *inner[axis + 1 :])]
        if mode == "constant":
            assign(region[along(axis, slice(before))], constants[axis][0])
            assign(region[along(axis, slice(inner[axis].stop, None))], constants[axis][1])
        for run in runs_of(x.shape[axis], Border(before, after, mode))[1:]:
            assign(
                region[along(axis, as_slice(run.positions, -before))],
                region[along(axis, as_slice(run.indices, -before))],
            )
    return result


def _pad_axis_by_axis(x: DistArray, widths: Sequence[tuple[int, int]], mode: str, options: dict[str, Any]) -> DistArray:
    """The modes that compute their values need each line whole."""
    original = x._layout
    for axis, width in enumerate(widths):
        one = [width if index == axis else (0, 0) for index in range(x.ndim)]
        padded = partial(np.pad, pad_width=one, mode=mode, **options)
        # CuPy lacks the median.
        x = map_blocks(with_whole(x, [axis] * any(width)), partial(via_host, padded) if mode == "median" else padded)
    return aligned(x, resized(original, x.shape))


@implements(np.tile)
def tile(A: Any, reps: Any) -> DistArray:
    counts = [operator.index(count) for count in np.atleast_1d(on_host(reps))]
    x = spread(lift(A, mesh_of(A, reps)))[(*[None] * (len(counts) - np.ndim(A)), ...)]
    counts = [1] * (x.ndim - len(counts)) + counts
    if min(counts, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    local_counts = [1 if split.mesh_axes else count for split, count in zip(x._layout._splits, counts, strict=True)]
    tiled = map_blocks(x, lambda block: np.tile(block, local_counts))
    for axis, (split, count) in enumerate(zip(x._layout._splits, counts, strict=True)):
        if split.mesh_axes and count != 1:
            index = counting(x, Split.even(split.mesh_axes, split.length * count, x._mesh._shape))
            tiled = tiled[along(axis, index % max(split.length, 1))]
    return c_ordered(tiled)


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    x = lift(a, mesh_of(a, repeats))
    x = flattened(x) if axis is None or not x.ndim else x
    axis = normalize_axis_index(axis or 0, x.ndim)
    split = x._layout._splits[axis]
    if np.size(repeats) == 1:
        count = len(np.repeat(np.empty(1, []), on_host(repeats)))  # with NumPy's own checks
        layout = with_axis(x._layout, axis, split._replace(bounds=tuple(bound * count for bound in split.bounds)))
        return wrap(x._local.repeat(count, axis), layout, x._mesh)
    counts = lift(repeats, x._mesh)
    if hasattr(repeats, "dtype"):
        np.repeat(np.zeros(1), np.ones(1, counts.dtype))  # for NumPy's own checks
    if counts.shape != (x.shape[axis],):
        raise ValueError(f"operands could not be broadcast together with shape ({x.shape[axis]},) {counts.shape}")
    if counts.size and counts.min() < 0:
        raise ValueError("repeats may not contain negative values.")
    rows = dnp.moveaxis(x, axis, 0)
    mine = aligned(counts, with_splits(x._layout, [split]))._local.astype(np.intp)
    return c_ordered(dnp.moveaxis(with_new_rows(rows, rows._local.repeat(mine, 0)), 0, axis))


def _triangle(is_lower: bool, m: DistArray, k: int = 0) -> DistArray:
    x = summed(m) if m.ndim != 1 else dnp.broadcast_to(spread(summed(m))[:, None], m.shape * 2).T
    if not x.ndim:
        raise TypeError("a triangle needs an array with at least one axis")
    row, column = origin(x)[-2:]
    return wrap((np.tril if is_lower else np.triu)(x._local, operator.index(k) + row - column), x._layout, x._mesh)


implements(np.tril)(partial(_triangle, True))
implements(np.triu)(partial(_triangle, False))


@implements(np.diag)
def diag(v: DistArray, k: int = 0) -> Any:
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    k = operator.index(k)
    length, mesh = len(v) + abs(k), v._mesh
    values = dnp.pad(spread(summed(v)), (max(-k, 0), max(k, 0)))
    layout = with_splits(values._layout, (values._layout._splits[0], Split.whole(length)))
    on_diagonal = positions(layout, 0, mesh) + k == positions(layout, 1, mesh)
    block = on_blocks(np.where, on_diagonal, values._local[:, None], np.zeros((), v.dtype)[()])
    return wrap(block.astype(v.dtype, copy=False), layout, mesh)


@implements(np.diagflat)
def diagflat(v: DistArray, k: int = 0) -> Any:
    return diag(flattened(summed(v)), k)


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1, dtype, out)


@implements(np.linalg.trace)
def last_trace(x: DistArray, /, *, offset: int = 0, dtype: Any = None) -> Any:
    return trace(x, offset, -2, -1, dtype)
