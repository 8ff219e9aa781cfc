"""The layouts of views: geometry only."""

import itertools
import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias

from mpishard._layout.boxes import Shape
from mpishard._layout.caches import cached
from mpishard._layout.layout import Layout, Split, coords_of, make_layout, splitting_axes, with_splits

# One entry for each leading axis, and None for each new one. A slice is what `slice.indices` gives.
BasicKey: TypeAlias = tuple[int | tuple[int, int, int] | None, ...]


_split = partial(tuple.__new__, Split)  # a third of the cost of Split(), for loops over ever-new slices


@cached(maxsize=512)
def indexed(layout: Layout, key: BasicKey, rank: int) -> tuple[Layout, tuple[Any, ...], int]:
    """The view's layout, the key that makes it from `rank`'s block if that has a part, and a number for `key`.

    That number is 0 for a key that selects the whole array.
    """
    mesh_shape = layout._mesh_shape
    coords = coords_of(rank, mesh_shape)
    old_splits = iter(layout._splits)
    splits, owned = [], list(layout._owned)
    local: list[Any] = []
    for entry in key:
        if entry is None:
            splits.append(Split.whole(1))
            local.append(None)
            continue
        split = next(old_splits)
        if isinstance(entry, int):
            block = bisect_right(split.bounds, entry) - 1
            owned += split.holder_of(block, mesh_shape).items()
            local.append(entry - split.bounds[block])
            continue
        start, stop, step = entry
        mesh_axes, bounds, is_reversed = split
        if not mesh_axes:
            chosen = range(start, stop, step)
            splits.append(_split(((), (0, len(chosen)), False)))
            local.append(slice(start, stop) if step == 1 else as_slice(chosen))
            continue
        block = split.block_at(coords, mesh_shape)
        if step == 1:
            length = stop - start if stop > start else 0
            positions = [0 if bound < start else length if bound > stop else bound - start for bound in bounds]
            shift = start - bounds[block]
            first, last = positions[block], positions[block + 1]
            local.append(slice(first + shift, last + shift) if first < last else slice(0, 0))
        else:
            chosen = range(start, stop, step)
            positions = [_position(chosen, bound) for bound in bounds]
            first, last = sorted(positions[block : block + 2])
            local.append(as_slice(chosen[first:last], bounds[block]))
        splits.append(_split((mesh_axes, tuple(positions[::-1] if step < 0 else positions), is_reversed != (step < 0))))
    spelled_out = [() if entry is None else entry for entry in key]
    for split in old_splits:
        splits.append(split)
        spelled_out.append((0, split.bounds[-1], 1))
    view = make_layout(mesh_shape, splits, layout._partial, owned)
    return view, (*local, ...), 0 if view is layout and all(map(_is_forwards, key)) else hash(tuple(spelled_out))


def _is_forwards(entry: object) -> bool:
    return type(entry) is tuple and entry[2] == 1


def _position(chosen: range, bound: int) -> int:
    """How many of `chosen` come before it crosses `bound`."""
    distance = bound - chosen.start if chosen.step > 0 else chosen.start - bound + 1
    return max(0, min(len(chosen), -(-distance // abs(chosen.step))))


def as_slice(indices: range, origin: int = 0) -> slice:
    """The slice that takes these global indices from a block that starts at `origin`."""
    if not indices:
        return slice(0, 0)
    stop = indices[-1] - origin + (1 if indices.step > 0 else -1)
    return slice(indices.start - origin, None if stop < 0 else stop, indices.step)


@cached(maxsize=256)
def permuted(layout: Layout, axes: tuple[int, ...]) -> Layout:
    return with_splits(layout, [layout._splits[axis] for axis in axes])


def with_axis(layout: Layout, axis: int, split: Split) -> Layout:
    return with_splits(layout, (*layout._splits[:axis], split, *layout._splits[axis + 1 :]))


def resized(layout: Layout, shape: Shape) -> Layout:
    """The same placements for another shape; axes that change length are split evenly."""
    splits = [
        split if split.length == length else Split.even(split.mesh_axes, length, layout._mesh_shape)
        for split, length in zip(layout._splits, shape, strict=True)
    ]
    return with_splits(layout, splits)


def split_on_one_axis(like: Layout, shape: Shape, axis: int) -> Layout:
    """A layout for `shape` in which all the mesh axes that split `like` split `axis`."""
    mesh_axes = splitting_axes(like)
    return with_splits(
        like, [Split.even(mesh_axes * (index == axis), length, like._mesh_shape) for index, length in enumerate(shape)]
    )


@cached(maxsize=256)
def with_whole_axes(layout: Layout, axes: tuple[int, ...], spared: tuple[int, ...] = ()) -> Layout | None:
    """A layout in which these axes are not split, as their mesh axes split others; None if no other can take them."""
    splits = list(layout._splits)
    for axis in axes:
        if freed := splits[axis].mesh_axes:
            others = [other for other, split in enumerate(splits) if other not in axes + spared and split.length > 1]
            if not others:
                return None
            taker = max(others, key=lambda other: max(splits[other].sizes))
            mesh_axes = tuple(sorted(splits[taker].mesh_axes + freed))
            splits[taker] = Split.even(mesh_axes, splits[taker].length, layout._mesh_shape)
            splits[axis] = Split.whole(splits[axis].length)
    return with_splits(layout, splits)


@cached(maxsize=256)
def reshaped_in_place(layout: Layout, shape: Shape) -> Layout | None:
    """The layout in which each block, reshaped, is a block of the reshaped array; None if there is none."""
    splits = [Split.whole(length) for length in shape]
    owned = list(layout._owned)
    for axis, split in enumerate(layout._splits):
        if not split.mesh_axes:
            continue
        # A split axis passes its blocks to a new axis that starts at the same place in the flat index.
        outer, inner = math.prod(layout._shape[:axis]), math.prod(layout._shape[axis + 1 :])
        heirs = [new for new in range(len(shape)) if math.prod(shape[:new]) == outer and not splits[new].mesh_axes]
        heir = next((new for new in heirs if (shape[new] == 1) == (split.length == 1)), None)
        if heir is None and split.length == 1 and shape:
            owned += split.holder_of(split.sizes.index(1), layout._mesh_shape).items()
            continue
        if heir is None:
            return None
        unit, inner = (1, 1) if split.length == 1 else (math.prod(shape[heir + 1 :]), inner)
        if any(bound * inner % unit for bound in split.bounds):
            return None
        splits[heir] = split._replace(bounds=tuple(bound * inner // unit for bound in split.bounds))
        if any(
            later.mesh_axes and later.length > 1 for later in layout._splits[axis + 1 : _next_seam(layout, axis, shape)]
        ):
            return None
    return make_layout(layout._mesh_shape, splits, layout._partial, owned) if shape or not owned else None


def _next_seam(layout: Layout, axis: int, shape: Shape) -> int:
    seams = {math.prod(shape[:new]) for new in range(len(shape) + 1)}
    return next(later for later in range(axis + 1, len(layout._shape) + 1) if math.prod(layout._shape[:later]) in seams)


@cached(maxsize=256)
def merged_axes(old: Shape, new: Shape) -> list[tuple[int, int]]:
    """The pairs of neighbouring axes, longer than 1, between which a reshape keeps no boundary."""
    seams = {math.prod(new[:axis]) for axis in range(len(new) + 1)}
    long = [axis for axis, length in enumerate(old) if length > 1]
    return [(left, right) for left, right in itertools.pairwise(long) if math.prod(old[:right]) not in seams]


def split_from_lengths(split: Split, mesh_shape: Shape, lengths: Sequence[int | None]) -> Split:
    """`split` with the block lengths that the ranks report, in mesh order; None from those that hold nothing."""
    sizes = [0] * (len(split.bounds) - 1)
    for rank, length in enumerate(lengths):
        if length is not None:
            sizes[split.block_at(coords_of(rank, mesh_shape), mesh_shape)] = length
    return Split.of_sizes(split.mesh_axes, sizes)._replace(reversed=split.reversed)


def used_axes(splits: Iterable[Split]) -> set[int]:
    return {axis for split in splits for axis in split.mesh_axes}


def spread_from_owners(layout: Layout) -> Layout:
    """`layout` with its longest axis split over the mesh axes along which one index owned the array."""
    if not layout._owned:
        return layout
    axis = layout._shape.index(max(layout._shape))
    mesh_axes = tuple(sorted([*layout._splits[axis].mesh_axes, *dict(layout._owned)]))
    unowned = make_layout(layout._mesh_shape, layout._splits, layout._partial)
    return with_axis(unowned, axis, Split.even(mesh_axes, layout._shape[axis], layout._mesh_shape))
