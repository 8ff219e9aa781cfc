"""What stands between a distributed sparse array's brackets."""

from __future__ import annotations

import operator
from functools import cached_property
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._array.provenance import public_call
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.sparse_blocks import block_of
from mpishard._layout.layout import Split
from mpishard._primitives.arguments import as_distarray, untyped_np
from mpishard._sparse.assembly import with_entries
from mpishard._sparse.bands import diagonal_entries
from mpishard._sparse.row_fetching import take_columns, take_rows
from mpishard._sparse.storage import (
    RowMatrix,
    as_dense,
    as_rows,
    even_split,
    looked_up,
    numbered,
    of_block,
    part_of,
)
from mpishard.scipy.sparse._sparse_arithmetic import Arithmetic
from mpishard.scipy.sparse._sparse_base import issparse


class _Choice:
    """What a key says of one axis."""

    def __init__(self, entry: Any, split: Split, mesh: DeviceMesh) -> None:
        self.is_lone = not isinstance(entry, slice) and not entry.ndim  # an integer
        if self.is_lone:
            if entry.dtype.kind not in "iu" or not -split.length <= (at := int(entry)) < split.length:
                raise IndexError(
                    f"index ({entry}) out of range, or not an integer, for an axis of length {split.length}"
                )
            entry = slice(at, at + 1 or None)
        elif not isinstance(entry, slice) and not entry.size and entry.dtype != bool:
            entry = entry.astype(np.intp)
        self._entry, self.split, self._mesh = entry, split, mesh
        self.span = range(split.length)[entry] if isinstance(entry, slice) else None
        self.shape = self.numbers.shape if self.span is None else (len(self.span),)

    @cached_property
    def numbers(self) -> DistArray:
        """Indexing the axis's own numbers gives NumPy's checks, and the layout that a vector would get.

        A run of columns does without them, as a matrix may be far wider than any vector.
        """
        return numbered(self.split, self._mesh)[self._entry]  # type: ignore[no-any-return]

    def is_all_of(self, length: int) -> bool:
        return self.span == range(length)


def _pair_of(key: Any) -> list[Any] | None:
    """An entry for each axis; None for a key with new axes, or a mask of both."""
    entries = list(key) if isinstance(key, tuple) else [key]
    if any(entry is None or issparse(entry) for entry in entries):
        return None
    place = next((place for place, entry in enumerate(entries) if entry is ...), len(entries))
    given = [entry if isinstance(entry, slice) else as_dense(entry) for entry in entries if entry is not ...]
    if len(given) > 2 or len(entries) > len(given) + 1:
        raise IndexError("a sparse array takes at most two indices and one ellipsis")
    if any(not isinstance(entry, slice) and entry.dtype == bool and entry.ndim != 1 for entry in given):
        return None
    return [*given[:place], *[slice(None)] * (2 - len(given)), *given[place:]]


def _is_outer(rows: _Choice, columns: _Choice) -> bool:
    """Whether each of the rows goes with each of the columns."""
    shapes = rows.shape, columns.shape
    if len(shapes[0]) == len(shapes[1]) == 1:
        return any(choice.span is not None or choice.is_lone for choice in (rows, columns))
    return shapes[0][1:] == (1,) and shapes[1][:-1] in ((), (1,))


class Indexing(Arithmetic):
    def _choices(self, key: Any) -> list[_Choice] | None:
        if getattr(key, "ndim", 0) == 2 and key.dtype == bool:
            if key.shape != self.shape:
                raise IndexError(f"a mask of shape {key.shape} does not fit a sparse array of shape {self.shape}")
            key = (self._operand(key) if issparse(key) else key).nonzero()
        if (pair := _pair_of(key)) is None:
            return None
        taken, given = (layout._splits[0] for layout in self._layouts)
        return [_Choice(pair[0], given, self.mesh), _Choice(pair[1], taken, self.mesh)]

    @public_call
    def __getitem__(self, key: Any) -> Any:
        choices = self._choices(key)
        if choices is None or not (_is_outer(*choices) or all(len(choice.shape) == 1 for choice in choices)):
            return self._on_whole("__getitem__", key)
        rows, columns = choices[::-1] if self._is_transposed else choices
        if not _is_outer(*choices):
            values = _elements(self._stored, *untyped_np.broadcast_arrays(rows.numbers, columns.numbers))
            return values[None] if self._is_matrix else values
        part = self._like(_submatrix(self._stored, rows, columns))
        if rows.is_lone and columns.is_lone:
            return part._values().sum(dtype=self.dtype)
        if self._is_matrix or not (rows.is_lone or columns.is_lone):
            return part
        self._check_gather(part._nbytes, "indexing with a 1-D result", "keep both axes, as in A[[3]] or A[:, [3]]")
        return part.unshard(device="cpu").reshape(-1)

    def getrow(self, i: int) -> Any:
        return self[[operator.index(i)], :]

    def getcol(self, j: int) -> Any:
        return self[:, [operator.index(j)]]

    @public_call
    def __setitem__(self, key: Any, value: Any) -> None:
        """Each assignment makes all the rows anew. Zeros are not stored."""
        choices = self._choices(key)
        if choices is None:
            raise NotImplementedError(
                "a distributed sparse array takes no assignment through this key; give it slices, masks or index "
                "arrays, with no new axis"
            )
        rows, columns = choices
        i, j, is_outer = rows.numbers, columns.numbers, _is_outer(rows, columns)
        if is_outer:
            i, j = i.reshape(-1, 1), j.reshape(1, -1)
        shape = np.broadcast_shapes(i.shape, j.shape)
        if issparse(value) and is_outer and value.shape == shape:
            entries = self._operand(value).tocoo()
            self._clear(i, j)
            self._write(i.ravel()[entries.row], j.ravel()[entries.col], entries.data)
            return
        values = self._operand(value).toarray() if issparse(value) else as_distarray(value, self.mesh)
        if is_outer and not values.ndim and not values:
            self._clear(i, j)
            return
        if values.size == np.prod(shape) and values.squeeze().shape == tuple(n for n in shape if n != 1):
            values = values.reshape(shape)
        self._write(*(untyped_np.broadcast_to(array, shape).ravel() for array in (i, j, values)))

    def _clear(self, i: DistArray, j: DistArray) -> None:
        stored, flags = self._stored, []
        for index, split in zip((j, i) if self._is_transposed else (i, j), (stored.rows, stored.columns), strict=True):
            flags.append(untyped_np.zeros_like(numbered(split, self.mesh), bool))
            flags[-1][index.ravel()] = True
        rows, columns, _ = stored.block.triplets()
        goes = flags[0]._local[rows] & looked_up(flags[1], columns, self.mesh)
        self._stored = stored.with_block(stored.block.where(~goes))

    def _write(self, i: DistArray, j: DistArray, values: DistArray) -> None:
        split = even_split(len(values), self.mesh)
        i, j = (j, i) if self._is_transposed else (i, j)
        rows, columns, local = (part_of(array, split, self.mesh) for array in (i, j, values.astype(self.dtype)))
        self._stored = with_entries(self._stored, (rows, columns, local))

    @public_call
    def setdiag(self, values: Any, k: int = 0) -> None:
        if (k > 0 and k >= self.shape[1]) or (k < 0 and -k >= self.shape[0]):
            raise ValueError("k exceeds array dimensions")
        stored, k, values = self._stored, -k if self._is_transposed else k, as_dense(values)
        if values.ndim > 1:
            raise ValueError(f"a diagonal takes a scalar or a vector, not shape {values.shape}")
        entries = diagonal_entries(self.mesh, stored.rows, stored.shape[1], k, values, self.dtype)
        self._stored = with_entries(stored, entries)


def _submatrix(matrix: RowMatrix, rows: _Choice, columns: _Choice) -> RowMatrix:
    if not rows.is_all_of(matrix.shape[0]):
        matrix = take_rows(matrix, rows.numbers.ravel())
    if columns.is_all_of(matrix.shape[1]):
        return matrix
    if (span := columns.span) is None or span.step != 1:
        return take_columns(matrix, columns.numbers.ravel())
    kept = matrix.block.where((matrix.block.indices >= span.start) & (matrix.block.indices < span.stop))
    block = block_of(kept.indptr, kept.indices - span.start, kept.data, len(span))
    bounds = tuple(min(max(bound - span.start, 0), len(span)) for bound in columns.split.bounds)
    return of_block(matrix.mesh, matrix.rows, block, columns.split._replace(bounds=bounds))


def _elements(matrix: RowMatrix, i: DistArray, j: DistArray) -> DistArray:
    chosen, mesh = take_rows(matrix, i), matrix.mesh
    rows, columns, values = chosen.block.triplets()
    is_wanted, local = (
        columns == part_of(j, chosen.rows, mesh)[rows],
        mesh._device.xp.zeros(chosen.block.height, values.dtype),
    )
    local[rows[is_wanted]] = values[is_wanted]
    return as_rows(local, chosen.rows, mesh)
