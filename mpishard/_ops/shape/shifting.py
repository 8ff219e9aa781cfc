"""roll: parts of an array, moved to other places."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.methods import Axes, Operand
from mpishard._array.registry import implements
from mpishard._engine.moves import move_rolled
from mpishard._layout.boxes import Shape
from mpishard._layout.derived import reshaped_in_place
from mpishard._primitives.alignment import aligned
from mpishard._primitives.arguments import on_host, resolve_partial
from mpishard._primitives.deferring import deferred_roll
from mpishard._primitives.flat_order import flattened, reshaped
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
