"""`x.flat[key]` and `x.flat[key] = values`, for slices and arrays."""

from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand
from mpishard._array.registry import implements
from mpishard._device.arrays import as_array
from mpishard._layout.layout import Split, splitting_axes
from mpishard._primitives.arguments import as_distarray, mesh_of, resolve_partial, stacked, untyped_np
from mpishard._primitives.blocks import counting
from mpishard._primitives.flat_order import coordinates_of, flattened, reshaped
from mpishard._primitives.writing import assign, check_writeable

_SPARSE = 16  # a slice that takes at most one element in so many goes by indices, and leaves the others alone


@implements(np.flatiter.__getitem__)
def read_flat(x: DistArray, key: Any) -> Any:
    x, key = resolve_partial(x), _slice_or_indices(x, key)
    if isinstance(key, slice):
        return flattened(x)[key].copy()
    return untyped_np.atleast_1d(x)[coordinates_of(key, x.shape or (1,))]


@implements(np.flatiter.__setitem__)
def write_flat(x: DistArray, key: Any, values: Operand) -> None:
    check_writeable(x)
    key, values = _slice_or_indices(x, key), stacked(values)
    values = values if isinstance(values, DistArray) else as_array(values, x.dtype)
    vector = flattened(as_distarray(values, mesh_of(x, values)))
    if not vector.size:
        return
    if not isinstance(key, slice):
        untyped_np.atleast_1d(x)[coordinates_of(flattened(key), x.shape or (1,))] = _repeated(vector, key.size, x)
    elif (chosen := range(x.size)[key]) == range(x.size):
        assign(x, vector if vector.size == 1 else reshaped(_repeated(vector, x.size, x), x.shape))
    else:
        _write_slice(x, key, _repeated(vector, len(chosen), x))


def _write_slice(x: DistArray, key: slice, values: DistArray) -> None:
    try:
        vector, is_view = x.reshape(-1, copy=False), True
    except ValueError:
        vector, is_view = x.flatten(), False
    assign(vector[key], values)
    if not is_view:
        assign(x, reshaped(vector, x.shape))


def _arange(like: DistArray, count: int) -> DistArray:
    return counting(like, Split.even(splitting_axes(like._layout), count, like._mesh._shape))


def _repeated(values: DistArray, count: int, like: DistArray) -> Any:
    """`count` of them, starting again as often as it takes; a single one is left to broadcasting."""
    if values.size == 1:
        return values
    return values[:count] if values.size >= count else values[_arange(like, count) % values.size]


def _slice_or_indices(x: DistArray, key: Any) -> Any:
    """A slice that takes much of `x`, or else a DistArray of flat indices, which are within bounds."""
    if isinstance(key, slice):
        chosen = range(x.size)[key]
        return key if len(chosen) * _SPARSE > x.size else _arange(x, len(chosen)) * chosen.step + chosen.start
    is_empty_list = isinstance(key, (list, range)) and not np.size(key := stacked(key))
    index = as_distarray(as_array(key, np.intp) if is_empty_list else key, mesh_of(x, key))
    if index.dtype.kind == "b":
        if index.shape != (x.size,):
            raise IndexError(f"a mask for flat must have shape {(x.size,)}, not {index.shape}; ravel it")
        return np.flatnonzero(index)
    if index.dtype.kind not in "iu":
        raise IndexError(f"an index array for flat must hold integers or booleans, not {index.dtype}")
    for extreme in (index.min(), index.max()) if index.size else ():
        if not -x.size <= int(extreme) < x.size:
            raise IndexError(f"index {extreme} is out of bounds for size {x.size}")
    return index.astype(np.intp, copy=False)
