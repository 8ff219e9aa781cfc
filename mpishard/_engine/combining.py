"""Combining what the ranks of a group hold, so that each ends with the same bits."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mpishard._comm.mesh import DeviceMesh
from mpishard._comm.monitor.calls import Call
from mpishard._device.arrays import device_of
from mpishard._device.interface import Array, DType
from mpishard._engine.collectives import broadcast
from mpishard._engine.exchange import Exchange, Kept
from mpishard._engine.rounds import cut
from mpishard._layout.caches import cached
from mpishard._layout.groups import ReductionGroup
from mpishard._layout.layout import even_sizes
from mpishard._layout.plans import Piece, Runs

if TYPE_CHECKING:
    from mpishard._comm.channel import Channel

_SMALLEST_SHARE_BYTES = 32 << 10  # for each member: below it, log P swaps of the whole are quicker than P of a share
_FLOATS = frozenset(map(np.dtype, ("f4", "f8", "c8", "c16")))


def all_reduce(
    mesh: DeviceMesh,
    group: ReductionGroup,
    values: Array,
    combine: np.ufunc,
    about: object = "",
    call: Call | None = None,
) -> None:
    """Replace the C-ordered `values` by the combination of the members', on all the ranks along the group's axes.

    The driver of every reduction: the choice of algorithm depends only on what those ranks have alike. `about` is the
    step's detail, and `call` is for one that has not announced itself.
    """
    if not group.mesh_axes:
        return
    comms, dtype = mesh._comms, values.dtype
    with comms.step(dtype, about, call=call):
        channel = comms.along(group.mesh_axes)
        if channel.size == 1 or not values.size:
            return
        if group.members is not None and channel.rank not in group.members:
            values[...] = np.zeros((), dtype)[()]  # which changes no sum
        # The smallest sums of floats travel with the step's check.
        if combine is np.add and type(values) is np.ndarray and dtype in _FLOATS:
            numbers = values if values.ndim == 1 and dtype.kind == "f" else values.ravel().view(values.real.dtype)
            if len(numbers) <= channel.longest_vector:
                channel.sum_in_place(numbers)
                return
        _reduce_apart(channel, range(channel.size) if group.members is None else group.members, values, combine)


# An overflow would be seen by only some of the ranks, which must not leave the others waiting.
@np.errstate(all="ignore")
def _reduce_apart(channel: Channel, members: Sequence[int], values: Array, combine: np.ufunc) -> None:
    transport = channel.transport(device_of(values))
    if combine is np.add and transport.can_sum(values):
        for part in cut(values.reshape(-1), transport.limit):
            transport.all_sum(part)
    elif values.nbytes >= len(members) * _SMALLEST_SHARE_BYTES:
        for part in cut(values.reshape(-1), transport.limit):
            _scatter_and_gather(channel, members, part, combine)
    else:
        channel.check()
        if channel.rank in members:
            _double_recursively(channel, members, values, combine)
        if len(members) < channel.size:
            broadcast(transport, values, members[0])


def reduce_scalars(
    mesh: DeviceMesh, mesh_axes: tuple[int, ...], value: Any, combine: np.ufunc, about: object, call: Call | None = None
) -> Any:
    """`all_reduce` for one NumPy scalar from each rank. The commonest need no array, which takes half the time."""
    if not mesh_axes:
        return value
    if type(value) is np.float64 and combine is np.add:
        with mesh._comms.step(about, call=call):
            return np.float64(mesh._comms.along(mesh_axes).sum_of(8, value)[0])
    if short_way := _FOR_SCALARS.get((combine, value.dtype)):
        with mesh._comms.step(about, value.dtype, call=call):
            return short_way(mesh._comms.along(mesh_axes), value)
    total = np.array(value)
    all_reduce(mesh, ReductionGroup(mesh_axes), total, combine, about, call)
    return total[()]


def _extreme(sign: int, channel: Channel, value: Any) -> Any:
    """MPI.MAX loses NaN, and may give the ranks different zeros."""
    number = sign * float(value)
    if channel.size <= 4:
        # Each rank's number has a place of its own in the check, where the others' -0.0 leave it as it is.
        places = [-0.0] * channel.rank + [number]
        numbers = channel.sum_of(value.itemsize, *places)[: channel.size]
        return type(value)(math.nan if any(map(math.isnan, numbers)) else sign * max(numbers))
    nans, upper_zeros, _, _ = channel.sum_of(0, number != number, number == 0 and math.copysign(1, number) > 0)
    return type(value)(math.nan if nans else sign * (channel.largest(number) or (0.0 if upper_zeros else -0.0)))


def _sum_of_reals(channel: Channel, value: Any) -> Any:
    return type(value)(channel.sum_of(value.itemsize, value)[0])


def _sum_of_complex(channel: Channel, value: Any) -> Any:
    return type(value)(complex(*channel.sum_of(value.itemsize, value.real, value.imag)[:2]))


def _sum_of_integers(channel: Channel, value: Any) -> Any:
    """As two halves, which add up exactly in doubles. It wraps round, as NumPy's sums do."""
    high, low = divmod(int(value), 2**32)
    highs, lows, _, _ = channel.sum_of(value.itemsize, high, low)
    return np.uint64((int(highs) * 2**32 + int(lows)) % 2**64).astype(value.dtype)


# These reductions of one scalar travel in the call that checks the step.
_FOR_SCALARS: dict[tuple[np.ufunc, DType], Callable[[Channel, Any], Any]] = {
    **{(np.add, np.dtype(code)): _sum_of_reals for code in ("f4", "f8")},
    **{(np.add, np.dtype(code)): _sum_of_complex for code in ("c8", "c16")},
    **{(np.add, np.dtype(code)): _sum_of_integers for code in ("i4", "i8", "u4", "u8")},
    **{(np.maximum, np.dtype(code)): partial(_extreme, 1) for code in ("f4", "f8")},
    **{(np.minimum, np.dtype(code)): partial(_extreme, -1) for code in ("f4", "f8")},
}


# For the dtypes of those sums, what changes no value that it is added to: so one rank can tell all an element.
ZEROS = {dtype: -dtype.type(0) for combine, dtype in _FOR_SCALARS if combine is np.add}


def combine_rows(combine: np.ufunc, rows: Array) -> Array:
    """The first of `rows`, into which the others have been combined, in order."""
    for index in range(1, len(rows) if rows.size else 0):
        combine(rows[0], rows[index], out=rows[0])
    return rows[0]


def _scatter_and_gather(channel: Channel, members: Sequence[int], values: Array, combine: np.ufunc) -> None:
    """Each member combines one share of a vector, where it lives, and then all gather the shares."""
    device = device_of(values)
    exchange, runs = _sharing_out(members, values.size, channel.rank, channel.size)
    contributions = device.empty((len(members), runs.counts[channel.rank]), values.dtype)
    exchange.post(channel, device, [values], list(contributions))()
    channel.transport(device).all_gather(combine_rows(combine, contributions), values, runs)


@cached(maxsize=64)
def _sharing_out(members: Sequence[int], length: int, rank: int, size: int) -> tuple[Exchange, Runs]:
    counts, offsets, sends, receives, kept = [0] * size, [0] * size, [], [], []
    bounds = itertools.pairwise(itertools.accumulate(even_sizes(length, len(members)), initial=0))
    for seat, (member, (start, stop)) in enumerate(zip(members, bounds, strict=True)):
        counts[member], offsets[member] = stop - start, start
        if member == rank:
            kept.append(Kept((slice(start, stop),), (), 0, seat))
        elif rank in members:
            sends.append(Piece(member, (slice(start, stop),), True))
            receives.append(Piece(member, (), True, seat))
    is_even = members == range(size) and not length % size
    return Exchange(sends, receives, kept), Runs(tuple(counts), tuple(offsets), is_even)


def reduce_scatter(mesh: DeviceMesh, mesh_axes: tuple[int, ...], share: Callable[[int], Array], about: object) -> Array:
    """The sum over the ranks along `mesh_axes` of `share(n)`, on the nth of them. Shares are fresh and C-ordered.

    They are made and sent one at a time, so no rank holds more than three.
    """
    with mesh._comms.step(about):
        channel = mesh._comms.along(mesh_axes)
    total = share(channel.rank)
    theirs = device_of(total).empty(total.shape, total.dtype) if channel.size > 1 else total
    for distance in range(1, channel.size):
        to, origin = (channel.rank + distance) % channel.size, (channel.rank - distance) % channel.size
        outgoing = share(to)
        with mesh._comms.step(total.dtype, about), np.errstate(all="ignore"):
            _swap(channel, to, outgoing, origin, theirs)
            total += theirs
        del outgoing
    return total


def _swap(channel: Channel, to: int | None, outgoing: Array, origin: int | None, incoming: Array) -> None:
    _swapping(to, origin).post(channel, device_of(outgoing), [outgoing], [incoming])()


@cached(maxsize=256)
def _swapping(to: int | None, origin: int | None) -> Exchange:
    return Exchange.of_arrays([] if to is None else [to], [] if origin is None else [origin], dense=True)


def _double_recursively(channel: Channel, members: Sequence[int], values: Array, combine: np.ufunc) -> None:
    """log P pairwise swaps; both ends of each combine the same operands in the same order."""
    seat, theirs = members.index(channel.rank), device_of(values).empty(values.shape, values.dtype)
    # The first members pair up, which leaves a power of two.
    places = 1 << (len(members).bit_length() - 1)
    pairs = len(members) - places
    if seat < 2 * pairs and seat % 2 == 0:
        _swap(channel, members[seat + 1], values, None, None)
        _swap(channel, None, values, members[seat + 1], values)
        return
    if seat < 2 * pairs:
        _swap(channel, None, values, members[seat - 1], theirs)
        combine(theirs, values, out=values)
    place = seat // 2 if seat < 2 * pairs else seat - pairs
    for bit in range(places.bit_length() - 1):
        other = place ^ (1 << bit)
        partner = members[2 * other + 1 if other < pairs else other + pairs]
        _swap(channel, partner, values, partner, theirs)
        combine(*((values, theirs) if place < other else (theirs, values)), out=values)
    if seat < 2 * pairs:
        _swap(channel, members[seat - 1], values, None, None)


@np.errstate(all="ignore")
def exclusive_scan(
    mesh: DeviceMesh, group: ReductionGroup, total: Array, combine: np.ufunc, *details: object
) -> Array | None:
    """The combination of the earlier members' totals, in log P rounds; None on the first, and on non-members."""
    if not group.mesh_axes:
        return None
    with mesh._comms.step(total.dtype, f"{combine.__name__}.accumulate", *details):
        channel, device = mesh._comms.along(group.mesh_axes), device_of(total)
        channel.transport(device)  # which non-members may have to help make
        members = range(channel.size) if group.members is None else group.members
        if channel.rank not in members or not total.size:
            return None
        seat, carry = members.index(channel.rank), None
        for distance in (1 << bit for bit in range((len(members) - 1).bit_length())):
            to = members[seat + distance] if seat + distance < len(members) else None
            origin = members[seat - distance] if seat >= distance else None
            earlier = device.empty(total.shape, total.dtype)
            _swap(channel, to, total if carry is None else combine(carry, total), origin, earlier)
            if origin is not None:
                carry = earlier if carry is None else combine(earlier, carry)
        return carry
