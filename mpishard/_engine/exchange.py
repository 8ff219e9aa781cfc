"""The exchange: whatever moves from point to point. It is planned once, holds no data, and is run often.

arriving = exchange.start(mesh, sources, targets)
...  # work that needs nothing from other ranks
arriving.wait()
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from mpishard._comm.mesh import DeviceMesh
from mpishard._comm.transports.protocol import Transport, Wait
from mpishard._device.arrays import copy_into, device_of
from mpishard._device.interface import Array, Device
from mpishard._engine.rounds import Round, rounds_of
from mpishard._layout.boxes import Slices
from mpishard._layout.plans import Piece, Plan

if TYPE_CHECKING:
    from mpishard._comm.channel import Channel


class Kept(NamedTuple):
    """A part that stays on this rank."""

    source: Slices
    target: Slices
    source_array: int = 0
    target_array: int = 0


class Exchange(NamedTuple):
    """One rank's part. Pieces between two ranks are listed in one order at both."""

    sends: Sequence[Piece]
    receives: Sequence[Piece]
    kept: Sequence[Kept] = ()
    mesh_axes: tuple[int, ...] | None = None  # along which peers are counted; None means all

    @staticmethod
    def of_plan(plan: Plan) -> Exchange:
        """From the boxes of two layouts."""
        return Exchange(plan.sends, plan.receives, [Kept(*plan.kept)] if plan.kept else ())

    @staticmethod
    def of_arrays(destinations: Iterable[int], origins: Iterable[int], dense: bool) -> Exchange:
        """Each source goes whole to its destination, and each target comes whole from its origin."""
        sends, receives = (
            [Piece(peer, (), dense, n) for n, peer in enumerate(side)] for side in (destinations, origins)
        )
        return Exchange(sends, receives)

    @staticmethod
    def of_counts(leaving: Sequence[int], arriving: Sequence[int], here: int, mesh_axes: tuple[int, ...]) -> Exchange:
        """Runs of rows, one for each rank along these mesh axes, in their order."""
        sends, receives, kept, sent, received = [], [], [], 0, 0
        for peer, (leaves, arrives) in enumerate(zip(leaving, arriving, strict=True)):
            source, target = (slice(sent, sent := sent + leaves),), (slice(received, received := received + arrives),)
            if peer == here:
                kept.append(Kept(source, target))
                continue
            if leaves:
                sends.append(Piece(peer, source, True))
            if arrives:
                receives.append(Piece(peer, target, True))
        return Exchange(sends, receives, kept, mesh_axes)

    def backwards(self) -> Exchange:
        kept = [Kept(part.target, part.source, part.target_array, part.source_array) for part in self.kept]
        return Exchange(self.receives, self.sends, kept, self.mesh_axes)

    def start(self, mesh: DeviceMesh, sources: Sequence[Array], targets: Sequence[Array], *details: object) -> Arriving:
        """A collective step. Until its `wait`, leave the sources unchanged and the targets unread."""
        comms = mesh._comms
        with comms.step(*details):
            channel = comms.whole if self.mesh_axes is None else comms.along(self.mesh_axes)
            return Arriving(mesh, self.post(channel, mesh._device, sources, targets))

    def run(self, mesh: DeviceMesh, sources: Sequence[Array], targets: Sequence[Array], *details: object) -> None:
        """`start` and `wait` at once."""
        comms = mesh._comms
        with comms.step(*details):
            channel = comms.whole if self.mesh_axes is None else comms.along(self.mesh_axes)
            self.post(channel, mesh._device, sources, targets)()

    def post(
        self,
        channel: Channel,
        device: Device,
        sources: Sequence[Array],
        targets: Sequence[Array],
        overlap: bool = False,
    ) -> Wait:
        """`start`, as a part of a step. With `overlap`, all that is read is read before anything is written."""
        sends, receives, kept, nbytes = [], [], [], 0
        for peer, key, dense, array in self.sends:
            if (view := sources[array][key or ...]).nbytes:
                sends.append((peer, device_of(view).clone(view) if overlap else view, dense))
                nbytes += view.nbytes
        for peer, key, dense, array in self.receives:
            if (view := targets[array][key or ...]).nbytes:
                receives.append((peer, view, dense))
                nbytes += view.nbytes
        for source, target, first, second in self.kept:
            kept.append((targets[second][target or ...], sources[first][source or ...]))
        while overlap and kept:
            copy_into(*kept.pop())
        transport = channel.transport(device)
        if nbytes > device.smallest_cut_bytes or nbytes > transport.limit:
            return _in_rounds(transport, channel.tag(), rounds_of(transport, device, sends, receives), kept)
        wait = transport.post(sends, receives, channel.tag()) if nbytes else int
        for target, source in kept:
            copy_into(target, source)
        return wait


def _in_rounds(transport: Transport, tag: int, rounds: list[Round], kept: list[tuple[Array, Array]]) -> Wait:
    """Post the first round. A share of what is kept is copied while each travels."""
    waits = []

    def post(index: int) -> None:
        waits.append(transport.post(*rounds[index], tag))
        for target, source in kept:
            if len(rounds) > 1 and target.ndim:
                rows = slice(len(target) * index // len(rounds), len(target) * (index + 1) // len(rounds))
                target, source = target[rows], source[rows]
            copy_into(target, source)

    def finish() -> None:
        waits.pop()()  # and so let go of its buffers, which the next round reuses
        for index in range(1, len(rounds)):
            post(index)
            waits.pop()()

    post(0)
    return finish


class Arriving:
    """An exchange that has started."""

    def __init__(self, mesh: DeviceMesh, wait: Wait) -> None:
        self._mesh = mesh
        self._wait: Wait | None = wait

    def wait(self) -> None:
        """Every rank must, even after an error of its own. A second call does nothing."""
        wait, self._wait = self._wait, None
        if wait is not None:
            with self._mesh._comms.resumed_step():
                wait()
