"""The part of a stored array that a basic index selects, as a source of its own."""

import itertools
import math
import operator
from collections.abc import Iterable, Iterator
from types import EllipsisType
from typing import SupportsIndex, TypeAlias

import numpy as np

from mpishard._device.interface import Array
from mpishard._layout.boxes import Box, box_shape, whole_box
from mpishard.io._stored import HostArray, Source

_Entry: TypeAlias = SupportsIndex | slice | EllipsisType | None
Index: TypeAlias = _Entry | tuple[_Entry, ...]
Entries: TypeAlias = tuple[int | slice | EllipsisType | None, ...]

MOST_BUFFER_BYTES = 4 << 20
# A disk gives no less than a page, and skipping a shorter gap costs more in system calls than reading it.
LONGEST_GAP_BYTES = 4096


def entries_of(index: Index) -> Entries:
    """`index` in Python's own integers, so that it reads the same on every rank."""
    return tuple(map(_entry, index if isinstance(index, tuple) else (index,)))


def _entry(entry: object) -> int | slice | EllipsisType | None:
    if entry is None or entry is Ellipsis:
        return entry
    if isinstance(entry, slice):
        return slice(*(None if end is None else _integer(end) for end in (entry.start, entry.stop, entry.step)))
    return _integer(entry)


def _integer(value: object) -> int:
    has_axes = bool(getattr(value, "shape", ()))
    if has_axes or isinstance(value, (bool, np.bool_)) or not isinstance(value, SupportsIndex):
        raise TypeError(
            f"index takes integers, slices of integers, Ellipsis and None, not a value of type {type(value).__name__}; "
            "load the slice that holds the elements, and index that"
        )
    return operator.index(value)


def selected(source: Source, entries: Entries) -> Source:
    """What `entries` select from the array as the user sees it, which in Fortran order is the transpose."""
    order = -1 if source.is_transposed else 1
    shape = source.shape[::order]
    np.broadcast_to(False, shape)[entries]  # for NumPy's own checks
    at = entries.index(...) if ... in entries else len(entries)
    given = sum(entry is not None and entry is not ... for entry in entries)
    spelled = (*entries[:at], *[slice(None)] * (len(shape) - given), *entries[at + 1 :])
    ranges: list[range] = []
    axes: list[int | None] = []
    for entry in spelled[::order]:
        if entry is None:
            axes.append(None)
        elif isinstance(entry, slice):
            axes.append(len(ranges))
            ranges.append(range(source.shape[len(ranges)])[entry])
        elif isinstance(entry, int):
            place = entry % source.shape[len(ranges)]
            ranges.append(range(place, place + 1))
    is_whole = axes == [*range(len(shape))] and ranges == [*map(range, source.shape)]
    return source if is_whole else _Selection(source, ranges, axes)


class _Selection(Source):
    """`ranges` has the indices along each axis of `source`, and `axes` the one that each new axis follows, if any."""

    def __init__(self, source: Source, ranges: list[range], axes: list[int | None]) -> None:
        self._source, self._ranges, self._axes = source, ranges, axes
        self.shape = tuple(1 if axis is None else len(ranges[axis]) for axis in axes)
        self.dtype, self.is_transposed = source.dtype, source.is_transposed
        if source.chunks is not None:
            self.chunks = tuple(
                1 if axis is None else -(-source.chunks[axis] // abs(ranges[axis].step)) for axis in axes
            )

    def read(self, box: Box, out: HostArray) -> None:
        ranges = list(self._ranges)
        for axis, (start, stop) in zip(self._axes, box, strict=True):
            if axis is not None:
                ranges[axis] = ranges[axis][start:stop]
        forwards = [slice(None, None, 1 if part.step > 0 else -1) for part in ranges]
        out = out.reshape([len(part) for part in ranges])
        out = _view(out, forwards)
        ranges = list(map(_ascending, ranges))
        source = self._source
        whole_from, cuts = _cuts_in_run(source, ranges) if source.chunks is None else _cuts_in_chunks(source, ranges)
        for places in itertools.product(*cuts):
            parts = [part[place] for part, place in zip(ranges, places, strict=True)]
            around = (*((part[0], part[-1] + 1) for part in parts[:whole_from]), *whole_box(source.shape[whole_from:]))
            self._read_within(around, parts, _view(out, places))

    def _read_within(self, around: Box, parts: list[range], out: HostArray) -> None:
        if out.shape == box_shape(around) and out.flags.c_contiguous:
            self._source.read(around, out)
            return
        self._source.read(around, values := np.zeros(box_shape(around), self.dtype))
        within = [slice(p[0] - start, p[-1] + 1 - start, p.step) for p, (start, _) in zip(parts, around, strict=True)]
        out[...] = _view(values, within)


def _view(array: Array, slices: Iterable[slice]) -> Array:
    return array[(*slices, ...)]  # also of a 0-d array


def _ascending(part: range) -> range:
    return range(min(part[0], part[-1]), max(part[0], part[-1]) + 1, abs(part.step) if len(part) > 1 else 1)


def _slices(length: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, length, step)]


def _cuts_in_run(source: Source, ranges: list[range]) -> tuple[int, list[list[slice]]]:
    """For elements in one run: the first axis that is read whole, and how each axis is cut into reads."""
    strides = [math.prod(source.shape[axis + 1 :]) * source.dtype.itemsize for axis in range(len(ranges))]
    # From `outermost` on, the gaps are so short that they are read through.
    outermost, span = len(ranges), source.dtype.itemsize
    for axis in reversed(range(len(ranges))):
        if (pitch := ranges[axis].step * strides[axis]) - span > LONGEST_GAP_BYTES and len(ranges[axis]) > 1:
            break
        if len(ranges[axis]) > 1:
            outermost, span = axis, span + (len(ranges[axis]) - 1) * pitch
    # A whole row of that axis may itself be more than a buffer.
    outermost = next(
        (axis for axis in range(outermost, len(ranges)) if strides[axis] <= MOST_BUFFER_BYTES), len(ranges)
    )
    steps, nbytes = [len(part) for part in ranges], source.dtype.itemsize
    may_join = True  # the reads must ascend, so an axis is joined only if all later ones are uncut
    for axis in reversed(range(min(outermost + 1, len(ranges)))):
        part = ranges[axis]
        unit = part.step * strides[axis] if axis == outermost else nbytes
        is_joined = may_join and (axis == outermost or part.step == 1)
        steps[axis] = min(len(part), max(1, MOST_BUFFER_BYTES // unit)) if is_joined else 1
        may_join, nbytes = steps[axis] == len(part), steps[axis] * unit
    return outermost + 1, [_slices(len(part), step) for part, step in zip(ranges, steps, strict=True)]


def _cuts_in_chunks(source: Source, ranges: list[range]) -> tuple[int, list[list[slice]]]:
    """The same for chunks: each lies in one read, and those without a selected element in none."""
    assert source.chunks is not None
    spans = [min(chunk, part[-1] + 1 - part[0]) for part, chunk in zip(ranges, source.chunks, strict=True)]
    # Short last axes are read whole.
    whole_from = next(
        axis
        for axis in range(len(ranges) + 1)
        if source.chunks[axis:] == source.shape[axis:]
        and (axis == len(ranges) or math.prod(source.shape[axis:]) * source.dtype.itemsize <= LONGEST_GAP_BYTES)
    )
    whole_from = min(whole_from, len(ranges) - source.element_ndim)
    spans[whole_from:] = source.shape[whole_from:]
    cuts = []
    for axis in reversed(range(len(ranges))):
        part, chunk = ranges[axis], source.chunks[axis]
        spans[axis] = 1
        room = MOST_BUFFER_BYTES // (math.prod(spans) * source.dtype.itemsize)
        width = chunk * max(1, room // chunk) if part.step <= chunk else 1
        cuts.append([*_aligned(part, width)])
        spans[axis] = chunk if axis >= whole_from else min(width, part[-1] + 1 - part[0])
    return whole_from, cuts[::-1]


def _aligned(part: range, width: int) -> Iterator[slice]:
    """The places in `part`, cut wherever its values pass a multiple of `width`."""
    start = 0
    while start < len(part):
        border = (part[start] // width + 1) * width
        yield slice(start, start := len(range(part.start, border, part.step)))
