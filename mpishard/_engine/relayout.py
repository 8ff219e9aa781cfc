"""From any layout to any other, pending sums included."""

import math

import numpy as np

from mpishard._comm.mesh import DeviceMesh
from mpishard._device import bridge
from mpishard._device.arrays import copy_into, device_of
from mpishard._device.interface import Array, DType
from mpishard._engine.agreement import check_same_request
from mpishard._engine.combining import all_reduce, combine_rows
from mpishard._engine.moves import move, move_between_meshes
from mpishard._layout.groups import ReductionGroup
from mpishard._layout.layout import Layout, Split, holds, local_shape, make_layout, splitting_axes


def allocate(mesh: DeviceMesh, layout: Layout, dtype: DType) -> Array:
    """This rank's uninitialised part of an array."""
    mesh._device.check_dtype(dtype)
    if layout._partial:
        check_summable(dtype)
    return mesh._device.empty(local_shape(layout, mesh._comms.rank), dtype)


def check_summable(dtype: DType) -> None:
    if dtype.kind not in "biufcm" and dtype.name != "bfloat16":
        raise TypeError(f"Partial() stands for a sum, and dtype {dtype} has none; use another placement")


def relayout(
    mesh: DeviceMesh, source: Array, source_layout: Layout, target: Array, target_layout: Layout, strided: bool = False
) -> None:
    """Fill `target` so that both layouts describe the same global array."""
    check_same_request(mesh, source.dtype, source_layout, target_layout)
    if source_layout._is_plain and target_layout._is_plain:
        move(mesh, source, source_layout, target, target_layout, strided)
        return
    summed = tuple(axis for axis in source_layout._partial if axis not in target_layout._partial)
    source, source_layout = _with_an_axis(source, source_layout)
    target, target_layout = _with_an_axis(target, target_layout)
    target_layout = zeroed_but_first(mesh, target, target_layout, source_layout._partial)
    if summed and set(summed) <= set(splitting_axes(target_layout)):
        _reduce_scatter(mesh, source, source_layout, target, target_layout, summed)
    elif summed and _without_partial(source_layout, summed) is target_layout and target.flags.c_contiguous:
        copy_into(target, source)
        all_reduce(mesh, ReductionGroup(summed), target, np.add, (source_layout, target_layout))
    else:
        source, source_layout = summed_along(mesh, source, source_layout, summed, target_layout)
        move(mesh, source, source_layout, target, target_layout, strided)


def relayout_between_meshes(
    mesh: DeviceMesh,
    source: Array,
    source_layout: Layout,
    target_mesh: DeviceMesh,
    target: Array,
    target_layout: Layout,
) -> None:
    """The same onto another mesh of the same ranks, whose axes have nothing to do with the first one's."""
    if (target_mesh._shape, target_mesh._world_ranks) == (mesh._shape, mesh._world_ranks):
        relayout(mesh, source, source_layout, target, target_layout)
        return
    source, source_layout = summed_along(mesh, source, source_layout, source_layout._partial, target_layout)
    source, source_layout = _with_an_axis(source, source_layout)
    target, target_layout = _with_an_axis(target, target_layout)
    target_layout = zeroed_but_first(target_mesh, target, target_layout)
    move_between_meshes(mesh, source, source_layout, target_mesh, target, target_layout)


def summed_along(
    mesh: DeviceMesh, local: Array, layout: Layout, mesh_axes: tuple[int, ...], *details: object
) -> tuple[Array, Layout]:
    """The array with these partial mesh axes summed; the input itself if there are none."""
    if not mesh_axes:
        return local, layout
    total = device_of(local).clone(local)
    all_reduce(mesh, ReductionGroup(mesh_axes), total, np.add, (layout, *details))
    return total, _without_partial(layout, mesh_axes)


def zeroed_but_first(mesh: DeviceMesh, target: Array, layout: Layout, already_partial: tuple[int, ...] = ()) -> Layout:
    """Along mesh axes that become partial, index 0 is to get the values. Zero the others; return who is left."""
    mesh_axes = {*layout._partial} - {*already_partial}
    if not mesh_axes:
        return layout
    owned = (*layout._owned, *((axis, 0) for axis in mesh_axes))
    receivers = make_layout(layout._mesh_shape, layout._splits, set(layout._partial) - mesh_axes, owned)
    if not holds(receivers, mesh._rank):
        # Adding -0.0 changes no float, whereas adding 0.0 would change -0.0.
        zero = np.zeros((), target.dtype)
        bridge.fill(target, zero[()] if target.dtype.kind in "bium" else -zero)
    return receivers


def _reduce_scatter(
    mesh: DeviceMesh,
    source: Array,
    source_layout: Layout,
    target: Array,
    target_layout: Layout,
    summed: tuple[int, ...],
) -> None:
    """The contributions are a split axis of a larger array: bring each target's together, and add them up."""
    count = math.prod(mesh._shape[axis] for axis in summed)
    spread = _with_leading(_without_partial(source_layout, summed), Split.even(summed, count, mesh._shape))
    together = _with_leading(target_layout, Split.whole(count))
    contributions = device_of(target).empty(local_shape(together, mesh._rank), target.dtype)
    move(mesh, source[None], spread, contributions, together)
    if contributions.size:
        copy_into(target, combine_rows(np.add, contributions))


def _with_an_axis(local: Array, layout: Layout) -> tuple[Array, Layout]:
    """Only an array with an axis can be empty on some ranks, which moving data relies on."""
    return (local, layout) if layout._shape else (local.reshape(-1), _with_leading(layout, Split.whole(1)))


def _with_leading(layout: Layout, split: Split) -> Layout:
    return make_layout(layout._mesh_shape, (split, *layout._splits), layout._partial, layout._owned)


def _without_partial(layout: Layout, mesh_axes: tuple[int, ...]) -> Layout:
    return make_layout(layout._mesh_shape, layout._splits, set(layout._partial) - set(mesh_axes), layout._owned)
