"""A user's function on aligned shards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray, common_mesh, moved, wrap
from mpishard._array.pieces import one_dtype
from mpishard._array.provenance import public_call
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.arrays import as_array, is_array, may_overlap, read_only_view
from mpishard._device.interface import Array, DType
from mpishard._engine.agreement import check_replicas, check_same_everywhere, from_each
from mpishard._fusion.passes import lent
from mpishard._layout.boxes import Shape
from mpishard._layout.layout import Layout, holds, local_shape, local_slices, make_layout, splitting_axes
from mpishard._layout.requests import fitted, layout_of_pieces
from mpishard._settings import overridden


@public_call
def map_shards(func: Callable[..., Any], *arrays: object) -> Any:
    """Call `func` on each rank's shards, and make its result, or each of a tuple of results, a DistArray. Collective.

    The arrays are first aligned with the first one that is split: the same axes, counted from 0, are split in the
    same way, and a Partial is summed. Plain arrays are cut likewise, and other values are passed as they are.
    Results must keep the shard's length along those axes; other axes and the dtype may change. If `func` raises on
    any rank, all ranks raise. It is called for empty shards too, but not where an `Owned` placement leaves none.
    """
    distributed = [array for array in arrays if isinstance(array, DistArray)]
    if not distributed:
        raise TypeError("map_shards needs at least one DistArray; make one with distribute or from_local")
    mesh = common_mesh(distributed)
    leader = next((a for a in distributed if splitting_axes(a._layout) or a._layout._owned), distributed[0])._layout
    pattern = make_layout(leader._mesh_shape, leader._splits, (), leader._owned)
    shards = [_aligned_shard(array, pattern, mesh) for array in arrays]
    results: list[Array] = []

    def run() -> tuple[bool, list[tuple[Shape, DType]]] | None:
        if not holds(pattern, mesh._rank):
            return None
        with overridden({"blocks_module": mesh._device.xp}):
            returned = func(*shards)
        for result in returned if isinstance(returned, tuple) else (returned,):
            results.append(_own_memory(result, [*shards, *results], mesh))
        return isinstance(returned, tuple), [(result.shape, result.dtype) for result in results]

    outcomes = {rank: outcome for rank, outcome in enumerate(from_each(mesh, run, pattern)) if outcome is not None}
    if len(counts := {(is_tuple, len(found)) for is_tuple, found in outcomes.values()}) > 1:
        raise ValueError("func must return the same number of arrays on every rank, empty shards included")
    ((is_tuple, count),) = counts
    mapped = []
    for index in range(count):
        dtype = one_dtype([(rank, found[index][1]) for rank, (_, found) in outcomes.items()])
        layout = _result_layout({rank: found[index][0] for rank, (_, found) in outcomes.items()}, pattern, mesh)
        local = results[index] if results else mesh._device.empty(local_shape(layout, mesh._rank), dtype)
        check_replicas(mesh, local, layout)
        mapped.append(wrap(lent(local), layout, mesh))
    return tuple(mapped) if is_tuple else mapped[0]


def _aligned_shard(array: Any, pattern: Layout, mesh: DeviceMesh) -> Any:
    if not isinstance(array, DistArray) and not (is_array(array) and array.ndim):
        if is_array(array) or isinstance(array, (int, float, complex, np.generic)):
            check_same_everywhere(mesh, as_array(array))
        return array
    pairs = zip(array.shape[::-1], pattern._shape[::-1], strict=False)
    if array.ndim not in (0, len(pattern._shape)) and all(1 in pair or pair[0] == pair[1] for pair in pairs):
        raise ValueError(
            f"shapes {pattern._shape} and {array.shape} could be matched from the first axis, as map_shards does, or "
            "from the last, as broadcasting does; give both the same number of axes, or close over one in func"
        )
    try:
        layout = fitted(pattern, array.shape)
    except ValueError as error:
        raise ValueError(f"{error}. To give func a whole array, close over it in place of passing it") from None
    if not isinstance(array, DistArray):
        check_same_everywhere(mesh, array)
        shard = mesh._device.adopt(array[local_slices(layout, mesh._rank)])
    elif array._layout is layout:
        return array.local
    else:
        shard = moved(array, layout)._local
    return read_only_view(shard)  # a write would be lost, or would reach only this rank's copy


def _own_memory(result: object, shards: Sequence[Any], mesh: DeviceMesh) -> Array:
    if result is None:
        raise TypeError("func returned None; return an array, or work in place on x.local without map_shards")
    array = as_array(result)
    mesh._device.check_dtype(array.dtype)
    array = mesh._device.adopt(array)
    return mesh._device.clone(array) if any(is_array(s) and may_overlap(array, s) for s in shards) else array


def _result_layout(shapes: dict[int, Shape], pattern: Layout, mesh: DeviceMesh) -> Layout:
    try:
        return layout_of_pieces([shapes.get(rank, (0,)) for rank in range(mesh.size)], mesh._shape, pattern)
    except ValueError as error:
        raise ValueError(
            "func's results must keep each shard's length along the split axes, and agree along the others; for "
            f"other results, call from_local on them. In detail: {str(error).partition(';')[0]}"
        ) from None
