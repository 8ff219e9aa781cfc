"""Which ranks contribute to a reduction or a scan, and in which order."""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from mpishard._layout.boxes import Shape
from mpishard._layout.caches import cached
from mpishard._layout.layout import Layout, Split, local_shape, make_layout, rank_of, with_splits


class ReductionGroup(NamedTuple):
    mesh_axes: tuple[int, ...]  # ascending
    # Among the ranks along those axes, the ones with elements, in array order. None means all, in rank order.
    members: Sequence[int] | None = None


@cached(maxsize=512)
def group_for(layout: Layout, axes: tuple[int, ...], reaches_all: bool = False) -> ReductionGroup:
    """The ranks that share these array axes; with `reaches_all`, also those that `Owned` leaves out."""
    mesh_shape = layout._mesh_shape
    splits = [layout._splits[axis] for axis in axes]
    owned = dict(layout._owned if reaches_all else ())
    mesh_axes = tuple(sorted([*owned, *(axis for split in splits for axis in split.mesh_axes)]))
    for split in splits:
        if split.mesh_axes == mesh_axes and (span := _span(split)) and all(split.length for split in splits):
            return ReductionGroup(mesh_axes, None if span == range(len(split.bounds) - 1) else span)
    choices = [
        [split.holder_of(block, mesh_shape) for block in split.blocks_meeting(0, split.length)] for split in splits
    ]
    lengths = tuple(mesh_shape[axis] for axis in mesh_axes)
    members = []
    for holders in itertools.product(*choices):
        coords = owned | {axis: index for holder in holders for axis, index in holder.items()}
        members.append(rank_of([coords[axis] for axis in mesh_axes], lengths))
    everyone = rank_of([length - 1 for length in lengths], lengths) + 1
    return ReductionGroup(mesh_axes, None if members == list(range(everyone)) else tuple(members))


def _span(split: Split) -> range | None:
    """The holders of the blocks with elements, if those follow each other: on a large mesh, far the quicker way."""
    bounds = split.bounds
    first, stop = bisect_right(bounds, 0) - 1, bisect_left(bounds, split.length)
    if len(set(bounds)) != stop - first + 1:
        return None
    last = len(bounds) - 2
    return range(last - first, last - stop, -1) if split.reversed else range(first, stop)


@cached(maxsize=512)
def one_per_block(layout: Layout, axes: tuple[int, ...]) -> Layout:
    """The layout of the blocks' totals: along `axes`, one element for each block that has any."""
    splits = list(layout._splits)
    for axis in axes:
        sizes = (min(size, 1) for size in splits[axis].sizes)
        splits[axis] = Split.of_sizes(splits[axis].mesh_axes, sizes)._replace(reversed=splits[axis].reversed)
    return with_splits(layout, splits)


@cached(maxsize=512)
def reduced(layout: Layout, axes: tuple[int, ...], keepdims: bool) -> Layout:
    """The result is replicated over the mesh axes that were reduced; a 0-d one over all."""
    splits = [
        Split.whole(1) if axis in axes else split
        for axis, split in enumerate(layout._splits)
        if keepdims or axis not in axes
    ]
    return make_layout(layout._mesh_shape, splits, (), layout._owned if splits else ())


@cached(maxsize=512)
def plan_reduction(
    layout: Layout, axes: tuple[int, ...], keepdims: bool, rank: int
) -> tuple[Layout, Shape, ReductionGroup | None]:
    """The result's layout and local shape, and who contributes to it: None if these axes have no elements."""
    result = reduced(layout, axes, keepdims)
    has_elements = all(layout._shape[axis] for axis in axes)
    return result, local_shape(result, rank), group_for(layout, axes, not result._shape) if has_elements else None
