"""A sparse matrix of which each rank holds a run of rows, and its ways to and from DistArrays."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from mpishard._array.distarray import DistArray, common_mesh, wrap
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.arrays import as_array
from mpishard._device.interface import Array, DType
from mpishard._device.sparse_blocks import Block, Triplets, block_of, index_dtype, running_total
from mpishard._engine.agreement import from_each
from mpishard._layout.layout import Layout, Split, make_layout, replicated
from mpishard._primitives.alignment import block_in
from mpishard._primitives.arguments import plain, resolve_partial
from mpishard._primitives.lookup import rows_at


@dataclass(frozen=True, eq=False)
class RowMatrix:
    """It never changes, so matrices share their arrays and plans. Each `Split` is over all the ranks, in order."""

    mesh: DeviceMesh
    rows: Split
    columns: Split  # of the vectors that it multiplies
    entries: Split
    block: Block  # with global column numbers
    plans: list[Any] = field(default_factory=list)  # the one for products, once it is made
    products: dict[Hashable, Any] = field(default_factory=dict)  # what is kept for them that holds values

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.length, self.columns.length

    @property
    def dtype(self) -> DType:
        return self.block.data.dtype  # type: ignore[no-any-return]

    @cached_property
    def layouts(self) -> tuple[Layout, Layout]:
        """Of the vectors that it takes, and gives."""
        return layout_of(self.columns, self.mesh), layout_of(self.rows, self.mesh)

    @property
    def own_rows(self) -> slice:
        return own_part(self.rows, self.mesh)

    def triplets(self) -> Triplets:
        """This rank's entries, with global indices."""
        rows, columns, values = self.block.triplets()
        rows += self.own_rows.start
        return rows, columns, values

    def with_values(self, values: Array) -> RowMatrix:
        """Local."""
        check_sparse_dtype(values.dtype)
        return replace(self, block=self.block._replace(data=values), products={})

    def astype(self, dtype: DType) -> RowMatrix:
        """Local."""
        self.mesh._device.check_dtype(dtype)
        return self if dtype == self.dtype else self.with_values(self.block.data.astype(dtype))

    def with_block(self, block: Block) -> RowMatrix:
        """Other entries in the same shape. Collective."""
        return of_block(self.mesh, self.rows, block, self.columns)

    def compressed_arrays(self) -> tuple[DistArray, DistArray, DistArray]:
        """The `data`, `indices` and `indptr` of the whole matrix, for reading. Local."""
        mesh, dtype = self.mesh, index_dtype(*self.shape, self.entries.length)
        indptr = self.block.indptr.astype(dtype) + own_part(self.entries, mesh).start
        with_end = self.rows._replace(bounds=(*self.rows.bounds[:-1], self.rows.length + 1))
        return (
            as_rows(self.block.data, self.entries, mesh),
            as_rows(self.block.indices.astype(dtype, copy=False), self.entries, mesh),
            as_rows(indptr if mesh._rank == mesh.size - 1 else indptr[:-1], with_end, mesh),
        )


class HoldsRows:
    """What checkpoints know of the public classes."""

    format: ClassVar[str]
    _is_matrix: ClassVar[bool]
    _stored: RowMatrix
    _is_transposed: bool


def of_block(mesh: DeviceMesh, rows: Split, block: Block, columns: Split | None = None) -> RowMatrix:
    """The matrix of these blocks. A square one takes vectors as it gives them, whatever `columns` says. Collective."""
    check_sparse_dtype(block.data.dtype)
    counts = from_each(mesh, lambda: len(block.data), layout_of(rows, mesh), block.width, block.data.dtype)
    columns = rows if block.width == rows.length else columns or even_split(block.width, mesh)
    return RowMatrix(mesh, rows, columns, Split.of_sizes(rows.mesh_axes, counts), block)


def check_sparse_dtype(dtype: DType) -> None:
    if dtype.kind not in "biufc" or dtype.char == "e" or not dtype.isnative:
        raise ValueError(f"scipy.sparse does not support dtype {dtype}; convert the values with astype, or pass dtype=")


def common_dtype(*dtypes: DType) -> DType:
    dtype = np.result_type(*dtypes)
    return np.dtype(np.float32) if dtype.char == "e" else dtype


def all_axes(mesh: DeviceMesh) -> tuple[int, ...]:
    return tuple(range(len(mesh._shape)))


def even_split(length: int, mesh: DeviceMesh) -> Split:
    return Split.even(all_axes(mesh), length, mesh._shape)


def split_like(x: object, length: int, mesh: DeviceMesh) -> Split:
    """How the first axis of `x` is split, if a matrix's rows can be split so; else evenly."""
    if isinstance(x, DistArray) and (split := x._layout._splits[0]).mesh_axes == all_axes(mesh) and not split.reversed:
        return split
    return even_split(length, mesh)


def own_part(split: Split, mesh: DeviceMesh) -> slice:
    return slice(*split.bounds[mesh._rank : mesh._rank + 2])


def layout_of(split: Split, mesh: DeviceMesh, *other_lengths: int) -> Layout:
    return make_layout(mesh._shape, [split, *map(Split.whole, other_lengths)])


def as_rows(local: Array, split: Split, mesh: DeviceMesh) -> DistArray:
    return wrap(local, layout_of(split, mesh, *local.shape[1:]), mesh)


def numbered(split: Split, mesh: DeviceMesh) -> DistArray:
    own = own_part(split, mesh)
    return as_rows(mesh._device.xp.arange(own.start, own.stop), split, mesh)


def as_dense(value: object) -> DistArray | Array:
    return value if isinstance(value, DistArray) else as_array(value)


def part_of(x: DistArray | Array, split: Split, mesh: DeviceMesh) -> Array:
    """This rank's rows of a DistArray, or of an array that every rank has, for reading. Collective."""
    layout = layout_of(split, mesh, *x.shape[1:])
    if not isinstance(x, DistArray):
        return block_in(plain(x, mesh), replicated(x.shape, mesh._shape), layout, mesh)
    common_mesh((wrap(None, layout, mesh), x))
    x = resolve_partial(x)
    return block_in(x._local, x._layout, layout, mesh)


def looked_up(x: DistArray | Array, index: Array, mesh: DeviceMesh) -> Array:
    """`x[index]` for this rank's own indices. Collective."""
    split = split_like(x, len(x), mesh)
    return rows_at(as_rows(part_of(x, split, mesh), split, mesh), [index.astype(np.intp)])


def from_dense(x: DistArray | Array, rows: Split, mesh: DeviceMesh) -> RowMatrix:
    local = part_of(x, rows, mesh)
    is_stored = local.astype(bool)
    block = block_of(running_total(is_stored.sum(1)), is_stored.nonzero()[1], local[is_stored], x.shape[1])
    return of_block(mesh, rows, block)


def to_dense(matrix: RowMatrix, order: str) -> DistArray:
    block = matrix.block
    local = matrix.mesh._device.xp.zeros((block.height, block.width), matrix.dtype, order)
    rows, columns, values = block.triplets()
    local[rows, columns] = values
    return as_rows(local, matrix.rows, matrix.mesh)
