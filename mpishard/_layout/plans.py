"""One rank's part in moving an array from one layout to another, found by intersecting boxes."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mpishard._layout.boxes import Box, Slices, flat_offset, intersect, is_run, slices_within, volume
from mpishard._layout.caches import FEW, cached, charge
from mpishard._layout.layout import (
    Layout,
    Overlap,
    Split,
    box_of,
    coords_of,
    copying_axes,
    holds,
    make_layout,
    overlaps,
    ranks_meeting,
    splitting_axes,
    with_splits,
)


class Piece(NamedTuple):
    """A part of this rank's local array that goes to, or comes from, `peer`."""

    peer: int
    slices: Slices
    # One C-order run at both ends. Both ends can tell, so it may decide how the piece is cut into messages.
    dense: bool
    array: int = 0  # which of several local arrays


class Plan(NamedTuple):
    sends: tuple[Piece, ...]
    receives: tuple[Piece, ...]
    kept: tuple[Slices, Slices] | None  # within the source, and within the target


class Runs(NamedTuple):
    """Where each rank's piece lies in one flat buffer, in elements."""

    counts: tuple[int, ...]
    offsets: tuple[int, ...]
    is_even: bool = False  # known to be equal, and in rank order

    @staticmethod
    def of_counts(counts: Sequence[int]) -> "Runs":
        """Pieces that follow each other in rank order."""
        return Runs(tuple(counts), (0, *itertools.accumulate(counts[:-1])), min(counts) == max(counts))


class Gathering(NamedTuple):
    """An exchange in which the ranks along `mesh_axes` all end with each other's pieces."""

    mesh_axes: tuple[int, ...]
    runs: Runs | None  # if each piece is one, in the order of those ranks


def piece_between(peer: int, mine: Box, theirs: Box) -> Piece | None:
    """What the box that this rank holds has in common with the box of `peer`."""
    common = intersect(mine, theirs)
    if common is None:
        return None
    return Piece(peer, slices_within(common, mine), is_run(common, mine) and is_run(common, theirs))


@cached(maxsize=512)
def plan_exchange(source: Layout, target: Layout, rank: int) -> Plan:
    """Where the source has copies, a rank reads the copy at its own coordinates.

    That spreads the load, and keeps the contributions along a partial mesh axis apart.
    """
    copy = own_copy(source, rank)
    return _plan(rank, overlaps(target, box_of(source, rank), copy), overlaps(source, box_of(target, rank), copy))


@cached(maxsize=16)
def plan_between_meshes(source: Layout, target: Layout, rank: int, target_ranks: tuple[int, ...]) -> Plan:
    """The same across two meshes: source rank `r` is target rank `target_ranks[r]`. Peers are source ranks."""
    source_ranks = {theirs: ours for ours, theirs in enumerate(target_ranks)}
    copy = own_copy(source, rank)
    readers = [
        (source_ranks[peer], slices, dense, is_long)
        for peer, slices, dense, is_long in overlaps(target, box_of(source, rank), {})
        if own_copy(source, source_ranks[peer]) == copy
    ]
    return _plan(rank, readers, overlaps(source, box_of(target, target_ranks[rank]), copy))


def plan_roll(layout: Layout, shifts: tuple[int, ...], rank: int) -> list[Plan]:
    """A plan for each of the parts that wrapping round cuts the array into."""
    mine, copy, plans = box_of(layout, rank), own_copy(layout, rank), []

    def meeting(region: Box, distances: Sequence[int]) -> list[Overlap]:
        """Who holds this rank's part of `region` once it is displaced, with slices into this rank's block."""
        if (part := intersect(mine, region)) is None:
            return []
        displaced = tuple([(start + by, stop + by) for (start, stop), by in zip(part, distances, strict=True)])
        corner = slices_within(part, mine)
        return [
            (
                peer,
                tuple(slice(s.start + at.start, s.stop + at.start) for s, at in zip(slices, corner, strict=True)),
                False,
                False,
            )
            for peer, slices, *_ in overlaps(layout, displaced, copy)
        ]

    for distances in itertools.product(
        *([by, by - n] if by else [0] for by, n in zip(shifts, layout._shape, strict=True))
    ):
        source = tuple([(-by, length - by) for by, length in zip(distances, layout._shape, strict=True)])
        target = tuple([(by, length + by) for by, length in zip(distances, layout._shape, strict=True)])
        plans.append(_plan(rank, meeting(source, distances), meeting(target, [-by for by in distances])))
    return plans


def own_copy(layout: Layout, rank: int) -> dict[int, int]:
    """This rank's index along each mesh axis that holds copies."""
    if not layout._copying:
        return {}
    coords = coords_of(rank, layout._mesh_shape)
    return {axis: coords[axis] for axis in layout._copying}


def _plan(rank: int, readers: Sequence[Overlap], writers: Sequence[Overlap]) -> Plan:
    sends, source = _pieces(rank, readers, 1)
    receives, target = _pieces(rank, writers, -1)
    return Plan(sends, receives, None if source is None or target is None else (source, target))


def _pieces(rank: int, found: Sequence[Overlap], direction: int) -> tuple[tuple[Piece, ...], Slices | None]:
    """The other ranks' pieces, and this rank's own."""
    pieces, own = [], None
    for peer, slices, dense, _ in found:
        if peer == rank:
            own = slices
        else:
            pieces.append(Piece(peer, slices, dense))
    if len(pieces) > FEW:
        charge(10 * len(pieces))
    if len(pieces) > 1:
        # Starting from one's neighbour keeps all ranks from addressing rank 0 at once.
        pieces.sort(key=lambda piece: (direction * (piece.peer - rank) < 0, direction * piece.peer))
    return tuple(pieces), own


@cached(maxsize=1024)
def is_local(source: Layout, target: Layout) -> bool:
    """Whether the layouts' forms show that every rank already holds all that it needs."""
    return 0 in source._shape or (
        set(source._owned) <= set(target._owned)
        and all(not old.mesh_axes or old == new for old, new in zip(source._splits, target._splits, strict=True))
    )


@cached(maxsize=256)
def before_broadcast(source: Layout, target: Layout) -> Layout:
    """`target`, but still owned along the mesh axes that go from one owner to a copy on each index."""
    copies = copying_axes(target)
    spreading = [(axis, index) for axis, index in source._owned if axis in copies]
    return make_layout(target._mesh_shape, target._splits, target._partial, (*target._owned, *spreading))


@cached(maxsize=256)
def plan_gathering(source: Layout, target: Layout, rank: int) -> Gathering | None:
    """The exchange as an Allgatherv; None, on every rank alike, unless it only makes split axes whole."""
    joined = [
        old if old == new else Split.whole(old.length) for old, new in zip(source._splits, target._splits, strict=True)
    ]
    if target is not with_splits(source, joined):
        return None
    mesh_axes = tuple(sorted({*splitting_axes(source)} - {*splitting_axes(target)}))
    outer = box_of(target, rank)
    if not holds(source, rank) or not volume(outer):
        return Gathering(mesh_axes, None)
    if mesh_axes and (first := source._splits[0]).mesh_axes == mesh_axes and not first.reversed:
        # The usual case, read off the bounds: on a large mesh, a box for each rank takes fifty times as long.
        row = volume(outer[1:])
        return Gathering(mesh_axes, Runs.of_counts([size * row for size in first.sizes]))
    return Gathering(mesh_axes, _runs(_boxes_along(source, mesh_axes, rank), outer))


@cached(maxsize=64)
def gathered_pieces(source: Layout, target: Layout, mesh_axes: tuple[int, ...], rank: int) -> tuple[Slices, ...]:
    """Where within this rank's target the pieces of a `Gathering` lie."""
    outer = box_of(target, rank)
    charge(10 * math.prod(source._mesh_shape[axis] for axis in mesh_axes))
    return tuple(slices_within(box, outer) for box in _boxes_along(source, mesh_axes, rank))


def _boxes_along(layout: Layout, mesh_axes: tuple[int, ...], rank: int) -> list[Box]:
    return [box_of(layout, peer) for peer in ranks_along(mesh_axes, rank, layout._mesh_shape)]


@cached(maxsize=256)
def plan_scattering(source: Layout, target: Layout) -> tuple[int, Runs] | None:
    """The root and pieces of a Scatterv, if one rank holds the source and each piece is a run with one reader."""
    mesh_shape = source._mesh_shape
    if len(source._owned) < len(mesh_shape) or copying_axes(target) or not splitting_axes(target):
        return None
    (root,) = ranks_meeting(source, ((0, 1),) * len(source._shape))
    everyone = range(math.prod(mesh_shape))
    runs = _runs([box_of(target, rank) for rank in everyone], box_of(source, root))
    return None if runs is None else (root, runs)


def ranks_along(mesh_axes: Iterable[int], rank: int, mesh_shape: tuple[int, ...]) -> list[int]:
    """The ranks whose coordinates differ from `rank`'s only along `mesh_axes`, the first axis slowest."""
    coords = coords_of(rank, mesh_shape)
    ranks = [rank]
    for axis in mesh_axes:
        stride = math.prod(mesh_shape[axis + 1 :])
        ranks = [base + (index - coords[axis]) * stride for base in ranks for index in range(mesh_shape[axis])]
    return ranks


def _runs(boxes: list[Box], outer: Box) -> Runs | None:
    if not all(is_run(box, outer) for box in boxes):
        return None
    counts = tuple(map(volume, boxes))
    return Runs(
        counts, tuple(flat_offset(box, outer) if count else 0 for box, count in zip(boxes, counts, strict=True))
    )
