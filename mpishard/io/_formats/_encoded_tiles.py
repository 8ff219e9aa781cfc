"""Writing an array as bytes whose number is known only once they are made: text, or compressed data."""

from collections.abc import Callable
from functools import partial
from io import FileIO
from pathlib import Path

import numpy as np

from mpishard._array.distarray import DistArray, wrap
from mpishard._engine.agreement import agreed, check_same_request, from_each
from mpishard._engine.moves import move_to_boxes
from mpishard._layout.boxes import Box
from mpishard._layout.layout import Split, make_layout
from mpishard._primitives.arguments import resolve_partial
from mpishard.io._access import Access
from mpishard.io._formats._single_file import write_file
from mpishard.io._progress import Bar
from mpishard.io._stored import HostArray
from mpishard.io._tiles import Tiling


def write_encoded(
    access: Access,
    path: Path,
    offset: int,
    x: DistArray,
    cut: Tiling,
    encode: Callable[[Box, HostArray], bytes],
    bar: Bar,
) -> int:
    """Write the encoded tiles one after another from `offset`, and return where they end. Collective.

    In each round the ranks encode the next tile each, so that no more than one waits to learn its place.
    """
    mesh = access.mesh
    check_same_request(mesh, x.dtype, x._layout)
    x = resolve_partial(x)

    def write_round(first: int, offset: int) -> int:
        tiles = dict(enumerate(map(cut.tile, range(first, min(first + mesh.size, cut.total)))))
        values = move_to_boxes(mesh, x._local, x._layout, tiles)
        data = agreed(mesh, lambda: b"" if values is None else encode(tiles[mesh._rank], values))
        split = Split.of_sizes(tuple(range(len(mesh._shape))), from_each(mesh, lambda: len(data)))
        # On the host whatever the mesh's device, as each rank only writes its own.
        joined = wrap(np.frombuffer(data, np.uint8), make_layout(mesh._shape, [split]), mesh)
        write_file(access, path, joined, joined.dtype, partial(_extended, offset, split.length), Bar())
        return offset + split.length

    for first in bar.through(range(0, cut.total, mesh.size), cut.round_count(mesh.size), x.nbytes):
        offset = write_round(first, offset)
    return offset


def _extended(offset: int, length: int, file: FileIO) -> int:
    file.truncate(offset + length)
    return offset
