"""Moving rows whose destinations depend on values: the counts go first, then the rows."""

import itertools
from collections.abc import Sequence

from mpishard._comm.mesh import DeviceMesh
from mpishard._device.interface import Array
from mpishard._engine.messages import Parcel, transfer


class Route:
    """Made, collectively, from how many rows this rank has for each of the ranks along some mesh axes."""

    def __init__(self, mesh: DeviceMesh, mesh_axes: tuple[int, ...], counts: Sequence[int], *details: object) -> None:
        self._mesh = mesh
        self._counts = counts
        with mesh._comms.step(mesh_axes, *details):
            self._transport = mesh._comms.along(mesh_axes)
            self.arriving = self._transport.swap_counts(counts)

    def send(self, rows: Array) -> Array:
        """`rows` are grouped by destination; so is the result, by origin."""
        return self._move(rows, self._counts, self.arriving)

    def reply(self, rows: Array) -> Array:
        """The way back: one row for each that arrived."""
        return self._move(rows, self.arriving, self._counts)

    def _move(self, rows: Array, leaving: Sequence[int], arriving: Sequence[int]) -> Array:
        device, here = self._mesh._device, self._transport.rank
        result = device.empty((sum(arriving), *rows.shape[1:]), rows.dtype)
        outgoing, incoming = _parcels(rows, leaving), _parcels(result, arriving)
        kept = (incoming.pop(here).view, outgoing.pop(here).view) if leaving[here] else None
        with self._mesh._comms.step(rows.dtype):
            transfer(self._transport, device, list(outgoing.values()), list(incoming.values()), kept)
        return result


def _parcels(rows: Array, counts: Sequence[int]) -> dict[int, Parcel]:
    bounds = itertools.pairwise(itertools.accumulate(counts, initial=0))
    return {peer: Parcel(peer, rows[start:stop], True) for peer, (start, stop) in enumerate(bounds) if start < stop}
