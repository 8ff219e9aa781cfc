"""Operations that only change the geometry: they send nothing, and writes land in the base."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from mpishard._array.distarray import DistArray, read_only
from mpishard._array.methods import Axes, Operand
from mpishard._array.registry import implements
from mpishard._layout.broadcasting import narrowed, stretched
from mpishard._layout.layout import Layout, Split, local_shape, make_layout
from mpishard._layout.plans import is_local
from mpishard._primitives.alignment import aligned, with_whole_rows
from mpishard._primitives.arguments import as_distarray, as_distarrays, axes_of, mesh_of, resolve_partial
from mpishard._primitives.blocks import origin
from mpishard._primitives.views import basic_view, in_place_of_view, moveaxis, transpose, view_of


def _stays(old: Layout, new: Layout) -> bool:
    """Whether `aligned` gave a view, which a rank with an empty block cannot tell by itself."""
    return old is new or is_local(old, new)


implements(np.transpose)(transpose)
implements(np.moveaxis)(moveaxis)


@implements(np.swapaxes)
def swapaxes(a: DistArray, axis1: int, axis2: int) -> DistArray:
    return transpose(a, np.empty(range(a.ndim)).swapaxes(axis1, axis2).shape)


@implements(np.rollaxis)
def rollaxis(a: DistArray, axis: int, start: int = 0) -> DistArray:
    return transpose(a, np.rollaxis(np.empty(range(a.ndim)), axis, start).shape)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: DistArray, /) -> DistArray:
    _require_axes(x, 2)
    return swapaxes(x, -1, -2)


def _require_axes(x: DistArray, count: int) -> None:
    if x.ndim < count:
        raise ValueError(f"the array must have at least {count} axes, but has shape {x.shape}")


@implements(np.flip)
def flip(m: DistArray, axis: Axes = None) -> Any:
    axes = axes_of(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if index in axes else 1) for index in range(m.ndim))]


def _flip_axis(axis: int, m: DistArray) -> Any:
    _require_axes(m, axis + 1)
    return flip(m, axis)


implements(np.flipud)(partial(_flip_axis, 0))
implements(np.fliplr)(partial(_flip_axis, 1))


@implements(np.rot90)
def rot90(m: DistArray, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Any:
    np.rot90(np.empty([0] * m.ndim), k, axes)  # for NumPy's own checks
    for _ in range(k % 4):
        m = swapaxes(flip(m, axes[1]), *axes)
    return m[...]


@implements(np.squeeze)
def squeeze(a: DistArray, axis: Axes = None) -> DistArray:
    axes = [index for index, length in enumerate(a.shape) if length == 1] if axis is None else axes_of(axis, a.ndim)
    if any(a.shape[index] != 1 for index in axes):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    key = tuple(0 if index in axes else (0, length, 1) for index, length in enumerate(a.shape))
    return in_place_of_view(basic_view(a, key), a, "squeeze")


@implements(np.expand_dims)
def expand_dims(a: DistArray, axis: int | Sequence[int]) -> Any:
    ndim = a.ndim + np.size(axis)
    axes = normalize_axis_tuple(axis, ndim)
    return a[(*(None if index in axes else slice(None) for index in range(ndim)), ...)]


def _at_least(new_axes: Sequence[tuple[int, ...]], *arys: Operand) -> Any:
    """`new_axes` has, for each number of axes that is too few, where to add some."""
    arrays = [array if isinstance(array, DistArray) else as_distarray(array, mesh_of(*arys)) for array in arys]
    results = tuple(expand_dims(x, new_axes[x.ndim]) if x.ndim < len(new_axes) else x for x in arrays)
    return results[0] if len(results) == 1 else results


implements(np.atleast_1d)(partial(_at_least, [(0,)]))
implements(np.atleast_2d)(partial(_at_least, [(0, 1), (0,)]))
implements(np.atleast_3d)(partial(_at_least, [(0, 1, 2), (0, 2), (2,)]))


@implements(np.broadcast_to)
def broadcast_to(array: DistArray, shape: Any, subok: bool = False) -> DistArray:
    """A read-only view; but of a copy if a split axis of length 1 is stretched."""
    shape = np.broadcast_to(np.broadcast_to(False, array.shape), shape).shape
    layout, mesh = stretched(array._layout, shape), array._mesh
    needed = narrowed(layout, array.shape)
    source = array
    if needed._splits != array._layout._splits:
        source, layout = aligned(resolve_partial(array), needed), stretched(needed, shape)
    view = read_only(view_of(source, layout, lambda block: np.broadcast_to(block, local_shape(layout, mesh._rank))))
    return view if _stays(array._layout, source._layout) else in_place_of_view(view, array, "broadcast_to")


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Operand, subok: bool = False) -> tuple[DistArray, ...]:
    arrays = as_distarrays(*args)
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return tuple(array if array.shape == shape else broadcast_to(array, shape) for array in arrays)


@implements(np.diagonal)
def diagonal(a: DistArray, offset: int = 0, axis1: int = 0, axis2: int = 1) -> DistArray:
    """A read-only view; but of a copy if both axes are split."""
    if a.ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    first, second = (normalize_axis_index(axis, a.ndim) for axis in (axis1, axis2))
    if first == second:
        raise ValueError("axis1 and axis2 cannot be the same")
    offset = operator.index(offset)
    top, left = max(-offset, 0), max(offset, 0)
    length = max(0, min(a.shape[first] - top, a.shape[second] - left))
    square = moveaxis(a, (first, second), (-2, -1))[..., top : top + length, left : left + length]
    in_place = square._layout
    if all(split.mesh_axes for split in in_place._splits[-2:]):
        square = with_whole_rows(resolve_partial(square))
    *others, rows, columns = square._layout._splits
    layout = square._layout
    layout = make_layout(
        layout._mesh_shape, (*others, rows if rows.mesh_axes else columns), layout._partial, layout._owned
    )
    row, column = origin(square)[-2:]
    view = read_only(view_of(square, layout, lambda block: block.diagonal(row - column, -2, -1)))
    return view if _stays(in_place, square._layout) else in_place_of_view(view, a, "diagonal")


@implements(np.linalg.diagonal)
def last_diagonal(x: DistArray, /, *, offset: int = 0) -> DistArray:
    return diagonal(x, offset, -2, -1)


def _split(must_divide: bool, ary: DistArray, indices_or_sections: Any, axis: int = 0) -> list[DistArray]:
    length = ary.shape[axis]
    if np.ndim(indices_or_sections):
        cuts = [0, *map(operator.index, indices_or_sections), length]
    else:
        sections = int(indices_or_sections)
        if sections <= 0:
            raise ValueError("number sections must be larger than 0.")
        if must_divide and length % sections:
            raise ValueError("array split does not result in an equal division")
        cuts = list(Split.even((0,), length, (sections,)).bounds)
    before = [slice(None)] * (axis % ary.ndim)
    return [ary[(*before, slice(start, stop))] for start, stop in itertools.pairwise(cuts)]


def _split_axis(axis: int, fewest_axes: int, ary: DistArray, indices_or_sections: Operand) -> list[DistArray]:
    _require_axes(ary, fewest_axes)
    return _split(True, ary, indices_or_sections, min(axis, ary.ndim - 1))


implements(np.split)(partial(_split, True))
implements(np.array_split)(partial(_split, False))
implements(np.vsplit)(partial(_split_axis, 0, 2))
implements(np.hsplit)(partial(_split_axis, 1, 1))
implements(np.dsplit)(partial(_split_axis, 2, 3))


@implements(np.unstack)
def unstack(x: DistArray, /, *, axis: int = 0) -> tuple[Any, ...]:
    _require_axes(x, 1)
    return tuple(moveaxis(x, axis, 0))
