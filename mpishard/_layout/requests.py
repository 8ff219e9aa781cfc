"""Turn what users pass as `placements` and `sizes` into a Layout, or say what is wrong with it."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from numpy.lib.array_utils import normalize_axis_index

from mpishard._layout.boxes import Shape
from mpishard._layout.caches import cached
from mpishard._layout.layout import (
    Layout,
    Split,
    coords_of,
    holds,
    local_shape,
    make_layout,
    placements_of,
    with_splits,
)
from mpishard._layout.placements import Owned, Partial, Placement, Replicate, Shard, as_integer, as_integers

Placements: TypeAlias = Sequence[Placement] | Placement | Layout | None
Sizes: TypeAlias = Mapping[int, Sequence[int]] | None


def layout_for(shape: Shape, mesh_shape: Shape, placements: Placements, sizes: Sizes = None) -> Layout:
    """The layout that an array of `shape` gets from these arguments."""
    if isinstance(placements, Layout):
        _check_mesh(placements, mesh_shape)
        layout = fitted(placements, shape)
    else:
        layout = _even_layout(shape, mesh_shape, _listed(placements, len(shape), mesh_shape))
    return layout if sizes is None else _with_sizes(layout, sizes)


def fitted(layout: Layout, shape: Shape) -> Layout:
    """`layout` for an array that differs from its own only along axes that are not split."""
    if shape == layout._shape:
        return layout
    splits = [Split.whole(length) for length in shape]
    for axis, split in enumerate(layout._splits):
        if split.mesh_axes:
            if shape[axis : axis + 1] != (split.length,):
                raise ValueError(
                    f"cannot align an array of shape {shape} with {layout}: "
                    f"it needs length {split.length} along the split axis {axis}"
                )
            splits[axis] = split
    _check_ownable(shape, layout._owned)
    return with_splits(layout, splits)


def balanced(layout: Layout) -> Layout:
    """The same placements, with the default sizes."""
    return with_splits(layout, [Split.even(s.mesh_axes, s.length, layout._mesh_shape) for s in layout._splits])


def layout_of_pieces(shapes: Sequence[Shape], mesh_shape: Shape, placements: Placements) -> Layout:
    """The layout in which rank `r` holds a piece of shape `shapes[r]`."""
    if isinstance(placements, Layout):
        _check_mesh(placements, mesh_shape)
        pattern = placements
    else:
        ndim = max(map(len, shapes))
        pattern = _even_layout((0,) * ndim, mesh_shape, _listed(placements, ndim, mesh_shape))
    pieces = {rank: shape for rank, shape in enumerate(shapes) if holds(pattern, rank)}
    first, first_shape = next(iter(pieces.items()))
    for rank, shape in enumerate(shapes):
        if rank not in pieces and 0 not in shape:
            raise ValueError(
                f"rank {rank} has a piece of shape {shape}, but {list(placements_of(pattern))} gives it no "
                "elements; pass an empty array there"
            )
        if rank in pieces and len(shape) != len(first_shape):
            raise ValueError(
                f"pieces must have the same number of axes, but rank {first} has shape {first_shape} and "
                f"rank {rank} has {shape}; give an empty piece every axis too"
            )
    if not isinstance(placements, Layout):
        splits = [_measured(pattern, axis, pieces) for axis in range(len(first_shape))]
        return fitted(with_splits(pattern, [*splits, *pattern._splits[len(splits) :]]), tuple(s.length for s in splits))
    split_lengths = {axis: split.length for axis, split in enumerate(pattern._splits) if split.mesh_axes}
    layout = fitted(pattern, tuple(split_lengths.get(axis, length) for axis, length in enumerate(first_shape)))
    for rank, shape in pieces.items():
        if shape != local_shape(layout, rank):
            raise ValueError(
                f"rank {rank} has a piece of shape {shape}, but {layout} gives it {local_shape(layout, rank)}; "
                "pass placements in place of a layout to take the sizes from the pieces"
            )
    return layout


def _measured(pattern: Layout, axis: int, pieces: Mapping[int, Shape]) -> Split:
    split, mesh_shape = pattern._splits[axis], pattern._mesh_shape
    witnesses: dict[int, int] = {}
    for rank, shape in pieces.items():
        witness = witnesses.setdefault(split.block_at(coords_of(rank, mesh_shape), mesh_shape), rank)
        if shape[axis] != pieces[witness][axis]:
            raise ValueError(
                f"with placements {list(placements_of(pattern))}, ranks {witness} and {rank} must agree along axis "
                f"{axis}, but their pieces have shapes {pieces[witness]} and {shape}; name the axes that are split, "
                "or use from_shards for boxes that form no grid"
            )
    return Split.of_sizes(split.mesh_axes, (pieces[witnesses[block]][axis] for block in sorted(witnesses)))


def _listed(placements: object, ndim: int, mesh_shape: Shape) -> tuple[Placement, ...]:
    if placements is None:
        return tuple(Shard(axis) if axis < ndim else Replicate() for axis in range(len(mesh_shape)))
    listed = tuple(placements) if isinstance(placements, (list, tuple)) else (placements,)
    for placement in listed:
        if not isinstance(placement, (Shard, Replicate, Partial, Owned)):
            raise TypeError(f"a placement is Shard(axis), Replicate(), Partial() or Owned(index), not {placement!r}")
    if len(listed) != len(mesh_shape):
        raise ValueError(
            f"got {len(listed)} placements for a mesh of shape {mesh_shape}; pass one for each mesh axis, "
            "with Replicate() where it should split nothing"
        )
    return listed


@cached(maxsize=256)
def _even_layout(shape: Shape, mesh_shape: Shape, placements: tuple[Placement, ...]) -> Layout:
    mesh_axes: list[tuple[int, ...]] = [()] * len(shape)
    partial, owned = [], []
    for mesh_axis, (placement, count) in enumerate(zip(placements, mesh_shape, strict=True)):
        if isinstance(placement, Shard):
            mesh_axes[normalize_axis_index(placement.axis, len(shape), repr(placement))] += (mesh_axis,)
        elif isinstance(placement, Partial):
            partial.append(mesh_axis)
        elif isinstance(placement, Owned):
            if not 0 <= placement.index < count:
                raise ValueError(f"{placement} is outside mesh axis {mesh_axis}; use an index from 0 to {count - 1}")
            owned.append((mesh_axis, placement.index))
    _check_ownable(shape, owned)
    splits = [Split.even(axes, length, mesh_shape) for axes, length in zip(mesh_axes, shape, strict=True)]
    return make_layout(mesh_shape, splits, partial, owned)


def _with_sizes(layout: Layout, sizes: object) -> Layout:
    if not isinstance(sizes, Mapping):
        raise TypeError(f"sizes maps an axis to its blocks' lengths, as in {{0: (3, 0, 7)}}; got {sizes!r}")
    splits = list(layout._splits)
    for key, given in sizes.items():
        axis = normalize_axis_index(as_integer(key, "each key of sizes"), len(splits), "sizes")
        lengths, split = as_integers(given, f"sizes[{key}]"), splits[axis]
        if not split.mesh_axes:
            raise ValueError(f"sizes names axis {axis}, which is not split; add Shard({axis}) to the placements")
        count = math.prod(layout._mesh_shape[mesh_axis] for mesh_axis in split.mesh_axes)
        if len(lengths) != count or sum(lengths) != split.length or min(lengths) < 0:
            raise ValueError(
                f"sizes for axis {axis} must be {count} non-negative lengths that add up to {split.length}, "
                f"not {lengths}"
            )
        splits[axis] = Split.of_sizes(split.mesh_axes, lengths)
    return with_splits(layout, splits)


def _check_mesh(layout: Layout, mesh_shape: Shape) -> None:
    if layout._mesh_shape != mesh_shape:
        raise ValueError(f"{layout} does not fit a mesh of shape {mesh_shape}; pass that array's mesh too")


def _check_ownable(shape: Shape, owned: Sequence[tuple[int, int]]) -> None:
    if owned and not shape:
        raise ValueError("a 0-d array cannot be Owned, as it has no empty form for the other ranks; use Replicate()")
