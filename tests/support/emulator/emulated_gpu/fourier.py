"""cuFFT's plans. They do not normalise, and a transform to real values destroys its input."""

from functools import partial

import cupy
import numpy as np

from emulated_gpu.hardware import GARBAGE, array_at, machine
from emulated_gpu.patching import replace_module

_FORWARD, _INVERSE = -1, 1
# Each kind's constant, and the dtypes of its input and output.
_KINDS = {"C2C": "FF", "R2C": "fF", "C2R": "Ff", "Z2Z": "DD", "D2Z": "dD", "Z2D": "Dd"}


class _PlanNd:
    """`batch` transforms of `points`, each embedded in flat memory by its stride and its distance from the next."""

    def __init__(self, points, shape_in, stride_in, gap_in, shape_out, stride_out, gap_out, kind, batch, _, axis, size):
        self._points, self._batch, self._last_axis, self._last_size = points, batch, axis, size
        self._dtypes = _KINDS[kind]
        self._embeddings = (shape_in, stride_in, gap_in), (shape_out, stride_out, gap_out)

    def get_output_array(self, a, order="C"):
        shape = list(a.shape)
        if self._last_size is not None:
            shape[self._last_axis] = self._last_size
        return cupy.empty(shape, self._dtypes[1], order)

    def fft(self, a, out, direction):
        machine.counters["transforms"] += 1
        source, target = (
            self._embedded(array_at(array.data.ptr, dtype, array.size), *embedding)
            for array, dtype, embedding in zip((a, out), self._dtypes, self._embeddings, strict=True)
        )
        machine.launch(partial(self._run, source, target, direction))

    def _embedded(self, flat, shape, stride, gap):
        steps = [gap, *(stride * int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))]
        return np.ndarray((self._batch, *shape), flat.dtype, flat, 0, [step * flat.itemsize for step in steps])

    def _run(self, source, target, direction):
        if source.dtype.kind == "f":
            transform = np.fft.rfftn
        elif target.dtype.kind == "f":
            transform = partial(np.fft.irfftn, norm="forward")
        else:
            transform = np.fft.fftn if direction == _FORWARD else partial(np.fft.ifftn, norm="forward")
        with np.errstate(all="ignore"):
            target[...] = transform(source, self._points, range(1, source.ndim))
        if target.dtype.kind == "f":
            source[...] = GARBAGE


class _Plan1d(_PlanNd):
    def __init__(self, points, kind, batch, devices=None):
        is_real = _KINDS[kind] != _KINDS[kind].upper()
        length_in, length_out = (points // 2 + 1 if is_real and code.isupper() else points for code in _KINDS[kind])
        embeddings = (length_in,), 1, length_in, (length_out,), 1, length_out
        super().__init__((points,), *embeddings, kind, batch, "C", -1, length_out)


def install():
    constants = {f"CUFFT_{kind}": kind for kind in _KINDS} | {"CUFFT_FORWARD": _FORWARD, "CUFFT_INVERSE": _INVERSE}
    plans = {"Plan1d": _Plan1d, "PlanNd": _PlanNd, "get_current_plan": lambda: None}
    replace_module("cupy.cuda.cufft", constants | plans)
    cupy.fft._fft.get_plan_cache = dict  # CuPy's cache takes only real plans
