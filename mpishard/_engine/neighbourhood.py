"""The halo exchange: each rank gets its neighbours' edges, corners included, in one set of messages."""

from collections.abc import Sequence
from typing import Any

from mpishard._comm.mesh import DeviceMesh
from mpishard._device.interface import Array
from mpishard._engine.messages import Parcel, landing_for, transfer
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
        self._dtype, self._has_halo = local.dtype, not plan.is_local
        edges = [local[(*patch.source, ...)] for patch in plan.sends]
        # Packed here, into buffers that are kept, so that an exchange allocates nothing.
        self._sends = [
            Parcel(patch.peer, landing_for(edge), False) for patch, edge in zip(plan.sends, edges, strict=True)
        ]
        self._packing = [
            (parcel.view, edge) for parcel, edge in zip(self._sends, edges, strict=True) if parcel.view is not edge
        ]
        self._receives: list[Parcel] = []
        self.box = plan.box
        self.pieces: list[tuple[Box, Array]] = []
        for peer, source, box in plan.patches:
            if peer == mesh._rank:
                piece = local[(*source, ...)]
            else:
                lengths = (abs(part.start - (-1 if part.stop is None else part.stop)) for part in source)
                piece = mesh._device.empty(tuple(lengths), local.dtype)
                self._receives.append(Parcel(peer, piece, False))
            shape = box_shape(box)
            self.pieces.append((box, piece if piece.shape == shape else mesh._device.xp.broadcast_to(piece, shape)))

    def exchange(self) -> None:
        """Collective: fetch the present values of the other ranks' pieces."""
        if self._has_halo:
            for buffer, edge in self._packing:
                buffer[...] = edge
            with self._mesh._comms.step(self._dtype, self._layout, *self._borders):
                transfer(self._mesh._comms.transport, self._mesh._device, self._sends, self._receives)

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
