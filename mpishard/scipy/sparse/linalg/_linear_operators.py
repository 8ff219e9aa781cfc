"""SciPy's `LinearOperator`, which hands DistArrays on to the user's functions unconverted."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse.linalg
from numpy.typing import DTypeLike

from mpishard._array.distarray import DistArray
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.arrays import is_array
from mpishard._device.interface import Array, DType
from mpishard._device.vector_updates import Number, conjugate
from mpishard.scipy.sparse._sparse_base import is_distributed_matrix, issparse
from mpishard.scipy.sparse.linalg._matrix_kinds import Matrix, on_mesh

Product: TypeAlias = Callable[[Array], Array]  # of vectors or matrices, distributed or plain

_SCIPYS_MATRIX_OPERATOR = type(scipy.sparse.linalg.aslinearoperator(np.eye(1)))


class LinearOperator(scipy.sparse.linalg.LinearOperator):  # type: ignore[misc]
    """As `scipy.sparse.linalg.LinearOperator`: call it with functions, or derive from it and define `_matvec`.

    Its products take DistArrays, and are then collective.
    """

    __module__ = "mpishard.scipy.sparse.linalg"
    _known_mesh: DeviceMesh | None = None  # of the distributed matrices that it was made from
    shape: tuple[int, int]

    def __new__(cls, *args: object, **kwargs: object) -> Any:
        if cls is LinearOperator:
            return object.__new__(FunctionOperator)
        if not (_defines(cls, "_matvec") or _defines(cls, "_matmat")):
            warnings.warn("a LinearOperator subclass should implement _matvec or _matmat", RuntimeWarning, stacklevel=2)
        return object.__new__(cls)

    @property
    def _known_dtype(self) -> DType | None:
        return getattr(self, "dtype", None)

    def _init_dtype(self) -> None:
        if self._known_dtype is None:
            self.dtype = dtype_of_product(self, np.zeros(self.shape[1], np.int8))

    def _matvec(self, x: Array) -> Array:
        return self.matmat(x.reshape(-1, 1))

    def _matmat(self, X: Array) -> Array:
        return _by_columns(self.matvec, X)

    def _rmatvec(self, x: Array) -> Array:
        if _defines(type(self), "_adjoint"):
            return self.H.matvec(x)
        if _defines(type(self), "_rmatmat"):
            return self.rmatmat(x.reshape(-1, 1))
        raise NotImplementedError("rmatvec is not defined; give the operator _rmatvec, _rmatmat or _adjoint")

    def _rmatmat(self, X: Array) -> Array:
        return self.H.matmat(X) if _defines(type(self), "_adjoint") else _by_columns(self.rmatvec, X)

    def matvec(self, x: Array) -> Array:
        """`A @ x`, for `x` of shape (N,) or (N, 1)."""
        return _times_vector(self._matvec, self.shape, x)

    def rmatvec(self, x: Array) -> Array:
        """`A.H @ x`, for `x` of shape (M,) or (M, 1)."""
        return _times_vector(self._rmatvec, self.shape[::-1], x)

    def matmat(self, X: Array) -> Array:
        """`A @ X`, for `X` of shape (N, K)."""
        return _times_matrix(self._matmat, self.shape, X)

    def rmatmat(self, X: Array) -> Array:
        """`A.H @ X`, for `X` of shape (M, K)."""
        return _times_matrix(self._rmatmat, self.shape[::-1], X)

    def dot(self, x: Any) -> Any:
        """The product with an operator, a number, a vector or a matrix."""
        if isinstance(x, scipy.sparse.linalg.LinearOperator):
            return _product(self, aslinearoperator(x))
        if np.isscalar(x):
            return _scaled(self, x)
        x = _as_operand(x)
        return self.matvec(x) if x.ndim == 1 or x.shape[1:] == (1,) else self.matmat(x)

    def __rmul__(self, x: Any) -> Any:
        if isinstance(x, scipy.sparse.linalg.LinearOperator):
            return _product(aslinearoperator(x), self)
        return _scaled(self, x) if np.isscalar(x) else self.T.dot(_as_operand(x).T).T

    def __truediv__(self, divisor: Number) -> LinearOperator:
        if not np.isscalar(divisor):
            raise ValueError(f"a linear operator can only be divided by a scalar, not by {type(divisor).__name__}")
        return _scaled(self, 1.0 / divisor)  # type: ignore[operator]

    def __neg__(self) -> LinearOperator:
        return _scaled(self, -1)

    def __add__(self, other: object) -> Any:
        if not isinstance(other, scipy.sparse.linalg.LinearOperator):
            return NotImplemented
        first, second = self, aslinearoperator(other)
        if first.shape != second.shape:
            raise ValueError(f"cannot add {first} and {second}: shape mismatch")
        return _made_of(
            [first, second], self.shape, lambda x: first @ x + second @ x, lambda x: first.H @ x + second.H @ x
        )

    def __pow__(self, power: Any) -> Any:
        if not np.isscalar(power):
            return NotImplemented
        if self.shape[0] != self.shape[1]:
            raise ValueError(f"only a square operator has powers, not {self}")
        if not isinstance(power, (int, np.integer)) or power < 0:
            raise ValueError(f"an operator's power must be a non-negative integer, not {power!r}")

        def repeated(operator: LinearOperator, x: Array) -> Array:
            return reduce(lambda y, _: operator @ y, range(power), x.copy())

        return _made_of([self], self.shape, lambda x: repeated(self, x), lambda x: repeated(self.H, x))

    def _adjoint(self) -> LinearOperator:
        adjoint = FunctionOperator(
            self.shape[::-1], self.rmatvec, self.matvec, self.rmatmat, self._known_dtype, self.matmat
        )
        adjoint._known_mesh = self._known_mesh
        return adjoint

    def _transpose(self) -> LinearOperator:
        return _made_of(
            [self],
            self.shape[::-1],
            lambda x: conjugate(self.H @ conjugate(x)),
            lambda x: conjugate(self @ conjugate(x)),
        )

    def __repr__(self) -> str:
        dtype = "unspecified dtype" if self._known_dtype is None else f"dtype={self._known_dtype}"
        return f"<{self.shape[0]}x{self.shape[1]} {type(self).__name__} with {dtype}>"


class FunctionOperator(LinearOperator):
    """What `LinearOperator(shape, matvec)` makes."""

    def __init__(
        self,
        shape: Sequence[int],
        matvec: Product,
        rmatvec: Product | None = None,
        matmat: Product | None = None,
        dtype: DTypeLike | None = None,
        rmatmat: Product | None = None,
    ) -> None:
        super().__init__(dtype, shape)
        if dtype is None:
            del self.dtype
        self._given_matvec, self._given_rmatvec, self._given_matmat, self._given_rmatmat = (
            matvec,
            rmatvec,
            matmat,
            rmatmat,
        )

    @cached_property
    def dtype(self) -> DType:  # type: ignore[override]
        """If none was given, found when first read. The solvers find it with a vector that is laid out like theirs."""
        return dtype_of_product(self, np.zeros(self.shape[1], np.int8))

    @property
    def _known_dtype(self) -> DType | None:
        return vars(self).get("dtype")

    def _matvec(self, x: Array) -> Array:
        return self._given_matvec(x)

    def _matmat(self, X: Array) -> Array:
        return (self._given_matmat or super()._matmat)(X)

    def _rmatvec(self, x: Array) -> Array:
        if self._given_rmatvec is None:
            raise NotImplementedError("rmatvec is not defined; pass rmatvec= to LinearOperator")
        return self._given_rmatvec(x)

    def _rmatmat(self, X: Array) -> Array:
        return (self._given_rmatmat or super()._rmatmat)(X)


class MatrixOperator(LinearOperator):
    """What `aslinearoperator` makes of a sparse or dense matrix, distributed or plain."""

    def __init__(self, matrix: Matrix) -> None:
        super().__init__(matrix.dtype, matrix.shape)
        self.A, self._known_mesh = matrix, matrix.mesh if is_distributed_matrix(matrix) else None

    def _beside(self, x: Array) -> Matrix:
        return on_mesh(self.A, x._mesh) if isinstance(x, DistArray) else self.A

    def _matmat(self, X: Array) -> Array:
        return self._beside(X) @ X

    def _rmatmat(self, X: Array) -> Array:
        return conjugate(conjugate(X).T @ self._beside(X)).T

    _matvec, _rmatvec = _matmat, _rmatmat  # type: ignore[assignment]


def aslinearoperator(A: Any) -> LinearOperator:
    """A sparse or dense matrix, distributed or not, or any object with `shape` and `matvec`, as a LinearOperator."""
    if isinstance(A, LinearOperator):
        return A
    if type(A) is _SCIPYS_MATRIX_OPERATOR:  # its product would gather the vector
        return aslinearoperator(A.A)
    if isinstance(A, scipy.sparse.linalg.LinearOperator):  # whose public methods convert their arguments
        return FunctionOperator(A.shape, A._matvec, A._rmatvec, dtype=A.dtype)
    if issparse(A):
        return MatrixOperator(A)
    if isinstance(A, DistArray) or is_array(A):
        if A.ndim > 2:
            raise ValueError(f"an array must have ndim <= 2 to be an operator, not {A.ndim}")
        return MatrixOperator(_as_operand(A) if A.ndim == 2 else A.reshape(1, -1))
    if hasattr(A, "shape") and hasattr(A, "matvec"):
        optional = {name: getattr(A, name, None) for name in ("rmatvec", "rmatmat", "dtype")}
        return FunctionOperator(A.shape, A.matvec, **optional)
    raise TypeError(f"type not understood: {type(A).__name__} is no matrix, and has no shape and matvec")


aslinearoperator.__module__ = LinearOperator.__module__


def dtype_of_product(operator: LinearOperator, zeros: Array) -> DType:
    """`zeros` are of the narrowest integers, which any other dtype outranks."""
    try:
        return operator.matvec(zeros).dtype  # type: ignore[no-any-return]
    except OverflowError:  # a Python integer that is too large for them
        return np.dtype(int)


def _defines(kind: type, method: str) -> bool:
    return getattr(kind, method) is not getattr(LinearOperator, method)


def _as_operand(x: object) -> Array:
    return x if isinstance(x, DistArray) or issparse(x) or hasattr(x, "__cuda_array_interface__") else np.asarray(x)


def _times_vector(product: Product, shape: tuple[int, int], x: Array) -> Array:
    x = _as_operand(x)
    if x.shape not in ((shape[1],), (shape[1], 1)):
        raise ValueError(f"dimension mismatch: an operator of shape {shape} and a vector of shape {x.shape}")
    y, wanted = _as_operand(product(x)), (shape[0], *x.shape[1:])
    if y.size != shape[0]:
        raise ValueError(f"an operator of shape {shape} must give {shape[0]} elements, not an array of shape {y.shape}")
    return y if y.shape == wanted else y.reshape(wanted)


def _times_matrix(product: Product, shape: tuple[int, int], x: Array) -> Array:
    x = _as_operand(x)
    if x.ndim != 2:
        raise ValueError(f"expected a 2-d array, not a {x.ndim}-d one")
    if x.shape[0] != shape[1]:
        raise ValueError(f"dimension mismatch: an operator of shape {shape} and a matrix of shape {x.shape}")
    return product(x)


def _by_columns(product: Product, x: Array) -> Array:
    if issparse(x):
        raise TypeError(
            "cannot multiply a LinearOperator by a sparse matrix; wrap the matrix in aslinearoperator first"
        )
    return np.stack([product(x[:, column]) for column in range(x.shape[1])], axis=1)


def _made_of(
    parts: Sequence[LinearOperator], shape: tuple[int, int], forward: Product, adjoint: Product, *factors: Number
) -> LinearOperator:
    """From products that take both vectors and matrices."""
    dtypes = [part._known_dtype for part in parts if part._known_dtype is not None]
    dtype = np.result_type(*dtypes, *map(type, factors)) if len(dtypes) == len(parts) else None
    whole = FunctionOperator(shape, forward, adjoint, forward, dtype, adjoint)
    whole._known_mesh = next((part._known_mesh for part in parts if part._known_mesh is not None), None)
    return whole


def _product(first: LinearOperator, second: LinearOperator) -> LinearOperator:
    if first.shape[1] != second.shape[0]:
        raise ValueError(f"cannot multiply {first} and {second}: shape mismatch")
    shape = first.shape[0], second.shape[1]
    return _made_of([first, second], shape, lambda x: first @ (second @ x), lambda x: second.H @ (first.H @ x))


def _scaled(operator: LinearOperator, factor: Number) -> LinearOperator:
    return _made_of(
        [operator],
        operator.shape,
        lambda x: factor * (operator @ x),
        lambda x: np.conj(factor) * (operator.H @ x),
        factor,
    )
