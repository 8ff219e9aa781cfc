"""packbits and unpackbits. Along a split axis, blocks end with whole bytes."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._array.registry import implements
from mpishard._device.block_functions import on_blocks
from mpishard._layout.derived import with_axis
from mpishard._primitives.alignment import aligned
from mpishard._primitives.arguments import resolve_partial, untyped_np
from mpishard._primitives.blocks import map_blocks
from mpishard._primitives.flat_order import with_axis_or_flat
from mpishard._primitives.results import c_ordered
from mpishard._primitives.views import along


@implements(np.packbits)
def packbits(a: DistArray, /, axis: int | None = None, bitorder: Any = "big") -> DistArray:
    np.packbits(np.empty(0, a.dtype), None, bitorder)  # for NumPy's own checks
    x, axis = with_axis_or_flat(resolve_partial(a), axis)
    split = x._layout._splits[axis]
    of_bytes = split._replace(bounds=tuple(-(-bound // 8) for bound in split.bounds))
    of_bits = split._replace(bounds=tuple(min(8 * bound, split.length) for bound in of_bytes.bounds))
    x = aligned(x, with_axis(x._layout, axis, of_bits))
    layout = with_axis(x._layout, axis, of_bytes)
    return c_ordered(map_blocks(x, lambda block: on_blocks(np.packbits, block, axis, bitorder=bitorder), layout))


@implements(np.unpackbits)
def unpackbits(a: DistArray, /, axis: int | None = None, count: int | None = None, bitorder: Any = "big") -> DistArray:
    np.unpackbits(np.empty(0, a.dtype), bitorder=bitorder)  # for NumPy's own checks
    x, axis = with_axis_or_flat(resolve_partial(a), axis)
    split = x._layout._splits[axis]
    layout = with_axis(x._layout, axis, split._replace(bounds=tuple(8 * bound for bound in split.bounds)))
    bits = map_blocks(x, lambda block: on_blocks(np.unpackbits, block, axis, bitorder=bitorder), layout)
    if count is None:
        return c_ordered(bits)
    count, length = operator.index(count), bits.shape[axis]
    if count < -length:
        raise ValueError("-count larger than number of elements")
    widths = [(0, max(0, count - length) if index == axis else 0) for index in range(x.ndim)]
    return untyped_np.pad(bits[along(axis, slice(count))], widths)  # type: ignore[no-any-return]
