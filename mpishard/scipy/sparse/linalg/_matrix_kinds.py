"""The four kinds of matrix that a solver takes: sparse or dense, and distributed or plain."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.arrays import is_array, packed, to_host
from mpishard._device.interface import DType
from mpishard._device.sparse_blocks import block_of
from mpishard._device.sparse_products import multiplier
from mpishard._engine.index_plans import IndexReader
from mpishard._layout.layout import is_replicated
from mpishard._sparse.storage import as_rows, even_split, layout_of, part_of
from mpishard.scipy.sparse._sparse_base import SparseBase, is_distributed_matrix, issparse, isspmatrix
from mpishard.scipy.sparse._sparse_classes import csr_array, csr_matrix

Matrix: TypeAlias = Any  # SciPy's and CuPy's have no usable types


def on_mesh(matrix: Matrix, mesh: DeviceMesh) -> Matrix:
    """Split by rows, unless it is distributed already. Collective."""
    if is_distributed_matrix(matrix):
        return matrix
    if issparse(matrix):
        return (csr_matrix if isspmatrix(matrix) else csr_array)(matrix, mesh=mesh)
    rows = even_split(len(matrix), mesh)
    return as_rows(part_of(matrix, rows, mesh), rows, mesh)


def product_in_order(matrix: SparseBase, dtype: DType) -> Callable[[DistArray], DistArray]:
    """One that sums each row from left to right, where `@` takes a rank's own columns first. Collective."""
    rows = matrix._by_rows().astype(dtype)
    mesh, (indptr, indices, data, _) = rows.mesh, rows.block
    reader = IndexReader(mesh, layout_of(rows.columns, mesh), [indices.astype(np.intp)], rows.columns.mesh_axes)
    multiply = multiplier(block_of(indptr, reader.places, data, reader.count), False, adds=False)

    def product(x: DistArray) -> DistArray:
        needed, y = (mesh._device.empty((length, *x.shape[1:]), dtype) for length in (reader.count, len(indptr) - 1))
        reader.start(packed(part_of(x, rows.columns, mesh)), needed, "in order", x.shape).wait()
        multiply(needed, y)
        return as_rows(y, rows.rows, mesh)

    return product


def gathered_bytes(matrix: Matrix) -> int:
    if isinstance(matrix, SparseBase):
        return matrix._nbytes if matrix.mesh.size > 1 else 0
    return matrix.nbytes if isinstance(matrix, DistArray) and not is_replicated(matrix._layout) else 0


def on_the_host(matrix: Matrix) -> Matrix:
    """The whole of it. Collective."""
    if is_distributed_matrix(matrix):
        return matrix.unshard(device="cpu")
    return to_host(matrix) if is_array(matrix) else matrix
