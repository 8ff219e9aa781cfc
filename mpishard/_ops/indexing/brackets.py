"""`x[key]` and `x[key] = value`."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.registry import implements
from mpishard._device import bridge
from mpishard._device.arrays import as_array, is_array
from mpishard._device.interface import Array
from mpishard._layout.boxes import Shape
from mpishard._layout.broadcasting import best_layout, narrowed
from mpishard._layout.derived import used_axes
from mpishard._layout.layout import Layout, Split, local_shape, with_splits
from mpishard._primitives.alignment import aligned
from mpishard._primitives.arguments import as_distarray, mesh_of, resolve_partial, stacked, untyped_np
from mpishard._primitives.blocks import empty, origin, with_new_rows
from mpishard._primitives.flat_order import flattened, reshaped
from mpishard._primitives.keys import Key, parse, simple_key
from mpishard._primitives.lookup import rows_at, sharing_axes, write_rows
from mpishard._primitives.mapping import update
from mpishard._primitives.results import to_result
from mpishard._primitives.views import basic_view, field_view, in_place_of_view, moveaxis
from mpishard._primitives.writing import assign, check_writeable


def _is_field(x: DistArray, key: Any) -> bool:
    return x._local.dtype.names is not None and all(
        isinstance(name, str) for name in (key if isinstance(key, list) and key else [key])
    )


@implements(operator.getitem)
def getitem(x: DistArray, key: Any) -> Any:
    if (basic := simple_key(key, x._layout._shape)) is not None:
        view = basic_view(x, basic)
        return view if view._layout._shape else to_result(resolve_partial(view))
    if _is_field(x, key):
        return field_view(x, key)
    parsed = parse(key, x._layout._shape)
    view = basic_view(x, parsed.basic)
    if not parsed.arrays:
        if view._layout._shape and any(
            is_array(entry) or isinstance(entry, DistArray) for entry in (key if type(key) is tuple else (key,))
        ):
            return view.copy()  # a 0-d array selects as an integer does, but gives a copy
        if view._layout._shape:
            return view
        return in_place_of_view(view, x, "indexing") if parsed.has_ellipsis else to_result(resolve_partial(view))
    front, arrays = _to_front(resolve_partial(view), parsed)
    selected = _masked(front, arrays[0]) if _is_one_mask(arrays) else _taken(front, _checked(front, arrays))
    count = selected.ndim - (front.ndim - len(parsed.axes))
    return moveaxis(selected, range(count), range(parsed.position, parsed.position + count))


@implements(operator.setitem)
def setitem(x: DistArray, key: Any, value: Any) -> None:
    check_writeable(x)
    if _is_field(x, key):
        assign(field_view(x, key), value)
        return
    if (basic := simple_key(key, x._layout._shape)) is None:
        parsed = parse(key, x._layout._shape)
        basic = parsed.basic
        if parsed.arrays:
            value = stacked(value)
            value = as_distarray(value if hasattr(value, "dtype") else as_array(value, x.dtype), mesh_of(x, value))
            write_selected(x, parsed, [value.astype(x.dtype, copy=False)], bridge.put)
            return
    # With one more axis, even a single element is a view on the rank that holds it.
    is_element = len(basic) == len(x._layout._shape) and {int}.issuperset(map(type, basic))
    assign(basic_view(x, (*basic, None) if is_element else basic), value)


def _to_front(view: DistArray, key: Key) -> tuple[DistArray, list[DistArray]]:
    mesh = mesh_of(view, *key.arrays)
    return moveaxis(view, key.axes, range(len(key.axes))), [as_distarray(array, mesh) for array in key.arrays]


def _is_one_mask(arrays: Sequence[DistArray]) -> bool:
    return len(arrays) == 1 and arrays[0].dtype == np.bool_


def _masked(x: DistArray, mask: DistArray) -> DistArray:
    """Selected rows stay where they are, so the result may be unevenly split."""
    rows, flags = reshaped(x, (mask.size, *x.shape[mask.ndim :])), flattened(mask)
    flags = aligned(flags, with_splits(rows._layout, rows._layout._splits[:1]))
    return with_new_rows(rows, rows._local[flags._local])


@implements(np.flatnonzero)
def flatnonzero(a: DistArray) -> DistArray:
    flat = flattened(resolve_partial(a))
    return with_new_rows(flat, np.flatnonzero(flat._local) + origin(flat)[0])


@implements(np.nonzero)
def nonzero(a: DistArray) -> tuple[DistArray, ...]:
    if not a.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed. Use np.atleast_1d(scalar).nonzero() instead.")
    flat = flatnonzero(a)
    return tuple(flat // max(1, math.prod(a.shape[axis + 1 :])) % max(1, n) for axis, n in enumerate(a.shape))


def _checked(x: DistArray, arrays: Sequence[DistArray]) -> list[DistArray]:
    """Non-negative integer indices for `x`'s leading axes. CuPy would wrap those out of range silently."""
    indices = [part for array in arrays for part in (nonzero(array) if array.dtype == np.bool_ else [array])]
    try:
        shape = np.broadcast_shapes(*(index.shape for index in indices))
    except ValueError:
        shapes = " ".join(str(index.shape) for index in indices)
        raise IndexError(
            f"shape mismatch: indexing arrays could not be broadcast together with shapes {shapes}"
        ) from None
    checked = []
    for index, length in zip(indices, x.shape, strict=False):
        lowest, highest = (int(index.min()), int(index.max())) if math.prod(shape) else (0, -1)
        if lowest < -length or highest >= length:
            raise IndexError(
                f"index {highest if highest >= length else lowest} is out of bounds for an axis with size {length}"
            )
        index = index.astype(np.intp, copy=False)
        checked.append(index % length if lowest < 0 else index)
    return checked


def _index_blocks(indices: Sequence[DistArray], layout: Layout) -> list[Array]:
    shape = local_shape(layout, indices[0]._mesh._rank)
    return [np.broadcast_to(aligned(index, narrowed(layout, index.shape))._local, shape) for index in indices]


def _taken(x: DistArray, indices: Sequence[DistArray]) -> DistArray:
    shape = np.broadcast_shapes(*(index.shape for index in indices))
    rest = x._layout._splits[len(indices) :]
    # The result follows the indices' layout, as far as the mesh axes are not needed for the other axes.
    busy = used_axes(rest) | dict(x._layout._owned).keys()
    suggested = best_layout(tuple(index._layout for index in indices), shape)._splits
    splits = [Split.whole(split.length) if busy.intersection(split.mesh_axes) else split for split in suggested]
    if idle := {*sharing_axes(x, len(indices))} - used_axes(splits):
        axis = shape.index(max(shape))
        splits[axis] = Split.even(tuple(sorted([*splits[axis].mesh_axes, *idle])), shape[axis], x._mesh._shape)
    layout = with_splits(x._layout, (*splits, *rest))
    if not math.prod(layout._shape):
        return empty(layout, x.dtype, x._mesh)
    return wrap(rows_at(x, _index_blocks(indices, with_splits(x._layout, splits))), layout, x._mesh)


def write_selected(x: DistArray, key: Key, values: Sequence[DistArray], write: Callable[..., None]) -> None:
    """`write(block, index, *rows)` for the elements that `key` selects, in NumPy's order."""
    front, arrays = _to_front(basic_view(x, key.basic), key)
    mesh, count = x._mesh, len(key.axes)
    rest = front.shape[count:]
    if write is bridge.put and _is_one_mask(arrays) and values[0].ndim <= len(rest) - key.position:
        # The same value for each selected row: nothing need be counted or sent.
        value = _broadcast(values[0], rest)
        update(
            front,
            lambda block, new, mask: np.copyto(block, new, where=mask),
            value,
            arrays[0][(..., *[None] * len(rest))],
        )
        return
    indices = _checked(front, arrays)
    shape = np.broadcast_shapes(*(index.shape for index in indices))
    size, place = math.prod(shape), key.position
    values = [_broadcast(value, (*rest[:place], *shape, *rest[place:])) for value in values]
    if not size * math.prod(rest):
        return
    # Rank order is then index order, and each copy of the array sees every write.
    split = Split.even(sharing_axes(front, count), size, mesh._shape)
    index_layout = with_splits(front._layout, [split])
    rows_layout = with_splits(front._layout, (split, *front._layout._splits[count:]))
    index = [aligned(reshaped(untyped_np.broadcast_to(part, shape), (size,)), index_layout)._local for part in indices]
    rows = [moveaxis(value, range(place, place + len(shape)), range(len(shape))) for value in values]
    write_rows(front, index, [aligned(reshaped(part, (size, *rest)), rows_layout)._local for part in rows], write)


def _broadcast(value: DistArray, shape: Shape) -> DistArray:
    given = value.shape
    while value.ndim > len(shape) and value.shape[0] == 1:
        value = value[0, ...]
    if value.ndim > len(shape) or any(n not in (1, m) for n, m in zip(value.shape[::-1], shape[::-1], strict=False)):
        raise ValueError(
            f"shape mismatch: value array of shape {given} could not be broadcast to indexing result of shape {shape}"
        )
    return np.broadcast_to(value, shape)  # type: ignore[return-value]
