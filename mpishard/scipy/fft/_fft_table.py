"""SciPy's transforms: their arguments and dtypes, over NumPy's distributed FFTs and the cosine transforms."""

import inspect
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.fft

from mpishard._array.distarray import DistArray
from mpishard._array.registry import NoDistributedForm
from mpishard._device.line_transforms import keeping_single_precision
from mpishard._layout.derived import resized
from mpishard._primitives.arguments import on_host, untyped_np
from mpishard._primitives.blocks import empty
from mpishard._primitives.declining import as_operands
from mpishard._primitives.views import along
from mpishard.scipy._lines import miniatures
from mpishard.scipy._standing_in import stands_for
from mpishard.scipy.fft._cosines import Cosine, transformed_along

_OPPOSITE_NORM = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}
_INVERSE_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}
_FOURIER = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
_COSINE = ("dct", "idct", "dst", "idst")


def _transform(family: str, suffix: str, signature: inspect.Signature, /, *args: Any, **kwargs: Any) -> DistArray:
    """`workers` and `overwrite_x` only give leave, which is not taken."""
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    (x,) = as_operands(bound.arguments.pop("x"))
    options = {name: on_host(value) for name, value in bound.arguments.items()}
    if not x.size or x.dtype.kind not in "biufc":
        raise NoDistributedForm(f"for shape {x.shape} and dtype {x.dtype}")
    length_name = "s" if suffix else "n"
    lengths, axes = options[length_name], options["axes" if suffix else "axis"]
    short = None if lengths is None else np.minimum(lengths, 2).tolist()
    model = getattr(scipy.fft, family + suffix)(*miniatures(x), **options | {length_name: short})
    points = _points(x, lengths, axes, ends_real=family in ("irfft", "hfft"))
    if not points:
        return x
    if min(points.values()) < 1:
        raise NoDistributedForm("for a half spectrum of one element")
    real = np.finfo(model.dtype).dtype
    x = x.astype(np.promote_types(real, np.complex64) if x.dtype.kind == "c" else real, copy=False)
    if family in _FOURIER:
        with keeping_single_precision():
            result: DistArray = _fourier(family, x, points, options["norm"])
        return result.astype(model.dtype, copy=False)
    kind, norm, orthogonalize = int(options["type"]), options["norm"], options["orthogonalize"]
    if family.startswith("i"):
        kind, norm = _INVERSE_TYPE[kind], _OPPOSITE_NORM[norm]
    is_orthogonal = norm == "ortho" if orthogonalize is None else bool(orthogonalize)
    if x.dtype.kind == "c" and is_orthogonal != (norm == "ortho"):
        raise NoDistributedForm("with orthogonalize for complex values, where SciPy ignores it")
    with keeping_single_precision():
        return transformed_along(x, points, Cosine(family.removeprefix("i"), kind, norm, is_orthogonal))


def _points(x: DistArray, lengths: Any, axes: Any, ends_real: bool) -> dict[int, int]:
    """The transform's length for each of its axes, in the order given."""
    if axes is None:
        axes = range(-(x.ndim if lengths is None else np.size(lengths)), 0)
    axes = [operator.index(axis) % x.ndim for axis in np.atleast_1d(axes)]
    if lengths is None:
        lengths = [2 * (x.shape[axis] - 1) if ends_real and axis == axes[-1] else -1 for axis in axes]
    return {axis: x.shape[axis] if n == -1 else int(n) for axis, n in zip(axes, np.atleast_1d(lengths), strict=True)}


def _fourier(family: str, x: DistArray, points: dict[int, int], norm: str | None) -> Any:
    axes, lengths = list(points), list(points.values())
    if family in ("fft", "ifft") and x.dtype.kind != "c":
        result = _mirrored(_fourier("rfft" if family == "fft" else "ihfft", x, points, norm), axes, lengths[-1])
    elif len(axes) == 1:
        result = getattr(np.fft, family)(x, lengths[0], axes[0], norm)
    elif family == "hfft":
        result = untyped_np.fft.irfftn(x.conj(), lengths, axes, _OPPOSITE_NORM[norm])
    elif family == "ihfft":
        result = untyped_np.fft.rfftn(x, lengths, axes, _OPPOSITE_NORM[norm])
        untyped_np.conjugate(result, out=result)
    else:
        result = getattr(np.fft, f"{family}n")(x, lengths, axes, norm)
    return result


def _mirrored(half: DistArray, axes: list[int], length: int) -> DistArray:
    """The whole spectrum of real values, in which opposite frequencies are conjugates."""
    *others, last = axes
    shape, known = (*half.shape[:last], length, *half.shape[last + 1 :]), half.shape[last]
    whole = empty(resized(half._layout, shape), half.dtype, half._mesh)
    whole[along(last, slice(known))] = half
    opposite = untyped_np.flip(half[along(last, slice(1, length - known + 1))], axes)
    rest = whole[along(last, slice(known, None))]
    rest[...] = np.roll(opposite, 1, others) if others else opposite
    untyped_np.conjugate(rest, out=rest)
    return whole


def _standing_in(family: str, suffix: str) -> Callable[..., Any]:
    original = getattr(scipy.fft, family + suffix)
    return stands_for(original)(partial(_transform, family, suffix, inspect.signature(original)))


FUNCTIONS = {
    **{family + suffix: _standing_in(family, suffix) for family in _FOURIER for suffix in ("", "2", "n")},
    **{family + suffix: _standing_in(family, suffix) for family in _COSINE for suffix in ("", "n")},
    **{name: stands_for(getattr(scipy.fft, name))(getattr(np.fft, name)) for name in ("fftshift", "ifftshift")},
}
