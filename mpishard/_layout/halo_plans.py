"""Blocks extended by a halo: which pieces of which ranks fill them, beyond the array's ends too."""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from mpishard._layout.boxes import Box, Slices, intersect
from mpishard._layout.caches import cached
from mpishard._layout.derived import as_slice
from mpishard._layout.layout import Layout, Split, coords_of, holds, rank_of

MODES = ("valid", "constant", "edge", "wrap", "reflect", "symmetric")


class Border(NamedTuple):
    """The halo along one axis; `mode` says what lies beyond the array's ends."""

    before: int
    after: int
    mode: str


class Run(NamedTuple):
    """Consecutive positions along a padded axis, and the indices that they repeat: as many, or one for all."""

    positions: range
    indices: range


class Patch(NamedTuple):
    """Part of a rank's extended block, and the part of a source block that is broadcast into it."""

    peer: int
    source: Slices  # within the holder's local array
    box: Box  # in global positions, which are negative before the array's start


class HaloPlan(NamedTuple):
    box: Box  # this rank's extended block
    sends: tuple[Patch, ...]
    patches: tuple[Patch, ...]  # its own among them; constant padding is what they leave uncovered
    is_local: bool  # on every rank


@cached(maxsize=256)
def runs_of(length: int, border: Border) -> tuple[Run, ...]:
    """The axis itself and, as in `np.pad`, its padding, except where that is constant."""
    before, after, mode = border
    runs = [Run(range(length), range(length))]
    if mode == "edge" or (length == 1 and mode not in ("valid", "constant")):
        runs += [Run(range(-before, 0), range(1)), Run(range(length, length + after), range(length - 1, length))]
    elif mode not in ("valid", "constant") and length:
        period = length - (mode == "reflect")
        for start, stop in ((-before, 0), (length, length + after)):
            for lap in range(start // period, -(-stop // period)):
                first, last = max(start, lap * period) - lap * period, min(stop, (lap + 1) * period) - lap * period
                is_mirrored = lap % 2 and mode != "wrap"
                indices = range(length - 1 - first, length - 1 - last, -1) if is_mirrored else range(first, last)
                runs.append(Run(range(lap * period + first, lap * period + last), indices))
    return tuple(run for run in runs if run.positions)


class _Stretch(NamedTuple):
    """A patch along one axis."""

    holder: dict[int, int]  # the peer's indices along the mesh axes that split it
    source: slice
    positions: tuple[int, int]


@cached(maxsize=256)
def plan_halo(
    source: Layout,
    target: Layout,
    reach: tuple[tuple[int, int], ...],
    borders: tuple[Border, ...],
    rank: int,
    extends_empty: bool = False,
) -> HaloPlan:
    """Fill, for each block `start:stop` of `target`, the source's positions `start + reach[0] : stop + reach[1]`.

    Both layouts split each axis over the same mesh axes. Patches between two ranks are listed in one order at both.
    """
    mesh_shape = source._mesh_shape
    coords = coords_of(rank, mesh_shape)
    is_local = all(
        not old.mesh_axes or (old == new and far == (0, 0))
        for old, new, far in zip(source._splits, target._splits, reach, strict=True)
    )
    if not holds(source, rank):
        return HaloPlan(((0, 0),) * len(reach), (), (), is_local)
    box, outgoing, incoming = [], [], []
    for held, wanted, (low, high), border in zip(source._splits, target._splits, reach, borders, strict=True):
        runs = runs_of(held.length, border)
        extended = partial(_extended, wanted, low, high, extends_empty)
        mine = extended(wanted.block_at(coords, mesh_shape))
        box.append(mine)
        incoming.append(
            [
                _Stretch(held.holder_of(block, mesh_shape), *part)
                for run in runs
                for block in _blocks_behind(held, run, mine)
                for part in _part(held, block, run, mine)
            ]
        )
        block = held.block_at(coords, mesh_shape)
        outgoing.append(
            [
                _Stretch(wanted.holder_of(reader, mesh_shape), *part)
                for run in runs
                for _, (start, stop) in _part(held, block, run, (run.positions.start, run.positions.stop))
                for reader in _blocks_touching(wanted, start - high, stop - low)
                for part in _part(held, block, run, extended(reader))
            ]
        )

    def patches(stretches: list[list[_Stretch]]) -> Iterator[Patch]:
        for parts in itertools.product(*stretches):
            peer = dict(enumerate(coords)) | {axis: index for part in parts for axis, index in part.holder.items()}
            yield Patch(
                rank_of(list(peer.values()), mesh_shape),
                tuple(p.source for p in parts),
                tuple(p.positions for p in parts),
            )

    return HaloPlan(
        tuple(box),
        tuple(patch for patch in patches(outgoing) if patch.peer != rank),
        tuple(patches(incoming)),
        is_local,
    )


def _blocks_touching(split: Split, start: int, stop: int) -> range:
    """Empty blocks too."""
    return range(
        max(0, bisect_right(split.bounds, start) - 1), min(len(split.bounds) - 1, bisect_left(split.bounds, stop))
    )


def _extended(split: Split, low: int, high: int, extends_empty: bool, block: int) -> tuple[int, int]:
    start, stop = split.bounds[block : block + 2]
    return (start + low, stop + high) if start < stop or extends_empty else (0, 0)


def _blocks_behind(split: Split, run: Run, wanted: tuple[int, int]) -> list[int]:
    common = intersect((wanted,), ((run.positions.start, run.positions.stop),))
    if common is None:
        return []
    first, last = (position - run.positions.start for position in common[0])
    indices = run.indices if len(run.indices) == 1 else run.indices[first:last]
    return split.blocks_meeting(min(indices[0], indices[-1]), max(indices[0], indices[-1]) + 1)


def _part(split: Split, block: int, run: Run, wanted: tuple[int, int]) -> list[tuple[slice, tuple[int, int]]]:
    """What `block` gives, through `run`, to the positions `wanted`: one (source, positions) pair or none."""
    start, stop = split.bounds[block : block + 2]
    positions, indices = run
    if len(indices) == 1:
        first, last = (0, len(positions)) if start <= indices[0] < stop else (0, 0)
    elif indices.step > 0:
        first, last = start - indices.start, stop - indices.start
    else:
        first, last = indices.start - stop + 1, indices.start - start + 1
    first, last = max(first, 0, wanted[0] - positions.start), min(last, len(positions), wanted[1] - positions.start)
    if first >= last:
        return []
    source = as_slice(indices if len(indices) == 1 else indices[first:last], start)
    return [(source, (positions.start + first, positions.start + last))]
