"""From plain arrays on one rank to shards on all."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_index

from mpishard._comm.mesh import DeviceMesh
from mpishard._device.arrays import as_array, device_of
from mpishard._device.host import HOST
from mpishard._device.interface import Array, DType
from mpishard._engine.agreement import check_same_everywhere
from mpishard._engine.relayout import allocate, relayout
from mpishard._layout.boxes import Shape
from mpishard._layout.layout import Layout, Split, on_one_rank, replicated, with_splits
from mpishard._layout.placements import Replicate, Shard, as_integer
from mpishard._layout.requests import Placements, Sizes, layout_for


class _Description(NamedTuple):
    """What the other ranks must know of root's arrays."""

    shape: Shape
    dtype: DType
    strided: tuple[bool, ...]  # for each array


def scatter(
    mesh: DeviceMesh, array: Any, placements: Placements, sizes: Sizes, root: int | None
) -> tuple[Array, Layout]:
    """This rank's part of root's array, or of the array that every rank has if `root` is None."""
    if root is None:
        whole = _plain(array, "distribute with root=None needs the array on every rank")
        layout = layout_for(whole.shape, mesh._shape, placements, sizes)
        local = allocate(mesh, layout, whole.dtype)
        check_same_everywhere(mesh, whole)
        relayout(mesh, whole, replicated(whole.shape, mesh._shape), local, layout)
        return local, layout
    root = mesh._checked_root(root)
    inputs, described = _read_on_root(mesh, [array], root)
    layout = layout_for(described.shape, mesh._shape, placements, sizes)
    local = allocate(mesh, layout, described.dtype)
    _send_out(mesh, inputs, described, root, [local], layout)
    return local, layout


def scatter_and_stack(
    mesh: DeviceMesh, arrays: Any, axis: int, root: int, mesh_axes: Iterable[int], uneven: bool
) -> tuple[Array, Layout]:
    """This rank's part of root's arrays, stacked. Each is scattered straight into its place in the stack."""
    root, axis = mesh._checked_root(root), as_integer(axis, "axis")
    inputs, described = _read_on_root(mesh, arrays, root)
    axis = normalize_axis_index(axis, len(described.shape), f"the inputs have shape {described.shape}")
    placements = [Shard(axis) if index in mesh_axes else Replicate() for index in range(len(mesh._shape))]
    each = layout_for(described.shape, mesh._shape, placements)
    sizes = each._splits[axis].sizes
    if not uneven and sizes[0] != sizes[-1]:
        raise ValueError(
            f"cannot split axis {axis} of length {described.shape[axis]} evenly over {len(sizes)} ranks; "
            f"pass uneven=True for sizes {sizes if len(sizes) <= 16 else f'of {sizes[0]} and {sizes[-1]}'}"
        )
    count = len(described.strided)
    layout = with_splits(each, (Split.whole(count), *each._splits))
    local = allocate(mesh, layout, described.dtype)
    _send_out(mesh, inputs, described, root, [local[index] for index in range(count)], each)
    return local, layout


def _plain(value: Any, need: str) -> Array:
    if value is None:
        raise ValueError(f"{need}, but got None")
    if hasattr(value, "redistribute"):
        raise TypeError("this array is already distributed; use its redistribute method")
    return as_array(value)


def _read_on_root(mesh: DeviceMesh, arrays: Any, root: int) -> tuple[list[Array], _Description]:
    inputs: list[Array] = []

    def read() -> _Description:
        if isinstance(arrays, (Mapping, str)):
            raise ValueError(f"pass a sequence of arrays, not a {type(arrays).__name__}; for a dict, pass its values()")
        if isinstance(arrays, Iterable):
            inputs.extend(_plain(array, f"rank {root} is root and must pass the data") for array in arrays)
        if not inputs:
            raise ValueError(f"rank {root} is root and must pass a sequence of one or more arrays, not {arrays!r}")
        for what, values in (
            ("shape", [array.shape for array in inputs]),
            ("dtype", [array.dtype for array in inputs]),
            ("device", [device_of(array).name for array in inputs]),
        ):
            if odd := next((index for index, value in enumerate(values) if value != values[0]), None):
                raise ValueError(
                    f"arrays to stack must have one {what}, but array 0 has {values[0]} and array {odd} has "
                    f"{values[odd]}; convert them, or stack each kind in a call of its own"
                )
        return _Description(inputs[0].shape, inputs[0].dtype, tuple(not a.flags.c_contiguous for a in inputs))

    return inputs, mesh._comms.from_root(read, root)


def _send_out(
    mesh: DeviceMesh, inputs: list[Array], described: _Description, root: int, targets: list[Array], layout: Layout
) -> None:
    source_layout = on_one_rank(described.shape, mesh._shape, root)
    for index, (target, strided) in enumerate(zip(targets, described.strided, strict=True)):
        source = inputs[index] if inputs else HOST.empty((0,), described.dtype)
        # MPI reads root's memory where it is, if that is the host or the mesh's own GPU.
        if device_of(source) is not HOST:
            source = mesh._device.adopt(source)
        relayout(mesh, source, source_layout, target, layout, strided)
