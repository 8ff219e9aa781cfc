"""What the classes' constructors accept, checked alike on every rank."""

import operator
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse

from mpishard._array.distarray import DistArray, common_mesh, wrap
from mpishard._array.pieces import one_dtype
from mpishard._comm.mesh import DeviceMesh, mesh_or_default
from mpishard._device.arrays import to_host
from mpishard._device.interface import Array, DType
from mpishard._device.sparse_blocks import Block, PlainSparse, compressed, from_plain, run_numbers, running_total
from mpishard._engine.agreement import check_same_everywhere, from_each
from mpishard._layout.layout import Split
from mpishard._layout.placements import Shard
from mpishard._layout.requests import Sizes, layout_for
from mpishard._sparse.assembly import assembled, resplit, transposed
from mpishard._sparse.storage import (
    HoldsRows,
    RowMatrix,
    all_axes,
    as_dense,
    check_sparse_dtype,
    from_dense,
    of_block,
    own_part,
    part_of,
    split_like,
)

_SAMPLED = 1 << 14  # of a plain index array's elements, to compare among the ranks


def is_plain_sparse(value: object) -> bool:
    return bool(scipy.sparse.issparse(value)) or type(value).__module__.startswith("cupyx.scipy.sparse.")


def mesh_among(values: Iterable[object], mesh: DeviceMesh | None = None) -> DeviceMesh:
    """The one mesh of the distributed values and `mesh`, or else the default."""
    found = [value._stored.mesh if isinstance(value, HoldsRows) else getattr(value, "_mesh", None) for value in values]
    meshes = [each for each in found if isinstance(each, DeviceMesh)]
    if mesh is not None or not meshes:
        meshes.append(mesh_or_default(mesh))
    no_layout: Any = None
    return common_mesh([wrap(None, no_layout, each) for each in meshes])


def row_split(height: int, mesh: DeviceMesh, sizes: Sizes) -> Split:
    return layout_for((height, 0), mesh._shape, [Shard(0)] * len(mesh._shape), sizes)._splits[0]


def checked_shape(shape: Any) -> tuple[int, int]:
    lengths = tuple(map(operator.index, shape))
    _check_two_axes(lengths)
    if min(lengths) < 0:
        raise ValueError(f"'shape' elements cannot be negative, but got {lengths}")
    return lengths[0], lengths[1]


def _check_two_axes(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"a distributed sparse array has two axes, not shape {shape}; reshape it, or use scipy.sparse itself"
        )


def stored_from(
    source: Any, shape: Any, dtype: DType | None, format: str, mesh: DeviceMesh | None, sizes: Sizes
) -> RowMatrix:
    """Any first argument of SciPy's constructors. Plain arrays and matrices must be the same on every rank."""
    shape = None if shape is None else checked_shape(shape)
    if dtype is not None:
        check_sparse_dtype(dtype)
    if isinstance(source, tuple) and not all(isinstance(item, (int, np.integer)) for item in source):
        return _from_arrays(source, shape, dtype, format, mesh, sizes)
    mesh = mesh_among([source], mesh)
    if isinstance(source, tuple):
        source = scipy.sparse.coo_array(checked_shape(source), dtype=dtype)
    elif not isinstance(source, HoldsRows) and not is_plain_sparse(source):
        source = as_dense(source)
        source = source if dtype is None else source.astype(dtype, copy=False)
    _check_two_axes(source.shape)
    if shape not in (None, source.shape):
        raise ValueError(f"inconsistent shapes: {shape} != {source.shape}")
    rows = split_like(source, source.shape[0], mesh) if sizes is None else row_split(source.shape[0], mesh, sizes)
    if isinstance(source, HoldsRows):
        stored = transposed(source._stored) if source._is_transposed else source._stored
        stored = stored if sizes is None else resplit(stored, rows)
    elif is_plain_sparse(source):
        whole = _on_host(source)
        check_same_everywhere(mesh, whole.data)
        _check_same_places(mesh, whole.indices, whole.indptr)
        stored = of_block(mesh, rows, _adopted(whole[own_part(rows, mesh)], mesh))
    else:
        stored = from_dense(source, rows, mesh)
    return stored if dtype is None else stored.astype(dtype)


def _check_same_places(mesh: DeviceMesh, *indices: DistArray | Array) -> None:
    """A rank reads only its share of plain arrays, so entries that it alone brought would be lost. A sample tells."""
    samples = [(len(x), to_host(x[:: 1 + len(x) // _SAMPLED])) for x in indices if not isinstance(x, DistArray)]
    summary = tuple((length, zlib.crc32(sample.astype(np.int64).tobytes())) for length, sample in samples)
    if summary and len(set(from_each(mesh, lambda: summary))) > 1:
        raise ValueError(
            "a plain sparse matrix, or plain index arrays, must be the same on every rank, but these differ. For each "
            "rank's own entries, pass each array through ms.from_local; for its own rows, use csr_array.from_local; "
            "for a random matrix, give every rank the same seed"
        )


def _on_host(plain: PlainSparse) -> PlainSparse:
    return scipy.sparse.csr_array(plain if scipy.sparse.issparse(plain) else plain.get())


def _adopted(own: PlainSparse, mesh: DeviceMesh) -> Block:
    mesh._device.check_dtype(own.dtype)
    indptr, indices, data = map(mesh._device.adopt, from_plain(own.copy())[:3])
    return Block(indptr, indices, data, own.shape[1])


def _from_arrays(
    source: tuple[Any, ...],
    shape: tuple[int, int] | None,
    dtype: DType | None,
    format: str,
    mesh: DeviceMesh | None,
    sizes: Sizes,
) -> RowMatrix:
    is_compressed = len(source) == 3 and format != "coo"
    if not is_compressed and (len(source) != 2 or not hasattr(source[1], "__len__") or len(source[1]) != 2):
        raise TypeError("invalid input format; pass (data, (row, col)), or for CSR and CSC (data, indices, indptr)")
    data, first, second = map(as_dense, source if is_compressed else (source[0], *source[1]))
    mesh = mesh_among([data, first, second], mesh)
    if (data.ndim, first.ndim, second.ndim) != (1, 1, 1):
        raise ValueError(f"the data and index arrays must be 1-D, not {data.shape}, {first.shape} and {second.shape}")
    if len(first) != len(data) or not (is_compressed or len(second) == len(data)):
        raise ValueError(
            f"all index and data arrays must have the same length, not {len(data)}, {len(first)} and {len(second)}"
        )
    data = data if dtype is None else data.astype(dtype, copy=False)
    check_sparse_dtype(data.dtype)
    mesh._device.check_dtype(data.dtype)
    first, second = (index if index.dtype.kind == "i" else index.astype(np.int64) for index in (first, second))
    _check_same_places(mesh, first, second)
    if not is_compressed:
        split = split_like(data, len(data), mesh)
        rows, columns, values = (part_of(array, split, mesh) for array in (first, second, data))
        height, width = _spanned(mesh, [rows, columns], shape or (None, None))
        return assembled(mesh, row_split(height, mesh, sizes), width, (rows, columns, values))
    if format == "csr":
        return from_compressed_arrays(mesh, (data, first, second), shape, sizes)
    stored = transposed(from_compressed_arrays(mesh, (data, first, second), shape and (shape[1], shape[0]), None))
    return resplit(stored, row_split(stored.shape[0], mesh, sizes))


def from_compressed_arrays(
    mesh: DeviceMesh, arrays: tuple[DistArray | Array, ...], shape: tuple[int, int] | None, sizes: Sizes
) -> RowMatrix:
    data, indices, indptr = arrays
    if not len(indptr) or (shape is not None and len(indptr) != shape[0] + 1):
        raise ValueError(f"index pointer size {len(indptr)} should be {shape[0] + 1 if shape else 'at least 1'}")
    rows = row_split(len(indptr) - 1, mesh, sizes)
    starts, ends = (to_host(part_of(array, rows, mesh)) for array in (indptr[:-1], indptr[1:]))
    counts, rises = zip(*from_each(mesh, lambda: (int((ends - starts).sum()), (ends >= starts).all())), strict=True)
    if int(indptr[0]) or not all(rises) or sum(counts) > len(indices):
        raise ValueError(f"the index pointer must start with 0, never fall, and end at no more than {len(indices)}")
    entries = Split.of_sizes(rows.mesh_axes, counts)
    columns = part_of(indices[: entries.length], entries, mesh)
    (width,) = _spanned(mesh, [columns], [shape[1] if shape else None])
    places = run_numbers(running_total(mesh._device.adopt(ends - starts)))
    values = part_of(data[: entries.length], entries, mesh)
    return of_block(mesh, rows, compressed((places, columns, values), len(ends), width))


def _spanned(mesh: DeviceMesh, indices: list[Array], lengths: Iterable[int | None]) -> list[int]:
    """The lengths of the axes, which must hold all ranks' indices; where None, the least that do."""
    found = from_each(mesh, lambda: [(int(part.min()), int(part.max())) if len(part) else (0, -1) for part in indices])
    spanned = []
    for axis, (length, extremes) in enumerate(zip(lengths, np.array(found).swapaxes(0, 1), strict=True)):
        lowest, highest = int(extremes[:, 0].min()), int(extremes[:, 1].max())
        name = ("rows", "columns")[axis - len(indices)]
        if lowest < 0:
            raise ValueError(f"negative index {lowest} among the {name}")
        if length is None and highest < 0:
            raise ValueError("cannot infer dimensions from zero sized index arrays; pass shape=")
        if length is not None and highest >= length:
            raise ValueError(f"index {highest} among the {name} exceeds matrix dimension {length}")
        spanned.append(highest + 1 if length is None else length)
    return spanned


def stored_from_local(rows: object, mesh: DeviceMesh) -> RowMatrix:
    blocks: list[Block] = []

    def describe() -> tuple[int, int, DType]:
        if not is_plain_sparse(rows):
            raise TypeError(f"from_local needs a plain sparse matrix on every rank, if only of no rows, not {rows!r}")
        own = _on_host(rows)
        _check_two_axes(own.shape)
        own.check_format()
        blocks.append(_adopted(own, mesh))
        return *own.shape, own.dtype

    heights, widths, dtypes = zip(*from_each(mesh, describe), strict=True)
    one_dtype(list(enumerate(dtypes)))
    if len(set(widths)) > 1:
        raise ValueError(
            f"the ranks' rows have {widths} columns; use global column numbers, and give each rank's shape the "
            "whole matrix's width"
        )
    return of_block(mesh, Split.of_sizes(all_axes(mesh), heights), blocks[0])
