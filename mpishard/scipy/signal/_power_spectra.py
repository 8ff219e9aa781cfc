"""Periodograms, one by one or averaged as Welch's, and the analytic signal."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.signal
from numpy.lib.stride_tricks import sliding_window_view

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand
from mpishard._array.registry import NoDistributedForm
from mpishard._device.block_functions import on_blocks
from mpishard._device.block_signals import fft_for
from mpishard._layout.derived import with_axis
from mpishard._layout.groups import one_per_block
from mpishard._layout.layout import Split, box_of, largest_block, with_splits
from mpishard._primitives.alignment import aligned, spread
from mpishard._primitives.arguments import mesh_of, on_host, stacked, untyped_np
from mpishard._primitives.blocks import empty
from mpishard._primitives.declining import as_operand, as_operands
from mpishard._primitives.grown_results import ALWAYS_COPIED_BYTES, most_copied
from mpishard._primitives.overlapping import with_halo
from mpishard._primitives.views import moveaxis
from mpishard.scipy import fft
from mpishard.scipy._lines import places_along, with_whole_lines
from mpishard.scipy._standing_in import stands_for, warn
from mpishard.scipy.signal._trends import is_linear, without_trend

# Windows that each rank can compute its own part of.
_COSINE_SUMS = {"boxcar": (1.0,), "hann": (0.5, -0.5), "hamming": (0.54, -0.46), "blackman": (0.42, -0.5, 0.08)}
_EACH = object()  # in place of an average: the segments' spectra, along the last axis but one


class _Segments(NamedTuple):
    length: int
    hop: int
    number: int
    points: int  # of each one's transform
    is_one_sided: bool
    trend: str | None

    @property
    def frequencies(self) -> int:
        return self.points // 2 + 1 if self.is_one_sided else self.points

    def power(self, signals: list[Any], window: Any, places: Any, transforms: Any) -> Any:
        """Of one signal or between two, not yet scaled. They are DistArrays or blocks, with segments as last axis."""
        if self.trend is not None:
            signals = [without_trend(x, places if is_linear(self.trend) else None) for x in signals]
        transform = transforms.rfft if self.is_one_sided else transforms.fft
        first, *second = (transform(x * window, self.points) for x in signals)
        return first.conj() * second[0] if second else first.real * first.real + first.imag * first.imag


def _cross_spectrum(
    x: Operand,
    y: Operand,
    fs: float = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: object = "mean",
) -> tuple[Any, DistArray]:
    mesh = mesh_of(stacked(x), stacked(y), window)
    signals = [moveaxis(spread(as_operand(each, mesh)), axis, -1) for each in ([x] if y is x else [x, y])]
    if not all(each.size for each in signals):
        raise NoDistributedForm("for an empty array")
    if callable(detrend):
        raise NoDistributedForm("with a function for detrend")
    if scaling not in ("density", "spectrum") or average not in ("mean", "median", _EACH) or not fs > 0:
        raise ValueError(
            f"scaling must be 'density' or 'spectrum', average 'mean' or 'median', and fs positive, "
            f"but they are {scaling!r}, {average!r} and {fs!r}"
        )
    dtype = np.result_type(*(each.dtype for each in signals), np.complex64)
    is_one_sided = bool(return_onesided) and signals[0].dtype.kind != "c"
    if is_one_sided and signals[-1].dtype.kind == "c":
        raise ValueError("a real x and a complex y have no one-sided spectrum; pass return_onesided=False")
    signals = _alike(signals)
    length, hop, number, points = _cut(signals[0].shape[-1], window, nperseg, noverlap, nfft)
    segments = _Segments(length, hop, number, points, is_one_sided, None if detrend in (False, None) else detrend)
    is_linear(segments.trend or "constant")
    signals, is_long = _arranged(signals, points)
    weights = _window(window, length, signals[0], is_long)
    powers = (_of_long_segments if is_long else _of_short_segments)(signals, segments, weights, average != "mean")
    spectrum = powers if average is _EACH else _median(powers) if average == "median" else powers.sum(-2) / number
    spectrum /= fs * float((weights * weights).sum()) if scaling == "density" else float(weights.sum()) ** 2
    if is_one_sided:
        spectrum[..., 1 : (points + 1) // 2] *= 2
    spectrum = spectrum.astype(np.finfo(dtype).dtype if y is x else dtype, copy=False)
    steps = _steps_along(spectrum)
    steps = steps if is_one_sided else (steps + points // 2) % points - points // 2
    return steps * (1 / (points * (1 / fs))), moveaxis(spectrum, -1, axis)


def _steps_along(spectrum: DistArray) -> Any:
    """The indices of the last axis, split if that is."""
    return places_along(spectrum) if spectrum._layout._splits[-1].mesh_axes else np.arange(spectrum.shape[-1])


def _alike(signals: list[DistArray]) -> list[DistArray]:
    """In one layout. The shorter goes on with zeros."""
    if len(signals) == 1:
        return signals
    length = max(x.shape[-1] for x in signals)
    shape = (*np.broadcast_shapes(*(x.shape[:-1] for x in signals)), length)
    padded = (
        x if x.shape[-1] == length else np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, length - x.shape[-1])])
        for x in signals
    )
    signals = [untyped_np.broadcast_to(x, shape) for x in padded]
    layout = min((x._layout for x in signals), key=largest_block)
    return [aligned(x, layout) for x in signals]


def _arranged(signals: list[DistArray], points: int) -> tuple[list[DistArray], bool]:
    """With whole lines if halos would be large; and whether a segment is still too long for one rank."""
    layout = signals[0]._layout
    longest = max(layout._splits[-1].sizes)
    if 4 * points > longest and (turned := with_whole_lines(layout, -1)) is not None:
        return [aligned(x, turned) for x in signals], False
    return signals, 2 * points > longest and 8 * points * math.prod(layout._shape[:-1]) > ALWAYS_COPIED_BYTES


def _cut(samples: int, window: Any, nperseg: int | None, noverlap: int | None, nfft: int | None) -> tuple[int, ...]:
    """The segments' length, the distance between them, their number, and the length of their transforms."""
    if isinstance(window, (str, tuple)):
        length = 256 if nperseg is None else int(nperseg)
        if length > samples:
            warn(f"nperseg={length} is greater than the signal's length, so nperseg={samples} is used")
            length = samples
    else:
        length = len(window) if nperseg is None else nperseg
        if np.shape(window) != (length,) or length > samples:
            raise ValueError(
                f"the window, of shape {np.shape(window)}, must be a vector of length nperseg={length}, "
                f"and no longer than the signal's {samples} samples"
            )
    overlap, points = length // 2 if noverlap is None else int(noverlap), length if nfft is None else int(nfft)
    if length < 1 or not overlap < length <= points:
        raise ValueError(f"nperseg={length} must be positive, above noverlap={overlap}, and at most nfft={points}")
    return length, length - overlap, (samples - overlap) // (length - overlap), points


def _window(window: Any, length: int, like: DistArray, is_long: bool) -> Any:
    """On the host, or if it `is_long` maybe a DistArray."""
    if not isinstance(window, (str, tuple)):
        if np.iscomplexobj(window):
            raise NoDistributedForm("with a complex window")
        return as_operand(window, like._mesh).astype(float) if is_long else np.asarray(on_host(window), float)
    terms = _COSINE_SUMS.get(window.removesuffix("_periodic")) if isinstance(window, str) and length > 1 else None
    if not is_long or (not terms and length <= most_copied(8)):
        return scipy.signal.get_window(window, length)
    if not terms:
        raise NoDistributedForm(f"with window={window!r} and segments longer than a shard (pass it as a DistArray)")
    places = places_along(like[..., :length].rebalance()) if length < like.shape[-1] else places_along(like)
    waves = (term * np.cos(places * (2 * np.pi * order / length)) for order, term in enumerate(terms) if order)
    return sum(waves, np.full_like(places, terms[0], float))


def _of_long_segments(signals: list[DistArray], segments: _Segments, window: Any, keeps_each: bool) -> Any:
    """All ranks transform each segment together. Gives the powers, or their sum, along the last axis but one."""
    powers: list[DistArray] = []
    for start in range(0, segments.number * segments.hop, segments.hop):
        pieces = [x[..., start : start + segments.length] for x in signals]
        pieces = pieces if segments.length == signals[0].shape[-1] else [piece.rebalance() for piece in pieces]
        power = segments.power(pieces, window, places_along(pieces[0]), fft)
        powers.append(power if keeps_each or not powers else powers.pop() + power)
    return np.stack(powers, -2)


def _of_short_segments(signals: list[DistArray], segments: _Segments, window: Any, keeps_each: bool) -> DistArray:
    """A rank takes the segments that start in its block. Gives their powers, or each block's sum of them."""
    (x, *_), hop = signals, segments.hop
    mesh, last, split = x._mesh, x.ndim - 1, x._layout._splits[-1]
    owned = split._replace(bounds=tuple(min(-(-bound // hop), segments.number) for bound in split.bounds))
    counted = with_axis(x._layout, last, owned)
    starts = with_axis(x._layout, last, owned._replace(bounds=tuple(bound * hop for bound in owned.bounds)))
    fetchers = [with_halo(each, starts, (*[(0, 0)] * last, (0, segments.length - hop)))[1] for each in signals]
    kept = counted if keeps_each else one_per_block(counted, (last,))
    dtype = np.result_type(*(each.dtype for each in signals), complex)
    layout = with_splits(kept, (*kept._splits, Split.whole(segments.frequencies)))
    powers = empty(layout, dtype if len(signals) > 1 else np.finfo(dtype).dtype, mesh)
    if not powers._local.size:
        return powers
    *lines, (first, stop) = box_of(counted, mesh._rank)
    window, places = mesh._device.adopt(window), mesh._device.xp.arange(segments.length)
    batch = max(1, mesh._device.strip_bytes // (8 * segments.points * math.prod(x._local.shape[:-1])))
    powers._local.fill(0)
    for start in range(first, stop, batch):
        end = min(start + batch, stop)
        stretches = (fetch((*lines, (start * hop, (end - 1) * hop + segments.length))) for fetch in fetchers)
        pieces = [
            on_blocks(sliding_window_view, stretch, (segments.length,), (last,), writeable=False)[..., ::hop, :]
            for stretch in stretches
        ]
        power = segments.power(pieces, window, places, fft_for(window))
        if keeps_each:
            powers._local[..., start - first : end - first, :] = power
        else:
            powers._local[..., 0, :] += power.sum(-2)
    return powers


def _median(powers: Any) -> Any:
    """Over its expectation for exponentially distributed values (Allen and others, FINDCHIRP, appendix B)."""
    orders = np.arange(1, (powers.shape[-2] - 1) // 2 * 2 + 2)
    bias = (np.where(orders % 2, 1, -1) / orders).sum()
    median = np.median(powers.real, -2)
    return (median + 1j * np.median(powers.imag, -2) if powers.dtype.kind == "c" else median) / bias


csd = stands_for(scipy.signal.csd)(_cross_spectrum)


@stands_for(scipy.signal.welch)
def welch(x: Operand, *args: Any, **options: Any) -> tuple[Any, DistArray]:
    return _cross_spectrum(x, x, *args, **options)


@stands_for(scipy.signal.periodogram)
def periodogram(
    x: Operand,
    fs: float = 1.0,
    window: Any = "boxcar",
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
) -> tuple[Any, DistArray]:
    x = moveaxis(moveaxis(as_operand(x, mesh_of(stacked(x), window)), axis, -1)[..., :nfft], -1, axis)
    window = "boxcar" if window is None else window
    return _cross_spectrum(x, x, fs, window, x.shape[axis], 0, nfft, detrend, return_onesided, scaling, axis)


@stands_for(scipy.signal.spectrogram)
def spectrogram(
    x: Operand,
    fs: float = 1.0,
    window: Any = ("tukey", 0.25),
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    mode: str = "psd",
) -> tuple[Any, Any, DistArray]:
    lines = moveaxis(as_operand(x, mesh_of(stacked(x), window)), axis, -1)
    if mode != "psd" or not lines.size:
        raise NoDistributedForm(f"with mode={mode!r} and shape {lines.shape}")
    if return_onesided and lines.dtype.kind == "c":
        warn("x is complex, so its spectra are two-sided")
    length = _cut(lines.shape[-1], window, nperseg, 0, nfft)[0]
    overlap = length // 8 if noverlap is None else int(noverlap)
    frequencies, powers = _cross_spectrum(
        lines, lines, fs, window, length, overlap, nfft, detrend, return_onesided, scaling, average=_EACH
    )
    powers = moveaxis(powers, -1, axis % lines.ndim)
    return frequencies, (_steps_along(powers) * (length - overlap) + length / 2) / fs, powers


@stands_for(scipy.signal.coherence)
def coherence(
    x: Operand,
    y: Operand,
    fs: float = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    axis: int = -1,
) -> tuple[Any, DistArray]:
    mesh = mesh_of(stacked(x), stacked(y), window)
    x, y = as_operand(x, mesh), as_operand(y, mesh)
    (frequencies, of_x), (_, of_y), (_, between) = (
        _cross_spectrum(*pair, fs, window, nperseg, noverlap, nfft, detrend, axis=axis)
        for pair in ((x, x), (y, y), (x, y))
    )
    return frequencies, abs(between) ** 2 / of_x / of_y


@stands_for(scipy.signal.hilbert)
def hilbert(x: Operand, N: int | None = None, axis: int = -1) -> DistArray:
    """The inverse transform pads the positive frequencies with zeros in place of the negative ones."""
    lines = moveaxis(as_operands(x)[0], axis, -1)
    points = lines.shape[-1] if N is None else N
    if lines.dtype.kind == "c" or points <= 0:
        raise ValueError(f"x must be real and N positive, but x has dtype {lines.dtype} and N is {points}")
    spectrum = fft.rfft(lines, points)
    spectrum[..., 1 : (points + 1) // 2] *= 2
    return moveaxis(fft.ifft(spectrum, points), -1, axis)
