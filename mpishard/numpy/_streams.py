"""Filling an array with draws that depend on each element's flat index, and so not on who holds it."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.methods import Operand
from mpishard._comm.mesh import DeviceMesh, mesh_or_default
from mpishard._device.arrays import device_of, to_host
from mpishard._device.interface import Array, DType
from mpishard._engine.agreement import agreed
from mpishard._layout.boxes import Shape
from mpishard._layout.derived import reshaped_in_place
from mpishard._layout.layout import Split, box_of, make_layout
from mpishard._layout.requests import Placements
from mpishard._primitives.alignment import aligned
from mpishard._primitives.arguments import ShapeLike, as_distarray, on_host, untyped_np
from mpishard._primitives.flat_order import copy_flat, flattened
from mpishard.numpy._creation import built

_BLOCK = 1 << 15  # elements of the flat index that share a stream. Part of the streams' definition: never change it.
_Draw: TypeAlias = Callable[[Array, int], None]  # fills a vector with the elements from a flat index on


def drawn(
    shape: ShapeLike, dtype: DTypeLike | None, draw: _Draw, mesh: DeviceMesh | None, placements: Placements
) -> DistArray:
    def fill(x: DistArray) -> None:
        mesh = x._mesh
        flat = reshaped_in_place(x._layout, (x.size,)) if x.size else None
        is_direct = flat is not None
        if flat is None:
            # Blocks that are no ranges of the flat index: draw equal ranges, and move them.
            flat = make_layout(mesh._shape, [Split.even(tuple(range(len(mesh._shape))), x.size, mesh._shape)])
        ((start, stop),) = box_of(flat, mesh._rank)
        values = x._local.reshape(-1) if is_direct else mesh._device.empty((stop - start,), x.dtype)
        if start < stop:
            draw(values, start)
        if not is_direct:
            copy_flat(wrap(values, flat, mesh), x)

    return built(shape, dtype, mesh_or_default(mesh), placements, fill)


def _draw_blocks(draw_block: Callable[[int, int], Array], values: Array, start: int) -> None:
    """`draw_block(first, last)` gives a block's elements from its first on, which is where its stream begins."""

    def wanted(first: int, last: int) -> Array:
        return draw_block(first, last)[max(0, start - first) :]

    stop = start + len(values)
    blocks = [(first, min(first + _BLOCK, stop)) for first in range(start - start % _BLOCK, stop, _BLOCK)]
    pieces = [(slice(max(0, first - start), last - start), partial(wanted, first, last)) for first, last in blocks]
    device_of(values).fill_from_host(values, pieces)


class Streams(NamedTuple):
    """One array's draws from the distribution `name`. Each block of the flat index has a stream, made from `key`."""

    name: str
    options: dict[str, Any]
    key: list[int]

    def of_plain(
        self, parameters: dict[str, Any], shape: Shape, dtype: DType, mesh: DeviceMesh | None, placements: Placements
    ) -> DistArray:
        def draw_block(first: int, last: int) -> Array:
            mine = {k: np.broadcast_to(v, shape).flat[first:last] if np.ndim(v) else v for k, v in parameters.items()}
            return self._block_at(first, **mine, size=last - first)

        return drawn(shape, dtype, partial(_draw_blocks, draw_block), mesh, placements)

    def of_fields(
        self, parameters: dict[str, Any], shape: Shape, mesh: DeviceMesh, placements: Placements
    ) -> DistArray:
        """The same values for distributed parameters, of which each rank fetches whole blocks."""
        total = math.prod(shape)
        blocks = Split.even(tuple(range(len(mesh._shape))), -(-total // _BLOCK), mesh._shape)
        flat = make_layout(mesh._shape, [blocks._replace(bounds=tuple(min(total, n * _BLOCK) for n in blocks.bounds))])
        ((start, stop),) = box_of(flat, mesh._rank)

        def own_part(value: Operand) -> Array:
            if not np.ndim(value):
                return np.broadcast_to(on_host(value), stop - start)
            return to_host(aligned(flattened(untyped_np.broadcast_to(as_distarray(value, mesh), shape)), flat)._local)

        mine = {label: own_part(value) for label, value in parameters.items()}

        def draw_block(first: int, last: int) -> Array:
            return self._block_at(first, **{label: part[first - start : last - start] for label, part in mine.items()})

        def draw() -> Array:
            values = mesh._device.empty((stop - start,), draw_block(start, start).dtype)
            if start < stop:
                _draw_blocks(draw_block, values, start)
            return values

        values = wrap(agreed(mesh, draw, flat), flat, mesh)
        return built(shape, values.dtype, mesh, placements, lambda x: copy_flat(values, x))

    def _block_at(self, first: int, /, **parameters: Any) -> Array:
        stream = np.random.default_rng(np.random.SeedSequence(self.key, spawn_key=[first // _BLOCK]))
        return getattr(stream, self.name)(**parameters, **self.options)
