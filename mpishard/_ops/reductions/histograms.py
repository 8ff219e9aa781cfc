"""Counting into bins: each rank counts its own elements, and the counts are added up."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.methods import Operand
from mpishard._array.registry import NoDistributedForm, implements
from mpishard._device import bridge
from mpishard._device.interface import Array
from mpishard._engine.combining import all_reduce
from mpishard._layout.broadcasting import best_layout
from mpishard._layout.derived import resized
from mpishard._layout.groups import ReductionGroup
from mpishard._layout.layout import splitting_axes
from mpishard._ops.reductions.bin_rules import bin_count
from mpishard._primitives.alignment import aligned
from mpishard._primitives.arguments import as_distarray, as_replicated, mesh_of, on_host
from mpishard._primitives.blocks import empty
from mpishard._primitives.grown_results import most_copied
from mpishard._primitives.lookup import write_rows
from mpishard._primitives.sorted_tables import over_all_ranks


def _samples(a: Operand, weights: Operand | None, bins: Operand | None = None) -> tuple[DistArray, Array | None]:
    """The values, and this rank's block of the weights that go with them."""
    x = as_distarray(a, mesh_of(a, weights, bins))
    if weights is None:
        return x, None
    weights = as_distarray(weights, x._mesh)
    if weights.shape != x.shape:
        raise ValueError(f"weights should have the same shape as the values, {x.shape}, not {weights.shape}")
    layout = best_layout((x._layout, weights._layout), x.shape)
    return aligned(x, layout), aligned(weights, layout)._local


def _added_up(counts: Array, x: DistArray) -> DistArray:
    group = ReductionGroup(tuple(sorted([*splitting_axes(x._layout), *dict(x._layout._owned)])))
    all_reduce(x._mesh, group, counts, np.add, (counts.shape, x._layout))
    return as_replicated(counts, x._mesh)


@implements(np.bincount)
def bincount(x: Operand, /, weights: Operand | None = None, minlength: int = 0) -> DistArray:
    labels, block_weights = _samples(x, weights)
    if labels.ndim != 1:
        raise ValueError(f"bincount takes a 1-D array, not one of shape {labels.shape}; ravel it")
    # For NumPy's own checks, which an empty shard would pass.
    one_weight = None if block_weights is None else np.zeros(1, block_weights.dtype)
    np.bincount(np.zeros(1, labels.dtype), one_weight, min(operator.index(minlength), 0))
    if labels.size and labels.min() < 0:
        raise ValueError("'list' argument must have no negative elements")
    length = max(minlength, int(labels.max()) + 1 if labels.size else 0)
    if not labels.size:
        block_weights = None  # NumPy then gives integers
    if length > most_copied(8):
        return _split_counts(
            labels, length, None if block_weights is None else wrap(block_weights, labels._layout, labels._mesh)
        )
    return _added_up(bridge.count_each(labels._local.astype(np.intp, copy=False), length, block_weights), labels)


def _split_counts(labels: DistArray, length: int, weights: DistArray | None) -> DistArray:
    """Each rank counts its distinct labels, and sends the counts to where those bins are."""
    labels = over_all_ranks(labels)
    mine = labels._local.astype(np.intp, copy=False)
    distinct, places = bridge.distinct(mine, length)
    counts = bridge.count_each(places, len(distinct), None if weights is None else over_all_ranks(weights)._local)
    del mine, places
    totals = empty(resized(labels._layout, (int(length),)), counts.dtype, labels._mesh)
    totals._local.fill(0)
    write_rows(totals, [distinct], [counts], partial(bridge.apply_at, np.add))
    return totals


def _bins_and_limits(x: DistArray, bins: Operand, limits: Any, weights: Operand | None) -> tuple[Any, Any]:
    """What NumPy's own functions need to find the edges without the values."""
    bins, limits = on_host(bins), None if limits is None else tuple(map(on_host, limits))
    if limits is None and not np.ndim(bins) and x.size:
        limits = x.min(), x.max()
    if not isinstance(bins, str):
        return bins, limits
    nothing = np.empty(0, x.dtype)
    np.histogram_bin_edges(nothing, bins, limits, None if weights is None else nothing)  # for NumPy's own checks
    if x.dtype.kind not in "iuf":
        raise NoDistributedForm(f"with bins={bins!r}, for {x.dtype}")
    if not x.size:
        return 1, limits
    low, high = limits
    return bin_count(x, bins, (low, high) if low != high else (low - 0.5, high + 0.5)), limits


@implements(np.histogram_bin_edges)
def histogram_bin_edges(
    a: Operand, bins: Operand = 10, range: Operand | None = None, weights: Operand | None = None
) -> DistArray:
    x, _ = _samples(a, weights, bins)
    bins, limits = _bins_and_limits(x, bins, range, weights)
    return as_replicated(np.histogram_bin_edges(np.empty(0, x.dtype), bins, limits), x._mesh)


@implements(np.histogram)
def histogram(
    a: Operand,
    bins: Operand = 10,
    range: Operand | None = None,
    density: bool | None = None,
    weights: Operand | None = None,
) -> Any:
    x, block_weights = _samples(a, weights, bins)
    if x.dtype == np.bool_:
        x = x.astype(np.uint8)
    bins, limits = _bins_and_limits(x, bins, range, weights)
    edges = np.histogram_bin_edges(np.empty(0, x.dtype), bins, limits)
    totals = _added_up(bridge.histogram(x._local, bins, limits, block_weights), x)
    if density:
        totals = totals / np.diff(edges).astype(float) / totals.sum()
    return totals, as_replicated(edges, x._mesh)
