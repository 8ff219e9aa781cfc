"""Running cells on the host, in strips that stay in cache."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpishard._device.arrays import address_of
from mpishard._device.host import HOST, keep_temporaries_mapped, read_rows_in_place
from mpishard._device.interface import Array
from mpishard._fusion.cells import Cell
from mpishard._fusion.late_warnings import LateWarnings
from mpishard._fusion.schedules import schedule_for
from mpishard._layout.boxes import Shape, Slices, chunks

STRIP_BYTES = 1 << 20  # of scratch and streams together. With less, Python costs more than the nearer cache saves.
_LONG_ROW = 256
_LARGE_CELL = 1 << 14
_CACHE_LINE = 64


class Sweep:
    """A cell's program, ready to run on any strip of it."""

    def __init__(self, cell: Cell, late: LateWarnings) -> None:
        self._stages, self._dtypes, self.is_compiled = schedule_for(cell.program, cell.size)
        self._late = late
        keep_temporaries_mapped()
        if cell.size > _LARGE_CELL and (self._dtypes or not self.is_compiled):
            read_rows_in_place(cell.shape[-1])  # until `late` restores NumPy's state
        self._scratch: dict[Shape, list[Array]] = {}
        self._memory: list[Array] = []
        # Two more for what streams through.
        widths = sum(dtype.itemsize for dtype in self._dtypes) + 2 * cell.program.dtypes[-1].itemsize
        self.strip_size = max(1, STRIP_BYTES // widths)

    def run(self, arrays: list[Array]) -> None:
        """On a strip's operands and then its outputs."""
        registers = arrays + self._scratch_for(arrays[-1].shape) if self._dtypes else arrays
        for call, pick in self._stages:
            call(pick(registers), self._late)

    def run_whole(self, arrays: list[Array]) -> None:
        if (self.is_compiled and len(self._stages) == 1) or arrays[-1].size <= self.strip_size:
            self.run(arrays)
            return
        for strip in chunks(arrays[-1].shape, self.strip_size):
            self.run(within(arrays, strip))

    def _scratch_for(self, shape: Shape) -> list[Array]:
        if shape not in self._scratch:
            size = math.prod(shape)
            if not self._memory or len(self._memory[0]) < size:
                self._memory = [aligned_vector(size, dtype) for dtype in self._dtypes]
            self._scratch[shape] = [vector[:size].reshape(shape) for vector in self._memory]
        return self._scratch[shape]


def aligned_vector(size: int, dtype: Any) -> Array:
    """Vector loads that straddle cache lines take half as long again."""
    if size < _LONG_ROW:
        return np.empty(size, dtype)
    memory = HOST.empty((size * dtype.itemsize + _CACHE_LINE,), np.dtype(np.uint8))
    return np.ndarray(size, dtype, memory, -address_of(memory) % _CACHE_LINE)


def within(arrays: list[Array], strip: Slices) -> list[Array]:
    return [array[strip] if array.ndim else array for array in arrays]


def with_long_rows(arrays: list[Array]) -> list[Array]:
    """Views with as many of the last axes merged as all the arrays allow."""
    shape, kept = arrays[-1].shape, arrays[-1].ndim
    if shape[-1] >= _LONG_ROW:
        return arrays
    strides = [array.strides for array in arrays if array.ndim]
    while kept > 1 and all(each[kept - 2] == each[kept - 1] * shape[kept - 1] for each in strides):
        kept -= 1
    if kept == len(shape):
        return arrays
    return [array.reshape(*shape[: kept - 1], -1) if array.ndim else array for array in arrays]


def run_on_host(
    cells: Sequence[Cell], leaves: Sequence[Array], outputs: Sequence[Array], overlapping: set[int], late: LateWarnings
) -> bool:
    """`overlapping` has the leaves that the last output may overwrite. True if the largest cell ran compiled."""
    held = []
    for cell in cells:
        sweep = Sweep(cell, late)
        arrays = with_long_rows(cell.operands(leaves, np) + [output[cell.slices] for output in outputs])
        if not overlapping:
            sweep.run_whole(arrays)
        elif cell is cells[-1]:
            read = [view for view, each in zip(arrays, cell.accesses, strict=False) if each.leaf in overlapping]
            _overwrite(sweep, arrays, read, len(outputs) == 1)
        else:
            held.append((arrays[-1], _apart(sweep, arrays)))
    for target, values in held:
        target[...] = values
    return sweep.is_compiled


def _apart(sweep: Sweep, arrays: list[Array]) -> Array:
    """What the last of `arrays` is to hold."""
    values = HOST.empty(arrays[-1].shape, arrays[-1].dtype)
    sweep.run_whole([*arrays[:-1], values])
    return values


def _overwrite(sweep: Sweep, arrays: list[Array], read: list[Array], is_only_output: bool) -> None:
    """Fill the last of `arrays`, which the operands `read` overlap."""
    target = arrays[-1]
    start = address_of(target)
    distances = {address_of(view) - start for view in read}
    is_in_step = all(view.strides == target.strides and view.itemsize == target.itemsize for view in read)
    if not read or (is_in_step and distances == {0} and is_only_output):
        sweep.run_whole(arrays)
    elif is_in_step and _runs_upwards(target) and target.size > 2 * sweep.strip_size:
        _overwrite_behind(sweep, arrays, max(0, -min(distances)))
    else:
        target[...] = _apart(sweep, arrays)


def _runs_upwards(array: Array) -> bool:
    """Whether C order is the order of the elements' addresses."""
    span = array.itemsize
    for length, stride in zip(array.shape[::-1], array.strides[::-1], strict=True):
        if length > 1 and stride < span:
            return False
        span += stride * (length - 1)
    return True


def _overwrite_behind(sweep: Sweep, arrays: list[Array], reach: int) -> None:
    """Each strip's result waits in cache until the strips that read it, from up to `reach` bytes ahead, have run."""
    *others, target = arrays
    strips = chunks(target.shape, sweep.strip_size)
    starts = [sum(part.start * stride for part, stride in zip(strip, target.strides, strict=False)) for strip in strips]
    waiting: deque[tuple[float, Array, Array, Array]] = deque()
    idle: list[Array] = []
    for strip, stop in zip(strips, [*starts[1:], math.inf], strict=True):
        place = target[strip]
        vector = idle.pop() if idle else aligned_vector(target[strips[0]].size, target.dtype)
        values = vector[: place.size].reshape(place.shape)
        sweep.run([*within(others, strip), values])
        waiting.append((stop, place, values, vector))
        while waiting and waiting[0][0] + reach <= stop:
            _, place, values, vector = waiting.popleft()
            place[...] = values
            idle.append(vector)
