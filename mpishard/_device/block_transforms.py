"""Local FFTs along several axes of one block."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from mpishard._device.arrays import device_of
from mpishard._device.host import HOST, keep_temporaries_mapped
from mpishard._device.interface import Array, DType
from mpishard._device.line_transforms import Transform, transform_lines
from mpishard._layout.boxes import Shape, Slices

Parts = Sequence[tuple[Slices, Array]]  # the arrays that make up a block, and where each lies in it

_SLAB_BYTES = 512 << 10
_SMALLEST_COPY_BYTES = 16 << 10  # between a slab and one of many parts
_SHORTEST_ROW = 16  # of a slab, so that whole cache lines are used


def result_dtype(dtype: DType, steps: Sequence[Transform], norm: str | None) -> DType:
    """NumPy gives it, and raises its own errors."""
    for step in steps:
        dtype = _dtype_after(step.name, dtype, min(step.points, 2), norm)
    return dtype


@lru_cache(maxsize=128)
def _dtype_after(name: str, dtype: DType, points: int, norm: str | None) -> DType:
    result: DType = getattr(np.fft, name)(np.zeros(2, dtype), points, norm=norm).dtype
    return result


def transform(block: Array, passes: Sequence[Sequence[Transform]], norm: str | None, is_scratch: bool) -> Array:
    """The transforms in turn. A block that `is_scratch` may be overwritten with the result."""
    if not isinstance(block, np.ndarray):
        return _on_gpu(block, [step for steps in passes for step in steps], norm)
    for steps in passes:
        block, is_scratch = _on_host(block, steps, norm, is_scratch), True
    return block


def _on_gpu(block: Array, steps: Sequence[Transform], norm: str | None) -> Array:
    """One call, as a 1-D transform along any axis but the last costs a transposing copy."""
    fft, dtype = device_of(block).xp.fft, result_dtype(block.dtype, steps, norm)
    *others, last = sorted(steps, key=lambda step: (step.name in ("rfft", "irfft"), step.axis))
    if others:
        if last.name in ("rfft", "irfft") and not block.flags.c_contiguous:
            block = block.copy()  # in any other order CuPy goes axis by axis, or halves the wrong one
        points, axes = ([getattr(step, field) for step in (*others, last)] for field in ("points", "axis"))
        return getattr(fft, f"{last.name}n")(block, points, axes, norm).astype(dtype, "C", copy=False)
    return getattr(fft, last.name)(block, last.points, last.axis, norm).astype(dtype, "C", copy=False)


def _on_host(block: Array, steps: Sequence[Transform], norm: str | None, is_scratch: bool) -> Array:
    dtype = result_dtype(block.dtype, steps, norm)
    lengths = {step.axis: step.result_length for step in steps}
    shape = tuple(lengths.get(axis, length) for axis, length in enumerate(block.shape))
    result = block if is_scratch and (shape, dtype) == (block.shape, block.dtype) else HOST.empty(shape, dtype)
    keep_temporaries_mapped()
    for slab in _slabs(block, steps, dtype):
        values = block[slab]
        _in_turn(values, steps, norm, False, values if result is block else result[slab])
    return result


def transform_parts(sources: Parts, shape: Shape, steps: Sequence[Transform], norm: str | None, targets: Parts) -> None:
    """For a host block of this shape whose first axis is not transformed.

    Each slab is put together, transformed and dealt out while it is in cache, so a transpose needs no packing.
    """
    dtype, thickness = sources[0][1].dtype, max(_SLAB_BYTES, _SMALLEST_COPY_BYTES * max(len(sources), len(targets)))
    thickness = math.ceil(thickness / (math.prod(shape[1:]) * dtype.itemsize))
    keep_temporaries_mapped()
    for start in range(0, shape[0], thickness):
        stop = min(start + thickness, shape[0])
        reading, writing = _within(sources, start, stop), _within(targets, start, stop)
        values = reading[0][1]
        if len(reading) > 1:
            values = np.empty((stop - start, *shape[1:]), dtype)
            for place, part in reading:
                values[place] = part
        values = _in_turn(values, steps, norm, len(reading) > 1, writing[0][1] if len(writing) == 1 else None)
        for place, part in writing if len(writing) > 1 else ():
            part[...] = values[place]


def _within(parts: Parts, start: int, stop: int) -> Parts:
    """The parts of the slab `start:stop`."""
    found = []
    for (rows, *others), part in parts:
        first, last = max(start, rows.start), min(stop, rows.stop)
        if first < last:
            found.append(((slice(first - start, last - start), *others), part[first - rows.start : last - rows.start]))
    return found


def _in_turn(values: Array, steps: Sequence[Transform], norm: str | None, is_scratch: bool, out: Array | None) -> Array:
    for number, step in enumerate(steps, 1):
        fits = step.name in ("fft", "ifft") and values.dtype.kind == "c" and values.shape[step.axis] == step.points
        spare = values if is_scratch and fits and values.dtype.isnative else None
        values = transform_lines(values, step, norm, out if number == len(steps) and out is not None else spare)
        is_scratch = True
    return values


def _slabs(block: Array, steps: Sequence[Transform], dtype: DType) -> list[tuple[slice, ...]]:
    """Along an axis that is not transformed, so that they stay in cache from one transform to the next.

    In single precision they also bound the double copies that NumPy makes of a call's input and result.
    """
    is_single, transformed = np.finfo(dtype).bits < 64, {step.axis for step in steps}
    axes = [axis for axis in range(block.ndim - (not is_single)) if axis not in transformed and block.shape[axis] > 1]
    if not axes or (len(steps) == 1 and not is_single):
        return [()]
    axis, length = axes[0], block.shape[axes[0]]
    thickness = max(math.ceil(_SLAB_BYTES * length / block.nbytes), _SHORTEST_ROW if axis == block.ndim - 1 else 1)
    return [(*[slice(None)] * axis, slice(start, start + thickness)) for start in range(0, length, thickness)]
