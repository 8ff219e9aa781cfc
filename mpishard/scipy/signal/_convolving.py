"""SciPy's convolutions and correlations: which part of the full convolution each gives, in which dtype, and how."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.signal
from numpy.lib.array_utils import normalize_axis_tuple

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Axes, Operand
from mpishard._array.registry import NoDistributedForm
from mpishard._primitives.arguments import on_host, untyped_np
from mpishard._primitives.declining import as_operands
from mpishard.scipy._lines import miniatures
from mpishard.scipy._standing_in import stands_for, warn
from mpishard.scipy.signal._overlap_save import Part, convolved

_BORDERS = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
_BORDERS |= {"symm": "symmetric", "symmetric": "symmetric"}


def _operands(in1: Operand, in2: Operand) -> list[DistArray]:
    operands = as_operands(in1, in2)
    for x in operands:
        if not (x.size and x.ndim and x.dtype.kind in "biufc"):
            raise NoDistributedForm(f"for shape {x.shape} and dtype {x.dtype}")
    return operands


def _part(a: DistArray, b: DistArray, mode: str, axes: tuple[int, ...], leans_late: bool = False) -> Part:
    """The middle of the full convolution. Of an odd number of values to leave out, more go at the end."""
    starts, shape = [], []
    for axis, (m, n) in enumerate(zip(a.shape, b.shape, strict=True)):
        full = m + n - 1 if axis in axes else max(m, n)
        shape.append({"full": full, "same": m, "valid": abs(m - n) + 1 if axis in axes else full}[mode])
        starts.append((full - shape[-1] + leans_late) // 2)
    return Part(axes, tuple(starts), tuple(shape))


def _larger_first(a: DistArray, b: DistArray, dtype: np.dtype[Any]) -> tuple[DistArray, DistArray]:
    a, b = a.astype(dtype, copy=False), b.astype(dtype, copy=False)
    return (a, b) if a.size >= b.size else (b, a)


def _reversed(x: DistArray) -> DistArray:
    return untyped_np.flip(x.conj() if x.dtype.kind == "c" else x)  # type: ignore[no-any-return]


def _by_fft(
    original: Callable[..., Any], in1: Operand, in2: Operand, mode: str = "full", axes: Axes = None
) -> DistArray:
    a, b = _operands(in1, in2)
    listed = range(a.ndim) if axes is None else normalize_axis_tuple(axes, a.ndim)
    pairs = list(enumerate(zip(a.shape, b.shape, strict=False)))
    if a.ndim == b.ndim and any(axis not in listed and m != n and 1 not in (m, n) for axis, (m, n) in pairs):
        raise ValueError(f"shapes {a.shape} and {b.shape} must broadcast along the axes that are not in axes={axes}")
    dtype = original(*miniatures(a, b), mode, axes).dtype
    transformed = tuple(axis for axis, (m, n) in pairs if axis in listed and 1 not in (m, n))
    if mode == "same":  # of a length that `a` would be broadcast to, only the middle is kept
        b = b[tuple(slice((n - 1) // 2, (n + 1) // 2) if m == 1 else slice(None) for _, (m, n) in pairs)]
    signal, kernel = _larger_first(a, b, dtype)
    if not transformed:
        return signal * kernel  # type: ignore[no-any-return]
    shape = [
        signal.shape[axis] if axis in transformed else length for axis, length in enumerate(map(max, a.shape, b.shape))
    ]
    with np.errstate(invalid="ignore", over="ignore"):
        result = convolved(untyped_np.broadcast_to(signal, shape), kernel, _part(a, b, mode, transformed), True)
        if original is scipy.signal.fftconvolve:
            # Its one transform of everything spreads a NaN beyond the tile.
            spoilt = 0 * signal.sum(transformed, keepdims=True) * kernel.sum(transformed, keepdims=True)
            if np.isnan(spoilt).any():
                result += spoilt
    return result


def _by_method(
    original: Callable[..., Any], in1: Operand, in2: Operand, mode: str = "full", method: str = "auto"
) -> DistArray:
    a, b = _operands(in1, in2)
    dtype = original(*miniatures(a, b), mode, method).dtype
    b = _reversed(b) if original is scipy.signal.correlate else b
    if method == "fft" or (method == "auto" and _suits_fft(a, b, mode)):
        result = _by_fft(scipy.signal.fftconvolve, a, b, mode)
        if not np.isfinite(result[(0,) * result.ndim]):
            warn(
                "a convolution by FFT spreads a NaN or an inf to all of the result; method='direct' does not",
                RuntimeWarning,
            )
        return (result.round() if dtype.kind in "iu" else result).astype(dtype, copy=False)
    part, (signal, kernel) = _part(a, b, mode, tuple(range(a.ndim))), _larger_first(a, b, dtype)
    if a.ndim > 1:
        with np.errstate(all="ignore"):
            return convolved(signal, kernel, part, False)
    if mode == "same" and a.size < b.size:  # NumPy's is as long as the longer
        return untyped_np.convolve(signal, kernel)[part.starts[0] :][: a.size].rebalance()  # type: ignore[no-any-return]
    return untyped_np.convolve(signal, kernel, mode)  # type: ignore[no-any-return]


def _suits_fft(a: DistArray, b: DistArray, mode: str) -> bool:
    """As SciPy chooses for the whole arrays, since the choice shows in how a NaN spreads."""
    kinds = {a.dtype.kind, b.dtype.kind}
    if (
        kinds == {"b"}
        or scipy.signal.choose_conv_method(*(np.broadcast_to(0.0, x.shape) for x in (a, b)), mode) != "fft"
    ):
        return False
    if kinds.isdisjoint("iu"):
        return True
    return bool(float(abs(a).max()) * float(abs(b).max()) * min(a.size, b.size) < 2**52)


def _in_plane(
    original: Callable[..., Any],
    in1: Operand,
    in2: Operand,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: Operand = 0,
) -> DistArray:
    (a, b), fillvalue, correlates = _operands(in1, in2), on_host(fillvalue), original is scipy.signal.correlate2d
    dtype = original(*miniatures(a, b), mode, boundary, fillvalue).dtype
    if correlates and mode == "valid" and a.size < b.size and dtype.kind == "c":
        raise NoDistributedForm("for complex values with mode='valid' and the smaller first, which SciPy conjugates")
    fill = np.ravel(fillvalue).astype(dtype)[0] if _BORDERS[boundary] == "constant" else 0
    part = _part(a, b, mode, (0, 1), correlates)._replace(border=_BORDERS[boundary], fill=fill)
    a, b = a.astype(dtype, copy=False), (_reversed(b) if correlates else b).astype(dtype, copy=False)
    commutes = mode == "valid" or (part.border == "constant" and fill == 0)
    with np.errstate(all="ignore"):
        return convolved(*(_larger_first(a, b, dtype) if commutes else (a, b)), part, False)


def _standing_in(original: Callable[..., Any], driver: Callable[..., DistArray]) -> Callable[..., Any]:
    return stands_for(original)(partial(driver, original))


convolve = _standing_in(scipy.signal.convolve, _by_method)
correlate = _standing_in(scipy.signal.correlate, _by_method)
fftconvolve = _standing_in(scipy.signal.fftconvolve, _by_fft)
oaconvolve = _standing_in(scipy.signal.oaconvolve, _by_fft)
convolve2d = _standing_in(scipy.signal.convolve2d, _in_plane)
correlate2d = _standing_in(scipy.signal.correlate2d, _in_plane)
