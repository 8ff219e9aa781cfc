"""A 1-D FFT along one axis of a host array, by the library that suits it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from mpishard._device.interface import Array

_SMALLEST_FOR_DUCC = 64 << 10  # bytes; smaller arrays would gain microseconds, and keep NumPy's very bits instead
_DUCC_INPUTS = {"fft": "D", "ifft": "D", "rfft": "d", "irfft": "D"}
_keeps_single = ContextVar("keeps_single", default=False)


class Transform(NamedTuple):
    name: str  # of a 1-D function in np.fft
    axis: int
    points: int

    @property
    def result_length(self) -> int:
        return self.points // 2 + 1 if self.name in ("rfft", "ihfft") else self.points


@contextmanager
def keeping_single_precision() -> Iterator[None]:
    """As SciPy's transforms do. NumPy's go through doubles, which takes twice as long."""
    token = _keeps_single.set(True)
    try:
        yield
    finally:
        _keeps_single.reset(token)


def transform_lines(values: Array, step: Transform, norm: str | None, out: Array | None) -> Array:
    """`out` may be `values` itself."""
    if _suits_ducc(values, step) and ducc() is not None:
        return _by_ducc(values, step, norm, out)
    if _keeps_single.get() and values.dtype.char in "efF":
        result = getattr(import_module("scipy.fft"), step.name)(values, step.points, step.axis, norm)
    elif step.name == "hfft":  # ignores out=
        result = np.fft.hfft(values, step.points, step.axis, norm)  # type: ignore[arg-type]
    else:
        return getattr(np.fft, step.name)(values, step.points, step.axis, norm, out=out)
    if out is None:
        return result
    out[...] = result
    return out


@cache
def ducc() -> Any:
    """The successor of NumPy's FFT, if it is installed. Unlike FFTW's timed plans, it gives all ranks the same bits."""
    return import_module("ducc0").fft if find_spec("ducc0") else None


def _suits_ducc(values: Array, step: Transform) -> bool:
    """It neither converts, pads nor trims."""
    length = step.points // 2 + 1 if step.name == "irfft" else step.points
    is_of_its_kind = step.name in _DUCC_INPUTS and values.dtype == _DUCC_INPUTS[step.name] and values.flags.aligned
    return bool(is_of_its_kind and values.shape[step.axis] == length and values.nbytes >= _SMALLEST_FOR_DUCC)


def _by_ducc(values: Array, step: Transform, norm: str | None, out: Array | None) -> Array:
    is_forward = not step.name.startswith("i")
    scaling = 1 if norm == "ortho" else 2 if is_forward == (norm == "forward") else 0  # by a root, the length, or 1
    options = {"axes": (step.axis,), "forward": is_forward, "inorm": scaling, "out": out}
    if step.name == "rfft":
        return ducc().r2c(values, **options)
    if step.name == "irfft":
        return ducc().c2r(values, lastsize=step.points, **options)
    if out is not None and out is not values and step.axis < values.ndim - 1:
        out[...] = values  # reading one array across its rows while writing another takes half as long again
        values = out
    return ducc().c2c(values, **options)
