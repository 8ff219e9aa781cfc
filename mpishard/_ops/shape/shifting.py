"""roll and pad: parts of an array, moved to other places."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.methods import Axes, Operand
from mpishard._array.registry import NoDistributedForm, implements
from mpishard._device.ufunc_loops import via_host
from mpishard._engine.moves import move_rolled
from mpishard._layout.boxes import Shape
from mpishard._layout.derived import as_slice, reshaped_in_place, resized
from mpishard._layout.halo_plans import MODES, Border, runs_of
from mpishard._primitives.alignment import aligned, with_whole
from mpishard._primitives.arguments import (
    on_host,
    pairs_for_axes,
    resolve_partial,
)
from mpishard._primitives.blocks import empty, map_blocks
from mpishard._primitives.deferring import deferred_roll
from mpishard._primitives.flat_order import flattened, reshaped
from mpishard._primitives.views import along
from mpishard._primitives.writing import assign
from mpishard._settings import settings


@implements(np.roll)
def roll(a: DistArray, shift: Operand, axis: Axes = None) -> DistArray:
    x = resolve_partial(a)
    can_wait = settings().fuse and (axis is not None or x.ndim == 1)
    if can_wait and (pending := deferred_roll(x, _shifts(x.shape, shift, 0 if axis is None else axis))) is not None:
        return pending
    mesh, layout, block = x._mesh, x._layout, x._local
    if axis is None and len(layout._shape) != 1:
        flat = reshaped_in_place(layout, (x.size,)) if x.size else None
        if flat is None:
            return aligned(reshaped(roll(flattened(x), shift, 0), x.shape), layout)
        layout, block = flat, block.reshape(-1)
    rolled = mesh._device.empty(block.shape, block.dtype)
    move_rolled(mesh, block, rolled, layout, _shifts(layout._shape, shift, 0 if axis is None else axis))
    return wrap(rolled if layout is x._layout else rolled.reshape(x._local.shape), x._layout, mesh)


def _shifts(shape: Shape, shift: Operand, axis: int | Sequence[int]) -> tuple[int, ...]:
    """For each axis, by how much it is rolled in all: less than its length."""
    totals = [0] * len(shape)
    if type(shift) is type(axis) is int:
        axis = normalize_axis_index(axis, len(shape))
        totals[axis] = shift % (shape[axis] or 1)
        return tuple(totals)
    pairs = np.broadcast(on_host(shift), normalize_axis_tuple(axis, len(shape), allow_duplicate=True))
    if pairs.ndim > 1:
        raise ValueError("'shift' and 'axis' should be scalars or 1D sequences")
    for amount, index in pairs:
        totals[int(index)] += int(amount)
    return tuple(map(operator.mod, totals, [length or 1 for length in shape]))


@implements(np.pad)
def pad(array: DistArray, pad_width: Any, mode: Any = "constant", **options: Any) -> DistArray:
    x, pad_width = resolve_partial(array), on_host(pad_width)
    if isinstance(pad_width, dict):
        by_axis = {normalize_axis_index(axis, x.ndim): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(x.ndim)]
    if callable(mode) or not x.ndim:
        raise NoDistributedForm("with a function as its mode, or for a 0-d array")
    # For NumPy's own checks, on an array of at most one element.
    np.pad(np.zeros([min(n, 1) for n in x.shape], x.dtype), np.minimum(pad_width, 1), mode, **options)
    widths = [(int(before), int(after)) for before, after in pairs_for_axes(pad_width, x.ndim)]
    if (mode not in MODES and mode != "empty") or options.get("reflect_type") == "odd":
        return _pad_axis_by_axis(x, widths, mode, options)
    shape = tuple(length + sum(width) for length, width in zip(x.shape, widths, strict=True))
    result = empty(resized(x._layout, shape), x.dtype, x._mesh)
    inner = [slice(before, before + length) for (before, _), length in zip(widths, x.shape, strict=True)]
    assign(result[tuple(inner)], x)
    constants = pairs_for_axes(options.get("constant_values", 0), x.ndim)
    for axis, (before, after) in enumerate(widths if mode != "empty" else []):
        # The axes before this one are padded already, which gives the corners.
        region = result[(*[slice(None)] * (axis + 1), *inner[axis + 1 :])]
        if mode == "constant":
            assign(region[along(axis, slice(before))], constants[axis][0])
            assign(region[along(axis, slice(inner[axis].stop, None))], constants[axis][1])
        for run in runs_of(x.shape[axis], Border(before, after, mode))[1:]:
            assign(
                region[along(axis, as_slice(run.positions, -before))],
                region[along(axis, as_slice(run.indices, -before))],
            )
    return result


def _pad_axis_by_axis(x: DistArray, widths: Sequence[tuple[int, int]], mode: str, options: dict[str, Any]) -> DistArray:
    """The modes that compute their values need each line whole."""
    original = x._layout
    for axis, width in enumerate(widths):
        one = [width if index == axis else (0, 0) for index in range(x.ndim)]
        padded = partial(np.pad, pad_width=one, mode=mode, **options)
        # CuPy lacks the median.
        x = map_blocks(with_whole(x, [axis] * any(width)), partial(via_host, padded) if mode == "median" else padded)
    return aligned(x, resized(original, x.shape))
