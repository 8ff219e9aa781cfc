"""Evenly spaced numbers, of which each rank computes its own part with NumPy's bits."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.interface import Array
from mpishard._layout.layout import is_replicated
from mpishard._layout.requests import Placements
from mpishard._primitives.arguments import on_host, untyped_np
from mpishard._primitives.grown_results import most_copied
from mpishard.numpy._creation import array, from_positions, mesh_for, plain_on_blocks


@plain_on_blocks
def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = None,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
    like: object = None,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
) -> DistArray:
    """As `numpy.arange`, with the same bits. Local, once the mesh exists."""
    start, stop, step = map(on_host, (start, stop, step))
    if np.dtype(dtype).kind not in "iuf" or any(
        np.asarray(v).dtype.kind not in "iuf" for v in (start, stop, step) if v is not None
    ):
        ends: Any = [end for end in (start, stop) if end is not None]
        whole = np.arange(*ends, step=step, dtype=dtype)  # type: ignore[call-overload]
        return array(whole, device=device, mesh=mesh, placements=placements)
    if stop is None:
        start, stop = 0, start
    start, step = 0 if start is None else start, 1 if step is None else step
    dtype = np.dtype(dtype or np.result_type(np.intp, *map(np.asarray, (start, stop, step))))
    if not step:
        raise ZeroDivisionError("division by zero")
    length = max(0, math.ceil((stop - start) / step))
    # NumPy converts the first two values, and goes on by their difference.
    working = np.promote_types(dtype, np.float32) if dtype.kind == "f" else dtype
    first, second = np.array([*[start, start + step][:length], 0, 0]).astype(dtype).astype(working)[:2]
    (delta,) = np.diff([first, second])

    def values(index: Array) -> Array:
        return np.where(index == 1, second, first + index.astype(working) * delta)

    return from_positions(length, dtype, mesh_for(mesh, device), placements, values)


def _on_host_if_small(end: Operand) -> Any:
    """A large DistArray stays, and the result is split as it is."""
    if isinstance(end, DistArray) and not is_replicated(end._layout) and end.size > most_copied(end.itemsize):
        return end
    return on_host(end)


@plain_on_blocks
def linspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: str | None = None,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
) -> Any:
    """As `numpy.linspace`, with the same bits. Local, once the mesh exists."""
    start, stop, count = _on_host_if_small(start), _on_host_if_small(stop), operator.index(num)
    if np.ndim(start) or np.ndim(stop) or count < 2:
        whole, step = untyped_np.linspace(start, stop, count, endpoint, retstep=True, dtype=dtype, axis=axis)
        result = array(whole, device=device, mesh=mesh, placements=placements)
        return (result, step) if retstep else result
    working = np.linspace(start, stop, 1).dtype
    first, last, intervals = working.type(start), working.type(stop), count - bool(endpoint)
    step = (last - first) / intervals

    def values(index: Array) -> Array:
        steps = index.astype(working)
        points = np.where(
            index == intervals, last, (steps * step if step else steps / intervals * (last - first)) + first
        )
        return np.floor(points) if np.dtype(dtype).kind in "iu" else points

    result = from_positions(count, dtype or working, mesh_for(mesh, device), placements, values)
    return (result, step) if retstep else result


@plain_on_blocks
def logspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    base: Operand = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: str | None = None,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
) -> Any:
    """As `numpy.logspace`, with `mesh=` and `placements=`. Local, once the mesh exists."""
    if np.ndim(base):
        start, stop, base = map(_on_host_if_small, (start, stop, base))
        whole = untyped_np.logspace(start, stop, num, endpoint, base, dtype, axis)
        return array(whole, device=device, mesh=mesh, placements=placements)
    exponents = linspace(start, stop, num, endpoint, axis=axis, device=device, mesh=mesh, placements=placements)
    powers: DistArray = untyped_np.power(base, exponents)
    return powers if dtype is None else powers.astype(dtype, copy=False)
