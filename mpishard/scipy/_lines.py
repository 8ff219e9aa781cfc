"""What the functions that work along an axis share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpishard._array.distarray import DistArray
from mpishard._layout.derived import split_on_one_axis, with_axis, with_whole_axes
from mpishard._layout.layout import Layout, Split, largest_block
from mpishard._primitives.blocks import counting

_MOST_IMBALANCE = 1.5


def blocks_along(layout: Layout, axis: int) -> int:
    """How many blocks have a part of each line."""
    return sum(size > 0 for size in layout._splits[axis].sizes)


def places_along(lines: DistArray) -> DistArray:
    """The indices of the last axis, split as that is."""
    return counting(lines, lines._layout._splits[-1])


def with_whole_lines(layout: Layout, axis: int) -> Layout | None:
    """A layout in which the axis is not split; None if there are too few lines to share out."""
    if not layout._splits[axis].mesh_axes:
        return layout
    axis %= len(layout._shape)
    if len(layout._splits[axis].sizes) == 1:
        return with_axis(layout, axis, Split.whole(layout._shape[axis]))
    turned, even = with_whole_axes(layout, (axis,)), split_on_one_axis(layout, layout._shape, axis)
    return turned if turned is not None and largest_block(turned) <= _MOST_IMBALANCE * largest_block(even) else None


def miniatures(*arrays: DistArray) -> list[NDArray[Any]]:
    """Tiny arrays whose lengths have the same order and parity. For them SciPy gives its errors and its dtype."""
    long = sorted({length for x in arrays for length in x.shape if length > 2})
    short = {length: 4 + 2 * place - length % 2 for place, length in enumerate(long)}
    return [np.ones([short.get(length, length) for length in x.shape], x.dtype) for x in arrays]
