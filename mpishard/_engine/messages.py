"""Moves array views of any size and strides, in rounds that bound both the messages and the extra memory.

How a view is cut into messages follows from what both ends know. Whether it is contiguous here only decides
whether it is packed first.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from mpishard._device.arrays import device_of
from mpishard._device.host import HOST
from mpishard._device.interface import Array, Device
from mpishard._layout.boxes import Slices, chunks
from mpishard._layout.plans import Piece, Runs

if TYPE_CHECKING:
    from mpishard._comm.transport import Transport

_MOST_ROUNDS = 64
_Round: TypeAlias = tuple[list[tuple[int, Array]], list[tuple[int, Array]]]  # (peer, view) to send, and to fill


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
    if device is HOST and _are_whole_messages((*sends, *receives), min(limit, HOST.smallest_cut_bytes)):
        if sends or receives:
            transport.swap_on_host(sends, receives)
        if kept is not None:
            HOST.copy(*kept)
        return
    if transport.stages(device):
        rounds = _staged_rounds(transport, sends, receives, limit)
    else:
        rounds = _direct_rounds(device, sends, receives, limit)
    if kept is not None and not rounds:
        copy_into(*kept)
    for index, (outgoing, incoming) in enumerate(rounds):
        arriving = [(peer, view, landing_for(view)) for peer, view in incoming]
        transport.send_and_receive(
            [(peer, packed(view)) for peer, view in outgoing],
            [(peer, landing) for peer, _, landing in arriving],
            None if kept is None else partial(_copy_share, *kept, index, len(rounds)),
        )
        for _, view, landing in arriving:
            if landing is not view:
                copy_into(view, landing)
        arriving.clear()  # so that the next round reuses this memory


def _direct_rounds(device: Device, sends: Sequence[Parcel], receives: Sequence[Parcel], limit: int) -> list[_Round]:
    """One message of every parcel in each round."""
    rounds: dict[int, _Round] = defaultdict(lambda: ([], []))
    for direction, listed in enumerate((sends, receives)):
        for peer, view, dense in listed:
            # With a quarter of each piece in flight, both directions' packing stays well below one shard.
            packing_limit = min(limit, device.packing_bytes, max(device.smallest_cut_bytes, view.nbytes // 4))
            for index, part in enumerate(_cut(view, limit if dense else packing_limit)):
                rounds[index][direction].append((peer, part))
    return list(rounds.values())


def _staged_rounds(
    transport: "Transport", sends: Sequence[Parcel], receives: Sequence[Parcel], limit: int
) -> list[_Round]:
    """As many messages in each round as fit the pinned memory, however many ranks there are.

    Ranks may fill their rounds differently, but all follow one order of the messages. So both ends of the first
    message that has not arrived have posted it, and nobody waits for ever.
    """
    turns: dict[tuple[int, int, int], _Round] = defaultdict(lambda: ([], []))
    for direction, (listed, sign) in enumerate([(sends, 1), (receives, -1)]):
        earlier: Counter[int] = Counter()
        for peer, view, _ in listed:
            distance = sign * (peer - transport.rank) % transport.size
            for index, part in enumerate(_cut(view, limit)):
                turns[index, distance, earlier[peer]][direction].append((peer, part))
            earlier[peer] += bool(view.nbytes)
    rounds: list[_Round] = []
    room = [0, 0]
    for _, turn in sorted(turns.items()):
        needed = [sum(view.nbytes for _, view in messages) for messages in turn]
        if needed[0] > room[0] or needed[1] > room[1]:
            rounds.append(([], []))
            room = [limit, limit]
        for direction, messages in enumerate(turn):
            rounds[-1][direction].extend(messages)
            room[direction] -= needed[direction]
    return rounds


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
    budget = min(limit, max(device.smallest_cut_bytes, target.nbytes // min(2 * transport.size, _MOST_ROUNDS)))
    most_bytes = min(device.packing_bytes, budget, max(budget // transport.size, HOST.smallest_cut_bytes // 4))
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
