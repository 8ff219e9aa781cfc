"""Functions that make index arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.methods import Operand
from mpishard._array.registry import implements
from mpishard._layout.layout import make_layout
from mpishard._primitives.arguments import mesh_of, on_host, untyped_np
from mpishard._primitives.blocks import positions
from mpishard._primitives.declining import as_operand, as_operands, named_mode
from mpishard._primitives.results import c_ordered


@implements(np.ix_)
def ix_(*args: Operand) -> tuple[DistArray, ...]:
    mesh, grids = mesh_of(*args), []
    for axis, given in enumerate(args):
        x = given if isinstance(given, DistArray) else as_operand(np.ix_(on_host(given))[0], mesh)
        if x.ndim != 1:
            raise ValueError("Cross index must be 1 dimensional")
        x = untyped_np.flatnonzero(x) if x.dtype == np.bool_ else x
        grids.append(x[tuple(slice(None) if index == axis else None for index in range(len(args)))])
    return tuple(grids)


@implements(np.ravel_multi_index)
def ravel_multi_index(
    multi_index: Sequence[Operand] | DistArray, dims: Any, mode: Any = "raise", order: Any = "C"
) -> Any:
    indices, lengths = as_operands(*multi_index), np.atleast_1d(on_host(dims)).tolist()
    size = math.prod(np.broadcast_shapes(*(index.shape for index in indices)))
    modes = list(map(named_mode, mode if isinstance(mode, (list, tuple)) else [mode] * len(indices)))
    # NumPy checks the arguments, and the extremes of the indices.
    extremes = [np.array([index.min(), index.max()] if size else [], index.dtype) for index in indices]
    np.ravel_multi_index(extremes, lengths, mode, order)
    flat: Any = 0
    for index, length, rule in list(zip(indices, lengths, modes, strict=True))[:: -1 if order in ("F", "f") else 1]:
        index = index.astype(np.intp, copy=False)
        if rule == "wrap":
            index = index % length
        elif rule == "clip":
            index = untyped_np.clip(index, 0, length - 1)
        flat = flat * length + index
    return c_ordered(flat) if isinstance(flat, DistArray) else flat


@implements(np.unravel_index)
def unravel_index(indices: DistArray, shape: Any, order: Any = "C") -> tuple[Any, ...]:
    lengths, step = np.atleast_1d(on_host(shape)).tolist(), 1 if order in ("F", "f") else -1
    extremes = [indices.min(), indices.max()] if indices.size else np.empty(0, indices.dtype)
    np.unravel_index(extremes, lengths, order)  # for NumPy's own checks
    rest, parts = indices.astype(np.intp, copy=False), []
    for length in lengths[::step]:
        rest, part = divmod(rest, length)
        parts.append(part)
    return tuple(parts[::step])


@implements(np.diag_indices_from)
def diag_indices_from(arr: DistArray) -> tuple[DistArray, ...]:
    if arr.ndim < 2 or len(set(arr.shape)) > 1:
        raise ValueError(f"the array must have two or more axes, all of one length, but has shape {arr.shape}")
    mesh, layout = arr._mesh, make_layout(arr._mesh._shape, arr._layout._splits[:1])
    return (wrap(positions(layout, 0, mesh), layout, mesh),) * arr.ndim


def _triangle_indices(triangle: Callable[..., Any], arr: DistArray, k: int = 0) -> tuple[DistArray, ...]:
    if arr.ndim != 2:
        raise ValueError("input array must be 2-d")
    flat = untyped_np.flatnonzero(triangle(np.ones_like(arr, bool), k)).rebalance()
    return tuple(divmod(flat, max(1, arr.shape[1])))


implements(np.tril_indices_from)(partial(_triangle_indices, np.tril))
implements(np.triu_indices_from)(partial(_triangle_indices, np.triu))
