"""Reductions and dot products of pending blocks, a strip at a time.

Their order depends only on the shape, so a rank that has computed its block gets the bits of one that has not. For sums
it is NumPy's order too.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from mpishard._device.interface import Array, DType
from mpishard._fusion.index_maps import dense_strides
from mpishard._fusion.late_warnings import LateWarnings
from mpishard._fusion.operations import errors_to_warn_of, is_number
from mpishard._fusion.passes import array_of, flat_reading
from mpishard._fusion.pending import Pending, PendingView

Block: TypeAlias = Any  # pending, or an array
_Read: TypeAlias = Callable[[int, int], list[Array]]

STRIP_SIZE = 1 << 16  # it decides the bits of a dot product. NumPy halves a sum down to 128 elements, and no further.
_REDUCED = (np.add, np.maximum, np.minimum, np.fmax, np.fmin, np.logical_and, np.logical_or)


def reduced(ufunc: np.ufunc, block: Block, dtype: DType, axes: tuple[int, ...], wanted: Any) -> Array | None:
    """`ufunc.reduce(block, axes, wanted)`, for a block of `dtype`, in some shape. None for what strips cannot do."""
    shape = block.shape
    long_axes = [axis for axis in axes if shape[axis] > 1]
    if ufunc not in _REDUCED or not long_axes or not is_number(dtype) or not _can_read(block):
        return None
    outer, inner = math.prod(shape[: long_axes[0]]), math.prod(shape[long_axes[-1] + 1 :])
    length = math.prod(shape) // (outer * inner)
    result = ufunc.reduce(np.zeros(1, dtype), 0, wanted).dtype
    is_rounded = ufunc is np.add and result.kind in "fc"
    # NumPy adds converted values, and halves, in an order of its buffers.
    if length != math.prod(shape[axis] for axis in axes) or (is_rounded and (result != dtype or dtype == np.float16)):
        return None
    with _reading([block]) as (read, sum_at_once):
        if outer > 1:
            slabs = _slabs(read, outer, (length, inner))
            return np.concatenate([ufunc.reduce(slab, 1, result) for slab in slabs])
        if inner == 1:
            if is_rounded and (total := sum_at_once()) is not None:
                return np.asarray(total)
            unit = 4 if dtype.kind == "c" else 8
            return np.asarray(_halved(lambda *ends: ufunc.reduce(read(*ends)[0], 0, result), ufunc, 0, length, unit))
        total = None
        for rows in _slabs(read, length, (inner,)):
            if total is not None and is_rounded:  # NumPy adds row after row
                rows = rows if _is_pending(block) and block.base.node.array is None else rows.copy()
                rows[0] += total
            part = ufunc.reduce(rows, 0, result)
            total = part if total is None or is_rounded else ufunc(total, part)
        return total


def dot(product: Callable[[Array, Array], Any], first: Block, second: Block) -> Any:
    """`np.dot` or `np.vdot` of the flattened blocks, which have one shape. None for what strips cannot do."""
    if not (_can_read(first) and _can_read(second)):
        return None
    size = math.prod(first.shape)
    ends = [(start, min(start + STRIP_SIZE, size)) for start in range(0, size, STRIP_SIZE)]
    with _reading([first] if first is second else [first, second]) as (read, _):
        parts = np.array([product(vectors[0], vectors[-1]) for vectors in itertools.starmap(read, ends)])
        return np.add.reduce(parts, dtype=parts.dtype)


def _is_pending(block: Block) -> bool:
    return isinstance(block, (Pending, PendingView))


def _can_read(block: Block) -> bool:
    shape = block.shape
    if 0 in shape:
        return False
    if not _is_pending(block):
        return type(block) is np.ndarray and block.flags.c_contiguous
    steps = zip(shape, block.strides, dense_strides(shape, tuple(range(len(shape)))), strict=True)
    return bool(block.base.device.is_addressable) and all(n == 1 or ours == dense for n, ours, dense in steps)


@contextmanager
def _reading(blocks: Sequence[Block]) -> Iterator[tuple[_Read, Callable[[], Any]]]:
    """A function that gives a range of each block, in C order; and one that gives a lone block's sum, or else None."""
    warns_of = errors_to_warn_of() if any(map(_is_pending, blocks)) else None
    if warns_of is None:  # an error that is to be raised must not be held back
        blocks = [array_of(block) if _is_pending(block) else block for block in blocks]
    pending = [block for block in blocks if _is_pending(block)]
    vectors: list[Array] = [None if _is_pending(block) else block.reshape(-1) for block in blocks]
    if warns_of is None:
        yield lambda start, stop: [vector[start:stop] for vector in vectors], lambda: None
        return
    with LateWarnings() as late, flat_reading(pending, late) as reader:

        def read(start: int, stop: int) -> list[Array]:
            computed = iter(reader.read(start, stop))
            late.warns_of = warns_of  # for the caller's reduction
            return [next(computed) if vector is None else vector[start:stop] for vector in vectors]

        yield read, partial(reader.total, warns_of)


def _halved(of_strip: Callable[[int, int], Any], combine: np.ufunc, start: int, stop: int, unit: int) -> Any:
    """As NumPy's pairwise sum does, whose first halves are a multiple of `unit` elements."""
    if stop - start <= STRIP_SIZE:
        return of_strip(start, stop)
    middle = start + (stop - start) // (2 * unit) * unit
    return combine(_halved(of_strip, combine, start, middle, unit), _halved(of_strip, combine, middle, stop, unit))


def _slabs(read: _Read, count: int, shape: tuple[int, ...]) -> Iterator[Array]:
    """The block, taken as `count` slabs of this shape, a few at a time."""
    size = math.prod(shape)
    step = max(1, STRIP_SIZE // size)
    for first in range(0, count, step):
        yield read(first * size, min(first + step, count) * size)[0].reshape(-1, *shape)
