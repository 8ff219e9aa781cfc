"""What every operation does first and last: taking its operands, aligning them, and delivering its result."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from mpishard._array import detached
from mpishard._array.distarray import DistArray, common_mesh, wrap
from mpishard._array.registry import NoDistributedForm
from mpishard._comm.mesh import DeviceMesh
from mpishard._device import bridge
from mpishard._device.arrays import apart_from, as_array, is_array
from mpishard._device.host import HOST
from mpishard._device.interface import Array, DType
from mpishard._engine.agreement import check_same_everywhere
from mpishard._engine.exchange import exchange
from mpishard._engine.messages import packed
from mpishard._engine.relayout import allocate, summed_along
from mpishard._layout.boxes import Shape, box_shape
from mpishard._layout.broadcasting import narrowed
from mpishard._layout.derived import spread_from_owners, with_whole_axes
from mpishard._layout.layout import Layout, Split, box_of, holds, is_replicated, local_shape, replicated, with_splits
from mpishard._layout.plans import is_local, plan_exchange
from mpishard._settings import settings

NO_VALUE: Any = np._NoValue  # NumPy's own default, which callers pass on
dnp: Any = np  # for calls that NumPy hands back to us, where its type stubs promise an ndarray
_SMALL_ARGUMENT_BYTES = 64 << 10  # gathered whatever the limit, as they are no more than options


def mesh_of(*values: Any) -> DeviceMesh:
    return common_mesh(values)


def summed(x: DistArray) -> DistArray:
    """`x` without a pending sum."""
    layout = x._layout
    return wrap(*summed_along(x._mesh, x._local, layout, layout._partial), x._mesh) if layout._partial else x


def plain(value: Any, mesh: DeviceMesh, dtype: Any = None) -> Array:
    """A plain operand as an array, wherever it lives. It must be the same on every rank."""
    array = as_array(value, dtype)
    if not array.dtype.hasobject:
        check_same_everywhere(mesh, array)
    return array


def holds_distributed(value: Any) -> bool:
    """Whether `value` is a DistArray, or nested lists with one among their items."""
    if not isinstance(value, (list, tuple)):
        return isinstance(value, DistArray)
    return not {float, int}.issuperset(map(type, value)) and any(map(holds_distributed, value))


def stacked(value: Any) -> Any:
    """Lists that hold DistArrays as one DistArray, and anything else as it is."""
    return np.stack([*map(stacked, value)]) if isinstance(value, (list, tuple)) and holds_distributed(value) else value


def lift(value: Any, mesh: DeviceMesh) -> DistArray:
    """Any operand as a DistArray without a pending sum; a plain one counts as replicated."""
    if isinstance(value, (list, tuple)):
        value = stacked(value)
        if isinstance(value, DistArray) and value._mesh != mesh:
            raise ValueError(f"cannot mix arrays on {mesh} and on {value._mesh}; move one with redistribute(mesh=)")
    return summed(value) if isinstance(value, DistArray) else everywhere(plain(value, mesh), mesh)


def lift_all(*values: Any) -> list[DistArray]:
    mesh = mesh_of(*values)
    return [lift(value, mesh) for value in values]


def everywhere(array: Array, mesh: DeviceMesh) -> DistArray:
    """An array that every rank has, as a replicated DistArray."""
    mesh._device.check_dtype(array.dtype)
    if mesh._device is not HOST and isinstance(array, np.ndarray) and not array.ndim:
        # As a kernel's argument, since an upload would wait for the GPU.
        value, array = array[()], mesh._device.empty((), array.dtype)
        bridge.fill(array, value)
    return wrap(mesh._device.adopt(array), replicated(array.shape, mesh._shape), mesh)


def on_host(value: Any) -> Any:
    """A small argument, such as a count or a list of edges, as every rank's own host value."""
    if isinstance(value, DistArray):
        if value.nbytes > max(settings.gather_limit, _SMALL_ARGUMENT_BYTES) and not is_replicated(value._layout):
            raise NotImplementedError(
                f"every rank needs the whole of the argument {value!r}, which takes {value.nbytes:,} bytes, above "
                f"gather_limit={settings.gather_limit:,.0f}. Raise the limit with ms.options(gather_limit=) or "
                "MPISHARD_GATHER_LIMIT, or pass unshard(x)"
            )
        return value.unshard(device="cpu")[()]
    return HOST.adopt(value) if is_array(value) else value


def empty(layout: Layout, dtype: Any, mesh: DeviceMesh) -> DistArray:
    return wrap(allocate(mesh, layout, np.dtype(dtype)), layout, mesh)


def c_ordered(x: DistArray) -> DistArray:
    """For a result that in NumPy is C-ordered, so that a later ravel is a view."""
    # Through a vector, which also gives an axis of length 1 its stride in C order.
    return wrap(packed(x._local).reshape(-1).reshape(x._local.shape), x._layout, x._mesh)


def as_ordered(x: DistArray, order: Any) -> DistArray:
    """A new array for which `order` was asked. Shards are C-ordered anyway, so views that need "F" become copies."""
    if order in ("F", "f"):
        detached.note_reordered(x._local)
    return x


def block_in(local: Array, source: Layout, target: Layout, mesh: DeviceMesh) -> Array:
    """This rank's block of an array in another layout, for reading: a view if it is already here."""
    if source is target:
        return local if type(local) is not np.ndarray or mesh._device is HOST else mesh._device.adopt(local)
    if is_local(source, target) and (kept := plan_exchange(source, target, mesh._rank).kept):
        return mesh._device.adopt(local[(*kept[0], ...)])
    block = allocate(mesh, target, local.dtype)
    exchange(mesh, local, source, block, target)
    return block


def aligned(x: DistArray, layout: Layout) -> DistArray:
    """`x` in `layout`, for reading."""
    return x if x._layout is layout else wrap(block_in(x._local, x._layout, layout, x._mesh), layout, x._mesh)


def spread(x: DistArray) -> DistArray:
    """`x`, for reading, split over the mesh axes along which one index owned it: for results that are far larger."""
    return aligned(x, spread_from_owners(x._layout))


def with_whole(x: DistArray, axes: Iterable[int]) -> DistArray:
    """`x`, for reading, with these axes unsplit and other axes split instead."""
    layout = with_whole_axes(x._layout, tuple(axes))
    if layout is None:
        raise NoDistributedForm("along all of its split axes")
    return aligned(x, layout)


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


def view_of(x: DistArray, layout: Layout, make: Callable[[Array], Array], dtype: DType | None = None) -> DistArray:
    """The view of `x` with this layout, whose block `make` cuts from `x`'s. `dtype` is for one that changes it."""
    mesh, block = x._mesh, x._local  # first, as reading the block can change the array's type
    view = object.__new__(type(x))
    view._layout, view._mesh = layout, mesh
    made = make(block) if not layout._owned or holds(layout, mesh._rank) else None
    if made is None or (made.base is None and not made.size):
        # Even an empty view is of the same memory, so that this rank too knows when to warn.
        nothing = block[:0].reshape(0)
        nothing = nothing if dtype is None else nothing.view(np.uint8).view(dtype)
        made = nothing.reshape(local_shape(layout, mesh._rank))
    view._local = made
    if detached.WATCHED:
        detached.note_view(view)
    return view


def origin(x: DistArray) -> tuple[int, ...]:
    """The global index of this rank's first element."""
    return tuple([start for start, _ in box_of(x._layout, x._mesh._rank)])


def positions(layout: Layout, axis: int, mesh: DeviceMesh) -> Array:
    """The global indices of this rank's block along `axis`, shaped to broadcast against the block."""
    box = box_of(layout, mesh._rank)
    shape = [length if index == axis else 1 for index, length in enumerate(box_shape(box))]
    return mesh._device.xp.arange(*box[axis]).reshape(shape)


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, ndim)))


def check_writeable(x: DistArray) -> None:
    if x._layout._partial:
        raise ValueError(
            "cannot write into a Partial array, which stands for a sum; redistribute it first, or use .local"
        )
    if not x._is_writeable:
        raise ValueError("assignment destination is read-only; write into a copy()")
    if detached.WATCHED:
        detached.warn_before_writing(x._local)


def assign(target: DistArray, value: Any) -> None:
    """`target[...] = value`. The two may overlap."""
    check_writeable(target)
    _write(target, value)
    if detached.WATCHED:
        detached.note_written(target._local)


def _write(target: DistArray, value: Any) -> None:
    mesh, layout, local = target._mesh, target._layout, target._local
    if isinstance(value, (list, tuple)):
        value = stacked(value)
    if isinstance(value, DistArray):
        common_mesh((target, value))
        value = summed(value)
        source, source_layout = value._local, value._layout
    else:
        source = plain(value, mesh, local.dtype)
        if not source.ndim and isinstance(source, np.ndarray):
            bridge.fill(local, value if isinstance(value, np.generic) else source)
            return
        source_layout = replicated(source.shape, mesh._shape)
    if source_layout._shape != layout._shape:
        source, source_layout = _fitted(source, source_layout, layout._shape, mesh)
    # Records go field by field: in a view of some fields, the bytes between them are the others.
    if source_layout._shape == layout._shape and source.dtype == local.dtype and local.dtype.names is None:
        exchange(mesh, source, source_layout, local, layout)
    else:
        local[...] = apart_from(local, block_in(source, source_layout, narrowed(layout, source_layout._shape), mesh))


def _fitted(source: Array, layout: Layout, shape: Shape, mesh: DeviceMesh) -> tuple[Array, Layout]:
    """Check that the source broadcasts to `shape`, after dropping surplus leading axes of length 1."""
    given = layout._shape
    surplus = max(0, len(given) - len(shape))
    pairs = zip(given[::-1], (*shape[::-1], *[1] * surplus), strict=False)
    if any(length not in (1, wanted) for length, wanted in pairs):
        raise ValueError(f"could not broadcast input array from shape {given} into shape {shape}")
    if not surplus:
        return source, layout
    rest = layout._splits[surplus:]
    whole = with_splits(layout, (*[Split.whole(1)] * surplus, *rest)) if rest else replicated(given, mesh._shape)
    block = block_in(source, layout, whole, mesh)
    return block.reshape(block.shape[surplus:]), with_splits(whole, rest)


def finished(result: DistArray, out: Any = None, casting: Any = "unsafe") -> Any:
    """What NumPy returns for `result`: `out`, filled, if one was given, and a scalar in place of a 0-d array."""
    if out is None:
        return result if result._layout._shape else bridge.scalar_of(result._local)
    if not isinstance(out, DistArray) and not is_array(out):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    if out.shape != result.shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {result.shape}")
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(f"cannot cast the result from {result.dtype!r} to {out.dtype!r} by the rule {casting!r}")
    if isinstance(out, DistArray):
        assign(out, result)
    else:
        result.astype(out.dtype, copy=False).unshard(out=out)
    return out
