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
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.host import HOST
from mpishard._device.interface import Array, DType
from mpishard._engine.agreement import check_same_request
from mpishard._engine.exchange import exchange_boxes
from mpishard._engine.messages import Parcel, copy_into, packed, parcels, transfer
from mpishard._engine.relayout import allocate, zeroed_but_first
from mpishard._layout.boxes import Box, Shape, box_shape, intersect, slices_within, whole_box
from mpishard._layout.layout import Layout, box_of, coords_of, copying_axes, overlaps, with_splits
from mpishard._layout.plans import piece_between
from mpishard._primitives.arguments import resolve_partial
from mpishard.io._access import Access
from mpishard.io._caches import refresh
from mpishard.io._progress import Bar
from mpishard.io._stored import HostArray, Sink, Source
from mpishard.io._tiles import own_tiles, suits_file, tiling

T = TypeVar("T")


def open_everywhere(
    access: Access, stack: ExitStack, open_: Callable[[str | None], Source], name: str | None
) -> Source:
    """Open the array on every rank until `stack` closes. Root goes first: it settles the name."""
    opened: list[Source] = []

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
    # A GPU holds only its own byte order.
    dtype = source.dtype if mesh._device is HOST or source.dtype.isnative else source.dtype.newbyteorder("=")
    local = mesh._comms.agreed(lambda: allocate(mesh, layout, dtype), dtype, layout)
    if source.nbytes:
        readers = zeroed_but_first(mesh, local, layout)
        if source.is_transposed:
            _read_into(access, source, local.T, with_splits(readers, readers._splits[::-1]), bar)
        else:
            _read_into(access, source, local, readers, bar)
    return wrap(local, layout, mesh)


def _read_into(access: Access, source: Source, local: Array, layout: Layout, bar: Bar) -> None:
    mesh, rank, itemsize = access.mesh, access.mesh._rank, local.dtype.itemsize

    def fetched(tile: Box | None) -> list[HostArray]:
        if tile is None:
            return []
        values = HOST.empty(box_shape(tile), source.dtype)
        source.read(tile, values)
        return [_converted(values, local.dtype)]

    def read_own() -> None:
        tiles = own_tiles(layout, rank, itemsize, source.chunks, writing=False)
        for tile in bar.through(tiles, len(tiles), source.nbytes):
            view = part_in(local, box_of(layout, rank), tile)
            if isinstance(view, np.ndarray) and view.flags.c_contiguous:
                source.read(tile, view)
            else:
                copy_into(view, *fetched(tile))

    if suits_file(layout, itemsize, source.chunks, writing=False):
        access.agreed(read_own)
        return
    cut = tiling(whole_box(layout._shape), layout, itemsize, source.chunks)
    for tiles in bar.through(cut.rounds(mesh.size), cut.round_count(mesh.size), source.nbytes):
        exchange_boxes(mesh, access.agreed(partial(fetched, tiles.get(rank))), list(tiles.items()), local, layout)


def write_array(access: Access, x: DistArray, sink: Sink, bar: Bar) -> None:
    """Write each element once; a Partial is summed first."""
    check_same_request(access.mesh, x.dtype, x._layout)
    if not x.nbytes:
        return
    x = resolve_partial(x)
    mesh, rank, layout = access.mesh, access.mesh._rank, x._layout

    def store(tile: Box | None, values: Array) -> None:
        if tile is not None:
            sink.write(tile, _converted(packed(HOST.adopt(values)), sink.dtype))

    def write_own() -> None:
        tiles = own_tiles(layout, rank, x.itemsize, sink.chunks, writing=True)
        for tile in bar.through(tiles, len(tiles), x.nbytes):
            store(tile, part_in(x._local, box_of(layout, rank), tile))

    if suits_file(layout, x.itemsize, sink.chunks, writing=True):
        access.agreed(write_own)
        return
    cut = tiling(whole_box(x.shape), layout, x.itemsize, sink.chunks)
    for tiles in bar.through(cut.rounds(mesh.size), cut.round_count(mesh.size), x.nbytes):
        access.agreed(partial(store, tiles.get(rank), _collected(mesh, x._local, layout, tiles)))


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
        values, encoded = _collected(mesh, x._local, x._layout, tiles), []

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
    sends, receives = [], []
    if sender and mesh._rank == sender:
        sends.append(Parcel(0, data, dense=True))
    elif sender and mesh._rank == 0:
        data = HOST.empty((length,), np.dtype(np.uint8))
        receives.append(Parcel(sender, data, dense=True))
    with mesh._comms.step(sender, length):
        transfer(mesh._comms.transport, HOST, sends, receives)
    return data


def _collected(mesh: DeviceMesh, local: Array, layout: Layout, tiles: dict[int, Box]) -> Array | None:
    """This rank's tile on the host: the reverse of `exchange_boxes`. Each replica serves its own ranks."""
    rank, held = mesh._rank, box_of(layout, mesh._rank)

    def replica_of(peer: int) -> dict[int, int]:
        return {axis: coords_of(peer, mesh._shape)[axis] for axis in copying_axes(layout)}

    replica = replica_of(rank)
    served = [peer for peer in tiles if peer != rank and replica_of(peer) == replica]
    sends = parcels(filter(None, [piece_between(peer, held, tiles[peer]) for peer in served]), local)
    values, receives, kept = None, [], None
    if (tile := tiles.get(rank)) is not None:
        values = HOST.empty(box_shape(tile), local.dtype)
        holders = [peer for peer, *_ in overlaps(layout, tile, replica) if peer != rank]
        receives = parcels(filter(None, [piece_between(peer, tile, box_of(layout, peer)) for peer in holders]), values)
        if (common := intersect(tile, held)) is not None:
            kept = part_in(values, tile, common), part_in(local, held, common)
    with mesh._comms.step(local.dtype, layout):
        transfer(mesh._comms.transport, mesh._device, sends, receives, kept)
    return values


def part_in(array: Array, held: Box, box: Box) -> Array:
    return array[(*slices_within(box, held), ...)]


def _converted(values: HostArray, dtype: DType) -> HostArray:
    """Only byte order and padding ever differ."""
    return values if values.dtype == dtype else values.astype(dtype)
