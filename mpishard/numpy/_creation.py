"""New arrays, of which each rank builds its own part."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import IO, Any, Literal, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from mpishard import io
from mpishard._array import detached
from mpishard._array.distarray import DistArray, wrap
from mpishard._array.methods import Operand
from mpishard._array.provenance import as_call
from mpishard._array.whole import distribute
from mpishard._comm.mesh import DeviceMesh, DeviceOnMesh, mesh_or_default
from mpishard._device.arrays import as_array, is_array
from mpishard._device.interface import Array
from mpishard._engine.agreement import holds_everywhere
from mpishard._engine.relayout import zeroed_but_first
from mpishard._layout.layout import holds
from mpishard._layout.requests import Placements, layout_for
from mpishard._primitives import blocks
from mpishard._primitives.arguments import ShapeLike, as_shape, holds_distributed, stacked, untyped_np
from mpishard._primitives.blocks import positions
from mpishard._primitives.results import as_ordered
from mpishard._primitives.writing import assign
from mpishard._settings import settings
from mpishard.io._numpy_archive import Archive

Maker = TypeVar("Maker", bound=Callable[..., Any])


def plain_on_blocks(make: Maker) -> Maker:
    """Within the `func` of `stencil` or `map_shards`, whose arrays are one rank's own, new arrays are plain too."""

    @wraps(make)
    def maker(*args: Any, **options: Any) -> Any:
        if settings().blocks_module is None or "mesh" in options or holds_distributed(args):
            return as_call(make.__name__, make, args, options)
        return getattr(settings().blocks_module, make.__name__)(*args, **options)

    return cast(Maker, maker)


def mesh_for(mesh: DeviceMesh | None, device: str | None = None) -> DeviceMesh:
    mesh = device._mesh if mesh is None and isinstance(device, DeviceOnMesh) else mesh_or_default(mesh)
    return mesh if device is None else mesh._on_device(device)


def built(
    shape: ShapeLike,
    dtype: DTypeLike | None,
    mesh: DeviceMesh,
    placements: Placements,
    fill: Callable[[DistArray], object],
) -> DistArray:
    """A new array that `fill` writes. Along a Partial axis it writes the first contribution, and the rest are zero."""
    if settings().in_stencil:
        raise RuntimeError("a stencil's func cannot make a DistArray; make it beforehand, and pass it as an argument")
    result = blocks.empty(layout_for(as_shape(shape), mesh._shape, placements), np.empty(0, dtype).dtype, mesh)
    if not result._layout._partial:
        fill(result)
        return result
    if not result.ndim:
        return built((), dtype, mesh, None, fill).redistribute(placements)
    layout = zeroed_but_first(mesh, result._local, result._layout)
    fill(wrap(result._local, layout, mesh) if holds(layout, mesh._rank) else blocks.empty(layout, result.dtype, mesh))
    return result


def from_positions(
    shape: ShapeLike, dtype: DTypeLike | None, mesh: DeviceMesh, placements: Placements, values: Callable[..., Array]
) -> DistArray:
    """A new array from a function of each axis's global indices."""

    def fill(x: DistArray) -> None:
        x._local[...] = values(*(positions(x._layout, axis, mesh) for axis in range(x.ndim)))

    return built(shape, dtype, mesh, placements, fill)


@plain_on_blocks
def empty(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: str | None = None,
    like: object = None,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
) -> DistArray:
    """As `numpy.empty`. Local, once the mesh exists."""
    return as_ordered(built(shape, dtype, mesh_for(mesh, device), placements, lambda x: None), order)


@plain_on_blocks
def full(
    shape: ShapeLike,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: str | None = None,
    like: object = None,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
) -> DistArray:
    """As `numpy.full`. Local, once the mesh exists."""
    if dtype is None:
        dtype = fill_value.dtype if isinstance(fill_value, DistArray) else as_array(fill_value).dtype
    return as_ordered(built(shape, dtype, mesh_for(mesh, device), placements, lambda x: assign(x, fill_value)), order)


@plain_on_blocks
def zeros(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: str | None = None,
    like: object = None,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
) -> DistArray:
    """As `numpy.zeros`, with `mesh=` and `placements=`. Local, once the mesh exists."""
    return full(shape, np.zeros((), dtype), order=order, device=device, like=like, mesh=mesh, placements=placements)


@plain_on_blocks
def ones(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: str | None = None,
    like: object = None,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
) -> DistArray:
    """As `numpy.ones`, with `mesh=` and `placements=`. Local, once the mesh exists."""
    return full(shape, np.ones((), dtype), order=order, device=device, like=like, mesh=mesh, placements=placements)


@plain_on_blocks
def array(
    object: Any,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: object = None,
    device: str | None = None,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
) -> DistArray:
    """As `numpy.array`. Plain data must be the same on every rank, and each copies its part. Collective."""
    if not holds_distributed(object):
        if copy is False:
            raise ValueError("plain data cannot be distributed without a copy; see mpishard.from_local")
        whole = as_array(object, dtype)
        whole = whole.astype(whole.dtype if dtype is None else dtype, copy=False)
        x = distribute(whole[(*[None] * (ndmin - whole.ndim), ...)], mesh_for(mesh, device), placements, root=None)
        if not copy and whole is object and (mesh, placements) == (None, None):
            detached.mark(x, whole, "asarray")
        return as_ordered(x, order if detached.is_in_c_order(whole) or order == "C" else "F")
    given = x = stacked(object)
    if dtype is not None and x.dtype != dtype:
        x = x.astype(dtype)
    target = mesh_for(mesh or x.mesh, device)
    if target != x.mesh or placements is not None:
        x = x.redistribute(x.layout if placements is None and mesh is None else placements, mesh=target)
    if (
        order == "C"
        and not copy
        and x is given
        and not holds_everywhere(x._mesh, x._local.flags.c_contiguous, x._layout)
    ):
        x = x.copy()
    if copy is False and x is not object:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    x = (x.copy() if order == "C" else untyped_np.copy(x, order)) if copy and x is given is object else x
    return x if x.ndim >= ndmin else x[(*[None] * (ndmin - x.ndim), ...)]  # type: ignore[no-any-return]


@plain_on_blocks
def asarray(
    a: Operand,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
    subok: bool = False,
    ndmin: int = 0,
    device: str | None = None,
    like: object = None,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
) -> DistArray:
    """As `numpy.asarray`, with `mesh=` and `placements=`. Plain data is copied. Collective."""
    return array(
        a,
        dtype,
        copy=copy,
        order=order,
        subok=subok,
        ndmin=ndmin,
        device=device,
        like=like,
        mesh=mesh,
        placements=placements,
    )


asanyarray = asarray


@plain_on_blocks
def ascontiguousarray(
    a: Any,
    dtype: DTypeLike | None = None,
    *,
    subok: bool = False,
    device: str | None = None,
    like: object = None,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
) -> DistArray:
    """A copy whose shards are C-ordered. Collective."""
    is_its_own = is_array(a) and a.flags.c_contiguous
    copy = None if is_its_own else True
    result = array(
        a, dtype, copy=copy, order="C", subok=subok, ndmin=1, device=device, like=like, mesh=mesh, placements=placements
    )
    if isinstance(a, DistArray) and result.dtype == a.dtype and device is None and mesh is None and placements is None:
        is_dense = a._local.flags.c_contiguous or detached.may_be_reordered(a._local)
        if holds_everywhere(a._mesh, is_dense, a._layout):
            detached.mark(result, a._local, "ascontiguousarray")
    return result


@plain_on_blocks
def from_dlpack(
    x: object,
    /,
    *,
    copy: bool | None = None,
    dtype: DTypeLike | None = None,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    device: str | None = None,
    like: object = None,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
) -> DistArray:
    """As `numpy.from_dlpack`, for an array that every rank has. It is copied. Collective."""
    return array(
        x,
        dtype,
        copy=copy,
        order=order,
        subok=subok,
        ndmin=ndmin,
        device=device,
        like=like,
        mesh=mesh,
        placements=placements,
    )


@plain_on_blocks
def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = float,
    order: str = "C",
    *,
    device: str | None = None,
    like: object = None,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
) -> DistArray:
    """As `numpy.eye`. Local, once the mesh exists."""
    shape, k = (N, N if M is None else M), operator.index(k)
    ones_at = from_positions(shape, dtype, mesh_for(mesh, device), placements, lambda row, column: row + k == column)
    return as_ordered(ones_at, order)


@plain_on_blocks
def identity(
    n: int,
    dtype: DTypeLike | None = None,
    *,
    M: int | None = None,
    k: int = 0,
    order: str = "C",
    device: str | None = None,
    like: object = None,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
) -> DistArray:
    """As `numpy.identity`, with `mesh=` and `placements=`. Local, once the mesh exists."""
    return eye(n, M, k, dtype, order, device=device, like=like, mesh=mesh, placements=placements)


def load(
    file: str | os.PathLike[str] | IO[bytes],
    mmap_mode: Any = None,
    allow_pickle: bool = False,
    fix_imports: bool = True,
    encoding: Literal["ASCII", "latin1", "bytes"] = "ASCII",
    *,
    max_header_size: int = 10000,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
) -> Any:
    """A `.npy` file as a DistArray, and a `.npz` file's arrays too if given `mesh=` or `placements=`. Collective.

    Each rank reads its part. Anything else is loaded as `numpy.load` does.
    """
    is_asked = mesh is not None or placements is not None
    if is_asked and isinstance(file, (str, os.PathLike)) and os.fspath(file).lower().endswith(".npz"):
        options = {"allow_pickle": allow_pickle, "pickle_kwargs": {"encoding": encoding, "fix_imports": fix_imports}}
        return Archive(Path(file), mesh_for(mesh), placements, max_header_size=max_header_size, **options)
    if isinstance(file, (str, os.PathLike)) and os.fspath(file).lower().endswith(".npy"):
        if mmap_mode and mmap_mode not in ("r", "readonly", "c", "copyonwrite"):
            raise ValueError(
                f"mmap_mode={mmap_mode!r} cannot be honoured: a DistArray is read into memory, and writes to it never "
                "reach the file; leave it out, and save the changed array with np.save"
            )
        return io.load(file, mesh=mesh, placements=placements)
    return np.load(file, mmap_mode, allow_pickle, fix_imports, encoding, max_header_size=max_header_size)
