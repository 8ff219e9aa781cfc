"""Functions that are indexing by another name."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand, Out
from mpishard._array.registry import NoDistributedForm, implements
from mpishard._device import bridge
from mpishard._device.arrays import as_array
from mpishard._layout.layout import Split, splitting_axes
from mpishard._ops.indexing.advanced import write_selected
from mpishard._ops.indexing.flat_indexing import write_flat
from mpishard._primitives.arguments import as_distarray, as_distarrays, mesh_of, on_host, stacked, untyped_np
from mpishard._primitives.blocks import counting
from mpishard._primitives.flat_order import flattened, reshaped, with_axis_or_flat
from mpishard._primitives.keys import parse
from mpishard._primitives.results import as_ordered, c_ordered, to_result
from mpishard._primitives.views import along, basic_view
from mpishard._primitives.writing import check_writeable


@implements(np.ufunc.at)
def apply_at(ufunc: np.ufunc, a: Operand, indices: object, *operand: Operand) -> None:
    if not isinstance(a, DistArray):
        raise NoDistributedForm("for a plain target")
    check_writeable(a)
    key = parse(indices, a.shape)
    if not key.arrays:
        view = basic_view(a, (*key.basic, None))
        ufunc(view, *(np.expand_dims(value, -1) for value in operand), out=view, casting="unsafe")
        return
    values = as_distarrays(a, *operand)[1:]
    ufunc.at(np.zeros(0, a.dtype), [], *(np.zeros(0, value.dtype) for value in values))  # for NumPy's own checks
    write_selected(a, key, values, partial(bridge.apply_at, ufunc))


def _as_positions(indices: Operand, length: int, mode: str) -> Any:
    if not isinstance(indices, DistArray):
        indices = np.asarray(on_host(indices), None if np.size(indices) else np.intp)
    if indices.dtype.kind not in "biu":
        raise TypeError(f"Cannot cast array data from {indices.dtype!r} to dtype('int64') according to the rule 'safe'")
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    indices = indices.astype(np.intp, copy=False)
    if mode == "raise" or not length:
        return indices
    return indices % length if mode == "wrap" else np.clip(indices, 0, length - 1)


@implements(np.take)
def take(a: Operand, indices: Operand, axis: int | None = None, out: Out = None, mode: str = "raise") -> Any:
    x, axis = with_axis_or_flat(as_distarray(a, mesh_of(a, indices, out)), axis)
    taken = x[along(axis, _as_positions(indices, x.shape[axis], mode))]
    return to_result(c_ordered(as_distarray(taken if np.ndim(indices) else taken.copy(), x._mesh)), out)


def _key_along(x: DistArray, indices: DistArray, axis: int) -> tuple[Any, ...]:
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != x.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    axis = normalize_axis_index(axis, x.ndim)
    return tuple(
        indices if index == axis else counting(x, split)[(..., *[None] * (x.ndim - index - 1))]
        for index, split in enumerate(x._layout._splits)
    )


@implements(np.take_along_axis)
def take_along_axis(arr: Operand, indices: Operand, axis: int | None = -1) -> Any:
    x, indices = as_distarrays(arr, indices)
    x = flattened(x) if axis is None else x
    return x[_key_along(x, indices, axis or 0)]


@implements(np.put_along_axis)
def put_along_axis(arr: Operand, indices: Operand, values: Operand, axis: int | None) -> None:
    if not isinstance(arr, DistArray):
        raise NoDistributedForm("for a plain target")
    if axis is None:
        put(arr, indices, values)
    else:
        arr[_key_along(arr, as_distarray(indices, arr._mesh), axis)] = values


@implements(np.put)
def put(a: Operand, ind: Operand, v: Operand, mode: str = "raise") -> None:
    if not isinstance(a, DistArray) or not a.ndim:
        raise NoDistributedForm("for a plain or 0-d target")
    write_flat(a, _as_positions(ind, a.size, mode), v)


def _values_for(a: DistArray, values: Operand) -> DistArray:
    """As a vector. Python's numbers are converted straight to `a`'s dtype, which may refuse them."""
    values = stacked(values)
    lifted = as_distarray(values if isinstance(values, DistArray) else as_array(values, a.dtype), a._mesh)
    return flattened(lifted)


def _cycled(values: DistArray, places: DistArray) -> DistArray:
    """A vector repeated or cut to the length of `places`."""
    if values.size in (1, places.size):
        return values
    return values[counting(places, places._layout._splits[0]) % values.size]  # type: ignore[no-any-return]


@implements(np.putmask)
def putmask(a: Any, /, mask: Operand, values: Operand) -> None:
    if not isinstance(a, DistArray) and (np.shape(mask) != a.shape or np.shape(values) not in ((), a.shape)):
        raise NoDistributedForm("for a plain target, with a mask or values of another shape")
    values = stacked(values)
    mesh = mesh_of(a, mask, values)
    flags = as_distarray(mask, mesh).astype(bool, copy=False)
    if flags.size != a.size:
        raise ValueError(f"putmask: mask and data must be the same size, not {flags.size} and {a.size}")
    if np.ndim(values) and hasattr(values, "dtype"):
        np.putmask(np.empty(0, a.dtype), [], np.empty(0, values.dtype))  # NumPy's checks
    values = values if isinstance(values, DistArray) else as_array(values, a.dtype)
    if values.shape not in ((), a.shape):
        if not values.size or not a.size:
            return
        # By each element's place in the array, not among those that the mask picks.
        places = counting(a, Split.even(splitting_axes(a._layout), a.size, mesh._shape))
        values = flattened(as_distarray(values, mesh))
        values = values if values.size == 1 else reshaped(_cycled(values, places), a.shape)
    np.copyto(a, values, "unsafe", reshaped(flags, a.shape))


@implements(np.fill_diagonal)
def fill_diagonal(a: DistArray, val: Operand, wrap: bool = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError("array must be at least 2-d, and beyond that all dimensions must be of equal length")
    values, width = _values_for(a, val), a.shape[1]
    # With wrap, the diagonal of a tall matrix starts again after each skipped row.
    length = -(-a.size // (width + 1)) if wrap and a.ndim == 2 else min(a.shape)
    if values.size and length:
        index = counting(a, Split.even(a._layout._splits[0].mesh_axes, length, a._mesh._shape))
        a[(index + index // width, *[index % width] * (a.ndim - 1))] = _cycled(values, index)


@implements(np.argwhere)
def argwhere(a: DistArray) -> DistArray:
    found = untyped_np.stack(np.nonzero(a), axis=1) if a.ndim else untyped_np.stack(np.nonzero(a[None]), axis=1)[:, :0]
    return as_ordered(found, "F")


@implements(np.compress)
def compress(condition: Operand, a: Operand, axis: int | None = None, out: Out = None) -> Any:
    if np.ndim(condition) != 1:
        raise ValueError("condition must be a 1-d array")
    return take(as_distarray(a, mesh_of(condition, a, out)), np.flatnonzero(condition), axis, out)


@implements(np.extract)
def extract(condition: Operand, arr: Operand) -> Any:
    return compress(np.ravel(condition), arr)


@implements(np.delete)
def delete(arr: Operand, obj: Any, axis: int | None = None) -> Any:
    obj = stacked(obj)
    x = as_distarray(arr, mesh_of(arr, obj))
    x = flattened(x) if axis is None else x
    axis = normalize_axis_index(axis or 0, x.ndim)
    keep = np.ones_like(counting(x, x._layout._splits[axis]), bool)
    keep[np.atleast_1d(obj) if isinstance(obj, (bool, np.bool_)) else obj, ...] = False  # a tuple is one index here
    return as_ordered(c_ordered(x[along(axis, keep)]), "F" if axis else "C")  # NumPy's order depends on `obj`
