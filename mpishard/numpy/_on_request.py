"""Creators that give NumPy's plain arrays, as programs expect of them, unless passed `mesh=` or `placements=`."""

from __future__ import annotations

import inspect
import math
import operator
from bisect import bisect_right
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand
from mpishard._array.provenance import as_call
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.interface import Array
from mpishard._layout.requests import Placements
from mpishard._primitives.arguments import on_host
from mpishard._primitives.blocks import origin
from mpishard.io import _numpy_fromfile, _numpy_loadtxt
from mpishard.numpy._creation import built, from_positions, mesh_for


def _on_request(
    plain: Callable[..., Any], build: Callable[..., Any], note: str = "Local, once the mesh exists"
) -> Callable[..., Any]:
    """`build` takes the mesh, the placements, and then the arguments of `plain`."""

    def create(*args: Any, mesh: DeviceMesh | None = None, placements: Placements = None, **options: Any) -> Any:
        if mesh is None and placements is None:
            return plain(*args, **options)
        # Through a partial, as arguments that are DistArrays are only read as numbers.
        return as_call(plain.__name__, partial(build, mesh_for(mesh), placements, *args, **options), ())

    name, own = f"{plain.__module__}.{plain.__name__}", inspect.signature(create).parameters
    signature = inspect.Signature(
        [*[*inspect.signature(build).parameters.values()][2:], own["mesh"], own["placements"]]
    )
    create.__name__ = create.__qualname__ = plain.__name__
    create.__module__ = f"mpishard.{plain.__module__}"
    create.__doc__ = f"`{name}`, which gives DistArrays only with `mesh=` or `placements=`. {note}."
    vars(create)["__signature__"] = signature
    return create


def _tri(
    mesh: DeviceMesh,
    placements: Placements,
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = float,
    *,
    like: object = None,
) -> DistArray:
    shape, k = (max(0, N), max(0, N if M is None else M)), operator.index(k)
    return from_positions(shape, dtype, mesh, placements, lambda row, column: column <= row + k)


def _geomspace(
    mesh: DeviceMesh,
    placements: Placements,
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> DistArray:
    start, stop, count = on_host(start), on_host(stop), operator.index(num)
    np.geomspace(start, stop, min(count, 0), endpoint, dtype, axis)  # for NumPy's own checks
    working = np.result_type(np.asarray(start), np.asarray(stop), 1.0, np.dtype(dtype))
    first, last = np.broadcast_arrays(np.asarray(start, working), np.asarray(stop, working))
    axis, intervals = normalize_axis_index(axis, first.ndim + 1), max(1, count - bool(endpoint))
    # Turned so that the start is real and positive.
    lowest, direction = np.log10(abs(first)), np.sign(first)
    ends = [first, last, direction, lowest, (np.log10(last / direction) - lowest) / intervals]

    def values(*indices: Array) -> Array:
        index, others = indices[axis], indices[:axis] + indices[axis + 1 :]
        first, last, direction, lowest, step = (mesh._device.adopt(np.array(end))[others] for end in ends)
        points = np.where(index == intervals, last, 10.0 ** (index * step + lowest) * direction)
        return np.where(index == 0, first, points)

    shape = (*first.shape[:axis], count, *first.shape[axis:])
    return from_positions(shape, working if dtype is None else dtype, mesh, placements, values)


def _window(
    shape_at: Callable[[Array], Array], count: int, mesh: DeviceMesh, placements: Placements, M: int
) -> DistArray:
    """`shape_at` takes places from -1 to 1. NumPy's windows differ in their `count` where `M` is not whole."""
    if M == 1:
        return from_positions(1, float, mesh, placements, np.ones_like)
    return from_positions(count, float, mesh, placements, lambda index: shape_at((2 * index + 1 - M) / (M - 1)))


def _fixed_window(shape_at: Callable[[Array], Array], mesh: DeviceMesh, placements: Placements, M: int) -> DistArray:
    return _window(shape_at, 0 if M < 1 else math.ceil(M - 0.5), mesh, placements, M)


def _cosines(weights: tuple[float, ...], places: Array) -> Array:
    return sum((weight * np.cos(n * np.pi * places) for n, weight in enumerate(weights[1:], 1)), weights[0])


def _kaiser(mesh: DeviceMesh, placements: Placements, M: int, beta: float) -> DistArray:
    peak, count = float(np.i0(beta)), max(0, math.ceil(M))
    return _window(lambda places: np.i0(beta * np.sqrt(1 - places**2)) / peak, count, mesh, placements, M)


def _frequencies(
    is_half: bool, mesh: DeviceMesh, placements: Placements, n: int, d: float = 1.0, device: str | None = None
) -> DistArray:
    if not isinstance(n, (int, np.integer)) or n < 0:
        raise ValueError(f"n must be a number of points, not {n!r}")
    spacing = 1.0 / (n * on_host(d))

    def values(index: Array) -> Array:
        return (index if is_half else np.where(2 * index < n, index, index - n)) * spacing

    dtype = np.result_type(np.float64, spacing)
    return from_positions(n // 2 + 1 if is_half else n, dtype, mesh_for(mesh, device), placements, values)


def _diag_indices(mesh: DeviceMesh, placements: Placements, n: int, ndim: int = 2) -> tuple[DistArray, ...]:
    return (from_positions(max(0, n), np.intp, mesh, placements, lambda index: index),) * ndim


def _triangle_indices(
    is_upper: bool, mesh: DeviceMesh, placements: Placements, n: int, k: int = 0, m: int | None = None
) -> tuple[DistArray, ...]:
    height, width = (max(0, operator.index(length)) for length in (n, n if m is None else m))
    border = operator.index(k) + (not is_upper)  # in row 0, between the lower part and the upper

    def before(row: int) -> int:
        """How many elements the earlier rows have."""
        lower = _ramp(border + row) - _ramp(border) - _ramp(border + row - width) + _ramp(border - width)
        return row * width - lower if is_upper else lower

    def fill(axis: int, x: DistArray) -> None:
        xp, (start,), count = mesh._device.xp, origin(x), x._local.size
        if not count:
            return
        first, last = (bisect_right(range(height), place, key=before) - 1 for place in (start, start + count - 1))
        lower = np.clip(xp.arange(first, last + 1) + border, 0, width)
        ends = np.cumsum(width - lower if is_upper else lower) + before(first)
        places = xp.arange(start, start + count)
        rows = np.searchsorted(ends, places, "right")
        x._local[...] = places + ((width if is_upper else lower) - ends)[rows] if axis else rows + first

    return tuple(built(before(height), np.intp, mesh, placements, partial(fill, axis)) for axis in (0, 1))


def _ramp(stop: int) -> int:
    """The sum of the positive integers below `stop`."""
    return max(0, stop) * (stop - 1) // 2


bartlett = _on_request(np.bartlett, partial(_fixed_window, lambda places: 1 - abs(places)))
blackman = _on_request(np.blackman, partial(_fixed_window, partial(_cosines, (0.42, 0.5, 0.08))))
diag_indices = _on_request(np.diag_indices, _diag_indices)
fftfreq = _on_request(np.fft.fftfreq, partial(_frequencies, False))
fromfile = _on_request(np.fromfile, _numpy_fromfile.fromfile, "Then it is collective")
geomspace = _on_request(np.geomspace, _geomspace)
hamming = _on_request(np.hamming, partial(_fixed_window, partial(_cosines, (0.54, 0.46))))
hanning = _on_request(np.hanning, partial(_fixed_window, partial(_cosines, (0.5, 0.5))))
kaiser = _on_request(np.kaiser, _kaiser)
loadtxt = _on_request(np.loadtxt, _numpy_loadtxt.loadtxt, "Then it is collective")
rfftfreq = _on_request(np.fft.rfftfreq, partial(_frequencies, True))
tri = _on_request(np.tri, _tri)
tril_indices = _on_request(np.tril_indices, partial(_triangle_indices, False))
triu_indices = _on_request(np.triu_indices, partial(_triangle_indices, True))
