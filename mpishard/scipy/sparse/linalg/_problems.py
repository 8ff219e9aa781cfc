"""From a solver's arguments to its mesh, its vectors and its operators."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.interface import Array, DType
from mpishard._device.vector_updates import Number
from mpishard._layout.layout import Split
from mpishard._sparse.storage import as_dense
from mpishard.scipy._standing_in import stands_for
from mpishard.scipy.sparse._sparse_base import SparseBase, is_distributed_matrix
from mpishard.scipy.sparse.linalg._linear_operators import (
    FunctionOperator,
    LinearOperator,
    MatrixOperator,
    aslinearoperator,
    dtype_of_product,
)
from mpishard.scipy.sparse.linalg._matrix_kinds import Matrix
from mpishard.scipy.sparse.linalg._spaces import Action, Space, as_users_code, placed

Operator: TypeAlias = Matrix | LinearOperator
Callback: TypeAlias = Callable[[Any], object]
Solution: TypeAlias = tuple[DistArray, int]  # and `info`


def solver(
    original: Callable[..., Any], mesh_of_functions: Callable[..., DeviceMesh | None] = lambda *args, **kwargs: None
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`stands_for`, for a function that takes the problem's mesh before SciPy's arguments.

    `mesh_of_functions` gets those arguments if no matrix, vector or operator among them shows a mesh.
    """

    def decorate(distributed: Callable[..., Any]) -> Callable[..., Any]:
        @stands_for(original, lambda value: is_distributed_matrix(value) or callable(value))
        def run(*args: Any, **kwargs: Any) -> Any:
            mesh = _mesh_among([*args, *kwargs.values()]) or mesh_of_functions(*args, **kwargs)
            if mesh is None:
                return as_users_code(partial(original, *args, **kwargs))
            return distributed(mesh, *args, **kwargs)

        distributed.__qualname__ = original.__name__
        return run

    return decorate


def _mesh_among(values: list[object]) -> DeviceMesh | None:
    operators = [value for value in values if isinstance(value, LinearOperator)]
    meshes = [value.mesh for value in values if is_distributed_matrix(value)]  # type: ignore[attr-defined]
    meshes += [operator._known_mesh for operator in operators if operator._known_mesh is not None]
    for mesh in meshes[1:]:
        if mesh != meshes[0]:
            raise ValueError(f"cannot mix operands on {meshes[0]} and on {mesh}; make them all on one mesh")
    return meshes[0] if meshes else next(filter(None, map(mesh_of_product, operators)), None)


def mesh_of_product(operator: LinearOperator) -> DeviceMesh | None:
    """The user's function may use distributed arrays, which only its result can show."""
    if isinstance(operator, MatrixOperator):
        return None
    dtype = float if operator._known_dtype is None else operator._known_dtype
    try:
        product = as_users_code(operator.matvec, np.zeros(operator.shape[1], dtype))
    except Exception as error:
        error.add_note(
            "The operator was given a plain vector; for DistArrays, pass the solver a distributed b, v0 or X"
        )
        raise
    return product._mesh if isinstance(product, DistArray) else None


def as_vector(values: object, name: str, shape: tuple[int, int], axis: int) -> Array:
    """An argument that has one element for each row of an operator, or for each column."""
    vector = as_dense(values)
    if vector.shape not in ((shape[axis],), (shape[axis], 1)):
        raise ValueError(f"shapes of A {shape} and {name} {vector.shape} are incompatible")
    return vector if vector.ndim == 1 else vector[:, 0]


def square_operator(A: Operator, mesh: DeviceMesh) -> LinearOperator:
    operator = aslinearoperator(A)
    if operator.shape[0] != operator.shape[1]:
        raise ValueError(f"expected square matrix, but got shape={operator.shape}")
    return placed(operator, mesh)  # type: ignore[no-any-return]


def split_for(mesh: DeviceMesh, operator: LinearOperator, axis: int, vectors: Iterable[object]) -> Split:
    """A sparse matrix's own; else that of the user's vectors, which the user's function may count on; else even."""
    if isinstance(operator, MatrixOperator) and isinstance(operator.A, SparseBase):
        return operator.A._layouts[1 - axis]._splits[0]
    for vector in vectors:
        if isinstance(vector, DistArray) and not vector._layout._owned:
            split = vector._layout._splits[0]
            if split.length == operator.shape[axis] and (split.mesh_axes or vector.ndim == 1):
                return split
    return Split.even(tuple(range(len(mesh._shape))), operator.shape[axis], mesh._shape)


def dtype_of(operator: LinearOperator, mesh: DeviceMesh, columns: Split) -> DType:
    if operator._known_dtype is None:
        integers = Space(mesh, columns, np.dtype(np.int8))
        operator.dtype = integers.lend(lambda zeros: dtype_of_product(operator, zeros), integers.zeros())
    return np.dtype(operator.dtype)


def working_dtype(*dtypes: DType) -> DType:
    """Single or double precision, real or complex. Any other dtype counts as double."""
    doubles = [dtype if dtype.char in "fdFD" else complex if dtype.kind == "c" else float for dtype in dtypes]
    return np.result_type(*doubles)


def report(mesh: DeviceMesh, line: str) -> None:
    """For `show=True`: once, and not by every rank."""
    if mesh._rank == 0:
        print(line)


class System:
    """`A @ x = b`, with the preconditioner `M`. Only `x` is the solver's own to write."""

    def __init__(
        self, mesh: DeviceMesh, A: Operator, b: object, x0: object, M: Operator | None, callback: Callback | None
    ) -> None:
        operator = square_operator(A, mesh)
        right = as_vector(b, "b", operator.shape, 0)
        if M is None and hasattr(A, "psolve"):
            M = FunctionOperator(operator.shape, A.psolve)
        preconditioner = None if M is None else aslinearoperator(M)
        if preconditioner is not None and preconditioner.shape != operator.shape:
            raise ValueError(
                f"matrix and preconditioner have different shapes: {operator.shape}, {preconditioner.shape}"
            )
        split = split_for(mesh, operator, 0, [right, x0])
        self.space = space = Space(mesh, split, working_dtype(dtype_of(operator, mesh, split), right.dtype))
        self.A, self.M, self.b = Action(operator, space), Action(preconditioner, space), space.block_of(right)
        self.is_preconditioned, self._callback, self._starts_at_zero = M is not None, callback, x0 is None
        if x0 is None:
            self.x = space.zeros()
        elif not isinstance(x0, str):
            self.x = space.copy(space.block_of(as_vector(x0, "x0", operator.shape, 1)))
        elif x0 == "Mb":
            self.x = self.M(self.b, space.empty())
        else:
            raise ValueError(f"x0 must be a vector or 'Mb', not {x0!r}")
        self.b_norm = space.norm(self.b)

    def tolerance(self, rtol: float, atol: float) -> float:
        """For the norm of the residual."""
        if atol is None or isinstance(atol, str) or atol < 0:
            raise ValueError(f"invalid `atol`={atol}; it must be a real, non-negative number")
        return max(float(atol), float(rtol) * float(self.b_norm))

    def residual(self, out: Array) -> Number:
        """Write `b - A @ x`, and return the square of its norm."""
        return self.space.updated_square(self.A(self.x, out), -1, (1, self.b))

    def first_residual(self) -> tuple[Array, Number]:
        if self._starts_at_zero:
            return self.space.copy(self.b), self.b_norm * self.b_norm
        r = self.space.empty()
        return r, self.residual(r)

    def call_back(self, with_copy: bool = False) -> None:
        if self._callback is not None:
            self.space.lend(self._callback, self.space.copy(self.x) if with_copy else self.x)

    def solution(self, info: int) -> Solution:
        return self.space.as_array(self.x), info

    def zero_solution(self) -> Solution:
        return self.space.as_array(self.space.zeros()), 0
