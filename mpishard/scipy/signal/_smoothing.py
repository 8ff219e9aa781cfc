"""Filters within a window."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.signal
from numpy.lib.array_utils import normalize_axis_index

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand
from mpishard._device.interface import Array
from mpishard._device.ufunc_loops import via_host
from mpishard._primitives.arguments import on_host
from mpishard._primitives.declining import as_operands
from mpishard._primitives.views import along
from mpishard.scipy._standing_in import stands_for
from mpishard.scipy.ndimage._filters import FILTERS
from mpishard.scipy.ndimage._halo_driver import filtered
from mpishard.scipy.signal._convolving import correlate


def _median(original: Callable[..., Any], volume: Operand, kernel_size: Operand | None) -> Any:
    (x,), sizes = as_operands(volume), np.asarray(3 if kernel_size is None else on_host(kernel_size))
    # For SciPy's errors and warnings: on one element, sizes that are as even, and as much too long.
    original(np.ones((1,) * x.ndim, x.dtype), np.where(sizes % 2 == 1, np.where(sizes > x.shape, 3, 1), 2))
    return FILTERS["median_filter"](x, sizes.tolist(), mode="constant")


@stands_for(scipy.signal.medfilt)
def medfilt(volume: Operand, kernel_size: Operand | None = None) -> Any:
    return _median(scipy.signal.medfilt, volume, kernel_size)


@stands_for(scipy.signal.medfilt2d)
def medfilt2d(input: Operand, kernel_size: Operand | None = 3) -> Any:
    return _median(scipy.signal.medfilt2d, input, kernel_size)


@stands_for(scipy.signal.wiener)
def wiener(im: Operand, mysize: Operand | None = None, noise: Operand | None = None) -> Any:
    (x,), sizes = as_operands(im), np.asarray(3 if mysize is None else on_host(mysize))
    window = np.ones(sizes if sizes.ndim else [sizes[()]] * x.ndim)
    mean = correlate(x, window, "same") / window.size
    variance = correlate(x**2, window, "same") / window.size - mean**2
    noise = variance.mean() if noise is None else noise
    return np.where(variance < noise, mean, (x - mean) * (1 - noise / variance) + mean)


@stands_for(scipy.signal.savgol_filter)
def savgol_filter(
    x: Operand,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: float = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: float = 0.0,
) -> DistArray:
    (signal,), fit = as_operands(x), (window_length, polyorder, deriv, delta)
    axis, fits_ends = normalize_axis_index(axis, signal.ndim), mode == "interp"
    line = np.ones(min(signal.shape[axis], window_length), signal.dtype)
    signal = signal.astype(scipy.signal.savgol_filter(line, *fit, mode=mode).dtype, copy=False)
    weights, border = scipy.signal.savgol_coeffs(*fit), "constant" if fits_ends else mode
    result: DistArray = FILTERS["convolve1d"](signal, weights, axis, mode=border, cval=cval)

    def fill(window: Array, output: Array) -> None:
        output[...] = via_host(scipy.signal.savgol_filter, window, *fit, axis)

    if fits_ends and (half := window_length // 2):
        for window, end in (slice(window_length), slice(half)), (slice(-window_length, None), slice(-half, None)):
            fitted = filtered(signal[along(axis, window)], fill, result.dtype, {axis: window_length})
            result[along(axis, end)] = fitted[along(axis, end)]
    return result
