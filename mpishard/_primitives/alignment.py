"""An array in the layout that an operation needs, for reading."""

from collections.abc import Iterable

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.registry import NoDistributedForm
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.interface import Array
from mpishard._engine.moves import move
from mpishard._engine.relayout import allocate
from mpishard._layout.derived import spread_from_owners, with_whole_axes
from mpishard._layout.layout import Layout, Split, replicated, with_splits
from mpishard._layout.plans import is_local, plan_exchange


def block_in(local: Array, source: Layout, target: Layout, mesh: DeviceMesh) -> Array:
    """This rank's block of an array in another layout, for reading: a view if it is already here."""
    if source is target:
        return mesh._device.adopt(local)
    if is_local(source, target) and (kept := plan_exchange(source, target, mesh._rank).kept):
        return mesh._device.adopt(local[(*kept[0], ...)])
    block = allocate(mesh, target, local.dtype)
    move(mesh, local, source, block, target)
    return block


def aligned(x: DistArray, layout: Layout) -> DistArray:
    """`x` in `layout`, for reading."""
    return x if x._layout is layout else wrap(block_in(x._local, x._layout, layout, x._mesh), layout, x._mesh)


def copied_to_all(x: DistArray) -> DistArray:
    """`x`, for reading, replicated."""
    return aligned(x, replicated(x.shape, x._mesh._shape))


def spread(x: DistArray) -> DistArray:
    """`x`, for reading, split over the mesh axes along which one index owned it: for results that are far larger."""
    return aligned(x, spread_from_owners(x._layout))


def evened(x: DistArray) -> DistArray:
    """`spread(x)` in even blocks: for the vectors of a grid, whose unevenness the grid would take on."""
    layout = spread_from_owners(x._layout)
    splits = (Split.even(split.mesh_axes, split.length, layout._mesh_shape) for split in layout._splits)
    return aligned(x, with_splits(layout, splits))


def with_whole(x: DistArray, axes: Iterable[int]) -> DistArray:
    """`x`, for reading, with these axes unsplit and other axes split instead."""
    layout = with_whole_axes(x._layout, tuple(axes))
    if layout is None:
        raise NoDistributedForm("along all of its split axes")
    return aligned(x, layout)


def with_whole_rows(x: DistArray) -> DistArray:
    """`with_whole` for the last axis; but a copy on every rank where no other can be split."""
    layout = with_whole_axes(x._layout, (x.ndim - 1,))
    return copied_to_all(x) if layout is None else aligned(x, layout)
