"""Combining what the ranks of a group hold, so that each ends with the same bits."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from mpishard._comm.mesh import DeviceMesh
from mpishard._device.arrays import device_of
from mpishard._device.interface import Array
from mpishard._engine.messages import Parcel, broadcast, copy_into, transfer
from mpishard._layout.groups import ReductionGroup

if TYPE_CHECKING:
    from mpishard._comm.transport import Transport

# Associative. It gets the earlier members' part first, and returns an array of the same shape and dtype.
Combine: TypeAlias = Callable[[Array, Array], Array]


class _Members:
    """A group's members as seats 0, 1, ..., which swap whole arrays."""

    def __init__(self, mesh: DeviceMesh, transport: "Transport", group: ReductionGroup) -> None:
        self._transport, self._device = transport, mesh._device
        self.ranks: Sequence[int] = range(transport.size) if group.members is None else group.members
        self.seat = self.ranks.index(transport.rank) if transport.rank in self.ranks else None

    def swap(self, to: int, outgoing: Array | None, origin: int, incoming: Array | None) -> None:
        sends = [] if outgoing is None else [Parcel(self.ranks[to], outgoing, True)]
        receives = [] if incoming is None else [Parcel(self.ranks[origin], incoming, True)]
        transfer(self._transport, self._device, sends, receives)


def all_reduce(mesh: DeviceMesh, group: ReductionGroup, values: Array, combine: Combine, *details: object) -> None:
    """Replace the C-ordered `values` by the combination of the members', on all the ranks along the group's axes."""
    if not group.mesh_axes:
        return
    comms = mesh._comms
    with comms.step(values.dtype, group.mesh_axes, *details):
        transport = comms.along(group.mesh_axes)
        if transport.size == 1 or not values.size:
            return
        members = _Members(mesh, transport, group)
        if combine is np.add and values.dtype in transport.native_sums:
            if members.seat is None:
                values.fill(0)
            flat, most = values.reshape(-1), max(1, transport.limit(mesh._device) // values.itemsize)
            for start in range(0, flat.size, most):
                transport.all_sum(flat[start : start + most])
            return
        if members.seat is not None:
            _double_recursively(members, members.seat, values, combine)
        if len(members.ranks) < transport.size:
            broadcast(transport, mesh._device, values, members.ranks[0])


def sum_of_scalars(mesh: DeviceMesh, mesh_axes: tuple[int, ...], value: Any, *details: object) -> Any:
    """The sum, over these mesh axes, of one NumPy scalar from each rank: the short way for dot products and sums."""
    comms = mesh._comms
    if mesh_axes and value.dtype in comms.transport.native_sums:
        with comms.step(value.dtype, mesh_axes, *details):
            return comms.along(mesh_axes).sum_scalar(value)
    total = np.array(value)
    all_reduce(mesh, ReductionGroup(mesh_axes), total, np.add, *details)
    return total[()]


def _double_recursively(members: _Members, seat: int, values: Array, combine: Combine) -> None:
    """log P pairwise swaps; both ends of each combine the same operands in the same order."""
    theirs = device_of(values).empty(values.shape, values.dtype)
    # The first members pair up, which leaves a power of two.
    places = 1 << (len(members.ranks).bit_length() - 1)
    pairs = len(members.ranks) - places
    if seat < 2 * pairs and seat % 2 == 0:
        members.swap(seat + 1, values, 0, None)
        members.swap(0, None, seat + 1, values)
        return
    if seat < 2 * pairs:
        members.swap(0, None, seat - 1, theirs)
        _fold(combine, theirs, values, values)
    place = seat // 2 if seat < 2 * pairs else seat - pairs
    for bit in range(places.bit_length() - 1):
        other = place ^ (1 << bit)
        partner = 2 * other + 1 if other < pairs else other + pairs
        members.swap(partner, values, partner, theirs)
        _fold(combine, *((values, theirs) if place < other else (theirs, values)), values)
    if seat < 2 * pairs:
        members.swap(seat - 1, values, 0, None)


def _fold(combine: Combine, earlier: Array, later: Array, out: Array) -> None:
    if isinstance(combine, np.ufunc):
        combine(earlier, later, out=out)
    else:
        copy_into(out, combine(earlier, later))


def exclusive_scan(
    mesh: DeviceMesh, group: ReductionGroup, total: Array, combine: Combine, *details: object
) -> Array | None:
    """The combination of the earlier members' totals, in log P rounds; None on the first, and on non-members."""
    if not group.mesh_axes:
        return None
    with mesh._comms.step(total.dtype, group.mesh_axes, *details):
        members = _Members(mesh, mesh._comms.along(group.mesh_axes), group)
        seat, count = members.seat, len(members.ranks)
        if seat is None or not total.size:
            return None
        carry = None
        for distance in (1 << bit for bit in range((count - 1).bit_length())):
            running = total if carry is None else combine(carry, total)
            earlier = device_of(total).empty(total.shape, total.dtype) if seat >= distance else None
            members.swap(seat + distance, running if seat + distance < count else None, seat - distance, earlier)
            if earlier is not None:
                carry = earlier if carry is None else combine(earlier, carry)
        return carry
