"""Slices, transposes and broadcasting, as arithmetic on indices."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from mpishard._layout.boxes import Box, Shape, Slices

# For each axis of the array that is read: the reader's axis that runs along it, the first index, and the step.
IndexMap: TypeAlias = tuple[tuple[int, int, int], ...]
FIXED = -1  # in place of the reader's axis, where only one index is read


def shifted_by(distances: Sequence[int]) -> IndexMap:
    return tuple([(axis, distance, 1) for axis, distance in enumerate(distances)])


def of_order(order: Sequence[int]) -> IndexMap:
    """For `array.transpose(order)`."""
    return tuple([(order.index(axis), 0, 1) for axis in range(len(order))])


def of_broadcast(shape: Shape, whole: Shape) -> IndexMap:
    extra = len(whole) - len(shape)
    return tuple([(axis, 0, 1) if n == whole[axis] else (FIXED, 0, 0) for axis, n in enumerate(shape, extra)])


def of_key(shape: Shape, key: Sequence[Any]) -> tuple[IndexMap, Shape]:
    """For `array[key]`, and its shape. The key has slices, None and indices from 0 up, and then an ellipsis."""
    entries = [entry for entry in key if entry is not ...]
    entries += [slice(None)] * (len(shape) - len(entries) + entries.count(None))
    index_map: list[tuple[int, int, int]] = []
    lengths: list[int] = []
    for entry in entries:
        if entry is None:
            lengths.append(1)
        elif type(entry) is slice:
            chosen = range(shape[len(index_map)])[entry]
            index_map.append((len(lengths), chosen.start, chosen.step))
            lengths.append(len(chosen))
        else:
            index_map.append((FIXED, entry, 0))
    return tuple(index_map), tuple(lengths)


def chained(outer: IndexMap, inner: IndexMap) -> IndexMap:
    """For a reader that by `outer` reads what by `inner` reads an array."""
    followed = ((outer[axis] if axis != FIXED else (FIXED, 0, 0), start, step) for axis, start, step in inner)
    return tuple([(axis, start + step * first, step * stride) for (axis, first, stride), start, step in followed])


def strides_through(index_map: IndexMap, strides: Shape, ndim: int) -> Shape:
    """The reader's strides, were it a view."""
    found = [0] * ndim
    for (axis, _, step), stride in zip(index_map, strides, strict=True):
        if axis != FIXED:
            found[axis] = step * stride
    return tuple(found)


def reading_within(box: Box, index_map: IndexMap, region: Box) -> Box | None:
    """The part of the reader's `box` that reads from `region`."""
    part = list(box)
    for (axis, start, step), (low, high) in zip(index_map, region, strict=True):
        if axis == FIXED:
            if not low <= start < high:
                return None
            continue
        nearest, farthest = (low, high - 1) if step > 0 else (high - 1, low)
        first, last = -((start - nearest) // step), (farthest - start) // step
        part[axis] = max(part[axis][0], first), min(part[axis][1], last + 1)
        if part[axis][0] >= part[axis][1]:
            return None
    return tuple(part)


def as_slices(index_map: IndexMap, box: Box) -> Slices:
    """What `box` reads. Each axis is kept."""
    slices = []
    for axis, start, step in index_map:
        if axis == FIXED:
            slices.append(slice(start, start + 1))
        else:
            stop = start + step * box[axis][1]
            slices.append(slice(start + step * box[axis][0], stop if stop >= 0 else None, step))
    return tuple(slices)


@lru_cache(maxsize=256)
def order_of(strides: Shape) -> tuple[int, ...]:
    """The axes, from the slowest in memory to the quickest."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


@lru_cache(maxsize=256)
def is_descending(shape: Shape, strides: Shape) -> bool:
    """Whether an array is in C order, if with gaps or backwards."""
    steps = [abs(stride) for stride, length in zip(strides, shape, strict=True) if length > 1 and stride]
    return 0 in shape or steps == sorted(steps, reverse=True)


@lru_cache(maxsize=256)
def dense_strides(shape: Shape, order: tuple[int, ...]) -> Shape:
    """In elements, for an array without gaps."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], stride = stride, stride * max(1, shape[axis])
    return tuple(strides)
