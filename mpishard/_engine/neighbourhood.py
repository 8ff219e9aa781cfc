"""The halo exchange: each rank gets its neighbours' edges, corners included, in one set of messages."""

from collections.abc import Sequence
from typing import Any

from mpishard._comm.mesh import DeviceMesh
from mpishard._device.arrays import landing_for
from mpishard._device.interface import Array
from mpishard._engine.exchange import Arriving, Exchange
from mpishard._layout.boxes import Box, box_shape, intersect, slices_within
from mpishard._layout.halo_plans import Border, HaloPlan
from mpishard._layout.layout import Layout


class Neighbourhood:
    """A rank's extended block as pieces: its own array, not copied, and buffers for what others send.

    `constants` has, for each axis, the values before and after the array's ends where its mode is "constant".
    """

    def __init__(
        self,
        mesh: DeviceMesh,
        local: Array,
        layout: Layout,
        plan: HaloPlan,
        borders: Sequence[Border],
        constants: Sequence[Sequence[Any]] = (),
    ) -> None:
        self._mesh, self._layout, self._borders, self._constants = mesh, layout, borders, constants
        self._dtype, self._plan = local.dtype, plan
        self._edges = [local[(*patch.source, ...)] for patch in plan.sends]
        # Packed into buffers that are kept, so that an exchange allocates nothing.
        self._outgoing = list(map(landing_for, self._edges))
        self._incoming: list[Array] = []
        self.box = plan.box
        self.pieces: list[tuple[Box, Array]] = []
        for peer, source, box in plan.patches:
            if peer == mesh._rank:
                piece = local[(*source, ...)]
            else:
                lengths = (abs(part.start - (-1 if part.stop is None else part.stop)) for part in source)
                piece = mesh._device.empty(tuple(lengths), local.dtype)
                self._incoming.append(piece)
            shape = box_shape(box)
            self.pieces.append((box, piece if piece.shape == shape else mesh._device.xp.broadcast_to(piece, shape)))

    def start(self, *others: "Neighbourhood") -> Arriving | None:
        """Collective: fetch the other ranks' pieces, for other arrays with this plan too. None if there is no halo."""
        if self._plan.is_local:
            return None
        fields, mesh = (self, *others), self._mesh
        for field in fields:
            for buffer, edge in zip(field._outgoing, field._edges, strict=True):
                if buffer is not edge:
                    buffer[...] = edge
        destinations = [patch.peer for patch in self._plan.sends]
        origins = [patch.peer for patch in self._plan.patches if patch.peer != mesh._rank]
        return Exchange.of_arrays(destinations * len(fields), origins * len(fields), dense=False).start(
            mesh,
            [buffer for field in fields for buffer in field._outgoing],
            [buffer for field in fields for buffer in field._incoming],
            *[field._dtype for field in fields],
            self._layout,
            *self._borders,
        )

    def exchange(self) -> None:
        if (arriving := self.start()) is not None:
            arriving.wait()

    def window(self, box: Box) -> Array:
        """The values in `box`: a view where one piece has them all, else an assembled copy."""
        for piece_box, piece in self.pieces:
            if intersect(box, piece_box) == box:
                return piece[(*slices_within(box, piece_box), ...)]
        assembled = self._mesh._device.empty(box_shape(box), self._dtype)
        for target, source in self.copies(assembled, box):
            target[...] = source
        return assembled

    def copies(self, array: Array, box: Box, but: Box | None = None) -> list[tuple[Array, Any]]:
        """The (target, source) assignments, in order, that fill `array` with `box`, leaving out the piece at `but`."""
        copies = [
            (array[slices_within(common, box)], piece[slices_within(common, piece_box)])
            for piece_box, piece in self.pieces
            if piece_box != but and (common := intersect(box, piece_box))
        ]
        # As in np.pad, a later axis's constant has the corners.
        for axis, (border, length) in enumerate(zip(self._borders, self._layout._shape, strict=True)):
            if border.mode == "constant":
                for side, beyond in enumerate([(box[axis][0], 0), (length, box[axis][1])]):
                    if common := intersect(box, (*box[:axis], beyond, *box[axis + 1 :])):
                        copies.append((array[slices_within(common, box)], self._constants[axis][side]))
        return copies
