"""Work on each rank's block, and where that block lies."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from mpishard._array.distarray import DistArray, wrap
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.arrays import is_array
from mpishard._device.interface import Array
from mpishard._engine.agreement import from_each
from mpishard._engine.relayout import allocate
from mpishard._layout.boxes import box_shape
from mpishard._layout.derived import split_from_lengths, with_axis
from mpishard._layout.layout import Layout, Split, box_of, holds, local_shape, with_splits


def empty(layout: Layout, dtype: DTypeLike | None, mesh: DeviceMesh) -> DistArray:
    return wrap(allocate(mesh, layout, np.dtype(dtype)), layout, mesh)


def map_blocks(x: DistArray, func: Callable[[Array], Array], layout: Layout | None = None) -> DistArray:
    """`func` of each block, as the blocks of `layout`; by default `x`'s, with the lengths `func` gives unsplit axes.

    A rank without elements calls it on a stand-in, so that it learns the dtype and meets the same errors.
    """
    mesh, block = x._mesh, x._local
    if not block.size:
        stand_in = [
            max(1, length) if split.mesh_axes else split.length
            for split, length in zip(x._layout._splits, block.shape, strict=True)
        ]
        with np.errstate(all="ignore"):
            result = func(mesh._device.xp.ones(stand_in, block.dtype))
    else:
        result = func(block)
    if layout is None:
        splits = (
            old if old.mesh_axes else Split.whole(n) for old, n in zip(x._layout._splits, result.shape, strict=True)
        )
        layout = with_splits(x._layout, splits)
    if not block.size and result.shape != local_shape(layout, mesh._rank):
        return empty(layout, result.dtype, mesh)
    return wrap(result if is_array(result) else np.asarray(result), layout, mesh)


def origin(x: DistArray) -> tuple[int, ...]:
    """The global index of this rank's first element."""
    return tuple([start for start, _ in box_of(x._layout, x._mesh._rank)])


def positions(layout: Layout, axis: int, mesh: DeviceMesh) -> Array:
    """The global indices of this rank's block along `axis`, shaped to broadcast against the block."""
    box = box_of(layout, mesh._rank)
    shape = [length if index == axis else 1 for index, length in enumerate(box_shape(box))]
    return mesh._device.xp.arange(*box[axis]).reshape(shape)


def with_new_rows(x: DistArray, block: Array) -> DistArray:
    """The array in which each rank holds `block`, of any length along axis 0, in place of its block of `x`."""
    mesh, split = x._mesh, x._layout._splits[0]
    if split.mesh_axes or x._layout._owned:
        lengths = from_each(mesh, lambda: len(block) if holds(x._layout, mesh._rank) else None, x._layout)
        split = split_from_lengths(split, mesh._shape, lengths)
    else:
        split = Split.whole(len(block))
    return wrap(block, with_axis(x._layout, 0, split), mesh)


def counting(like: DistArray, split: Split) -> DistArray:
    """`arange(split.length)`, split that way on `like`'s mesh."""
    mesh, layout = like._mesh, with_splits(like._layout, [split])
    return wrap(mesh._device.xp.arange(*box_of(layout, mesh._rank)[0]), layout, mesh)
