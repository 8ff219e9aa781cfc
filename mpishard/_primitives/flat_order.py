"""An array in another shape: a view where blocks stay whole, else an exchange of ranges of the flat index."""

import math

from numpy.lib.array_utils import normalize_axis_index

from mpishard._array.distarray import DistArray, wrap
from mpishard._engine.moves import move, move_reshaped
from mpishard._layout.boxes import Shape
from mpishard._layout.derived import reshaped_in_place, split_on_one_axis
from mpishard._layout.layout import Layout, local_shape, replicated, splitting_axes
from mpishard._primitives.blocks import empty
from mpishard._primitives.views import view_of


def reshaped(x: DistArray, shape: Shape) -> DistArray:
    """`x` in another shape, for reading: it may be a view on some ranks and a copy on others."""
    if shape == x.shape:
        return x
    layout = reshaped_in_place(x._layout, shape) if x.size else None
    return reshaped_copy(x, shape) if layout is None else reshaped_view(x, layout)


def flattened(x: DistArray) -> DistArray:
    """`x` as a vector, for reading."""
    return reshaped(x, (x.size,))


def with_axis_or_flat(x: DistArray, axis: int | None) -> tuple[DistArray, int]:
    """The array and the axis from 0 up, for a function that takes a 0-d array, or any with no axis, as a vector."""
    x = flattened(x) if axis is None or not x.ndim else x
    return x, normalize_axis_index(axis or 0, x.ndim)


def coordinates_of(flat: DistArray, shape: Shape) -> tuple[DistArray, ...]:
    """`np.unravel_index`, with no check, and for negative indices too."""
    lengths = [max(1, length) for length in shape]
    return tuple(flat // math.prod(lengths[axis + 1 :]) % length for axis, length in enumerate(lengths))


def reshaped_view(x: DistArray, layout: Layout) -> DistArray:
    return view_of(x, layout, lambda block: block.reshape(local_shape(layout, x._mesh._rank)))


def reshaped_copy(x: DistArray, shape: Shape) -> DistArray:
    mesh = x._mesh
    if not shape:
        return wrap(x.unshard().reshape(()), replicated((), mesh._shape), mesh)
    blocks = math.prod(mesh._shape[axis] for axis in splitting_axes(x._layout))
    result = empty(split_on_one_axis(x._layout, shape, _first_long_axis(shape, blocks)), x.dtype, mesh)
    copy_flat(x, result)
    return result


def _first_long_axis(shape: Shape, blocks: int) -> int:
    """The first axis that gives every block something, or else the longest."""
    return next((axis for axis, length in enumerate(shape) if length >= blocks), shape.index(max(shape)))


def copy_flat(x: DistArray, target: DistArray) -> None:
    """Fill the fresh `target` with `x`'s elements in C order."""
    mesh = x._mesh
    if not x.size:
        return
    flat_source, flat_target = (reshaped_in_place(array._layout, (x.size,)) for array in (x, target))
    if flat_source is not None and flat_target is not None:
        move(mesh, x._local.reshape(-1), flat_source, target._local.reshape(-1), flat_target)
    elif flat_source is not None:
        move_reshaped(mesh, x._local.reshape(-1), flat_source, target._local, target._layout)
    elif flat_target is not None:
        move_reshaped(mesh, x._local, x._layout, target._local.reshape(-1), flat_target)
    else:
        vector = empty(split_on_one_axis(x._layout, (x.size,), 0), x.dtype, mesh)
        copy_flat(x, vector)
        copy_flat(vector, target)
