"""Moving rows whose destinations depend on values: the counts go first, then the rows."""

from collections.abc import Sequence

from mpishard._comm.mesh import DeviceMesh
from mpishard._device.interface import Array
from mpishard._engine.exchange import Exchange


class Route:
    """Made, collectively, from how many rows this rank has for each of the ranks along some mesh axes."""

    def __init__(self, mesh: DeviceMesh, mesh_axes: tuple[int, ...], counts: Sequence[int], *details: object) -> None:
        with mesh._comms.step("counts", *details):
            channel = mesh._comms.along(mesh_axes)
            arriving = channel.swap_counts(counts)
        self._mesh, self._leaving, self._arriving = mesh, sum(counts), sum(arriving)
        self._outward = Exchange.of_counts(counts, arriving, channel.rank, mesh_axes)

    def send(self, rows: Array) -> Array:
        """`rows` are grouped by destination; so is the result, by origin."""
        return self._moved(self._outward, rows, self._arriving)

    def reply(self, rows: Array) -> Array:
        """The way back: one row for each that arrived."""
        return self._moved(self._outward.backwards(), rows, self._leaving)

    def _moved(self, exchange: Exchange, rows: Array, count: int) -> Array:
        result = self._mesh._device.empty((count, *rows.shape[1:]), rows.dtype)
        exchange.run(self._mesh, [rows], [result], rows.dtype)
        return result
