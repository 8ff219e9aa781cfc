"""argmax and argmin."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard._array.distarray import DistArray
from mpishard._array.registry import NoDistributedForm, implements
from mpishard._device import bridge
from mpishard._device.block_functions import on_blocks
from mpishard._device.interface import Array
from mpishard._engine.combining import reduce_scalars
from mpishard._layout.layout import is_held_by_all
from mpishard._primitives.arguments import as_distarray, mesh_of, untyped_np
from mpishard._primitives.blocks import origin
from mpishard._primitives.reducing import block_totals, reduced_by
from mpishard._primitives.results import to_result


def _position_of(ufunc: np.ufunc, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    """Each block's best value and its global index; then the lowest index among the blocks that hold the best."""
    x, func = as_distarray(a, mesh_of(a, out)), np.argmax if ufunc is np.maximum else np.argmin
    if x.dtype.kind in "SUV" and x.dtype.name != "bfloat16":
        raise NoDistributedForm(f"for dtype {x.dtype}")
    axes = tuple(range(x.ndim)) if axis is None or not x.ndim else (normalize_axis_index(axis, x.ndim),)
    count = math.prod(x.shape[axis] for axis in axes)
    if not count:
        raise ValueError(f"attempt to get {func.__name__} of an empty sequence")
    if x.ndim == 1 and x.dtype.char in "fd" and out is None and keepdims is False and is_held_by_all(x._layout):
        return _position_in_vector(ufunc, func, x)
    xp, start = x._mesh._device.xp, origin(x)

    def global_index(block: Array) -> Array:
        if len(axes) == 1:
            return on_blocks(func, block, axes[0], keepdims=True) + start[axes[0]]
        rest, index, stride = on_blocks(func, block, None, keepdims=False), xp.zeros((1,) * x.ndim, np.intp), 1
        for axis in reversed(axes):
            index, rest = index + (rest % block.shape[axis] + start[axis]) * stride, rest // block.shape[axis]
            stride *= x.shape[axis]
        return index

    indices = block_totals(x, axes, global_index)
    if any(x._layout._splits[axis].mesh_axes for axis in axes):
        values = block_totals(x, axes, lambda block: bridge.reduce(ufunc, block, axes))
        # Where there is a NaN it is the best, though it equals nothing.
        indices = untyped_np.where(
            (values == reduced_by(ufunc, values, axes, None, True)) | (values != values), indices, count
        )
    return to_result(reduced_by(np.minimum, indices, axes, None, keepdims), out)


def _position_in_vector(ufunc: np.ufunc, func: Callable[..., Any], x: DistArray) -> np.intp:
    """The same in one pass, and with reductions of scalars, which cost far less."""
    mesh, layout = x._mesh, x._layout
    place = int(bridge.scalar_of(on_blocks(func, x._local, 0, keepdims=True).reshape(())))
    value = bridge.scalar_of(x._local[place, ...])
    best = reduce_scalars(mesh, layout._splitting, value, ufunc, layout)
    offered = np.float64(origin(x)[0] + place if value == best or value != value else math.inf)
    return np.intp(reduce_scalars(mesh, layout._splitting, offered, np.minimum, layout))


implements(np.argmax)(partial(_position_of, np.maximum))
implements(np.argmin)(partial(_position_of, np.minimum))
