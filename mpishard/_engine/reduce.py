"""Combining what the ranks along some mesh axes hold, so that each ends with the same bits."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from mpishard._comm.mesh import DeviceMesh
from mpishard._device.interface import Array, Device
from mpishard._device.selection import device_of
from mpishard._engine.messages import Parcel, copy_into, transfer

if TYPE_CHECKING:
    from mpishard._comm.transport import Transport

# Associative. It gets the lower ranks' part first, and returns an array of the same shape and dtype.
Combine: TypeAlias = Callable[[Array, Array], Array]


def all_reduce(mesh: DeviceMesh, mesh_axes: tuple[int, ...], values: Array, combine: Combine, *details: object) -> None:
    """Replace the C-ordered `values` by their combination over these ascending mesh axes."""
    if not mesh_axes:
        return
    link = mesh._link
    with link.step(values.dtype, mesh_axes, *details):
        transport = link.along(mesh_axes)
        if transport.size == 1 or not values.size:
            return
        if combine is np.add and values.dtype in transport.native_sums:
            flat, most = values.reshape(-1), max(1, transport.limit(mesh._device) // values.itemsize)
            for start in range(0, flat.size, most):
                transport.all_sum(flat[start : start + most])
        else:
            _double_recursively(transport, mesh._device, values, combine)


def _double_recursively(transport: "Transport", device: Device, values: Array, combine: Combine) -> None:
    """log P pairwise swaps; both ends of each combine the same operands in the same order."""
    rank = transport.rank
    theirs = device_of(values).empty(values.shape, values.dtype)

    def swap(peer: int, send: Array | None, receive: Array | None) -> None:
        outgoing, incoming = ([] if array is None else [Parcel(peer, array, True)] for array in (send, receive))
        transfer(transport, device, outgoing, incoming)

    def fold(lower: Array, higher: Array) -> None:
        if isinstance(combine, np.ufunc):
            combine(lower, higher, out=values)
        else:
            copy_into(values, combine(lower, higher))

    # The first ranks pair up, which leaves a power of two.
    seats = 1 << (transport.size.bit_length() - 1)
    pairs = transport.size - seats
    if rank < 2 * pairs and rank % 2 == 0:
        swap(rank + 1, values, None)
        swap(rank + 1, None, values)
        return
    if rank < 2 * pairs:
        swap(rank - 1, None, theirs)
        fold(theirs, values)
    seat = rank // 2 if rank < 2 * pairs else rank - pairs
    for bit in range(seats.bit_length() - 1):
        partner = seat ^ (1 << bit)
        swap(2 * partner + 1 if partner < pairs else partner + pairs, values, theirs)
        fold(*((values, theirs) if seat < partner else (theirs, values)))
    if rank < 2 * pairs:
        swap(rank - 1, values, None)
