"""Which rank reads or writes which boxes of a file. Decided from global metadata alone."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from mpishard._layout.boxes import Box, Shape, box_shape
from mpishard._layout.layout import Layout, box_of, coords_of, copying_axes, holds, rank_of

LARGEST_TILE_BYTES = 8 << 20
SMALLEST_TILE_BYTES = 256 << 10
# Shorter runs cost more in system calls than sending them does. Writers also contend for the blocks that they share.
SHORTEST_READ_BYTES = 16 << 10
SHORTEST_WRITE_BYTES = 1 << 20


class Tiling(NamedTuple):
    """`region` cut into tiles of one shape, numbered in C order."""

    region: Box
    tile_shape: Shape

    @property
    def grid(self) -> Shape:
        return tuple(-(-length // step) for length, step in zip(box_shape(self.region), self.tile_shape, strict=True))

    @property
    def total(self) -> int:
        return math.prod(self.grid)

    def tile(self, number: int) -> Box:
        places = zip(self.region, self.tile_shape, coords_of(number, self.grid), strict=True)
        return tuple((start + at * step, min(start + (at + 1) * step, stop)) for (start, stop), step, at in places)

    def share(self, taker: int, takers: int) -> range:
        """Consecutive tiles, so that rows mostly stay where they are. A lone tile goes to the first taker."""
        return range(-(-self.total * taker // takers), -(-self.total * (taker + 1) // takers))

    def rounds(self, ranks: int) -> Iterator[dict[int, Box]]:
        """The tile of each rank that has one, round by round."""
        shares = [self.share(rank, ranks) for rank in range(ranks)]
        for turn in range(self.round_count(ranks)):
            yield {rank: self.tile(share[turn]) for rank, share in enumerate(shares) if turn < len(share)}

    def round_count(self, ranks: int) -> int:
        return -(-self.total // ranks)


def tiling(region: Box, layout: Layout, itemsize: int, chunks: Shape | None) -> Tiling:
    """Tiles of whole chunks, or of unbroken runs, small enough that a few of them stay below one shard."""
    fair_share = math.prod(layout._shape) * itemsize // math.prod(layout._mesh_shape)
    most = min(LARGEST_TILE_BYTES, max(SMALLEST_TILE_BYTES, fair_share // 4)) // itemsize
    lengths = [max(1, length) for length in box_shape(region)]
    shape = list(map(min, chunks, lengths)) if chunks else [1] * len(lengths)
    for axis in reversed(range(len(shape))):
        shape[axis] = min(lengths[axis], shape[axis] * max(1, most // math.prod(shape)))
        if shape[axis] < lengths[axis]:
            break
    return Tiling(region, tuple(shape))


def suits_file(layout: Layout, itemsize: int, chunks: Shape | None, writing: bool) -> bool:
    """Whether the shards are whole chunks or long runs as they are, so that nothing need be sent."""
    splits = layout._splits
    if chunks is not None:
        return all(
            bound % step == 0 or bound == split.length
            for split, step in zip(splits, chunks, strict=True)
            for bound in split.bounds
        )
    largest = [max(split.sizes) for split in splits]
    last_cut = max([axis for axis, split in enumerate(splits) if largest[axis] < split.length], default=0)
    shortest = SHORTEST_WRITE_BYTES if writing else SHORTEST_READ_BYTES
    return math.prod(largest[:last_cut]) == 1 or math.prod(largest[last_cut:]) * itemsize >= shortest


def own_tiles(layout: Layout, rank: int, itemsize: int, chunks: Shape | None, writing: bool) -> list[Box]:
    """The tiles of this rank's shard. Ranks that hold the same shard all read it, but divide the writing."""
    if not holds(layout, rank):  # the box of a 0-d array cannot say so
        return []
    tiles = tiling(box_of(layout, rank), layout, itemsize, chunks)
    axes = copying_axes(layout) if writing else ()
    coords, copies = coords_of(rank, layout._mesh_shape), tuple(layout._mesh_shape[axis] for axis in axes)
    return list(map(tiles.tile, tiles.share(rank_of([coords[axis] for axis in axes], copies), math.prod(copies))))
