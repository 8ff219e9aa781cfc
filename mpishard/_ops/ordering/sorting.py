"""Sorting. A split vector is sample-sorted: values move once, to their final neighbourhood."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Fields
from mpishard._array.registry import implements
from mpishard._device import bridge
from mpishard._device.arrays import to_host
from mpishard._device.block_functions import on_blocks
from mpishard._device.interface import Array
from mpishard._engine.combining import all_reduce, exclusive_scan
from mpishard._engine.route import Route
from mpishard._layout.groups import ReductionGroup
from mpishard._layout.layout import Split, splitting_axes, with_splits
from mpishard._primitives.alignment import aligned, with_whole
from mpishard._primitives.arguments import resolve_partial, untyped_np
from mpishard._primitives.blocks import empty, map_blocks, origin, with_new_rows
from mpishard._primitives.flat_order import flattened
from mpishard._primitives.writing import assign

_SAMPLES_PER_BLOCK = 128
_MOST_BLOCKS_TO_PARTITION = 8  # beyond which sorting a block is cheaper than a pass for each cut


def evenly_split(x: DistArray) -> DistArray:
    """A vector in even blocks that follow rank order."""
    return aligned(x, with_splits(x._layout, [Split.even(splitting_axes(x._layout), x.size, x._mesh._shape)]))


def _cuts(x: DistArray, below: Array, not_above: Array) -> list[int]:
    """Where this rank's values part, from how many lie below, and not above, each splitter.

    Values equal to a splitter are dealt out in array order, which keeps the blocks even and the sort stable.
    """
    mesh, split = x._mesh, x._layout._splits[0]
    group, equal = ReductionGroup(split.mesh_axes), not_above - below
    all_below = below.copy()
    all_reduce(mesh, group, all_below, np.add)
    equal_before = exclusive_scan(mesh, group, equal, np.add)
    wanted = np.array(split.bounds[1:-1], np.int64) - all_below - (0 if equal_before is None else equal_before)
    return [0, *np.maximum.accumulate(below + np.clip(wanted, 0, equal)).tolist(), x._local.size]


def _sample_sort(x: DistArray, gives_order: bool) -> DistArray:
    x = evenly_split(x)
    mesh, split, block = x._mesh, x._layout._splits[0], x._local
    count = len(split.bounds) - 1
    # An odd stride is less likely to fall in step with the data.
    samples = np.sort(x[:: max(1, x.size // (_SAMPLES_PER_BLOCK * max(count, 16))) | 1].unshard())
    splitters = samples[mesh._device.xp.arange(1, count) * len(samples) // count]
    can_partition = mesh._device.partitions_in_place and x.dtype.kind in "iuf" and not np.isnan(splitters).any()
    if can_partition and not gives_order and count <= _MOST_BLOCKS_TO_PARTITION:
        counts = [
            np.array([np.count_nonzero(test(block, value)) for value in splitters], np.int64)
            for test in (np.less, np.less_equal)
        ]
        cuts, keys = _cuts(x, *counts), mesh._device.clone(block)
        for start, cut in itertools.pairwise(cuts[:-1]):
            if start < cut < keys.size:
                keys[start:].partition(cut - start)
    else:
        order = bridge.stable_argsort(block) if gives_order else None
        keys = np.sort(block) if order is None else block[order]
        found = (on_blocks(np.searchsorted, keys, splitters, side) for side in ("left", "right"))
        cuts = _cuts(x, *map(to_host, found))
    route = Route(mesh, split.mesh_axes, np.diff(cuts).tolist(), x._layout)
    arrived = route.send(keys)
    del keys
    if gives_order:
        arrived = route.send(order + origin(x)[0])[bridge.stable_argsort(arrived)]  # type: ignore[operator]
    else:
        arrived.sort()
    return aligned(with_new_rows(x, arrived), x._layout)


def _ordered(
    gives_order: bool,
    a: DistArray,
    axis: int | None = -1,
    kind: Any = None,
    order: Fields = None,
    *,
    stable: bool | None = None,
) -> DistArray:
    """Always stable, which serves every `kind`."""
    np.sort(np.empty(0), kind=kind, stable=stable)  # for NumPy's own checks
    x = resolve_partial(a)
    if order is not None:
        return _by_fields(gives_order, x, axis, order)
    x = flattened(x) if axis is None or (gives_order and not x.ndim) else x
    axis = normalize_axis_index(axis or 0, x.ndim)
    blocks, dtype = len(x._layout._splits[axis].bounds) - 1, np.dtype(np.intp) if gives_order else x.dtype
    if not x.size:
        return empty(x._layout, dtype, x._mesh)
    if blocks == 1 or x.size // x.shape[axis] >= blocks:
        lines = x if blocks == 1 else with_whole(x, [axis])
        return map_blocks(lines, partial(bridge.stable_argsort if gives_order else np.sort, axis=axis))
    if x.ndim == 1:
        return _sample_sort(x, gives_order)
    # Fewer lines than ranks: all ranks sort one line after another.
    result = empty(x._layout, dtype, x._mesh)
    lines, sorted_lines = untyped_np.moveaxis(x, axis, -1), untyped_np.moveaxis(result, axis, -1)
    for index in np.ndindex(lines.shape[:-1]):
        assign(sorted_lines[index], _sample_sort(lines[index], gives_order))
    return result


def _by_fields(gives_order: bool, x: DistArray, axis: int | None, order: Any) -> DistArray:
    """Records compare field by field, so those of `order` are put first."""
    np.sort(np.empty(0, x.dtype), order=order)  # for NumPy's own checks
    names = list(dict.fromkeys([*([order] if isinstance(order, str) else order), *(x.dtype.names or ())]))
    arranged = _ordered(gives_order, x[names], axis)
    if gives_order:
        return arranged
    result = empty(arranged._layout, x.dtype, x._mesh)
    result._local[names] = arranged._local
    return result


sort = implements(np.sort)(partial(_ordered, False))
argsort = implements(np.argsort)(partial(_ordered, True))


@implements(np.ndarray.sort)
def sort_in_place(a: DistArray, axis: int = -1, *args: Any, **options: Any) -> None:
    assign(a, sort(a, int(axis), *args, **options))


def _partitioned(
    arrange: Callable[..., Any],
    a: DistArray,
    kth: Any,
    axis: int | None = -1,
    kind: str = "introselect",
    order: Fields = None,
) -> Any:
    """A sorted array is partitioned at every place."""
    length = a.size if axis is None else a.shape[normalize_axis_index(axis, a.ndim)]
    if a.size and not all(-length <= operator.index(place) < length for place in np.ravel(kth)):
        raise ValueError(f"kth(={kth}) out of bounds ({length})")
    return arrange(a, axis, None, order)


implements(np.partition)(partial(_partitioned, sort))
implements(np.argpartition)(partial(_partitioned, argsort))
implements(np.ndarray.partition)(partial(_partitioned, sort_in_place))
