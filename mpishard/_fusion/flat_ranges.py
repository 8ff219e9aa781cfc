"""Running cells on the host in C order, for a reduction."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from mpishard._device.interface import Array
from mpishard._fusion.cells import Cell
from mpishard._fusion.late_warnings import LateWarnings
from mpishard._fusion.machine_code import FLAGS, compiled_sum
from mpishard._fusion.sweeps import Sweep, aligned_vector, within
from mpishard._layout.boxes import Shape

_ROWS_IN_A_RANGE = 8


class FlatReader:
    """Computes any range of the elements of trees, in C order. The `outputs` of other trees are filled on the way."""

    def __init__(
        self, cells: Sequence[Cell], leaves: Sequence[Array], outputs: Sequence[Array], shape: Shape, late: LateWarnings
    ) -> None:
        self._cells, self._shape = cells, shape
        self._sweeps = [Sweep(cell, late) for cell in cells]
        self._arrays = [cell.operands(leaves, np) + [output[cell.slices] for output in outputs] for cell in cells]
        self._is_flat = len(cells) == 1 and all(array.flags.c_contiguous for array in self._arrays[0])
        if self._is_flat:
            self._arrays = [[array.reshape(-1) if array.ndim else array for array in self._arrays[0]]]
        self._dtypes = [cells[0].program.dtypes[value] for value in cells[0].program.stores[len(outputs) :]]
        self._vectors: list[Array] = []
        self.is_compiled = self._sweeps[-1].is_compiled

    def total(self, warns_of: frozenset[str]) -> Array | None:
        """The sum of the one tree, kept in registers. None if that cannot be, or there is something to warn of."""
        program = self._cells[0].program
        if not (self._is_flat and self.is_compiled and (add_up := compiled_sum(program))):
            return None
        total = np.empty(1, self._dtypes[0])
        warned = sum(FLAGS[kind] for kind in warns_of.union(*(each.warns_of for each, _ in program.instructions)))
        return None if add_up((*self._arrays[0], total)) & warned else total.sum()

    def read(self, start: int, stop: int) -> list[Array]:
        """A vector for each tree, which the next call overwrites."""
        row = math.prod(self._shape[1:])
        if self._is_flat or row * _ROWS_IN_A_RANGE > stop - start:
            return self._computed(start, stop)
        # Whole rows are one box, for which it is worth computing a few elements twice.
        first = start - start % row
        return [vector[start - first : stop - first] for vector in self._computed(first, -(-stop // row) * row)]

    def _computed(self, start: int, stop: int) -> list[Array]:
        if not self._vectors or len(self._vectors[0]) < stop - start:
            self._vectors = [aligned_vector(stop - start, dtype) for dtype in self._dtypes]
        vectors = [vector[: stop - start] for vector in self._vectors]
        if self._is_flat:
            self._sweeps[0].run(within(self._arrays[0], (slice(start, stop),)) + vectors)
            return vectors
        filled = 0
        for lows, highs in _boxes_of_range(self._shape, start, stop):
            shape = tuple(map(operator.sub, highs, lows))
            blocks = [vector[filled : filled + math.prod(shape)].reshape(shape) for vector in vectors]
            filled += blocks[0].size
            for cell, sweep, arrays in zip(self._cells, self._sweeps, self._arrays, strict=True):
                in_cell, in_box = [], []
                for (first, last), low, high in zip(cell.box, lows, highs, strict=True):
                    begin, end = max(first, low), min(last, high)
                    if begin >= end:
                        break
                    in_cell.append(slice(begin - first, end - first))
                    in_box.append(slice(begin - low, end - low))
                else:
                    sweep.run(within(arrays, tuple(in_cell)) + within(blocks, tuple(in_box)))
        return vectors


def _boxes_of_range(shape: Shape, start: int, stop: int) -> Iterator[tuple[Shape, Shape]]:
    """The lowest and highest corners of the boxes that make up a range of the flat index, in order."""
    row = math.prod(shape[1:])
    first, last = -(-start // row), stop // row
    cuts = sorted({start, stop, *([first * row, last * row] if first <= last else [])})
    for begin, end in itertools.pairwise(cuts):
        index = begin // row
        if not begin % row and not end % row:
            yield (index, *[0] * len(shape[1:])), (end // row, *shape[1:])
        else:
            for lows, highs in _boxes_of_range(shape[1:], begin - index * row, end - index * row):
                yield (index, *lows), (index + 1, *highs)
