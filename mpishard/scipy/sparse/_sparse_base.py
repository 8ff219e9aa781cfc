"""What a distributed sparse array is, and its ways out and into other formats."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from mpishard._array.distarray import DistArray, read_only
from mpishard._array.methods import Out
from mpishard._array.provenance import as_call, public_call, source_call
from mpishard._comm.mesh import DeviceMesh, mesh_or_default
from mpishard._device.arrays import is_array
from mpishard._device.interface import Array, DType
from mpishard._device.sparse_blocks import PlainSparse, as_plain, block_of, index_dtype
from mpishard._device.sparse_products import Multiplier
from mpishard._layout.layout import Layout, Split
from mpishard._layout.requests import Sizes
from mpishard._primitives.arguments import as_replicated
from mpishard._primitives.once import map_nested
from mpishard._primitives.results import to_result
from mpishard._settings import is_too_much_to_gather, settings
from mpishard._sparse.assembly import resplit, transposed
from mpishard._sparse.dense_products import product_into
from mpishard._sparse.storage import HoldsRows, RowMatrix, as_dense, as_rows, part_of, to_dense
from mpishard.scipy.sparse._sparse_inputs import is_plain_sparse, mesh_among, stored_from, stored_from_local

CLASSES: dict[tuple[str, bool], type[Any]] = {}  # by format, and by whether `*` is the matrix product
_OTHER_FORMATS = ("bsr", "dia", "dok", "lil")
_OF_TRANSPOSE = {"csr": "csc", "csc": "csr", "coo": "coo"}


def made(stored: RowMatrix, format: str | None, is_matrix: bool, is_transposed: bool = False) -> Any:
    if format is None or format in _OTHER_FORMATS:
        format = "csr"
    if (format, is_matrix) not in CLASSES:
        raise ValueError(f"Format {format} is unknown.")
    matrix = object.__new__(CLASSES[format, is_matrix])
    matrix._stored, matrix._is_transposed = stored, is_transposed
    return matrix


def isspmatrix(x: object) -> bool:
    """Whether `x` is a sparse matrix, distributed or not, as opposed to a sparse array."""
    if isinstance(x, SparseBase):
        return x._is_matrix
    return is_plain_sparse(x) and not type(x).__name__.endswith("_array")


def is_distributed_sparse(value: object) -> bool:
    return isinstance(value, SparseBase)


def is_distributed_matrix(value: object) -> bool:
    return isinstance(value, (SparseBase, DistArray))


def issparse(x: object) -> bool:
    """Whether `x` is a sparse array or matrix, distributed or not."""
    return isinstance(x, SparseBase) or is_plain_sparse(x)


class SparseBase(HoldsRows):
    """Every format is stored as compressed rows, or as the transpose of those. Properties and `repr` are local."""

    ndim = 2
    has_canonical_format = has_sorted_indices = True
    __array_priority__ = 10.1  # as SciPy's, so that `ndarray @ self` comes to us
    __hash__ = None  # type: ignore[assignment]

    @source_call
    def __init__(
        self,
        arg1: Any,
        shape: tuple[int, int] | None = None,
        dtype: DTypeLike | None = None,
        copy: bool = False,
        *,
        mesh: DeviceMesh | None = None,
        sizes: Sizes = None,
    ) -> None:
        if self._is_matrix and not isinstance(arg1, tuple) and not issparse(arg1):
            arg1 = np.atleast_2d(as_dense(arg1))
        self._stored = stored_from(arg1, shape, None if dtype is None else np.dtype(dtype), self.format, mesh, sizes)
        self._is_transposed = False

    @classmethod
    @source_call
    def from_local(cls, rows: PlainSparse, mesh: DeviceMesh | None = None) -> Self:
        """The matrix of which each rank brings a run of rows, with global column numbers. Collective; it copies."""
        matrix: Self = made(stored_from_local(rows, mesh_or_default(mesh)), cls.format, cls._is_matrix)
        return matrix

    # For solvers.

    @property
    def _layouts(self) -> tuple[Layout, Layout]:
        """Of the vectors that a product takes, and gives. They are one for a square matrix."""
        taken, given = self._stored.layouts
        return (given, taken) if self._is_transposed else (taken, given)

    def _product_into(self, dtype: DType) -> Multiplier:
        """A function of this rank's blocks of `x` and `y` that does `y[...] = self @ x`. Both calls are collective.

        The blocks are of vectors, or of matrices with whole rows, in `_layouts`; in C order, apart, and of `dtype`.
        """
        return product_into(self._stored, self._is_transposed, dtype)

    def _with_rows_split(self, split: Split) -> Any:
        """Collective."""
        return self._new(resplit(self._by_rows(), split))

    # For the methods.

    def _by_rows(self) -> RowMatrix:
        return transposed(self._stored) if self._is_transposed else self._stored

    def _like(self, stored: RowMatrix) -> Any:
        """In this format, and transposed if this is."""
        return made(stored, self.format, self._is_matrix, self._is_transposed)

    def _new(self, rows: RowMatrix) -> Any:
        return made(rows, "csc" if self.format == "csc" else "csr", self._is_matrix)

    def _operand(self, other: object) -> Any:
        """A sparse matrix as one of ours, on this mesh."""
        mesh = mesh_among([self, other])
        return other if isinstance(other, SparseBase) else CLASSES["csr", isspmatrix(other)](other, mesh=mesh)

    def _on_whole(self, name: str, *args: object, **kwargs: object) -> Any:
        """SciPy's own method, if the operands are small."""
        found: list[Any] = []
        map_nested((self, args, kwargs), found.append)
        found = list(filter(is_distributed_matrix, found))
        needed = sum(value.nbytes if isinstance(value, DistArray) else value._nbytes for value in found)
        self._check_gather(needed, f"{type(self).__name__}.{name}", "call it on .unshard() or .gather()")
        whole, args, kwargs = map_nested(
            (self, args, kwargs), lambda value: value.unshard(device="cpu") if is_distributed_matrix(value) else value
        )
        return map_nested(getattr(whole, name)(*args, **kwargs), self._distributed)

    def _check_gather(self, needed: int, what: str, remedy: str) -> None:
        if is_too_much_to_gather(needed, self.mesh.size):
            raise NotImplementedError(
                f"{what} has no distributed form for these arguments, and gathering takes {needed:,} bytes on every "
                f"rank, above gather_limit={settings().gather_limit:,.0f}. Raise the limit with "
                f"ms.options(gather_limit=) or MPISHARD_GATHER_LIMIT, or {remedy}"
            )

    def _distributed(self, value: Any) -> Any:
        if is_plain_sparse(value) and value.ndim == 2:
            return self._operand(value).asformat(value.format)
        return as_replicated(np.asarray(value), self.mesh) if is_array(value) else value

    @property
    def _nbytes(self) -> int:
        return self.nnz * (self.dtype.itemsize + 4) + 4 * self._stored.shape[0]

    def __getattr__(self, name: str) -> Any:
        if name == "__array_ufunc__":
            # DistArrays ask the instance, and then leave `x @ self` to us. NumPy asks the class, and so takes
            # `np.sqrt(self)` for `self.sqrt()`, as it does with SciPy's.
            return None
        if isinstance(described := getattr(type(self), name, None), property):
            return described.__get__(self)  # for the property's own error
        if name.startswith("_") or not callable(getattr(getattr(scipy.sparse, type(self).__name__), name, None)):
            raise AttributeError(f"a distributed {type(self).__name__} has no attribute {name!r}")
        return lambda *args, **kwargs: as_call(name, partial(self._on_whole, name), args, kwargs)

    @property
    def shape(self) -> tuple[int, int]:
        height, width = self._stored.shape
        return (width, height) if self._is_transposed else (height, width)

    @property
    def dtype(self) -> DType:
        return self._stored.dtype

    @property
    def nnz(self) -> int:
        """How many entries all ranks store."""
        return self._stored.entries.length

    size = nnz

    @property
    def mesh(self) -> DeviceMesh:
        return self._stored.mesh

    @property
    def local(self) -> PlainSparse:
        """This rank's rows, or a transpose's columns, as a plain sparse array. It is for reading."""
        rows = as_plain(self._stored.block)
        return rows.T if self._is_transposed else rows

    @property
    def local_slices(self) -> tuple[slice, slice]:
        """Where they lie: `whole[A.local_slices]` equals `A.local`."""
        own, everything = self._stored.own_rows, slice(0, self._stored.shape[1])
        return (everything, own) if self._is_transposed else (own, everything)

    def _check_arrays(self, name: str, *formats: str) -> None:
        if self.format not in formats:
            raise AttributeError(f"a {type(self).__name__} has no {name}; convert it with to{formats[0]}()")
        if self.format != "coo" and self._is_transposed != (self.format == "csc"):
            same = "A.T.tocsr()" if self.format == "csc" else "A.tocsr()"
            raise AttributeError(f"this {type(self).__name__} is not stored in that order; take the {name} of {same}")

    @property
    def data(self) -> DistArray:
        """The stored values, read-only. To change them, assign a new vector to `data`."""
        self._check_arrays("data", "csr", "csc", "coo")
        return read_only(as_rows(self._stored.block.data, self._stored.entries, self.mesh))

    @data.setter
    @public_call
    def data(self, values: DistArray | Array) -> None:
        if (values := as_dense(values)).shape != self.data.shape:
            raise ValueError(f"data needs a value for each of the {self.nnz} entries, not shape {values.shape}")
        self._stored = self._stored.with_values(part_of(values, self._stored.entries, self.mesh).copy())

    @property
    def indices(self) -> DistArray:
        self._check_arrays("indices", "csr", "csc")
        return read_only(self._stored.compressed_arrays()[1])

    @property
    def indptr(self) -> DistArray:
        self._check_arrays("indptr", "csr", "csc")
        return read_only(self._stored.compressed_arrays()[2])

    @property
    def coords(self) -> tuple[DistArray, DistArray]:
        self._check_arrays("row, col or coords", "coo")
        rows, columns = (
            read_only(as_rows(index.astype(index_dtype(*self.shape), copy=False), self._stored.entries, self.mesh))
            for index in self._stored.triplets()[:2]
        )
        return (columns, rows) if self._is_transposed else (rows, columns)

    @property
    def row(self) -> DistArray:
        return self.coords[0]

    @property
    def col(self) -> DistArray:
        return self.coords[1]

    @public_call
    def gather(self, root: int = 0) -> PlainSparse | None:
        """The whole matrix on `root`, and None elsewhere. Collective."""
        as_plain(self._stored.block.rows(self._stored.block.indptr[:0]))  # cupyx's refusal of a dtype, on every rank
        return self._whole(lambda x: x.gather(root))

    @public_call
    def unshard(self, *, device: str | None = None) -> PlainSparse:
        """The whole matrix on every rank: SciPy's on the host, and cupyx's on a GPU. Collective."""
        return self._whole(lambda x: x.unshard(device=device))

    def _whole(self, collect: Callable[[DistArray], Array]) -> PlainSparse:
        data, indices, indptr = map(collect, self._stored.compressed_arrays())
        if data is None:
            return None
        whole = as_plain(block_of(indptr, indices, data, self._stored.shape[1]))
        whole = (whole.T if self._is_transposed else whole).asformat(self.format)
        is_scipys = scipy.sparse.issparse(whole)
        return getattr(scipy.sparse, type(self).__name__)(whole, copy=True) if is_scipys else whole

    @public_call
    def toarray(self, order: str | None = None, out: Out = None) -> DistArray:
        """A DistArray, split as this is."""
        if order not in (None, "C", "F", "c", "f") or (order is not None and out is not None):
            raise ValueError("order must be 'C' or 'F', and cannot be specified if out is not None")
        is_turned = order is not None and (order.upper() == "F") != self._is_transposed
        dense = to_dense(self._stored, "F" if is_turned else "C")
        return to_result(dense.T if self._is_transposed else dense, out, "no")  # type: ignore[no-any-return]

    todense = toarray

    @public_call
    def asformat(self, format: str | None, copy: bool = False) -> Any:
        """Only "csr" may move anything. Formats other than "csc" and "coo" give that too."""
        format = format or self.format
        if format == self.format and not copy and not (format == "csr" and self._is_transposed):
            return self
        if format in ("csc", "coo"):
            return made(self._stored, format, self._is_matrix, self._is_transposed)
        return made(self._by_rows(), format, self._is_matrix)

    def tocsr(self, copy: bool = False) -> Any:
        return self.asformat("csr", copy)

    def tocsc(self, copy: bool = False) -> Any:
        return self.asformat("csc", copy)

    def tocoo(self, copy: bool = False) -> Any:
        return self.asformat("coo", copy)

    def tolil(self, copy: bool = False) -> Any:
        return self.asformat("lil", copy)

    todok = todia = tolil

    def transpose(self, axes: tuple[int, int] | None = None, copy: bool = False) -> Any:
        """Local: it shares the rows and their plan."""
        if axes is not None and tuple(axes) != (1, 0):
            raise ValueError("Sparse arrays/matrices do not support an 'axes' parameter other than (1, 0)")
        return made(self._stored, _OF_TRANSPOSE[self.format], self._is_matrix, not self._is_transposed)

    T = mT = property(transpose)

    def copy(self) -> Self:
        """Local, and free: stored rows never change."""
        return copy.copy(self)

    def __copy__(self) -> Any:
        return self._like(self._stored)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._like(self._stored)

    def astype(self, dtype: DTypeLike, casting: Any = "unsafe", copy: bool = True) -> Any:
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(f"cannot cast from {self.dtype!r} to {np.dtype(dtype)!r} by the rule {casting!r}")
        return self if dtype == self.dtype and not copy else self._like(self._stored.astype(np.dtype(dtype)))

    def sum_duplicates(self) -> None:
        """Stored rows are always sorted, and have no duplicates or spare room."""

    def check_format(self, full_check: bool = True) -> None:
        """The indices were checked as they came in."""

    sort_indices = prune = sum_duplicates
    sorted_indices = copy

    @public_call
    def eliminate_zeros(self) -> None:
        self._stored = self._stored.with_block(self._stored.block.without_zeros())

    def __len__(self) -> NoReturn:
        raise TypeError("sparse array length is ambiguous; use getnnz() or shape[0]")

    def __bool__(self) -> bool:
        if self.shape != (1, 1):
            raise ValueError("The truth value of an array with more than one element is ambiguous. Use nnz.")
        return self.nnz != 0

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        """A lone object, as SciPy's own become. By that, SciPy's operators know to leave the call to ours."""
        if dtype is not None and np.dtype(dtype) != object:
            raise TypeError(f"{self!r} is distributed; pass .toarray(), or a SciPy matrix from .unshard() or .gather()")
        lone = np.empty((), object)
        lone[()] = self
        return lone

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a distributed sparse array cannot be pickled, as each rank holds only a part; "
            "use mpishard.io.save_checkpoint, or pickle .gather() on root"
        )

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype}, nnz={self.nnz}, "
            f"mesh={self.mesh.shape}, device={self.mesh._device.name!r})"
        )
