"""Stencils: a user's function on blocks with halos."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpishard._array import detached
from mpishard._array.distarray import DistArray
from mpishard._array.fusing import is_large
from mpishard._array.provenance import public_call
from mpishard._device.arrays import is_array, may_overlap, read_only_view
from mpishard._device.host import keep_temporaries_mapped, reading_rows_in_place
from mpishard._device.interface import Array, Device
from mpishard._engine.agreement import agreed
from mpishard._engine.neighbourhood import Neighbourhood
from mpishard._fusion import limits, passes
from mpishard._fusion.windows import recorded
from mpishard._kernels.halo_arguments import borders_for, constants_for
from mpishard._layout.boxes import Shape
from mpishard._layout.broadcasting import best_layout
from mpishard._layout.derived import indexed
from mpishard._layout.halo_plans import Border, plan_halo
from mpishard._layout.layout import Layout, box_of, placements_of
from mpishard._layout.strips import Strip, strips
from mpishard._primitives.alignment import aligned
from mpishard._primitives.arguments import as_distarray, mesh_of, on_host
from mpishard._primitives.blocks import empty
from mpishard._primitives.writing import assign, prepare_write
from mpishard._settings import overridden, settings


@public_call
def stencil(
    func: Callable[..., Any],
    *arrays: Any,
    halo: Any,
    mode: str | Sequence[str] = "valid",
    constant_values: Any = 0,
    out: Any = None,
) -> Any:
    """`func(*[np.pad(a, halo, mode) for a in arrays])`, with one halo exchange and no padded copy. Collective.

    `func` gets read-only windows of the padded arrays, and returns one array, or a tuple of them, that is smaller
    than its windows by the halo. It is called many times, on cache-sized strips, so each point of its result must
    depend only on the inputs within `halo` of it. If it raises on any rank, all ranks raise.

    Args:
        arrays: arrays of one shape, at least one of them distributed. Scalars are passed on as they are.
        halo: a width, or for each axis a width or a (before, after) pair. 0 fuses an elementwise expression.
        mode: "wrap", "constant", "edge", "reflect", "symmetric", or "valid", which does not pad and gives a smaller
            result; or one of them for each axis.
        constant_values: for mode "constant", as in `np.pad`.
        out: a DistArray to fill and return, or a tuple of them. It may overlap the inputs.
    """
    outs = () if out is None else out if isinstance(out, tuple) else (out,)
    if not any(isinstance(x, DistArray) and x.ndim for x in arrays) or not all(isinstance(o, DistArray) for o in outs):
        raise TypeError("stencil needs a DistArray with axes among its inputs, and only DistArrays as out")
    mesh = mesh_of(*arrays, *outs)
    arrays = tuple(array if np.ndim(array) else on_host(array) for array in arrays)
    fields = {slot: as_distarray(array, mesh) for slot, array in enumerate(arrays) if np.ndim(array)}
    shapes = [x.shape for x in fields.values()]
    if len(set(shapes)) > 1:
        raise ValueError(f"a stencil's arrays must have one shape, not {shapes}; use np.broadcast_to")
    borders = borders_for(halo, mode, shapes[0])
    source = best_layout(tuple(x._layout for x in fields.values()), shapes[0])
    target = _result_layout(source, borders, outs, mesh._rank)
    reach = tuple((0, b.before + b.after) if b.mode == "valid" else (-b.before, b.after) for b in borders)
    plan = plan_halo(source, target, reach, borders, mesh._rank)
    around = {}
    for slot, x in fields.items():
        fields[slot] = x = aligned(x, source)
        around[slot] = Neighbourhood(mesh, x._local, source, plan, borders, constants_for(constant_values, x, borders))
    first, *others = around.values()
    arriving = first.start(*others)
    compiles = settings().fuse and is_large(target, mesh) and limits.compiles(mesh._device)

    def run() -> tuple[list[DistArray], bool]:
        # Each strip costs a call of `func`, which outweighs leaving the innermost caches.
        most = 2 * mesh._device.strip_bytes // max(x.itemsize for x in fields.values())
        interior, rim, core = strips(box_of(target, mesh._rank), box_of(source, mesh._rank), reach, most)
        call = _Call(func, arrays, fields, target, outs)
        with overridden({"blocks_module": mesh._device.xp, "in_stencil": True}):
            try:
                if not (compiles and core and call.fill_in_one_pass(core, mesh._device)):
                    for strip in interior:
                        call.fill(strip, around)
            finally:
                if arriving is not None:
                    arriving.wait()
            for strip in rim:
                call.fill(strip, around)
            if not call.results:
                call.try_out(tuple(1 + high - low for low, high in reach))
        return call.results, call.is_tuple

    keep_temporaries_mapped()
    with reading_rows_in_place(x._local.shape[-1]):
        results, is_tuple = agreed(mesh, run, target)
    for given, result in zip(outs, results, strict=False):
        if result is not given:
            assign(given, result)
        detached.note_written(given._local)
    return out if out is not None else tuple(results) if is_tuple else results[0]


class _Call:
    """`func` on one strip after another. The first tells how many results there are, and their dtypes."""

    def __init__(
        self,
        func: Callable[..., Any],
        arguments: Sequence[Any],
        fields: dict[int, DistArray],
        layout: Layout,
        outs: Sequence[DistArray],
    ) -> None:
        self._func, self._arguments, self._fields, self._layout, self._outs = func, [*arguments], fields, layout, outs
        self._blocks = {slot: read_only_view(x._local) for slot, x in fields.items()}
        self.results: list[DistArray] = []
        self.is_tuple = False

    def fill(self, strip: Strip, around: dict[int, Neighbourhood]) -> None:
        place, shape, window, inside = strip
        for slot, block in self._blocks.items():
            self._arguments[slot] = block[inside] if inside else read_only_view(around[slot].window(window))
        for index, part in enumerate(self._evaluate(shape)):
            self.results[index]._local[place] = part

    def fill_in_one_pass(self, core: Strip, device: Device) -> bool:
        """False if `func` does what cannot be recorded."""
        windows = {slot: block[core.inside] for slot, block in self._blocks.items()}
        returned = recorded(self._func, self._arguments, windows, core.shape, device)
        if returned is None:
            return False
        trees = self._accepted(returned)
        if any(tree.dtype != result.dtype for tree, result in zip(trees, self.results, strict=True)):
            return False
        passes.fill([result._local[core.place] for result in self.results], trees, device, "as a stencil")
        return True

    def try_out(self, window: Shape) -> None:
        """For a rank without a strip, which must still learn the dtypes."""
        for slot, x in self._fields.items():
            self._arguments[slot] = read_only_view(x._mesh._device.xp.ones(window, x.dtype))
        with np.errstate(all="ignore"):
            self._evaluate((1,) * len(window))

    def _evaluate(self, needed: Shape) -> tuple[Array, ...]:
        returned = self._func(*self._arguments)
        for part in returned if isinstance(returned, tuple) else (returned,):
            if not is_array(part):
                raise ValueError(
                    f"func must return a plain array or a tuple of them, not a {type(part).__name__}; "
                    "pass each DistArray that it uses as an argument"
                )
            if part.shape != needed:
                raise ValueError(
                    f"for windows of shape {self._arguments[min(self._fields)].shape}, func must return an array of "
                    f"shape {needed}, smaller by the halo on both sides of each axis, but returned shape "
                    f"{part.shape}; make halo= match the slices that func takes"
                )
        return self._accepted(returned)

    def _accepted(self, returned: Any) -> tuple[Array, ...]:
        self.is_tuple = isinstance(returned, tuple)
        parts: tuple[Array, ...] = returned if self.is_tuple else (returned,)
        if len(parts) != len(self.results or self._outs or parts) or not parts:
            raise ValueError(
                f"func returned {len(parts)} arrays, but {len(self.results or self._outs) or 1} are needed"
            )
        if not self.results:
            outs: Sequence[DistArray | None] = self._outs or [None] * len(parts)
            inputs = [*self._fields.values()]
            self.results = [
                _destination(part, out, self._layout, inputs) for part, out in zip(parts, outs, strict=True)
            ]
        return parts


def _result_layout(source: Layout, borders: Sequence[Border], outs: Sequence[DistArray], rank: int) -> Layout:
    trims = [(b.before, b.after) if b.mode == "valid" else (0, 0) for b in borders]
    key = tuple(
        slice(before, max(0, n - after)).indices(n) for (before, after), n in zip(trims, source._shape, strict=True)
    )
    layout = indexed(source, key, rank)[0]
    for out in outs:
        prepare_write(out)
        if out.shape != layout._shape:
            raise ValueError(f"out has shape {out.shape}, but the result has shape {layout._shape}")
    is_alike = outs and outs[0].placements == placements_of(layout)
    return outs[0]._layout if is_alike else layout


def _destination(part: Array, out: DistArray | None, layout: Layout, inputs: Sequence[DistArray]) -> DistArray:
    """`out` if strips can be written straight into it, else fresh memory."""
    if out is not None and not np.can_cast(part.dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot cast func's {part.dtype} result to out's {out.dtype}; convert it within func")
    if out is not None and out._layout is layout and not any(may_overlap(out._local, x._local) for x in inputs):
        return out
    return empty(layout, part.dtype, inputs[0]._mesh)
