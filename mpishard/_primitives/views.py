"""Arrays that share another's memory."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from mpishard._array import detached
from mpishard._array.deferred import pending_of, reclaim, wrap_pending
from mpishard._array.distarray import DistArray, read_only
from mpishard._array.fusing import is_large
from mpishard._comm.monitor.signatures import number_of
from mpishard._device.interface import Array, DType
from mpishard._fusion.loans import LENT
from mpishard._fusion.pending import PendingView, indexing, transposing
from mpishard._fusion.trees import Arrangement
from mpishard._layout.boxes import Shape
from mpishard._layout.derived import BasicKey, indexed, permuted
from mpishard._layout.layout import Layout, Split, holds, local_shape, make_layout
from mpishard._primitives.arguments import as_replicated
from mpishard._settings import settings

_MOST_VIEWS = 8  # of views, of a pending block


def view_of(
    x: DistArray, layout: Layout, make: Callable[[Array], Array], dtype: DType | None = None, selection: int = 0
) -> DistArray:
    """The view of `x` with this layout, whose block `make` cuts from `x`'s.

    `dtype` is for one that changes it, and `selection` is a number for the key of one that leaves elements out.
    """
    if LENT and settings().fuse and is_large(x._layout, x._mesh):
        reclaim(x)  # while no view stands in the way of counting the references
    mesh, block = x._mesh, x._local  # first, as reading the block can change the array's type
    view = object.__new__(type(x))
    view._layout, view._mesh = layout, mesh
    view._origin, view._history = hash((x._origin, selection)) | 1 if selection else x._origin, x._history
    made = make(block) if not layout._owned or holds(layout, mesh._rank) else None
    if made is None or (made.base is None and not made.size):
        made = _empty_view(block, local_shape(layout, mesh._rank), dtype)
    view._local = made
    if detached.WATCHED:
        detached.note_view(view)
    return view


def _pending_view(
    x: DistArray,
    layout: Layout,
    make: Callable[[Array], Array],
    arrange: Callable[[Shape], Arrangement],
    selection: int,
) -> DistArray:
    """`view_of` a pending array, which stays pending if `arrange`, of its block's shape, says what `make` does."""
    source = pending_of(x)
    if source is None or layout._owned or not layout._shape or len(source.views) >= _MOST_VIEWS:
        return view_of(x, layout, make, None, selection)
    arrangement = arrange(source.shape)
    if 0 in arrangement.shape:
        make = partial(_empty_view, shape=arrangement.shape)
    view = wrap_pending(PendingView(source, arrangement, make), layout, x._mesh)
    view._origin, view._history = hash((x._origin, selection)) | 1 if selection else x._origin, x._history
    return view


def _empty_view(block: Array, shape: Shape, dtype: DType | None = None) -> Array:
    """Even an empty view is of the same memory, so that this rank too knows when to warn."""
    nothing = block[:0].reshape(0)
    return (nothing if dtype is None else nothing.view(np.uint8).view(dtype)).reshape(shape)


def along(axis: int, index: object) -> tuple[Any, ...]:
    """The key that applies `index` to `axis`."""
    return (*[slice(None)] * axis, index)


def basic_view(x: DistArray, key: BasicKey) -> DistArray:
    """A key that leaves no axis gives a read-only copy on every rank, collectively, unless all hold the element."""
    layout, local_key, number = indexed(x._layout, key, x._mesh._rank)
    if layout._owned and not layout._shape:
        return read_only(as_replicated(basic_view(x, (*key, None)).unshard().reshape(()), x._mesh))
    if x._is_pending:
        return _pending_view(x, layout, operator.itemgetter(local_key), partial(indexing, key=local_key), number)
    return view_of(x, layout, operator.itemgetter(local_key), None, number)


def in_place_of_view(result: DistArray, x: DistArray, made_by: str) -> DistArray:
    """`result`, which is a view of `x` in NumPy, but may be of a copy here."""
    detached.mark(result, x._local, made_by)
    return result


def field_view(x: DistArray, names: str | list[str]) -> DistArray:
    """`x["name"]`, for records."""
    model = np.empty(0, x.dtype)[names]
    layout = x._layout
    layout = make_layout(layout._mesh_shape, (*layout._splits, *map(Split.whole, model.shape[1:])), (), layout._owned)
    return view_of(x, layout, operator.itemgetter(names), model.dtype, number_of(names))


def transpose(a: DistArray, axes: Sequence[int] | None = None) -> DistArray:
    if axes is not None and np.size(axes) != a.ndim:
        raise ValueError("axes don't match array")
    order = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    layout, make = permuted(a._layout, order), lambda block: block.transpose(order)
    if a._is_pending:
        return _pending_view(a, layout, make, partial(transposing, order=order), 0)
    return view_of(a, layout, make)


def moveaxis(a: DistArray, source: int | Sequence[int], destination: int | Sequence[int]) -> DistArray:
    # NumPy works out the order, on an array whose lengths are the axes' numbers.
    return transpose(a, np.moveaxis(np.empty(range(a.ndim)), source, destination).shape)
