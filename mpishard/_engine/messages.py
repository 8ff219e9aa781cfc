"""Moves array views of any size and strides, in rounds that bound both the messages and the extra memory.

How a view is cut into messages follows from what both ends know. Whether it is contiguous here only decides
whether it is packed first.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mpishard._device.host import HOST
from mpishard._device.interface import Array, Device
from mpishard._device.selection import device_of
from mpishard._layout.boxes import Slices, chunks
from mpishard._layout.plans import Piece, Runs

if TYPE_CHECKING:
    from mpishard._comm.transport import Transport

SMALLEST_CUT_BYTES = 256 << 10
_MOST_ROUNDS = 64


class Parcel(NamedTuple):
    """A view to send to `peer`, or to fill from it."""

    peer: int
    view: Array
    dense: bool


def parcels(pieces: Iterable[Piece], array: Array) -> list[Parcel]:
    return [Parcel(piece.peer, array[(*piece.slices, ...)], piece.dense) for piece in pieces]


def copy_into(target: Array, source: Array) -> None:
    device_of(target).copy(target, source)


def packed(view: Array) -> Array:
    """`view` if MPI can read it as it is, else a C-ordered copy. Fortran order would arrive scrambled."""
    return view if view.flags.c_contiguous else device_of(view).clone(view)


def landing_for(view: Array) -> Array:
    """`view` if MPI can fill it as it is, else a buffer to copy it from."""
    return view if view.flags.c_contiguous else device_of(view).empty(view.shape, view.dtype)


def _cut(view: Array, most_bytes: int) -> list[Array]:
    if view.nbytes <= most_bytes:
        return [view] if view.nbytes else []
    if not view.ndim:
        return [view]
    return [view[part] for part in chunks(view.shape, max(1, most_bytes // view.itemsize))]


def transfer(
    transport: "Transport",
    device: Device,
    sends: Sequence[Parcel],
    receives: Sequence[Parcel],
    kept: tuple[Array, Array] | None = None,
) -> None:
    """Point-to-point messages; `kept` is a (target, source) pair that is copied while they travel."""
    limit = transport.limit(device)
    if device is HOST and _are_whole_messages((*sends, *receives), min(limit, SMALLEST_CUT_BYTES)):
        if sends or receives:
            transport.swap_on_host(sends, receives)
        if kept is not None:
            HOST.copy(*kept)
        return
    staged = transport.stages(device)
    # Staged messages of one round share the pinned memory.
    packing_limit = min(device.packing_bytes, max(limit // transport.size, min(limit, 4096)) if staged else limit)

    def messages(parcel: Parcel) -> list[Array]:
        if parcel.dense and not staged:
            return _cut(parcel.view, limit)
        # With a quarter of each piece in flight, both directions' packing stays well below one shard.
        return _cut(parcel.view, min(packing_limit, max(SMALLEST_CUT_BYTES, parcel.view.nbytes // 4)))

    outgoing = [(parcel.peer, messages(parcel)) for parcel in sends]
    incoming = [(parcel.peer, messages(parcel)) for parcel in receives]
    rounds = max([len(views) for _, views in outgoing + incoming], default=0)
    if kept is not None and not rounds:
        copy_into(*kept)
    for index in range(rounds):
        arriving = [(peer, views[index], landing_for(views[index])) for peer, views in incoming if index < len(views)]
        transport.send_and_receive(
            [(peer, packed(views[index])) for peer, views in outgoing if index < len(views)],
            [(peer, landing) for peer, _, landing in arriving],
            None if kept is None else partial(_copy_share, *kept, index, rounds),
        )
        for _, view, landing in arriving:
            if landing is not view:
                copy_into(view, landing)
        arriving.clear()  # so that the next round reuses this memory


def _are_whole_messages(parcels: Sequence[Parcel], most_bytes: int) -> bool:
    """Whether each parcel would be one message in any case: then no other rank can tell the short way."""
    for _, view, _ in parcels:
        if not (0 < view.nbytes <= most_bytes and type(view) is np.ndarray and view.dtype.names is None):
            return False
    return True


def _copy_share(target: Array, source: Array, index: int, shares: int) -> None:
    if shares > 1:
        rows = slice(len(target) * index // shares, len(target) * (index + 1) // shares)
        target, source = target[rows], source[rows]
    copy_into(target, source)


def broadcast(transport: "Transport", device: Device, array: Array, root: int) -> None:
    """Fill `array` from root's."""
    for view in _cut(array, transport.limit(device)):
        buffer = packed(view) if transport.rank == root else landing_for(view)
        transport.broadcast(buffer, root)
        if buffer is not view and transport.rank != root:
            copy_into(view, buffer)


def all_gather_in_rounds(
    transport: "Transport", device: Device, target: Array, mine: Array, pieces: Sequence[Slices]
) -> None:
    """Fill `target`, whose `pieces` the ranks hold, by Allgatherv through a bounded buffer."""
    limit = transport.limit(device)
    # A round holds half a shard; but on a large mesh more, as each round costs work for every rank.
    budget = min(limit, max(SMALLEST_CUT_BYTES, target.nbytes // min(2 * transport.size, _MOST_ROUNDS)))
    most_bytes = min(device.packing_bytes, budget, max(budget // transport.size, SMALLEST_CUT_BYTES // 4))
    own_parts = iter(_cut(mine, most_bytes))
    for views in _rounds([_cut(target[piece], most_bytes) for piece in pieces], budget):
        runs = Runs.of_counts([views[rank].size if rank in views else 0 for rank in range(transport.size)])
        buffer = device_of(target).empty((sum(runs.counts),), target.dtype)
        slots = {
            rank: buffer[runs.offsets[rank] : runs.offsets[rank] + view.size].reshape(view.shape)
            for rank, view in views.items()
        }
        if transport.rank in slots:
            copy_into(slots[transport.rank], next(own_parts))
        transport.all_gather(None, buffer, runs)
        for rank, view in views.items():
            copy_into(view, slots[rank])
        del buffer, slots  # so that the next round reuses this memory


def _rounds(parts: Sequence[Sequence[Array]], budget: int) -> Iterator[dict[int, Array]]:
    """Each rank's parts in order, at most one of them in a round, and about `budget` bytes in all."""
    for index in range(max(map(len, parts))):
        views: dict[int, Array] = {}
        nbytes = 0
        for rank, own in enumerate(parts):
            if index < len(own):
                if views and nbytes + own[index].nbytes > budget:
                    yield views
                    views, nbytes = {}, 0
                views[rank] = own[index]
                nbytes += own[index].nbytes
        yield views
