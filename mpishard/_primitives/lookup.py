"""Reading and writing rows by index, wherever they are held.

The index arrays address an array's leading axes, with global indices that are known to be in range. The ranks that
share those axes each bring their own indices; the other axes stay split as they are.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from mpishard._array import detached
from mpishard._array.distarray import DistArray
from mpishard._device import bridge
from mpishard._device.interface import Array
from mpishard._engine.route import Route
from mpishard._layout.derived import used_axes
from mpishard._layout.layout import holds
from mpishard._primitives.blocks import origin


class _Requests:
    """This rank's indices sorted by the rank that holds them, and the indices that other ranks want from it."""

    def __init__(self, x: DistArray, index: Sequence[Array], mesh_axes: tuple[int, ...]) -> None:
        mesh, xp = x._mesh, x._mesh._device.xp
        lengths = [mesh._shape[axis] for axis in mesh_axes]
        strides = {axis: math.prod(lengths[place + 1 :]) for place, axis in enumerate(mesh_axes)}
        # Sixteen bits let NumPy sort by radix.
        holder_dtype = np.uint16 if math.prod(lengths) <= 1 << 16 else np.intp
        holders, flat = xp.zeros(index[0].size, holder_dtype), xp.zeros(index[0].size, np.intp)
        for split, part in zip(x._layout._splits, index, strict=False):
            part = part.reshape(-1)
            flat = flat * split.length + part
            if split.mesh_axes:
                blocks = (split.holder_of(block, mesh._shape) for block in range(len(split.bounds) - 1))
                ranks = np.array(
                    [sum(strides[axis] * at for axis, at in held.items()) for held in blocks], holder_dtype
                )
                holders += xp.asarray(ranks)[xp.searchsorted(xp.asarray(split.bounds[1:]), part, side="right")]
        self.order = bridge.stable_argsort(holders)
        counts = bridge.count_each(holders, math.prod(lengths)).tolist()
        self.route = Route(mesh, mesh_axes, counts, x._layout)
        flat, wanted = self.route.send(flat[self.order]), []
        for length, start in list(zip(x.shape, origin(x), strict=True))[len(index) - 1 : 0 : -1]:
            flat, part = flat // length, flat % length
            wanted.append(part - start)
        self.wanted = (flat - origin(x)[0], *wanted[::-1])


def sharing_axes(x: DistArray, count: int) -> tuple[int, ...]:
    """The mesh axes that split the first `count` axes."""
    return tuple(sorted(used_axes(x._layout._splits[:count])))


def rows_at(x: DistArray, index: Sequence[Array]) -> Array:
    """`x[index]` for this rank's index arrays, which have one shape. Collective."""
    mesh_axes, shape = sharing_axes(x, len(index)), (*index[0].shape, *x._local.shape[len(index) :])
    if not mesh_axes:
        return x._local[tuple(index)] if holds(x._layout, x._mesh._rank) else x._mesh._device.empty(shape, x.dtype)
    requests = _Requests(x, index, mesh_axes)
    answers = requests.route.reply(x._local[requests.wanted])
    rows = x._mesh._device.empty(answers.shape, x.dtype)
    rows[requests.order] = answers
    return rows.reshape(shape)


def write_rows(x: DistArray, index: Sequence[Array], rows: Sequence[Array], write: Callable[..., None]) -> None:
    """`write(block, local index, *rows)` where each index is held, in the order of the ranks that ask. Collective."""
    if mesh_axes := sharing_axes(x, len(index)):
        requests = _Requests(x, index, mesh_axes)
        index, rows = requests.wanted, [requests.route.send(values[requests.order]) for values in rows]
    if index[0].size and x._local.size:
        write(x._local, tuple(index), *rows)
    detached.note_written(x._local)
