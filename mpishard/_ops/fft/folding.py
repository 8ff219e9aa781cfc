"""A long last axis as the rows of a matrix, and the steps that are taken on it. Leading axes are whole throughout."""

import math

import numpy as np

from mpishard._array.distarray import DistArray, wrap
from mpishard._device.block_transforms import result_dtype, transform
from mpishard._device.interface import DType
from mpishard._device.line_transforms import Transform
from mpishard._layout.derived import split_on_one_axis, with_axis
from mpishard._layout.layout import Layout, Split, local_shape, splitting_axes, with_splits
from mpishard._ops.fft.unit_roots import Roots
from mpishard._primitives.alignment import aligned
from mpishard._primitives.blocks import empty, origin
from mpishard._primitives.writing import assign

ROWS, COLUMNS = -2, -1
_QUICKEST_HEIGHT = 512  # a strip of such columns stays in cache, and its rows are still several cache lines long
_NARROWEST_STRIP = 7


def block_count(layout: Layout) -> int:
    return math.prod(layout._mesh_shape[axis] for axis in splitting_axes(layout))


def best_height(length: int, blocks: int) -> int:
    """Of a matrix with about this many elements, which is split by rows and by columns in turn."""
    return min(math.isqrt(length), max(_QUICKEST_HEIGHT, 16 * blocks))


def split_along(like: DistArray, shape: tuple[int, int], axis: int) -> Layout:
    """For a matrix with the leading axes and the mesh axes of the matrix `like`."""
    return split_on_one_axis(like._layout, (*like.shape[:-2], *shape), like.ndim + axis)


def resplit(matrix: DistArray, axis: int) -> DistArray:
    return aligned(matrix, split_on_one_axis(matrix._layout, matrix.shape, matrix.ndim + axis))


def in_whole_rows(like: DistArray, length: int, width: int) -> Layout:
    """For a vector of at least `length`, with the leading axes and the mesh axes of `like`, that can be folded."""
    rows = Split.even(splitting_axes(like._layout), -(-length // width), like._mesh._shape)
    flat = rows._replace(bounds=tuple(bound * width for bound in rows.bounds))
    return with_splits(like._layout, [*map(Split.whole, like.shape[:-1]), flat])


def padded(vector: DistArray, layout: Layout, dtype: DType) -> DistArray:
    """A copy that goes on with zeros."""
    result, length = empty(layout, dtype, vector._mesh), vector.shape[-1]
    assign(result[..., :length], vector)
    result[..., length:]._local[...] = 0
    return result


def folded(vector: DistArray, width: int) -> DistArray:
    """A view of a vector that is `in_whole_rows`."""
    *leading, flat = vector._layout._splits
    rows = flat._replace(bounds=tuple(bound // width for bound in flat.bounds))
    return _reshaped(vector, with_splits(vector._layout, [*leading, rows, Split.whole(width)]))


def unfolded(matrix: DistArray, length: int) -> DistArray:
    """The first elements in C order, evenly split."""
    matrix = resplit(matrix, ROWS)
    height, width = matrix.shape[-2:]
    vector = _reshaped(matrix, in_whole_rows(matrix[..., 0], height * width, width))[..., :length]
    return aligned(vector, split_on_one_axis(vector._layout, vector.shape, vector.ndim - 1))


def _reshaped(x: DistArray, layout: Layout) -> DistArray:
    return wrap(x._local.reshape(local_shape(layout, x._mesh._rank)), layout, x._mesh)


def transformed(x: DistArray, name: str, axis: int, points: int, norm: str | None) -> DistArray:
    """The transform along a whole axis, in C order. It may overwrite `x`."""
    step = Transform(name, x.ndim + axis, points)
    layout = with_axis(x._layout, step.axis, Split.whole(step.result_length))
    if not x._local.size:
        return empty(layout, result_dtype(x.dtype, [step], norm), x._mesh)
    return wrap(transform(x._local, [[step]], norm, x._local.flags.c_contiguous), layout, x._mesh)


def twiddled_columns(
    matrix: DistArray, name: str, points: int, norm: str | None, width: int, twiddles_first: bool = False
) -> DistArray:
    """Transform each whole column, and turn element (k, j) by the kj-th root of order `points * width`.

    It may overwrite `matrix`. Both are done to one strip of columns at a time, while that is in cache.
    """
    step, block, device = Transform(name, matrix.ndim + ROWS, points), matrix._local, matrix._mesh._device
    layout = with_axis(matrix._layout, step.axis, Split.whole(step.result_length))
    dtype = result_dtype(block.dtype, [step], norm)
    result = matrix if layout is matrix._layout and dtype == block.dtype else empty(layout, dtype, matrix._mesh)
    if not block.size:
        return result
    roots, rows = (
        Roots(points * width, 1 if name == "ifft" else -1, dtype, device),
        device.xp.arange(step.result_length),
    )
    count, first = block.shape[-1], origin(matrix)[-1]
    # With an odd number, the elements of a column do not compete for the same few places in the cache.
    breadth = min(count, max(_NARROWEST_STRIP, device.strip_bytes * count // result._local.nbytes) | 1)
    within_strip = roots.at(rows[:, None] * device.xp.arange(breadth))
    for start in range(0, count, breadth):
        columns = (..., slice(start, start + breadth))
        strip = device.clone(block[columns])
        twiddles = within_strip[:, : strip.shape[-1]] * roots.at(rows * (first + start))[:, None]
        if twiddles_first:
            strip *= twiddles
            result._local[columns] = transform(strip, [[step]], norm, True)
        else:
            np.multiply(transform(strip, [[step]], norm, True), twiddles, out=result._local[columns])
    return result
