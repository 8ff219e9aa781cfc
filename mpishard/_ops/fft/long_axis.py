"""A transform along an axis that stays split, as no other is long enough to be split in its place."""

import numpy as np

from mpishard._array.distarray import DistArray, wrap
from mpishard._device.block_transforms import result_dtype
from mpishard._device.interface import DType
from mpishard._device.line_transforms import Transform
from mpishard._ops.fft import four_step
from mpishard._ops.fft.bluestein import by_convolution
from mpishard._ops.fft.folding import block_count, in_whole_rows, padded
from mpishard._primitives.results import c_ordered
from mpishard._primitives.views import moveaxis

_OPPOSITE_NORM = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def along_split_axis(x: DistArray, step: Transform, norm: str | None) -> DistArray:
    """The result is split evenly along that axis alone."""
    name, points, dtype = step.name, step.points, result_dtype(x.dtype, [step], norm)
    working = np.promote_types(dtype, np.complex64)
    x = moveaxis(x, step.axis, -1)
    if name in ("hfft", "ihfft"):
        norm = _OPPOSITE_NORM[norm]
    if name in ("irfft", "hfft"):
        x = _to_real(x[..., : points // 2 + 1], working, points, norm, name == "hfft")
    else:
        x = _to_complex(x[..., :points], working, step._replace(name="rfft") if name == "ihfft" else step, norm)
    if name == "ihfft":
        four_step.conjugate_in_place(x)
    x = moveaxis(x, -1, step.axis)
    return c_ordered(wrap(x._local.astype(dtype, copy=False), x._layout, x._mesh))


def _to_complex(x: DistArray, dtype: DType, step: Transform, norm: str | None) -> DistArray:
    shape = four_step.factors(step.points, block_count(x._layout))
    if shape is None:
        sign = 1 if step.name == "ifft" else -1
        return by_convolution(x, dtype, step.points, sign, step.result_length, _scale(step.points, sign, norm, dtype))
    return four_step.of_real(x, shape, norm) if step.name == "rfft" else four_step.of_complex(x, step.name, shape, norm)


def _to_real(x: DistArray, dtype: DType, points: int, norm: str | None, conjugates: bool) -> DistArray:
    shape = four_step.factors(points, block_count(x._layout))
    if shape is not None:
        return four_step.to_real(_half_spectrum(x, dtype, points, shape[1], conjugates, 1), shape, norm)
    # Each frequency stands for its mirror image too, except those that are their own.
    scale = 2 * _scale(points, 1, norm, dtype)
    x = by_convolution(_half_spectrum(x, dtype, points, 1, conjugates, 0.5), dtype, points, 1, points, scale)
    return wrap(x._local.real, x._layout, x._mesh)


def _half_spectrum(x: DistArray, dtype: DType, points: int, width: int, conjugates: bool, weight: float) -> DistArray:
    """A copy in rows of `width`. Frequencies that are their own mirror image are made real, and weighted."""
    spectrum = padded(x, in_whole_rows(x, points // 2 + 1, width), dtype)
    if conjugates:
        four_step.conjugate_in_place(spectrum)
    for place in (0,) if points % 2 else (0, points // 2):
        if (block := spectrum[..., place : place + 1]._local).size:
            block[...] = block.real * weight
    return spectrum


def _scale(points: int, sign: int, norm: str | None, dtype: DType) -> np.floating:
    length = np.finfo(np.promote_types(dtype, np.complex128)).dtype.type(points)
    power = 0.5 if norm == "ortho" else (norm == "forward") == (sign < 0)
    return 1 / length**power  # type: ignore[no-any-return]
