"""Coordinate grids."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand
from mpishard._comm.mesh import DeviceMesh
from mpishard._layout.layout import Split, with_splits
from mpishard._layout.requests import Placements, layout_for
from mpishard._ops.shape.prototypes import grids_of
from mpishard._primitives.arguments import as_distarray, as_shape
from mpishard._primitives.blocks import empty
from mpishard._primitives.writing import assign
from mpishard._settings import settings
from mpishard.numpy._creation import mesh_for, plain_on_blocks
from mpishard.numpy._ranges import arange


@plain_on_blocks
def meshgrid(
    *xi: Operand,
    copy: bool = True,
    sparse: bool = False,
    indexing: str = "xy",
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
) -> tuple[DistArray, ...]:
    """As `numpy.meshgrid`; all the results share one layout. Collective."""
    mesh = mesh_for(mesh or next((x.mesh for x in xi if isinstance(x, DistArray)), None))
    vectors = [x.redistribute(mesh=mesh) if isinstance(x, DistArray) and x.mesh != mesh else x for x in xi]
    return grids_of([as_distarray(x, mesh) for x in vectors], sparse, indexing, placements, copy)


def _stacked(
    vectors: Sequence[DistArray], dtype: DTypeLike | None, mesh: DeviceMesh, placements: Placements
) -> DistArray:
    """The grids along a new first axis, which by default is not split, so that each is an aligned view."""
    shape = tuple(map(len, vectors))
    each = layout_for(shape, mesh._shape, None)
    result = empty(with_splits(each, (Split.whole(len(shape)), *each._splits)), dtype, mesh)
    for axis, vector in enumerate(vectors):
        assign(result[axis], vector[(..., *[None] * (len(shape) - axis - 1))])
    return result if placements is None else result.redistribute(placements)


@plain_on_blocks
def indices(
    dimensions: Sequence[int],
    dtype: DTypeLike | None = int,
    sparse: bool = False,
    *,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
) -> Any:
    """As `numpy.indices`. Collective."""
    mesh = mesh_for(mesh)
    vectors = [arange(length, dtype=dtype, mesh=mesh) for length in as_shape(dimensions)]
    return grids_of(vectors, True, "ij", placements) if sparse else _stacked(vectors, dtype, mesh, placements)


@plain_on_blocks
def fromfunction(
    function: Callable[..., Any],
    shape: Sequence[int],
    *,
    dtype: DTypeLike | None = float,
    like: object = None,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
    **kwargs: Any,
) -> Any:
    """As `numpy.fromfunction`: `function` gets DistArrays of the indices. Collective."""
    vectors = [arange(length, dtype=dtype, mesh=mesh) for length in as_shape(shape)]
    return function(*grids_of(vectors, False, "ij", placements), **kwargs)


class _Grid:
    """As `numpy.mgrid`, on the default mesh. Collective."""

    def __getitem__(self, key: slice | tuple[slice, ...]) -> DistArray:
        if settings().blocks_module is not None:
            return settings().blocks_module.mgrid[key]  # type: ignore[no-any-return]
        if isinstance(key, slice) and not np.iscomplexobj(key.step):
            return arange(key.start, key.stop, key.step)
        parts = key if isinstance(key, tuple) else (key,)
        numbers = [abs(part.step) if np.iscomplexobj(part.step) else part.step or 1 for part in parts]
        dtype = np.result_type(0, *numbers, *(part.start or 0 for part in parts), *(part.stop for part in parts))
        vectors = [_points(part, dtype) for part in parts]
        return _stacked(vectors, dtype, vectors[0].mesh, None) if isinstance(key, tuple) else vectors[0]


def _points(part: slice, dtype: DTypeLike | None) -> DistArray:
    start, step = part.start or 0, 1 if part.step is None else part.step
    if np.iscomplexobj(step):
        count = int(abs(step))
        step = (part.stop - start) / float(count - 1) if count != 1 else 1
    else:
        count = math.ceil((part.stop - start) / step)
    return arange(count, dtype=dtype) * step + start  # type: ignore[no-any-return]


mgrid = _Grid()
