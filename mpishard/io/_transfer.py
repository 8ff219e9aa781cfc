"""Between a DistArray and an open file, a bounded tile at a time.

Where the shards suit the file, each rank works through its own. Otherwise the ranks divide the file into tiles that
do, and exchange one tile each in every round.
"""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import TypeVar

import numpy as np

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.provenance import with_new_origin
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.arrays import empty_on_host, fill_through_host, packed, to_host
from mpishard._device.interface import Array, DType
from mpishard._engine.agreement import agreed, check_same_request
from mpishard._engine.exchange import Exchange
from mpishard._engine.moves import move_from_boxes, move_to_boxes
from mpishard._engine.relayout import allocate, zeroed_but_first
from mpishard._layout.boxes import Box, Shape, box_shape, slices_within, whole_box
from mpishard._layout.layout import Layout, box_of, with_splits
from mpishard._primitives.arguments import resolve_partial
from mpishard.io._access import Access
from mpishard.io._node_caches import refresh
from mpishard.io._progress import Bar
from mpishard.io._stored import HostArray, Sink, Source
from mpishard.io._tiles import own_tiles, suits_file, tiling

T = TypeVar("T")
Opened = TypeVar("Opened", bound=Source)


def open_everywhere(
    access: Access, stack: ExitStack, open_: Callable[[str | None], Opened], name: str | None
) -> Opened:
    """Open the array on every rank until `stack` closes. Root goes first: it settles the name."""
    opened: list[Opened] = []

    def described(name: str | None) -> tuple[str | None, object]:
        if not opened:
            opened.append(stack.enter_context(closing(open_(name))))
        source = opened[0]
        # A fingerprint only samples the file, and each rank's own file may look like the others'.
        return source.name, (access.path, source.shape, source.dtype, source.chunks, source.fingerprint)

    name, expected = access.from_root(partial(described, name))

    def compare() -> None:
        refresh(access.path)
        if described(name)[1] != expected:
            raise ValueError("it is another file")

    access.reach(access.path, compare)
    return opened[0]


def shape_of(source: Source) -> Shape:
    return source.shape[::-1] if source.is_transposed else source.shape


def read_array(access: Access, source: Source, layout: Layout, bar: Bar) -> DistArray:
    mesh = access.mesh
    dtype = mesh._device.storable(source.dtype)
    local = agreed(mesh, lambda: allocate(mesh, layout, dtype), dtype, layout)
    if source.nbytes:
        readers = zeroed_but_first(mesh, local, layout)
        if source.is_transposed:
            _read_into(access, source, local.T, with_splits(readers, readers._splits[::-1]), bar)
        else:
            _read_into(access, source, local, readers, bar)
    return with_new_origin(wrap(local, layout, mesh))


def _read_into(access: Access, source: Source, local: Array, layout: Layout, bar: Bar) -> None:
    mesh, rank, itemsize = access.mesh, access.mesh._rank, local.dtype.itemsize

    def fetched(tile: Box | None) -> list[HostArray]:
        if tile is None:
            return []
        values = empty_on_host(box_shape(tile), source.dtype)
        source.read(tile, values)
        return [_converted(values, local.dtype)]

    def read_own() -> None:
        tiles = own_tiles(layout, rank, itemsize, source.chunks, writing=False)
        for tile in bar.through(tiles, len(tiles), source.nbytes):
            fill_through_host(part_in(local, box_of(layout, rank), tile), source.dtype, partial(source.read, tile))

    if suits_file(layout, itemsize, source.chunks, writing=False):
        access.agreed(read_own)
        return
    cut = tiling(whole_box(layout._shape), layout, itemsize, source.chunks)
    for tiles in bar.through(cut.rounds(mesh.size), cut.round_count(mesh.size), source.nbytes):
        move_from_boxes(mesh, access.agreed(partial(fetched, tiles.get(rank))), list(tiles.items()), local, layout)


def write_array(access: Access, x: DistArray, sink: Sink, bar: Bar) -> None:
    """Write each element once; a Partial is summed first."""
    check_same_request(access.mesh, x.dtype, x._layout)
    if not x.nbytes:
        return
    x = resolve_partial(x)
    mesh, rank, layout = access.mesh, access.mesh._rank, x._layout

    def store(tile: Box | None, values: Array) -> None:
        if tile is not None:
            sink.write(tile, _converted(packed(to_host(values)), sink.dtype))

    def write_own() -> None:
        tiles = own_tiles(layout, rank, x.itemsize, sink.chunks, writing=True)
        for tile in bar.through(tiles, len(tiles), x.nbytes):
            store(tile, part_in(x._local, box_of(layout, rank), tile))

    if suits_file(layout, x.itemsize, sink.chunks, writing=True):
        access.agreed(write_own)
        return
    cut = tiling(whole_box(x.shape), layout, x.itemsize, sink.chunks)
    for tiles in bar.through(cut.rounds(mesh.size), cut.round_count(mesh.size), x.nbytes):
        access.agreed(partial(store, tiles.get(rank), move_to_boxes(mesh, x._local, layout, tiles)))


def write_through_root(
    access: Access,
    x: DistArray,
    dtype: DType,
    chunks: Shape | None,
    encode: Callable[[Box, HostArray], tuple[T, HostArray]],
    store: Callable[[Box, T, HostArray], None],
    bar: Bar,
) -> None:
    """For a file with one writer. Each rank encodes its tiles as a small note and bytes; root stores one at a time."""
    check_same_request(access.mesh, x.dtype, x._layout)
    x, mesh = resolve_partial(x), access.mesh
    cut = tiling(whole_box(x.shape), x._layout, x.itemsize, chunks)

    def write_round(tiles: dict[int, Box]) -> None:
        values, encoded = move_to_boxes(mesh, x._local, x._layout, tiles), []

        def described() -> tuple[T, int] | None:
            if values is None:
                return None
            note, data = encode(tiles[mesh._rank], _converted(values, dtype))
            encoded.append(data)
            return note, data.size

        for sender, description in enumerate(access.from_each(described)):
            if description is not None:
                note, length = description
                data = _sent_to_root(mesh, sender, encoded[0] if mesh._rank == sender else None, length)
                access.from_root(partial(store, tiles[sender], note, data))

    for tiles in bar.through(cut.rounds(mesh.size), cut.round_count(mesh.size), x.nbytes):
        write_round(tiles)


def _sent_to_root(mesh: DeviceMesh, sender: int, data: HostArray | None, length: int) -> Array:
    if not sender:
        return data
    if mesh._rank == 0:
        data = empty_on_host((length,), np.dtype(np.uint8))
    exchange = Exchange.of_arrays([0] if mesh._rank == sender else [], [sender] if mesh._rank == 0 else [], dense=True)
    exchange.run(mesh, [data], [data], sender, length)
    return data


def part_in(array: Array, held: Box, box: Box) -> Array:
    return array[(*slices_within(box, held), ...)]


def _converted(values: HostArray, dtype: DType) -> HostArray:
    """Only byte order and padding ever differ."""
    return values if values.dtype == dtype else values.astype(dtype)
