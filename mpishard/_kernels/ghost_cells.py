"""Ghost cells, for compiled kernels."""

from __future__ import annotations

from collections.abc import Sequence

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.methods import Operand
from mpishard._array.provenance import as_call
from mpishard._device.interface import Array
from mpishard._engine.neighbourhood import Neighbourhood
from mpishard._fusion.passes import lent
from mpishard._kernels.halo_arguments import borders_for, constants_for
from mpishard._layout.boxes import box_shape, slices_within
from mpishard._layout.halo_plans import plan_halo
from mpishard._layout.layout import box_of
from mpishard._primitives.arguments import resolve_partial
from mpishard._primitives.writing import assign


class Halo:
    """A copy of `x` whose shards have ghost cells, for compiled and legacy kernels. Collective.

    Args:
        width: a width, or for each axis a width or a (before, after) pair. It may exceed a neighbour's shard.
        mode: what lies beyond the array's ends, as in `stencil`. With "valid", those ghosts are yours to set.
        constant_values: for mode "constant", as in `np.pad`.
    """

    __module__ = "mpishard"

    def __init__(self, x: DistArray, width: Operand, mode: str | Sequence[str], constant_values: Operand = 0) -> None:
        if not isinstance(x, DistArray):
            raise TypeError(f"Halo takes a DistArray, not {type(x).__name__}; make one with distribute or from_local")
        self._array = as_call("Halo", self._set_up, (x, width, mode, constant_values))

    def _set_up(self, x: DistArray, width: Operand, mode: str | Sequence[str], constant_values: Operand) -> DistArray:
        x, borders = resolve_partial(x), borders_for(width, mode, x.shape)
        mesh, layout, mine = x._mesh, x._layout, box_of(x._layout, x._mesh._rank)
        reach = tuple((-border.before, border.after) for border in borders)
        plan = plan_halo(layout, layout, reach, borders, mesh._rank, extends_empty=True)
        self._padded = lent(mesh._device.xp.zeros(box_shape(plan.box), x.dtype))
        array = wrap(self._padded[slices_within(mine, plan.box)], layout, mesh)
        assign(array, x)
        self._around = Neighbourhood(
            mesh, array._local, layout, plan, borders, constants_for(constant_values, x, borders)
        )
        self._copies = self._around.copies(self._padded, plan.box, but=mine)
        self._refresh(array)
        return array

    @property
    def padded(self) -> Array:
        """This rank's shard with its ghost cells: always the same C-ordered NumPy or CuPy array."""
        return self._padded

    @padded.setter
    def padded(self, value: Array) -> None:
        # `halo.padded += 1` assigns the same array back.
        if value is not self._padded:
            raise AttributeError("the padded shard cannot be replaced; write into it with halo.padded[...] = values")

    @property
    def array(self) -> DistArray:
        """The interiors of all ranks' `padded`, as a view."""
        return self._array

    @array.setter
    def array(self, value: DistArray) -> None:
        if value is not self._array:
            raise AttributeError("the interior cannot be replaced; write into it with halo.array[...] = values")

    def exchange(self) -> None:
        """Refresh the ghost cells, corners included, without allocating. Collective."""
        as_call("exchange", self._refresh, (self._array,))

    def _refresh(self, array: DistArray) -> None:
        self._around.exchange()
        for target, source in self._copies:
            target[...] = source
