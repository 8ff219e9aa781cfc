"""NumPy's ufuncs on GPU arrays, where CuPy lacks them or computes other values."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from mpishard._device.interface import Array
from mpishard._device.selection import device_of, is_array

_PARTS_OF_DIVMOD: dict[Any, Any] = {np.floor_divide: 0, np.remainder: 1, np.divmod: slice(None)}


def via_host(func: Callable[..., Any], *values: Any, **options: Any) -> Any:
    """`func` of host copies of the GPU arrays among `values`, with its results where those were."""
    device = next(filter(None, map(_gpu_of, values)), None)
    if device is None:
        return func(*values, **options)
    result = func(*(value.get() if _gpu_of(value) else value for value in values), **options)
    if isinstance(result, tuple):
        return tuple(device.adopt(np.asarray(part)) for part in result)
    return device.adopt(np.asarray(result))


def _gpu_of(value: Any) -> Any:
    return device_of(value) if is_array(value) and not isinstance(value, np.ndarray) else None


class _OnGpu:
    """Called like its ufunc, with any outputs after the inputs."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self._ufunc, self.nin, self.nout, self.resolve_dtypes = ufunc, ufunc.nin, ufunc.nout, ufunc.resolve_dtypes

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        inputs, outs, ufunc = arguments[: self.nin], arguments[self.nin :], self._ufunc
        if ufunc in _PARTS_OF_DIVMOD and (dtype := _float_result(ufunc, inputs, options)):
            results = _divmod(inputs[0], inputs[1], dtype)[_PARTS_OF_DIVMOD[ufunc]]
        else:
            try:
                return ufunc(*arguments, **options)
            except TypeError as error:
                if "NotImplemented" not in str(error) and "Wrong type" not in str(error):
                    raise
            results = via_host(ufunc, *inputs, **options)
        for out, result in zip(outs, results if self.nout > 1 else [results], strict=False):
            np.copyto(out, result, options.get("casting", "same_kind"))
        return results


@lru_cache(maxsize=256)
def for_gpu(ufunc: np.ufunc) -> Any:
    return _OnGpu(ufunc)


def _float_result(ufunc: np.ufunc, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """The results' dtype, if they are floats on a GPU."""
    if not any(map(_gpu_of, inputs)):
        return None
    model = ufunc(*(np.empty(0, value.dtype) if is_array(value) else value for value in inputs), **options)
    dtype = (model[0] if ufunc.nout > 1 else model).dtype
    return dtype if dtype.kind == "f" else None


def _divmod(a: Any, b: Any, dtype: Any) -> tuple[Array, Array]:
    """From the exact `fmod`. CuPy floors the rounded quotient, so that 1.0 % 0.1 is 0."""
    a, b = (value.astype(dtype, copy=False) if is_array(value) else dtype.type(value) for value in (a, b))
    rest = np.fmod(a, b)
    overshoots = (rest != 0) & ((rest < 0) != (b < 0))
    quotient = np.rint((a - rest) / b) - overshoots
    quotient = np.copysign(np.where((rest != rest) & (b == 0), a / b, quotient), a / b)
    return quotient, np.copysign(np.where(overshoots, rest + b, rest), b)
