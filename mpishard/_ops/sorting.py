"""Sorting, and what is built on it. A split vector is sample-sorted: values move once, to their final neighbourhood."""

import itertools
import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.registry import NoDistributedForm, implements
from mpishard._device import bridge
from mpishard._device.block_functions import on_blocks
from mpishard._device.host import HOST
from mpishard._device.interface import Array
from mpishard._engine.combining import all_reduce, exclusive_scan
from mpishard._engine.route import Route
from mpishard._layout.groups import ReductionGroup
from mpishard._layout.layout import Split, is_replicated, make_layout, replicated, splitting_axes, with_splits
from mpishard._ops.elementwise import elementwise
from mpishard._ops.indexing import with_new_rows
from mpishard._ops.operands import (
    aligned,
    assign,
    dnp,
    empty,
    finished,
    lift_all,
    map_blocks,
    origin,
    summed,
    with_whole,
)
from mpishard._ops.reshaping import flattened, reshaped

_SAMPLES_PER_BLOCK = 128
_MOST_BLOCKS_TO_PARTITION = 8  # beyond which sorting a block is cheaper than a pass for each cut


def _evenly(x: DistArray) -> DistArray:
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
    x = _evenly(x)
    mesh, split, block = x._mesh, x._layout._splits[0], x._local
    count = len(split.bounds) - 1
    # An odd stride is less likely to fall in step with the data.
    samples = np.sort(x[:: max(1, x.size // (_SAMPLES_PER_BLOCK * max(count, 16))) | 1].unshard())
    splitters = samples[mesh._device.xp.arange(1, count) * len(samples) // count]
    can_partition = mesh._device is HOST and x.dtype.kind in "iuf" and not np.isnan(splitters).any()
    if can_partition and not gives_order and count <= _MOST_BLOCKS_TO_PARTITION:
        counts = [
            np.array([np.count_nonzero(test(block, value)) for value in splitters], np.int64)
            for test in (np.less, np.less_equal)
        ]
        cuts, keys = _cuts(x, *counts), HOST.clone(block)
        for start, cut in itertools.pairwise(cuts[:-1]):
            if start < cut < keys.size:
                keys[start:].partition(cut - start)
    else:
        order = bridge.stable_argsort(block) if gives_order else None
        keys = np.sort(block) if order is None else block[order]
        found = (on_blocks(np.searchsorted, keys, splitters, side) for side in ("left", "right"))
        cuts = _cuts(x, *map(HOST.adopt, found))
    route = Route(mesh, split.mesh_axes, np.diff(cuts).tolist(), x._layout)
    arrived = route.send(keys)
    if gives_order:
        arrived = route.send(order + origin(x)[0])[bridge.stable_argsort(arrived)]  # type: ignore[operator]
    else:
        arrived.sort()
    return aligned(with_new_rows(x, arrived), x._layout)


def _ordered(
    gives_order: bool, a: DistArray, axis: int | None = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> DistArray:
    """Always stable, which serves every `kind`."""
    np.sort(np.empty(0), kind=kind, stable=stable)  # for NumPy's own checks
    if order is not None:
        raise NoDistributedForm("with order=")
    x = summed(a)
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
    lines, sorted_lines = dnp.moveaxis(x, axis, -1), dnp.moveaxis(result, axis, -1)
    for index in np.ndindex(lines.shape[:-1]):
        assign(sorted_lines[index], _sample_sort(lines[index], gives_order))
    return result


sort = implements(np.sort)(partial(_ordered, False))
argsort = implements(np.argsort)(partial(_ordered, True))


@implements(np.ndarray.sort)
def sort_in_place(a: DistArray, axis: int = -1, *args: Any, **options: Any) -> None:
    assign(a, sort(a, int(axis), *args, **options))


def _partitioned(
    arrange: Any, a: DistArray, kth: Any, axis: int | None = -1, kind: str = "introselect", order: Any = None
) -> Any:
    """A sorted array is partitioned at every place."""
    length = a.size if axis is None else a.shape[normalize_axis_index(axis, a.ndim)]
    if a.size and not all(-length <= place < length for place in np.ravel(kth)):
        raise ValueError(f"kth(={kth}) out of bounds ({length})")
    return arrange(a, axis, None, order)


implements(np.partition)(partial(_partitioned, sort))
implements(np.argpartition)(partial(_partitioned, argsort))
implements(np.ndarray.partition)(partial(_partitioned, sort_in_place))


@implements(np.unique)
def unique(
    ar: DistArray,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    if axis is not None and (ar.ndim > 1 or normalize_axis_index(axis, ar.ndim)):
        raise NoDistributedForm("along an axis")
    flat = flattened(summed(ar))
    order = argsort(flat) if return_index or return_inverse else None
    values = sort(flat) if order is None else flat[order]
    is_first = np.ones_like(values, bool)
    is_first[1:] = values[1:] != values[:-1]
    if equal_nan and values.dtype.kind in "fcmM":
        is_first[1:] &= (values == values)[:-1]
    results = [_evenly(values[is_first])]
    if return_index:
        results.append(_evenly(order[is_first]))  # type: ignore[index]
    if return_inverse:
        inverse = dnp.empty_like(flat, np.intp)
        inverse[order] = np.cumsum(is_first) - 1
        results.append(reshaped(inverse, ar.shape))
    if return_counts:
        results.append(dnp.diff(np.flatnonzero(is_first), append=ar.size))
    return tuple(results) if len(results) > 1 else results[0]


def _register_unique(func: Any, *wanted: bool) -> None:
    kind = type(func(np.zeros(1)))

    @implements(func)
    def implementation(x: DistArray, /) -> Any:
        return kind(*unique(x, *wanted, equal_nan=False)) if any(wanted) else unique(x, equal_nan=False)


_register_unique(np.unique_values, False, False, False)
_register_unique(np.unique_counts, False, False, True)
_register_unique(np.unique_inverse, False, True, False)
_register_unique(np.unique_all, True, True, True)


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    table, wanted, *order = lift_all(a, v, *[sorter] * (sorter is not None))
    if table.ndim != 1:
        raise ValueError(f"searchsorted takes a 1-D array, not one of shape {table.shape}")
    np.searchsorted([0], 0, side)  # for NumPy's own checks
    table, mesh = table[order[0]] if order else table, table._mesh
    if is_replicated(table._layout) or not table.size:
        whole = aligned(table, replicated(table.shape, mesh._shape))._local
        return finished(elementwise(lambda block: on_blocks(np.searchsorted, whole, block, side), wanted))
    everyone = tuple(range(len(mesh._shape)))
    split = Split.even(everyone, table.size, mesh._shape)
    table = aligned(table, make_layout(mesh._shape, [split]))
    # Each value goes to the first block whose last entry is not before it.
    lasts = table[[bound - 1 for bound in split.bounds[1:-1] if bound < table.size]].unshard()
    values = wanted._local.reshape(-1)
    holders = on_blocks(np.searchsorted, lasts, values, side)
    by_holder = bridge.stable_argsort(holders)
    route = Route(mesh, everyone, bridge.count_each(holders, math.prod(mesh._shape)).tolist(), table._layout)
    places = mesh._device.empty(values.shape, np.dtype(np.intp))
    places[by_holder] = route.reply(
        on_blocks(np.searchsorted, table._local, route.send(values[by_holder]), side) + origin(table)[0]
    )
    return finished(wrap(places.reshape(wanted._local.shape), wanted._layout, mesh))


@implements(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Any:
    values, tests = lift_all(element, test_elements)
    if {values.dtype.kind, tests.dtype.kind} == {"i", "u"} and np.result_type(values, tests).kind == "f":
        # They would meet as doubles, which cannot tell neighbours beyond 2**53 apart.
        tests = flattened(tests)
        tests = tests[(tests >= 0) & (tests <= np.iinfo(values.dtype).max)].astype(values.dtype)
    if is_replicated(tests._layout) or not tests.size:
        whole = tests.unshard()
        return elementwise(lambda block: on_blocks(np.isin, block, whole, invert=invert), values)
    table = sort(tests, None)
    found = table[np.minimum(searchsorted(table, values), table.size - 1)] == values
    return ~found if invert else found
