"""A distributed sparse array's operators and reductions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Out
from mpishard._array.provenance import as_call, public_call, within_call
from mpishard._device.interface import Array
from mpishard._device.sparse_blocks import PlainSparse, merged
from mpishard._primitives.arguments import on_host, untyped_np
from mpishard._primitives.results import to_result
from mpishard._sparse.assembly import resplit
from mpishard._sparse.bands import diagonal_of, from_diagonals
from mpishard._sparse.dense_products import times_dense, times_vector
from mpishard._sparse.row_fetching import times_sparse
from mpishard._sparse.storage import as_dense, as_rows, common_dtype, looked_up, numbered, part_of
from mpishard.scipy.sparse._sparse_base import SparseBase, issparse

Method = Callable[..., Any]


def _taken(other: object) -> Any:
    """A sparse matrix, a dense array or a scalar; None for what must do the operation itself."""
    if isinstance(other, (int, float, complex, np.generic)) or issparse(other):
        return other
    dense = as_dense(other)
    return None if dense.dtype.hasobject else dense if dense.ndim else on_host(dense)[()]


def _binary(name: str, implementation: Method, reflects: Method | None = None) -> Method:
    """With `reflects`, it is the reflected form of that operator."""

    def method(self: Arithmetic, other: object) -> Any:
        if (operand := _taken(other)) is None:
            return NotImplemented
        if issparse(operand):
            operand = self._operand(operand)
            if reflects is not None:
                return reflects(operand, self)
        return as_call(name, implementation, (self, operand))

    return method


def _of_values(function: Method) -> Method:
    """For one that leaves zero as it is. Local."""

    def method(self: Arithmetic) -> Any:
        return self._with_values(function)

    return method


def _where_either(ufunc: np.ufunc, name: str) -> Method:
    """Distributed wherever the result is sparse."""

    def implementation(self: Arithmetic, other: Any) -> Any:
        if isinstance(other, SparseBase) and other.shape == self.shape and not ufunc(0, 0):
            return self._merged(ufunc, other)
        if np.isscalar(other) and not ufunc(0, other):
            result = self._with_values(lambda values: ufunc(values, other))
            result.eliminate_zeros()
            return result
        if not np.isscalar(other) and not isinstance(other, SparseBase):
            return ufunc(self.toarray(), other)
        return self._on_whole(name, other)

    return _binary(ufunc.__name__, implementation)


def _in_place(factor_of: Method) -> Method:
    def method(self: Arithmetic, other: object) -> Any:
        if not np.isscalar(other := _taken(other)):
            return NotImplemented
        self._stored = self._with_values(lambda values: values.copy().__imul__(factor_of(other)))._stored
        return self

    return method


class Arithmetic(SparseBase):
    def _model(self) -> PlainSparse:
        """A tiny matrix, of which SciPy tells a result's dtype, or the error."""
        return (scipy.sparse.csr_matrix if self._is_matrix else scipy.sparse.csr_array)(np.ones((1, 1), self.dtype))

    def _values(self) -> DistArray:
        return as_rows(self._stored.block.data, self._stored.entries, self.mesh)

    def _with_values(self, function: Callable[[DistArray], DistArray]) -> Any:
        """Through a DistArray, which has NumPy's answers and errors on every device and for empty shards."""
        values = function(self._values())
        return self._like(self._stored.with_values(values.astype(common_dtype(values.dtype), copy=False)._local))

    def _merged(self, ufunc: np.ufunc, other: SparseBase) -> Any:
        if other.shape != self.shape:
            raise ValueError(f"inconsistent shapes {self.shape} and {other.shape}")
        if self._is_transposed and other._is_transposed:
            return self.T._merged(ufunc, other.T).T
        dtype, first = common_dtype(self.dtype, other.dtype), self._by_rows()
        second = resplit(other._by_rows(), first.rows)
        return self._new(first.with_block(merged(ufunc, first.astype(dtype).block, second.astype(dtype).block)))

    def _added(self, other: Any, ufunc: np.ufunc = np.add) -> Any:
        if isinstance(other, SparseBase):
            return self._merged(ufunc, other)
        if np.isscalar(other):
            if other != 0:
                raise NotImplementedError("adding a nonzero scalar to a sparse array is not supported; use toarray()")
            return self.copy()
        np.broadcast_to(np.broadcast_to(False, other.shape), self.shape)
        return ufunc(self.toarray(), other)

    def _product(self, other: Any) -> Any:
        if np.isscalar(other):
            raise ValueError("Scalar operands are not allowed, use '*' instead")
        if other.ndim > 2 or other.shape[0] != self.shape[1]:
            raise ValueError(f"matmul: dimension mismatch, between shapes {self.shape} and {other.shape}")
        if not isinstance(other, SparseBase):
            return times_dense(self._stored, self._is_transposed, other)
        if self._is_transposed and other._is_transposed:
            return self._new(times_sparse(other._stored, self._stored)).T.asformat(self._new(self._stored).format)
        return self._new(times_sparse(self._by_rows(), other._by_rows()))

    def _reflected_product(self, other: Any) -> Any:
        if not np.isscalar(other) and other.shape[-1] != self.shape[0]:
            raise ValueError(f"matmul: dimension mismatch, between shapes {other.shape} and {self.shape}")
        return self.T._product(other if np.isscalar(other) else other.T).T

    def _multiplied(self, other: Any) -> Any:
        if np.isscalar(other):
            return self._with_values(lambda values: values * other)
        if other.ndim > 2 or np.broadcast_shapes(self.shape, other.shape) != self.shape:
            return self._on_whole("multiply", other)
        if isinstance(other, SparseBase):
            return self._merged(np.multiply, other) if other.shape == self.shape else self._by_line(other)
        factors = self._at_entries(other if other.ndim == 2 else other[None])
        return self._with_values(lambda values: values * factors)

    def _by_line(self, line: SparseBase) -> Any:
        """Times one sparse row or column. Where that has no entry neither has the result, even for infinite values."""
        factors = self._at_entries(line.toarray())
        result = self._with_values(lambda values: untyped_np.where(factors != 0, values, values.dtype.type()) * factors)
        result.eliminate_zeros()
        return result

    def _at_entries(self, dense: DistArray | Array) -> DistArray:
        """The elements of a matrix that broadcasts to this one, where this has entries."""
        stored, dense = self._stored, dense.T if self._is_transposed else dense
        rows, columns, _ = stored.block.triplets()
        columns = columns if dense.shape[1] > 1 else columns * 0
        if len(dense) == stored.shape[0]:
            return as_rows(part_of(dense, stored.rows, self.mesh)[rows, columns], stored.entries, self.mesh)
        return as_rows(looked_up(dense[0], columns, self.mesh), stored.entries, self.mesh)

    def _divided(self, other: Any) -> Any:
        if isinstance(other, SparseBase):
            return self._on_whole("__truediv__", other)
        is_widened = np.isscalar(other) and np.can_cast(self.dtype, np.float64)
        return (self.astype(np.float64) if is_widened else self)._multiplied(1 / other)

    def _starred(self, other: Any) -> Any:
        return self._product(other) if self._is_matrix and not np.isscalar(other) else self._multiplied(other)

    def _reflected_star(self, other: Any) -> Any:
        return self._reflected_product(other) if self._is_matrix and not np.isscalar(other) else self._multiplied(other)

    __add__, __radd__ = _binary("add", _added), _binary("add", _added, operator.add)
    __sub__ = _binary("subtract", lambda self, other: self._added(other, np.subtract))
    __rsub__ = _binary("subtract", lambda self, other: (-self)._added(other), operator.sub)
    __mul__, __rmul__ = _binary("multiply", _starred), _binary("multiply", _reflected_star, operator.mul)
    _times_any, __rmatmul__ = _binary("matmul", _product), _binary("matmul", _reflected_product, operator.matmul)
    __truediv__, multiply = _binary("divide", _divided), _binary("multiply", _multiplied)
    __imul__, __itruediv__ = _in_place(lambda factor: factor), _in_place(lambda divisor: 1.0 / divisor)
    maximum, minimum = _where_either(np.maximum, "maximum"), _where_either(np.minimum, "minimum")
    __eq__: Method = _where_either(np.equal, "__eq__")
    __ne__: Method = _where_either(np.not_equal, "__ne__")
    __lt__, __le__ = _where_either(np.less, "__lt__"), _where_either(np.less_equal, "__le__")
    __gt__, __ge__ = _where_either(np.greater, "__gt__"), _where_either(np.greater_equal, "__ge__")

    __neg__, __abs__ = _of_values(np.negative), _of_values(np.absolute)
    real, imag = (property(_of_values(lambda values, part=part: part(values).copy())) for part in (np.real, np.imag))
    sqrt, sign, expm1, log1p = map(_of_values, (np.sqrt, np.sign, np.expm1, np.log1p))
    ceil, floor, rint, trunc = map(_of_values, (np.ceil, np.floor, np.rint, np.trunc))
    sin, tan, sinh, tanh, deg2rad, rad2deg = map(_of_values, (np.sin, np.tan, np.sinh, np.tanh, np.deg2rad, np.rad2deg))
    arcsin, arctan, arcsinh, arctanh = map(_of_values, (np.arcsin, np.arctan, np.arcsinh, np.arctanh))

    def __matmul__(self, other: object) -> Any:
        if type(other) is DistArray:
            details = other._origin, 0, other._history
            product = within_call("matmul", *details, times_vector, self._stored, self._is_transposed, other)
            if product is not None:
                return product
        return self._times_any(other)

    def __round__(self, ndigits: int = 0) -> Any:
        return self._with_values(lambda values: values.round(ndigits))

    def dot(self, other: object) -> Any:
        return self * other if np.isscalar(other) else self @ other

    def conjugate(self, copy: bool = True) -> Any:
        return self._with_values(np.conjugate) if self.dtype.kind == "c" else self.copy() if copy else self

    conj = conjugate

    def power(self, n: complex, dtype: DTypeLike | None = None) -> Any:
        """Of each entry."""
        self._model().power(n, dtype)
        return self.astype(dtype or self.dtype)._with_values(lambda values: values**n)

    @public_call
    def __pow__(self, n: Any) -> Any:
        if not self._is_matrix:
            return self.power(n)
        if self.shape[0] != self.shape[1]:
            raise TypeError("sparse matrix is not square")
        self._model() ** n
        if n == 0:
            ones = [(0, np.ones((), self.dtype))]
            return self._new(from_diagonals(self.mesh, self._stored.rows, self.shape[0], ones, self.dtype))
        if n == 1:
            return self.copy()
        half = self ** (n // 2)
        return self @ half @ half if n % 2 else half @ half

    @public_call
    def diagonal(self, k: int = 0) -> DistArray:
        """Local: each element lies with its row."""
        return diagonal_of(self._stored, -operator.index(k) if self._is_transposed else operator.index(k))

    def trace(self, offset: int = 0) -> Any:
        return self.diagonal(offset).sum()

    @public_call
    def sum(self, axis: Any = None, dtype: DTypeLike | None = None, out: Out = None) -> Any:
        model = self._model().sum(axis, dtype)
        if not model.ndim:
            total = self._values().sum(dtype=model.dtype)
            return total if out is None else self._values().sum(dtype=model.dtype, out=out)
        matrix = self.astype(self._model().sum().dtype if dtype is None else dtype)
        is_down = np.ravel(axis)[0] % 2 == 0
        matrix = matrix.T if is_down else matrix
        split = matrix._layouts[0]._splits[0]
        sums = matrix @ untyped_np.ones_like(numbered(split, self.mesh), matrix.dtype)
        return to_result((sums[None] if is_down else sums[:, None]) if self._is_matrix else sums, out)

    @public_call
    def mean(self, axis: Any = None, dtype: DTypeLike | None = None, out: Out = None) -> Any:
        model = self._model().mean(axis, dtype)
        count = self.shape[np.ravel(axis)[0]] if model.ndim else self.shape[0] * self.shape[1]
        terms = self if self.dtype.kind in "fc" else self.astype(np.float64)
        return (terms * (1.0 / count)).sum(axis, model.dtype, out)

    def _extreme(self, ufunc: np.ufunc, name: str, axis: Any, out: Out, options: dict[str, bool]) -> Any:
        if axis is not None or out is not None or options or 0 in self.shape:
            return self._on_whole(name, axis, out, **options)
        is_full = self.nnz == self.shape[0] * self.shape[1]
        return ufunc.reduce(self._values()) if is_full else ufunc.reduce(self._values(), initial=0)

    @public_call
    def max(self, axis: Any = None, out: Out = None, **options: bool) -> Any:
        return self._extreme(np.maximum, "max", axis, out, options)

    @public_call
    def min(self, axis: Any = None, out: Out = None, **options: bool) -> Any:
        return self._extreme(np.minimum, "min", axis, out, options)

    @public_call
    def count_nonzero(self, axis: int | None = None) -> Any:
        counts = self.astype(bool).sum(axis)
        return counts if axis is None else counts.ravel()

    @public_call
    def getnnz(self, axis: int | None = None) -> Any:
        return self.nnz if axis is None else self._with_values(untyped_np.ones_like).count_nonzero(axis)

    def getH(self) -> Any:
        return self.T.conjugate()

    def asfptype(self) -> Any:
        return self.astype(np.result_type(self.dtype, np.float32), copy=False)

    def _nonzero_entries(self) -> Any:
        entries = self.tocsr(copy=True).tocoo()
        entries.eliminate_zeros()
        return entries

    @public_call
    def nonzero(self) -> tuple[DistArray, DistArray]:
        entries = self._nonzero_entries()
        return entries.row.copy(), entries.col.copy()
