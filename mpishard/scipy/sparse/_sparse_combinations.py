"""SciPy's functions that make a sparse matrix of others, or take one apart."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from mpishard._array.distarray import DistArray
from mpishard._array.provenance import public_call
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.sparse_blocks import joined
from mpishard._layout.requests import Sizes
from mpishard._sparse.assembly import assembled
from mpishard._sparse.row_fetching import kronecker_product
from mpishard._sparse.storage import common_dtype
from mpishard.scipy._standing_in import stands_for
from mpishard.scipy.sparse._sparse_base import SparseBase, is_distributed_matrix, issparse, isspmatrix, made
from mpishard.scipy.sparse._sparse_classes import coo_matrix
from mpishard.scipy.sparse._sparse_diagonals import eye
from mpishard.scipy.sparse._sparse_inputs import mesh_among, row_split


def _ours(values: Sequence[object], mesh: DeviceMesh | None) -> list[Any]:
    mesh = mesh_among(values, mesh)
    return [value if isinstance(value, SparseBase) else coo_matrix(value, mesh=mesh) for value in values]


def _gives_matrix(values: Iterable[object]) -> bool:
    return all(map(isspmatrix, filter(issparse, values)))


@public_call
def kron(A: Any, B: Any, format: str | None = None, *, mesh: DeviceMesh | None = None, sizes: Sizes = None) -> Any:
    """As `scipy.sparse.kron`, split by rows. A rank fetches only the rows of `A` and `B` that it needs. Collective."""
    left, right = (each._by_rows() for each in _ours([A, B], mesh))
    rows = row_split(left.shape[0] * right.shape[0], left.mesh, sizes)
    return made(kronecker_product(left, right, rows), format or "coo", _gives_matrix([A, B]))


@public_call
def kronsum(A: Any, B: Any, format: str | None = None, *, mesh: DeviceMesh | None = None, sizes: Sizes = None) -> Any:
    """As `scipy.sparse.kronsum`, split by rows. Collective."""
    first, second = _ours([A, B], mesh)
    for name, each in zip("AB", (first, second), strict=True):
        if each.shape[0] != each.shape[1]:
            raise ValueError(f"{name} is not square, but has shape {each.shape}")
    dtype = common_dtype(first.dtype, second.dtype)
    like_first, like_second = (eye(each.shape[0], dtype=dtype, mesh=first.mesh) for each in (first, second))
    total = kron(like_second, first, sizes=sizes) + kron(second, like_first, sizes=sizes)
    return made(total._stored, format, _gives_matrix([A, B]))


def _tiled(
    tiles: dict[tuple[int, int], Any],
    counts: tuple[int, int],
    format: str | None,
    dtype: DTypeLike | None,
    mesh: DeviceMesh | None,
    sizes: Sizes,
) -> Any:
    """`tiles` has the blocks that are not empty, by their places in a grid with these `counts`."""
    if not tiles:
        raise ValueError("at least one block must be a matrix")
    blocks = dict(zip(tiles, _ours(list(tiles.values()), mesh), strict=True))
    mesh, starts = mesh_among(blocks.values()), []
    for axis, count in enumerate(counts):
        lengths: dict[int, int] = {}
        for place, block in blocks.items():
            if lengths.setdefault(place[axis], block.shape[axis]) != block.shape[axis]:
                raise ValueError(
                    f"incompatible {('row', 'column')[axis]} dimensions: the block at {place} has shape {block.shape}, "
                    f"expected {lengths[place[axis]]} along axis {axis}"
                )
        starts.append([0, *itertools.accumulate(lengths.get(at, 0) for at in range(count))])
    common, parts = common_dtype(*[block.dtype for block in blocks.values()]) if dtype is None else np.dtype(dtype), []
    for (down, across), block in blocks.items():
        rows, columns, values = block._stored.astype(common).triplets()
        rows, columns = (columns, rows) if block._is_transposed else (rows, columns)
        parts.append((rows.astype(np.int64) + starts[0][down], columns.astype(np.int64) + starts[1][across], values))
    formats = {getattr(tile, "format", "coo") for tile in tiles.values()}
    if format is None:
        format = formats.pop() if len(formats) == 1 else "coo"
    stored = assembled(mesh, row_split(starts[0][-1], mesh, sizes), starts[1][-1], joined(parts))
    return made(stored, format, _gives_matrix(tiles.values()))


@public_call
def bmat(
    blocks: Sequence[Sequence[Any]],
    format: str | None = None,
    dtype: DTypeLike | None = None,
    *,
    mesh: DeviceMesh | None = None,
    sizes: Sizes = None,
) -> Any:
    """As `scipy.sparse.bmat`, split by rows. Collective."""
    if any(map(issparse, blocks)) or len({len(row) for row in blocks}) != 1:
        raise ValueError("blocks must be 2-D: a list of lists of one length, with None for an empty block")
    tiles = {(i, j): block for i, row in enumerate(blocks) for j, block in enumerate(row) if block is not None}
    return _tiled(tiles, (len(blocks), len(blocks[0])), format, dtype, mesh, sizes)


@public_call
def block_array(
    blocks: Sequence[Sequence[Any]],
    *,
    format: str | None = None,
    dtype: DTypeLike | None = None,
    mesh: DeviceMesh | None = None,
    sizes: Sizes = None,
) -> Any:
    """`bmat`, always as a sparse array."""
    whole = bmat(blocks, format, dtype, mesh=mesh, sizes=sizes)
    return made(whole._stored, whole.format, False)


@public_call
def hstack(
    blocks: Sequence[Any],
    format: str | None = None,
    dtype: DTypeLike | None = None,
    *,
    mesh: DeviceMesh | None = None,
    sizes: Sizes = None,
) -> Any:
    """As `scipy.sparse.hstack`, split by rows. Collective."""
    return bmat([list(blocks)], format, dtype, mesh=mesh, sizes=sizes)


@public_call
def vstack(
    blocks: Sequence[Any],
    format: str | None = None,
    dtype: DTypeLike | None = None,
    *,
    mesh: DeviceMesh | None = None,
    sizes: Sizes = None,
) -> Any:
    """As `scipy.sparse.vstack`, split by rows. Collective."""
    return bmat([[block] for block in blocks], format, dtype, mesh=mesh, sizes=sizes)


@public_call
def block_diag(
    mats: Iterable[Any],
    format: str | None = None,
    dtype: DTypeLike | None = None,
    *,
    mesh: DeviceMesh | None = None,
    sizes: Sizes = None,
) -> Any:
    """As `scipy.sparse.block_diag`, split by rows. Collective."""
    tiles = {(place, place): block for place, block in enumerate(mats)}
    return _tiled(tiles, (len(tiles), len(tiles)), format or "coo", dtype, mesh, sizes)


def _triangle(A: Any, sign: int, k: int, format: str | None) -> Any:
    (matrix,) = _ours([A], None)
    rows, columns, _ = (stored := matrix._stored).triplets()
    offsets = rows - columns if matrix._is_transposed else columns - rows
    kept = stored.with_block(stored.block.where(offsets >= k if sign > 0 else offsets <= k))
    return matrix._like(kept).asformat(format or "coo")


@stands_for(scipy.sparse.tril, is_distributed_matrix)
def tril(A: Any, k: int = 0, format: str | None = None) -> Any:
    return _triangle(A, -1, k, format)


@stands_for(scipy.sparse.triu, is_distributed_matrix)
def triu(A: Any, k: int = 0, format: str | None = None) -> Any:
    return _triangle(A, 1, k, format)


@stands_for(scipy.sparse.find, is_distributed_matrix)
def find(A: Any) -> tuple[DistArray, DistArray, DistArray]:
    entries = _ours([A], None)[0]._nonzero_entries()
    return entries.row.copy(), entries.col.copy(), entries.data.copy()
