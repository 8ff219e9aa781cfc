"""The one form in which every distribution is stored."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import sys
import weakref
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

from mpishard._layout.boxes import Box, Shape, Slices, box_shape
from mpishard._layout.caches import FEW, cached, charge
from mpishard._layout.placements import Owned, Partial, Placement, Replicate, Shard


@cached(maxsize=1024)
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
    @cached(maxsize=256)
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
    __slots__ = (
        "__weakref__",
        "_copying",
        "_is_plain",
        "_mesh_shape",
        "_number",
        "_owned",
        "_partial",
        "_plain_size",
        "_shape",
        "_splits",
        "_splitting",
    )
    _mesh_shape: Shape
    _splits: tuple[Split, ...]
    _partial: tuple[int, ...]
    _owned: tuple[tuple[int, int], ...]
    _shape: Shape
    _splitting: tuple[int, ...]
    _copying: tuple[int, ...]
    _number: int  # the same in every process
    _is_plain: bool  # elementwise work on the local arrays is all there is to do: no pending sum, and not 0-d
    _plain_size: int  # the number of elements if so, and else more than any array has

    def __init__(self) -> None:
        raise TypeError("a Layout comes from an array's .layout; to ask for a new one, pass placements")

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


_PYTHON_INT = frozenset({int})
# As a WeakValueDictionary, at a third of the cost.
_interned: dict[tuple[Any, ...], weakref.ref[Layout]] = {}


def _forget(key: tuple[Any, ...], dead: weakref.ref[Layout], interned: dict[Any, Any] = _interned) -> None:
    if interned.get(key) is dead:
        del interned[key]


def make_layout(
    mesh_shape: Shape,
    splits: Iterable[Split],
    partial: Iterable[int] = (),
    owned: Iterable[tuple[int, int]] = (),
) -> Layout:
    """The layout with these splits; `partial` lists mesh axes, and `owned` (mesh axis, index) pairs."""
    canonical, shape = [], []
    splitting: tuple[int, ...] = ()
    for split in splits:
        canonical.append(split.canonical() if split.reversed else split)
        shape.append(split.bounds[-1])
        splitting += split.mesh_axes
    key = (
        mesh_shape,
        tuple(canonical),
        tuple(sorted(partial)) if partial else (),
        tuple(sorted(owned)) if owned else (),
    )
    known = _interned.get(key)
    layout = None if known is None else known()
    if layout is None:
        # NumPy's integers equal Python's, so one of them would show in every later array of this shape.
        if not _PYTHON_INT.issuperset(map(type, itertools.chain(*[split.bounds for split in canonical], *key[3]))):
            exact = [split._replace(bounds=tuple(map(int, split.bounds))) for split in canonical]
            return make_layout(mesh_shape, exact, key[2], [(int(axis), int(index)) for axis, index in key[3]])
        layout = object.__new__(Layout)
        layout._mesh_shape, layout._splits, layout._partial, layout._owned = key
        layout._shape, layout._is_plain, layout._number = tuple(shape), bool(shape) and not key[2], hash(key)
        layout._plain_size = math.prod(shape) if layout._is_plain else sys.maxsize
        layout._splitting, layout._copying = _roles(len(mesh_shape), splitting, key[3])
        if splitting and (blocks := math.prod(mesh_shape)) > FEW:
            charge(min(blocks, sum(len(split.bounds) for split in canonical)))
        mine = weakref.ref(layout, functools.partial(_forget, key))
        # Another thread may have made the same layout meanwhile.
        if (known := _interned.setdefault(key, mine)) is not mine:
            if (theirs := known()) is not None:
                return theirs
            _interned[key] = mine
    return layout


@cached(maxsize=1024)
def _roles(
    count: int, splitting: tuple[int, ...], owned: tuple[tuple[int, int], ...]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return tuple(sorted(splitting)), tuple(sorted({*range(count)} - {*splitting, *dict(owned)}))


def with_splits(layout: Layout, splits: Iterable[Split]) -> Layout:
    """`layout` with other array axes; a mesh axis that no longer splits any becomes replicated."""
    return make_layout(layout._mesh_shape, splits, layout._partial, layout._owned)


@cached(maxsize=256)
def replicated(shape: Shape, mesh_shape: Shape) -> Layout:
    return make_layout(mesh_shape, map(Split.whole, shape))


@cached(maxsize=256)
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


def splitting_axes(layout: Layout) -> tuple[int, ...]:
    """The mesh axes that split some array axis, in ascending order."""
    return layout._splitting


def copying_axes(layout: Layout) -> tuple[int, ...]:
    """The mesh axes along which ranks hold the same box: the replicated and the partial ones."""
    return layout._copying


def is_replicated(layout: Layout) -> bool:
    return layout is replicated(layout._shape, layout._mesh_shape)


@cached(maxsize=512)
def is_held_by_all(layout: Layout) -> bool:
    """Whether every rank has some of the elements."""
    return not layout._owned and all(len(set(split.bounds)) == len(split.bounds) for split in layout._splits)


def holds(layout: Layout, rank: int) -> bool:
    """False on the ranks that an `Owned` placement leaves out."""
    if not layout._owned:
        return True
    coords = coords_of(rank, layout._mesh_shape)
    for axis, index in layout._owned:  # noqa: SIM110 - a generator takes three times as long
        if coords[axis] != index:
            return False
    return True


def box_of(layout: Layout, rank: int) -> Box:
    """The part of the whole array that `rank` holds."""
    if layout._owned and not holds(layout, rank):
        return ((0, 0),) * len(layout._splits)
    mesh_shape = layout._mesh_shape
    coords = coords_of(rank, mesh_shape)
    box = []
    for split in layout._splits:
        block = split.block_at(coords, mesh_shape) if split.mesh_axes else 0
        box.append(split.bounds[block : block + 2])
    return tuple(box)  # type: ignore[arg-type]


@cached(maxsize=1024)
def local_shape(layout: Layout, rank: int) -> Shape:
    return box_shape(box_of(layout, rank))


@cached(maxsize=1024)
def local_slices(layout: Layout, rank: int) -> tuple[slice, ...]:
    return tuple([slice(start, stop) for start, stop in box_of(layout, rank)])


@cached(maxsize=256)
def local_ranges(layout: Layout, rank: int) -> tuple[tuple[int, int, int], ...]:
    """For each axis, its length and where this rank's part starts and stops."""
    return tuple([(length, *part) for length, part in zip(layout._shape, box_of(layout, rank), strict=True)])


@cached(maxsize=256)
def largest_block(layout: Layout) -> int:
    """The most elements that any rank holds."""
    return math.prod(max(map(operator.sub, split.bounds[1:], split.bounds)) for split in layout._splits)


# A rank; its part of a box, as slices within the box; whether that part is one C-order run both of the box and of the
# rank's block; and whether it is longer than 1 along any axis.
Overlap: TypeAlias = tuple[int, Slices, bool, bool]


@cached(maxsize=64)
def _strides(mesh_shape: Shape) -> tuple[int, ...]:
    return tuple(math.prod(mesh_shape[axis + 1 :]) for axis in range(len(mesh_shape)))


def overlaps(layout: Layout, box: Box, fixed: Mapping[int, int]) -> list[Overlap]:
    """The ranks that hold an element of `box`, among those whose coordinates agree with `fixed`.

    Found by bisection, so the cost follows their number, not the mesh's size.
    """
    mesh_shape = layout._mesh_shape
    strides, first = _strides(mesh_shape), 0
    for axis, index in layout._owned:
        if fixed.get(axis, index) != index:
            return []
        first += strides[axis] * index
    found: list[Overlap] = [(first, (), True, False)]
    for split, (start, stop) in zip(layout._splits, box):  # noqa: B905 - strict= doubles the cost of zip
        if start >= stop:
            return []
        mesh_axes, bounds, is_reversed = split
        so_far, found = found, []
        for block in range(bisect_right(bounds, start) - 1, bisect_left(bounds, stop)):
            low, high = bounds[block], bounds[block + 1]
            rest, offset, agrees = len(bounds) - 2 - block if is_reversed else block, 0, low < high
            for axis in mesh_axes[::-1]:
                rest, index = divmod(rest, mesh_shape[axis])
                offset += strides[axis] * index
                agrees = agrees and fixed.get(axis, index) == index
            if agrees:
                part = slice(low - start if low > start else 0, (high if high < stop else stop) - start)
                is_full, is_long = low == start and high == stop, part.stop - part.start > 1
                for rank, slices, is_run, was_long in so_far:
                    is_run = is_run and (is_full or not was_long)
                    found.append((rank + offset, (*slices, part), is_run, was_long or is_long))
    for axis in layout._copying:
        indices = [fixed[axis]] if axis in fixed else range(mesh_shape[axis])
        found = [(rank + strides[axis] * index, *rest) for rank, *rest in found for index in indices]  # type: ignore[misc]
    return found


def ranks_meeting(layout: Layout, box: Box) -> list[int]:
    """The ranks that hold an element of `box`, ascending."""
    return sorted([rank for rank, *_ in overlaps(layout, box, {})])
