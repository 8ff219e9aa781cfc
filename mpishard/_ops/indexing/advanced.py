"""Reading and writing what index arrays and masks select."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.registry import implements
from mpishard._device import bridge
from mpishard._engine.agreement import holds_everywhere
from mpishard._layout.boxes import Shape
from mpishard._layout.broadcasting import narrowed, plan_taking
from mpishard._layout.layout import Split, local_shape, make_layout, with_splits
from mpishard._primitives.alignment import aligned, block_in, evened, spread
from mpishard._primitives.arguments import as_distarray, mesh_of, resolve_partial, untyped_np
from mpishard._primitives.blocks import empty, origin, with_new_rows
from mpishard._primitives.flat_order import coordinates_of, flattened, reshaped
from mpishard._primitives.grown_results import most_copied
from mpishard._primitives.keys import Key
from mpishard._primitives.lookup import rows_at, sharing_axes, write_rows
from mpishard._primitives.mapping import update
from mpishard._primitives.views import basic_view, moveaxis
from mpishard._primitives.writing import assign, prepare_write


def read_rows(x: DistArray, index: Any) -> DistArray:
    """`read_selected` for one array of integers, which needs no parsing and no view."""
    indices = [as_distarray(index, mesh_of(x, index))]
    return _taken(resolve_partial(x), _checked(x, indices))


def read_selected(x: DistArray, key: Key, operands: list[Any]) -> DistArray:
    """`operands` are the key's arrays again, for `as_call` to see."""
    front, arrays = _to_front(resolve_partial(basic_view(x, key.basic)), key)
    selected = _masked(front, arrays[0]) if _is_one_mask(arrays) else _taken(front, _checked(front, arrays))
    count = selected.ndim - (front.ndim - len(key.axes))
    return moveaxis(selected, range(count), range(key.position, key.position + count)) if key.position else selected


def _to_front(view: DistArray, key: Key) -> tuple[DistArray, list[DistArray]]:
    mesh, leading = mesh_of(view, *key.arrays), list(range(len(key.axes)))
    front = view if key.axes == leading else moveaxis(view, key.axes, leading)
    return front, [as_distarray(array, mesh) for array in key.arrays]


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
    return coordinates_of(flatnonzero(a), a.shape)


def _checked(x: DistArray, arrays: Sequence[DistArray]) -> list[DistArray]:
    """Non-negative integer indices for `x`'s leading axes. CuPy would wrap those out of range silently."""
    indices: list[DistArray] = []
    for array in arrays:
        indices += nonzero(array) if array._local.dtype.kind == "b" else [array]
    try:
        shape = _common_shape(indices)
    except ValueError:
        shapes = " ".join(str(index.shape) for index in indices)
        raise IndexError(
            f"shape mismatch: indexing arrays could not be broadcast together with shapes {shapes}"
        ) from None
    if len(indices) > 1 and all(_outnumber(shape, index.shape) for index in indices):
        indices = list(map(evened, indices))
    return [_within(index, length, 0 not in shape) for index, length in zip(indices, x._layout._shape, strict=False)]


def _outnumber(shape: Shape, other: Shape) -> bool:
    """Whether indices of this shape are more than the other has elements, and too many for one rank."""
    return math.prod(shape) > max(math.prod(other), most_copied(np.dtype(np.intp).itemsize))


def _common_shape(indices: Sequence[DistArray]) -> Shape:
    return indices[0]._layout._shape if len(indices) == 1 else np.broadcast_shapes(*(index.shape for index in indices))


def _within(index: DistArray, length: int, is_used: bool) -> DistArray:
    block, layout, lowest, highest = index._local, index._layout, 0, -1
    if block.size and is_used:
        lowest, highest = int(bridge.reduce_all(np.minimum, block)), int(bridge.reduce_all(np.maximum, block))
    fits = -length <= lowest and highest < length
    if not (holds_everywhere(index._mesh, fits, layout, length) if layout._splitting or layout._owned else fits):
        wrong = highest if (highest := int(index.max())) >= length else int(index.min())
        raise IndexError(f"index {wrong} is out of bounds for an axis with size {length}")
    block = block.astype(np.intp, copy=False)
    return wrap(block % length if lowest < 0 else block, layout, index._mesh)


def _taken(x: DistArray, indices: Sequence[DistArray]) -> DistArray:
    mesh = x._mesh
    if x._layout._owned and _outnumber(_common_shape(indices), x.shape[: len(indices)]):
        x = spread(x)  # or its owners would hold the whole result
    layout, asking = plan_taking(x._layout, tuple([index._layout for index in indices]))
    if 0 in layout._shape:
        return empty(layout, x.dtype, mesh)
    shape, blocks = local_shape(asking, mesh._rank), []
    for index in indices:
        block = block_in(index._local, index._layout, narrowed(asking, index._layout._shape), mesh)
        blocks.append(block if block.shape == shape else np.broadcast_to(block, shape))
    return wrap(rows_at(x, blocks), layout, mesh)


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
    shape = _common_shape(indices)
    size, place = math.prod(shape), key.position
    values = [_broadcast(value, (*rest[:place], *shape, *rest[place:])) for value in values]
    if not size * math.prod(rest):
        return
    rows = [moveaxis(value, range(place, place + len(shape)), range(len(shape))) for value in values]
    indices = [untyped_np.broadcast_to(index, shape) for index in indices]
    idle = [*front._layout._copying, *dict(front._layout._owned)]
    is_split = any(index._layout._splitting for index in indices)
    if idle and is_split and _outnumber(shape, front.shape[:count]):
        # Each copy or owner would need all the indices, so it is the smaller array that moves.
        first, *others = front._layout._splits
        split = Split.even(tuple(sorted([*first.mesh_axes, *idle])), first.length, mesh._shape)
        shared = aligned(front, make_layout(mesh._shape, [split, *others])).copy()
        _write_rows(shared, indices, rows, write)
        assign(front, shared)
    else:
        _write_rows(front, indices, rows, write)


def _write_rows(
    front: DistArray, indices: Sequence[DistArray], rows: Sequence[DistArray], write: Callable[..., None]
) -> None:
    """For indices of one shape, with which the rows' shapes begin."""
    mesh, count, size = front._mesh, len(indices), indices[0].size
    # Rank order is then index order, and each copy of the array sees every write.
    split = Split.even(sharing_axes(front, count), size, mesh._shape)
    index_layout = with_splits(front._layout, [split])
    rows_layout = with_splits(front._layout, (split, *front._layout._splits[count:]))
    index = [aligned(flattened(part), index_layout)._local for part in indices]
    blocks = [aligned(reshaped(part, (size, *front.shape[count:])), rows_layout)._local for part in rows]
    prepare_write(front)
    write_rows(front, index, blocks, write)


def _broadcast(value: DistArray, shape: Shape) -> DistArray:
    given = value.shape
    while value.ndim > len(shape) and value.shape[0] == 1:
        value = value[0, ...]
    if value.ndim > len(shape) or any(n not in (1, m) for n, m in zip(value.shape[::-1], shape[::-1], strict=False)):
        raise ValueError(
            f"shape mismatch: value array of shape {given} could not be broadcast to indexing result of shape {shape}"
        )
    return np.broadcast_to(value, shape)  # type: ignore[return-value]
