"""tile and repeat."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.methods import Operand
from mpishard._array.registry import implements
from mpishard._device.interface import Array
from mpishard._layout.broadcasting import without_copies
from mpishard._layout.derived import resized, with_axis
from mpishard._layout.layout import Split, largest_block, with_splits
from mpishard._primitives.alignment import aligned, spread
from mpishard._primitives.arguments import as_distarray, mesh_of, on_host, untyped_np
from mpishard._primitives.blocks import empty, origin, with_new_rows
from mpishard._primitives.flat_order import with_axis_or_flat
from mpishard._primitives.grown_results import most_copied
from mpishard._primitives.results import c_ordered


@implements(np.tile)
def tile(A: Operand, reps: Operand) -> DistArray:
    counts = [operator.index(count) for count in np.atleast_1d(on_host(reps))]
    x = spread(as_distarray(A, mesh_of(A, reps)))[(*[None] * (len(counts) - np.ndim(A)), ...)]
    counts = [1] * (x.ndim - len(counts)) + counts
    if min(counts, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    mesh, layout = x._mesh, resized(x._layout, tuple(map(operator.mul, x.shape, counts)))
    if layout._copying and largest_block(layout) > most_copied(x.itemsize):
        layout = without_copies(layout)
    if 0 in layout._shape:
        return empty(layout, x.dtype, mesh)
    # Where a block of the result is at least one copy long, each rank takes that axis whole and repeats it.
    is_repeated = [count >= len(split.sizes) for split, count in zip(layout._splits, counts, strict=True)]
    needed, made = [], []
    for split, length, count, is_local in zip(layout._splits, x.shape, counts, is_repeated, strict=True):
        once = split if count == 1 else Split.even(split.mesh_axes, length, mesh._shape)
        needed.append(Split.whole(length) if is_local else once)
        made.append(split if is_local else once)
    tiled = empty(with_splits(layout, made), x.dtype, mesh)
    block = aligned(x, with_splits(layout, needed))._local
    if tiled._local.size:
        _fill_with_copies(
            tiled._local, block, [start * flag for start, flag in zip(origin(tiled), is_repeated, strict=True)]
        )
    for axis, count in enumerate(counts):
        if count > 1 and not is_repeated[axis]:
            tiled = untyped_np.concatenate([tiled] * count, axis, dtype=x.dtype)
    return tiled


def _fill_with_copies(target: Array, block: Array, starts: Sequence[int]) -> None:
    """`block` over and over along each axis, beginning at its index `starts`. The filled part doubles at each step."""
    filled = [slice(length) for length in block.shape]
    target[(*filled, ...)] = (
        np.roll(block, [-start for start in starts], tuple(range(block.ndim))) if any(starts) else block
    )
    for axis in reversed(range(block.ndim)):
        filled[axis], done = slice(None), block.shape[axis]
        lines = target[tuple(filled)].swapaxes(0, axis)
        while count := min(done, len(lines) - done):
            lines[done : done + count] = lines[:count]
            done += count


@implements(np.repeat)
def repeat(a: Operand, repeats: Operand, axis: int | None = None) -> DistArray:
    x, axis = with_axis_or_flat(as_distarray(a, mesh_of(a, repeats)), axis)
    split = x._layout._splits[axis]
    if np.size(repeats) == 1:
        count = len(np.repeat(np.empty(1, []), on_host(repeats)))  # with NumPy's own checks
        layout = with_axis(x._layout, axis, split._replace(bounds=tuple(bound * count for bound in split.bounds)))
        return wrap(x._local.repeat(count, axis), layout, x._mesh)
    counts = as_distarray(repeats, x._mesh)
    if hasattr(repeats, "dtype"):
        np.repeat(np.zeros(1), np.ones(1, counts.dtype))  # for NumPy's own checks
    if counts.shape != (x.shape[axis],):
        raise ValueError(f"operands could not be broadcast together with shape ({x.shape[axis]},) {counts.shape}")
    if counts.size and counts.min() < 0:
        raise ValueError("repeats may not contain negative values.")
    rows = untyped_np.moveaxis(x, axis, 0)
    mine = aligned(counts, with_splits(x._layout, [split]))._local.astype(np.intp)
    return c_ordered(untyped_np.moveaxis(with_new_rows(rows, rows._local.repeat(mine, 0)), 0, axis))
