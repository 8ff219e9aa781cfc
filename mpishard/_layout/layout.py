"""The one form in which every distribution is stored."""

from __future__ import annotations

import itertools
import math
import weakref
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

from mpishard._layout.boxes import Box, Shape, box_shape
from mpishard._layout.placements import Owned, Partial, Placement, Replicate, Shard


@lru_cache(maxsize=1024)
def coords_of(rank: int, mesh_shape: Shape) -> tuple[int, ...]:
    """Mesh ranks run in C order."""
    coords = []
    for length in reversed(mesh_shape):
        rank, index = divmod(rank, length)
        coords.append(index)
    return tuple(reversed(coords))


def rank_of(coords: Sequence[int], mesh_shape: Shape) -> int:
    rank = 0
    for index, length in zip(coords, mesh_shape, strict=True):
        rank = rank * length + index
    return rank


def even_sizes(length: int, parts: int) -> tuple[int, ...]:
    """The sizes that `np.array_split` gives."""
    size, larger = divmod(length, parts)
    return (size + 1,) * larger + (size,) * (parts - larger)


class Split(NamedTuple):
    """How one array axis is cut into blocks, one for each index of the product of `mesh_axes`."""

    mesh_axes: tuple[int, ...]
    bounds: tuple[int, ...]
    reversed: bool = False

    @staticmethod
    def whole(length: int) -> Split:
        return Split((), (0, length))

    @staticmethod
    def of_sizes(mesh_axes: tuple[int, ...], sizes: Iterable[int]) -> Split:
        return Split(mesh_axes, (0, *itertools.accumulate(sizes)))

    @staticmethod
    def even(mesh_axes: tuple[int, ...], length: int, mesh_shape: Shape) -> Split:
        return Split.of_sizes(mesh_axes, even_sizes(length, math.prod(mesh_shape[axis] for axis in mesh_axes)))

    @property
    def length(self) -> int:
        return self.bounds[-1]

    @property
    def sizes(self) -> tuple[int, ...]:
        """The blocks' lengths, in array order."""
        return tuple([stop - start for start, stop in itertools.pairwise(self.bounds)])

    def block_at(self, coords: Sequence[int], mesh_shape: Shape) -> int:
        """The block that the rank at `coords` holds."""
        index = 0
        for axis in self.mesh_axes:
            index = index * mesh_shape[axis] + coords[axis]
        return len(self.bounds) - 2 - index if self.reversed else index

    def holder_of(self, block: int, mesh_shape: Shape) -> dict[int, int]:
        """The index along each of `mesh_axes` of the ranks that hold `block`."""
        index = len(self.bounds) - 2 - block if self.reversed else block
        holder = {}
        for axis in reversed(self.mesh_axes):
            index, holder[axis] = divmod(index, mesh_shape[axis])
        return holder

    def blocks_meeting(self, start: int, stop: int) -> list[int]:
        """The blocks with an element in `start:stop`."""
        bounds = self.bounds
        candidates = range(bisect_right(bounds, start) - 1, bisect_left(bounds, stop))
        return [block for block in candidates if bounds[block] < bounds[block + 1]]

    def canonical(self) -> Split:
        # With at most one block that has elements, direction means nothing.
        if self.reversed and sum(size > 0 for size in self.sizes) <= 1:
            return Split.of_sizes(self.mesh_axes, reversed(self.sizes))
        return self


class Layout:
    """Which rank holds which part of an array. Opaque, immutable and hashable.

    Get one from `DistArray.layout`, and pass it wherever placements are accepted.
    """

    __module__ = "mpishard"
    # Equal layouts are one object, so the inherited comparison and hash mean equality, at no cost.
    __slots__ = ("__weakref__", "_is_plain", "_mesh_shape", "_owned", "_partial", "_shape", "_splits")
    _mesh_shape: Shape
    _splits: tuple[Split, ...]
    _partial: tuple[int, ...]
    _owned: tuple[tuple[int, int], ...]
    _shape: Shape
    _is_plain: bool  # elementwise work on the local arrays is all there is to do: no pending sum, and not 0-d

    def __init__(self) -> None:
        raise TypeError("a Layout comes from an array's .layout; to ask for a new one, pass placements")

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Layout is immutable")

    def __copy__(self) -> Layout:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Layout:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Layout is opaque and cannot be pickled; store the array's placements and metadata")

    def __repr__(self) -> str:
        uneven = "".join(
            f", axis {axis} as {split.sizes}{' from the last rank' if split.reversed else ''}"
            for axis, split in enumerate(self._splits)
            if split != Split.even(split.mesh_axes, split.length, self._mesh_shape)
        )
        return f"Layout({self._shape} on mesh {self._mesh_shape}, {list(placements_of(self))}{uneven})"


_interned: weakref.WeakValueDictionary[tuple[Any, ...], Layout] = weakref.WeakValueDictionary()


def make_layout(
    mesh_shape: Shape,
    splits: Iterable[Split],
    partial: Iterable[int] = (),
    owned: Iterable[tuple[int, int]] = (),
) -> Layout:
    """The layout with these splits; `partial` lists mesh axes, and `owned` (mesh axis, index) pairs."""
    splits = tuple([split.canonical() for split in splits])
    key = (mesh_shape, splits, tuple(sorted(partial)), tuple(sorted(owned)))
    layout = _interned.get(key)
    if layout is None:
        layout = object.__new__(Layout)
        shape = tuple([split.bounds[-1] for split in splits])
        names = ("_mesh_shape", "_splits", "_partial", "_owned", "_shape", "_is_plain")
        for name, value in zip(names, (*key, shape, bool(shape) and not key[2]), strict=True):
            object.__setattr__(layout, name, value)
        layout = _interned.setdefault(key, layout)
    return layout


def with_splits(layout: Layout, splits: Iterable[Split]) -> Layout:
    """`layout` with other array axes; a mesh axis that no longer splits any becomes replicated."""
    return make_layout(layout._mesh_shape, splits, layout._partial, layout._owned)


@lru_cache(maxsize=256)
def replicated(shape: Shape, mesh_shape: Shape) -> Layout:
    return make_layout(mesh_shape, map(Split.whole, shape))


@lru_cache(maxsize=256)
def on_one_rank(shape: Shape, mesh_shape: Shape, rank: int) -> Layout:
    return make_layout(mesh_shape, map(Split.whole, shape), owned=enumerate(coords_of(rank, mesh_shape)))


def placements_of(layout: Layout) -> tuple[Placement, ...]:
    placements: list[Placement] = [Replicate()] * len(layout._mesh_shape)
    for axis, split in enumerate(layout._splits):
        for mesh_axis in split.mesh_axes:
            placements[mesh_axis] = Shard(axis)
    for mesh_axis in layout._partial:
        placements[mesh_axis] = Partial()
    for mesh_axis, index in layout._owned:
        placements[mesh_axis] = Owned(index)
    return tuple(placements)


@lru_cache(maxsize=1024)
def splitting_axes(layout: Layout) -> tuple[int, ...]:
    """The mesh axes that split some array axis, in ascending order."""
    return tuple(sorted([axis for split in layout._splits for axis in split.mesh_axes]))


def copying_axes(layout: Layout) -> tuple[int, ...]:
    """The mesh axes along which ranks hold the same box: the replicated and the partial ones."""
    used = {*splitting_axes(layout), *dict(layout._owned)}
    return tuple([axis for axis in range(len(layout._mesh_shape)) if axis not in used])


def is_replicated(layout: Layout) -> bool:
    return layout is replicated(layout._shape, layout._mesh_shape)


def holds(layout: Layout, rank: int) -> bool:
    """False on the ranks that an `Owned` placement leaves out."""
    if not layout._owned:
        return True
    coords = coords_of(rank, layout._mesh_shape)
    return all(coords[axis] == index for axis, index in layout._owned)


def box_of(layout: Layout, rank: int) -> Box:
    """The part of the whole array that `rank` holds."""
    if not holds(layout, rank):
        return ((0, 0),) * len(layout._splits)
    mesh_shape = layout._mesh_shape
    coords = coords_of(rank, mesh_shape)
    box = []
    for split in layout._splits:
        block = split.block_at(coords, mesh_shape)
        box.append((split.bounds[block], split.bounds[block + 1]))
    return tuple(box)


@lru_cache(maxsize=1024)
def local_shape(layout: Layout, rank: int) -> Shape:
    return box_shape(box_of(layout, rank))


@lru_cache(maxsize=1024)
def local_slices(layout: Layout, rank: int) -> tuple[slice, ...]:
    return tuple([slice(start, stop) for start, stop in box_of(layout, rank)])


def largest_block(layout: Layout) -> int:
    """The most elements that any rank holds."""
    return math.prod(max(split.sizes) for split in layout._splits)


def ranks_meeting(layout: Layout, box: Box, fixed: Mapping[int, int]) -> list[int]:
    """The ranks that hold an element of `box`, among those whose coordinates agree with `fixed`.

    Found by bisection, so the cost follows the number of ranks returned, not the mesh's size.
    """
    mesh_shape = layout._mesh_shape
    choices = [[dict(layout._owned)]]
    for split, (start, stop) in zip(layout._splits, box, strict=True):
        if start >= stop:
            return []
        choices.append([split.holder_of(block, mesh_shape) for block in split.blocks_meeting(start, stop)])
    for axis in copying_axes(layout):
        choices.append([{axis: index} for index in ([fixed[axis]] if axis in fixed else range(mesh_shape[axis]))])
    allowed = [[part for part in parts if all(fixed.get(a, i) == i for a, i in part.items())] for parts in choices]
    strides = [math.prod(mesh_shape[axis + 1 :]) for axis in range(len(mesh_shape))]
    offsets = [[sum(strides[axis] * index for axis, index in part.items()) for part in parts] for parts in allowed]
    return sorted(map(sum, itertools.product(*offsets)))
