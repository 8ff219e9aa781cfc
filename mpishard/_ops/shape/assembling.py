"""Arrays made by nesting, inserting, cycling and trimming others."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Axes, Operand
from mpishard._array.registry import implements
from mpishard._device.arrays import as_array
from mpishard._layout.derived import resized
from mpishard._layout.layout import splitting_axes
from mpishard._layout.requests import layout_for
from mpishard._primitives.arguments import ShapeLike, as_shape, mesh_of, resolve_partial, stacked, untyped_np
from mpishard._primitives.blocks import counting, empty
from mpishard._primitives.declining import as_operand
from mpishard._primitives.flat_order import flattened, reshaped
from mpishard._primitives.once import map_nested
from mpishard._primitives.results import c_ordered
from mpishard._primitives.views import along, moveaxis

_FEW_PLACES = 64  # up to which a move for each run of old elements is quicker than an index for each element


@implements(np.block)
def block(arrays: Any) -> Any:
    leaves: list[Any] = []
    map_nested(arrays, leaves.append)
    mesh = mesh_of(*leaves)
    nested = map_nested(arrays, lambda leaf: as_operand(leaf, mesh))
    # NumPy checks the nesting and finds the number of axes, on arrays without elements.
    depth, item = 0, nested
    while isinstance(item, list) and item:
        depth, item = depth + 1, item[0]
    ndim = max(depth, *map(np.ndim, leaves))
    np.block(map_nested(nested, lambda part: np.empty((0,) * ndim, part.dtype)))

    def joined(item: Any, axis: int) -> Any:
        if isinstance(item, list):
            return np.concatenate([joined(inner, axis + 1) for inner in item], axis)
        return item[(*[None] * (ndim - item.ndim), ...)]

    return joined(nested, ndim - depth) if depth else nested.copy()


@implements(np.insert)
def insert(arr: Operand, obj: Any, values: Operand, axis: int | None = None) -> DistArray:
    mesh = mesh_of(arr, stacked(obj), stacked(values))
    x, values = as_operand(arr, mesh), stacked(values)
    x = flattened(x) if axis is None else x
    axis = normalize_axis_index(axis or 0, x.ndim)
    new = as_operand(values if isinstance(values, DistArray) else as_array(values, x.dtype), mesh)
    places = _places(obj, x, axis)
    if places.size == 1:
        new = new[(*[None] * (x.ndim - new.ndim), ...)]
        new = new if places.ndim else moveaxis(new, 0, axis)
        start, count = places.item(), new.shape[axis]
        result = _grown(x, axis, count, new)
        result[along(axis, slice(start))] = x[along(axis, slice(start))]
        result[along(axis, slice(start, start + count))] = new
        result[along(axis, slice(start + count, None))] = x[along(axis, slice(start, None))]
        return result
    result = _grown(x, axis, len(places), new)
    fill = _fill_by_slices if len(places) <= _FEW_PLACES else _fill_by_mask
    result[along(axis, fill(result, x, axis, places))] = new
    return result


def _fill_by_slices(result: DistArray, x: DistArray, axis: int, places: DistArray) -> Any:
    """Copy `x` into `result`, and give the indices of the gaps. Each is pushed along by the gaps before it."""
    gaps = places.unshard(device="cpu").copy()
    for count, (start, stop) in enumerate(itertools.pairwise([0, *sorted(gaps.tolist()), x.shape[axis]])):
        result[along(axis, slice(start + count, stop + count))] = x[along(axis, slice(start, stop))]
    gaps[np.argsort(gaps, kind="stable")] += np.arange(len(gaps))
    return gaps


def _fill_by_mask(result: DistArray, x: DistArray, axis: int, places: DistArray) -> DistArray:
    """The same for any number of places, which are changed into the gaps."""
    order = untyped_np.argsort(places, kind="stable")
    places[order] += counting(order, order._layout._splits[0])
    del order
    is_old = np.ones_like(counting(result, result._layout._splits[axis]), bool)
    is_old[places] = False
    result[along(axis, is_old)] = x
    return places


def _places(obj: Any, x: DistArray, axis: int) -> DistArray:
    """Before which elements to insert, as a new array of indices that are not negative."""
    length = x.shape[axis]
    if isinstance(obj, slice):
        return counting(x, x._layout._splits[axis])[obj].copy()  # type: ignore[no-any-return]
    places = as_operand(obj, x._mesh)
    if places.ndim > 1 or (places.dtype == np.bool_ and not places.ndim):
        raise ValueError("index array argument obj to insert must be one dimensional or scalar")
    if places.dtype == np.bool_:
        places = untyped_np.flatnonzero(places)
    if places.size and places.dtype.kind not in "iu":
        raise (TypeError if places.size == 1 else IndexError)(f"insert takes integers as indices, not {places.dtype}")
    for extreme in (places.min(), places.max()) if places.size else ():
        if not -length <= int(extreme) <= length:
            raise IndexError(f"index {extreme} is out of bounds for axis {axis} with size {length}")
    places = places.astype(np.intp)
    return untyped_np.where(places < 0, places + length, places)  # type: ignore[no-any-return]


def _grown(x: DistArray, axis: int, count: int, new: DistArray) -> DistArray:
    """An empty array that is longer than `x` along `axis`, and is split if `x` or its new elements are."""
    shape = (*x.shape[:axis], x.shape[axis] + count, *x.shape[axis + 1 :])
    if splitting_axes(new._layout) and not splitting_axes(x._layout):
        return empty(layout_for(shape, x._mesh._shape, None), x.dtype, x._mesh)
    return empty(resized(x._layout, shape), x.dtype, x._mesh)


@implements(np.resize)
def resize(a: DistArray, new_shape: ShapeLike) -> Any:
    shape = as_shape(new_shape)
    size = math.prod(shape)
    if not (a.size and size):
        return np.zeros_like(a, shape=shape)
    cycled = untyped_np.tile(flattened(resolve_partial(a))[:size], -(-size // a.size))[:size]
    return c_ordered(reshaped(cycled.rebalance(), shape)).astype(np.result_type(a.dtype), copy=False)


@implements(np.trim_zeros)
def trim_zeros(filt: DistArray, trim: Any = "fb", axis: Axes = None) -> Any:
    np.trim_zeros([], trim)  # for NumPy's own checks
    axes = range(filt.ndim) if axis is None else normalize_axis_tuple(axis, filt.ndim, "axis")
    is_nonzero, key = filt.astype(bool), [slice(None)] * filt.ndim
    for each in axes:
        is_used = is_nonzero.any(tuple(other for other in range(filt.ndim) if other != each))
        if not is_used.any():
            key[each] = slice(0)
            continue
        start = is_used.argmax() if "f" in trim.lower() else 0
        key[each] = slice(start, len(is_used) - is_used[::-1].argmax() if "b" in trim.lower() else None)
    return filt[tuple(key)] if axes else filt
