"""Stencils: a user's function on blocks with halos, and ghost cells for compiled kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray, wrap
from mpishard._device.host import HOST
from mpishard._device.interface import Array
from mpishard._device.selection import is_array, may_overlap
from mpishard._engine.halo import Neighbourhood
from mpishard._layout.boxes import Box, box_shape, slices_within
from mpishard._layout.broadcasting import best_layout
from mpishard._layout.halos import MODES, Border, plan_halo, strips
from mpishard._layout.layout import Layout, box_of, placements_of
from mpishard._layout.placements import as_integer
from mpishard._layout.views import indexed
from mpishard._ops.assembly import pairs_for_axes
from mpishard._ops.operands import aligned, assign, check_writeable, empty, lift, mesh_of, summed

_STRIP_BYTES = 128 << 10  # a few temporaries of this size stay in a core's cache


def _borders(widths: Any, modes: str | Sequence[str], shape: tuple[int, ...]) -> tuple[Border, ...]:
    ndim = len(shape)
    if not np.iterable(widths):
        widths = [widths] * ndim
    elif ndim == 1 and len(widths) == 2:
        widths = [widths]
    modes = [modes] * ndim if isinstance(modes, str) else modes
    if not ndim or len(widths) != ndim or len(modes) != ndim:
        raise ValueError(f"give one halo width and mode, or one for each of the {ndim} axes, not {widths} and {modes}")
    borders = []
    for width, mode, length in zip(widths, modes, shape, strict=True):
        pair = [as_integer(side, "a halo width") for side in (width if np.iterable(width) else (width, width))]
        if len(pair) != 2 or min(pair) < 0:
            raise ValueError(f"a halo width is a non-negative integer or a (before, after) pair, not {width}")
        if mode not in MODES:
            raise ValueError(f"mode must be one of {MODES}, not {mode!r}")
        if not length and any(pair) and mode not in ("valid", "constant"):
            raise ValueError(f"cannot extend an empty axis with mode {mode!r}; use 'constant'")
        borders.append(Border(pair[0], pair[1], mode))
    return tuple(borders)


def _constants(values: Any, x: DistArray) -> list[list[Any]]:
    return [[np.asarray(value).astype(x.dtype)[()] for value in pair] for pair in pairs_for_axes(values, x.ndim)]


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
    if not any(isinstance(array, DistArray) for array in arrays) or not all(isinstance(o, DistArray) for o in outs):
        raise TypeError("stencil needs a DistArray among its inputs, and only DistArrays as out")
    mesh = mesh_of(*arrays, *outs)
    fields = {
        slot: lift(array, mesh) for slot, array in enumerate(arrays) if isinstance(array, DistArray) or np.ndim(array)
    }
    shapes = [x.shape for x in fields.values()]
    if len(set(shapes)) > 1:
        raise ValueError(f"a stencil's arrays must have one shape, not {shapes}; broadcast them, or close over one")
    borders = _borders(halo, mode, shapes[0])
    source = best_layout(tuple(x._layout for x in fields.values()), shapes[0])
    target = _result_layout(source, borders, outs, mesh._rank)
    reach = tuple((0, b.before + b.after) if b.mode == "valid" else (-b.before, b.after) for b in borders)
    plan = plan_halo(source, target, reach, borders, mesh._rank)
    around = {}
    for slot, x in fields.items():
        fields[slot] = x = aligned(x, source)
        around[slot] = Neighbourhood(mesh, x._local, source, plan, borders, _constants(constant_values, x))
        around[slot].exchange()

    def evaluate(strip: Box | None) -> tuple[tuple[Any, ...], bool]:
        """`func` for a strip of the result; for None, on stand-ins, to learn the dtypes."""
        window = tuple(
            (a + low, b + high) for (a, b), (low, high) in zip(strip or [(0, 1)] * len(reach), reach, strict=True)
        )
        arguments = list(arrays)
        for slot, x in fields.items():
            arguments[slot] = around[slot].window(window) if strip else mesh._device.xp.ones(box_shape(window), x.dtype)
            if mesh._device is HOST:
                arguments[slot].flags.writeable = False
        with np.errstate(all=None if strip else "ignore"):
            returned = func(*arguments)
        _check_result(returned, box_shape(window), box_shape(strip) if strip else (1,) * len(reach), outs)
        return returned if isinstance(returned, tuple) else (returned,), isinstance(returned, tuple)

    def run() -> tuple[list[DistArray], bool]:
        mine = box_of(target, mesh._rank)
        most = (_STRIP_BYTES if mesh._device is HOST else mesh._device.packing_bytes) // max(
            x.itemsize for x in fields.values()
        )
        results: list[DistArray] = []
        for strip in strips(mine, borders, most) or [None]:
            parts, is_tuple = evaluate(strip)
            if not results:
                results = [
                    _destination(part, given, target, [*fields.values()])
                    for part, given in zip(parts, outs or [None] * len(parts), strict=True)
                ]
            if strip:
                for result, part in zip(results, parts, strict=True):
                    result._local[slices_within(strip, mine)] = part
        return results, is_tuple

    results, is_tuple = mesh._link.agreed(run, target)
    for given, result in zip(outs, results, strict=False):
        if result is not given:
            assign(given, result)
    return out if out is not None else tuple(results) if is_tuple else results[0]


def _result_layout(source: Layout, borders: Sequence[Border], outs: Sequence[DistArray], rank: int) -> Layout:
    trims = [(b.before, b.after) if b.mode == "valid" else (0, 0) for b in borders]
    key = tuple(
        slice(before, max(0, n - after)).indices(n) for (before, after), n in zip(trims, source._shape, strict=True)
    )
    layout = indexed(source, key, rank)[0]
    for out in outs:
        check_writeable(out)
        if out.shape != layout._shape:
            raise ValueError(f"out has shape {out.shape}, but the result has shape {layout._shape}")
    is_alike = outs and outs[0].placements == placements_of(layout)
    return outs[0]._layout if is_alike else layout


def _check_result(returned: Any, window: tuple[int, ...], needed: tuple[int, ...], outs: Sequence[DistArray]) -> None:
    parts = returned if isinstance(returned, tuple) else (returned,)
    if outs and len(parts) != len(outs):
        raise ValueError(f"func returned {len(parts)} arrays, but out has {len(outs)}")
    for part in parts:
        if not is_array(part) or part.shape != needed:
            found = f"shape {part.shape}" if is_array(part) else f"a {type(part).__name__}"
            raise ValueError(
                f"for windows of shape {window}, func must return an array of shape {needed}, smaller by the halo on "
                f"both sides of each axis, but returned {found}; make halo= match the slices that func takes"
            )


def _destination(part: Array, out: DistArray | None, layout: Layout, inputs: Sequence[DistArray]) -> DistArray:
    """`out` if strips can be written straight into it, else fresh memory."""
    if out is not None and not np.can_cast(part.dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot cast func's {part.dtype} result to out's {out.dtype}; convert it within func")
    if out is not None and out._layout is layout and not any(may_overlap(out._local, x._local) for x in inputs):
        return out
    return empty(layout, part.dtype, inputs[0]._mesh)


class Halo:
    """A copy of `x` whose shards have ghost cells, for compiled and legacy kernels. Collective.

    Args:
        width: a width, or for each axis a width or a (before, after) pair. It may exceed a neighbour's shard.
        mode: what lies beyond the array's ends, as in `stencil`. With "valid", those ghosts are yours to set.
        constant_values: for mode "constant", as in `np.pad`.
    """

    __module__ = "mpishard"

    def __init__(self, x: DistArray, width: Any, mode: str | Sequence[str], constant_values: Any = 0) -> None:
        if not isinstance(x, DistArray):
            raise TypeError(f"Halo takes a DistArray, not {type(x).__name__}; make one with distribute or from_local")
        x, borders = summed(x), _borders(width, mode, x.shape)
        mesh, layout, mine = x._mesh, x._layout, box_of(x._layout, x._mesh._rank)
        reach = tuple((-border.before, border.after) for border in borders)
        plan = plan_halo(layout, layout, reach, borders, mesh._rank, extends_empty=True)
        self._padded = mesh._device.xp.zeros(box_shape(plan.box), x.dtype)
        self._array = wrap(self._padded[slices_within(mine, plan.box)], layout, mesh)
        assign(self._array, x)
        self._around = Neighbourhood(mesh, self._array._local, layout, plan, borders, _constants(constant_values, x))
        self._copies = self._around.copies(self._padded, plan.box, but=mine)
        self.exchange()

    @property
    def padded(self) -> Array:
        """This rank's shard with its ghost cells: always the same C-ordered NumPy or CuPy array."""
        return self._padded

    @property
    def array(self) -> DistArray:
        """The interiors of all ranks' `padded`, as a view."""
        return self._array

    @array.setter
    def array(self, value: DistArray) -> None:
        # `halo.array += 1` assigns the same array back.
        if value is not self._array:
            raise AttributeError("the interior cannot be replaced; write into it with halo.array[...] = values")

    def exchange(self) -> None:
        """Refresh the ghost cells, corners included, without allocating. Collective."""
        self._around.exchange()
        for target, source in self._copies:
            target[...] = source
