"""SciPy's direct solvers, for distributed matrices that are small enough to gather."""

from collections.abc import Callable
from typing import Any

import scipy.sparse.linalg

from mpishard._array.distarray import DistArray
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.interface import Array
from mpishard._engine.agreement import agreed
from mpishard._primitives.alignment import aligned
from mpishard._primitives.arguments import as_replicated
from mpishard._settings import settings
from mpishard.scipy._standing_in import stands_for
from mpishard.scipy.sparse._sparse_base import is_distributed_matrix, issparse
from mpishard.scipy.sparse.linalg._matrix_kinds import (
    Matrix,
    gathered_bytes,
    on_mesh,
    on_the_host,
)

_LEFT_TO_PETSC = (
    "At this size that is PETSc's job: examples/with_petsc.py hands it a matrix and takes the solution back. "
    "Or use cg, minres, gmres, bicgstab, lsqr, eigsh or lobpcg"
)


def whole_matrix(matrix: Matrix, purpose: str, remedy: str = _LEFT_TO_PETSC) -> Matrix:
    """On every rank's host, as NumPy's or SciPy's own."""
    if (needed := gathered_bytes(matrix)) > settings().gather_limit:
        raise NotImplementedError(
            f"{purpose} has no distributed form, and gathering its operand takes {needed:,} bytes on every rank, above "
            f"gather_limit={settings().gather_limit:,.0f}. {remedy}, or raise the limit with "
            "ms.options(gather_limit=)"
        )
    return on_the_host(matrix)


def _like(b: object, x: Array, mesh: DeviceMesh) -> Any:
    """A solution that every rank has, distributed as the right-hand side was."""
    if issparse(x):
        return on_mesh(x, mesh)
    whole = as_replicated(x, mesh)
    is_alike = isinstance(b, DistArray) and b.shape == x.shape and not b._layout._partial
    return aligned(whole, b._layout).copy() if is_alike else whole  # type: ignore[attr-defined]


class Factors:
    """SciPy's `SuperLU`, of which every rank has a copy, and whose `solve` also takes DistArrays."""

    def __init__(self, factors: scipy.sparse.linalg.SuperLU) -> None:
        self._factors = factors

    def solve(self, rhs: Array, trans: str = "N") -> Array:
        """Collective for a DistArray, which is gathered."""
        if not isinstance(rhs, DistArray):
            return self._factors.solve(rhs, trans)
        return _like(rhs, self._factors.solve(whole_matrix(rhs, "SuperLU.solve"), trans), rhs._mesh)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._factors, name)


def gathered_factors(mesh: DeviceMesh, factorise: Callable[..., Any], *args: object, **kwargs: object) -> Factors:
    return Factors(agreed(mesh, lambda: factorise(*args, **kwargs), factorise.__name__))


def _is_matrix(value: object) -> bool:
    """Plain ones too, as their factors may meet DistArrays: a preconditioner's do."""
    return is_distributed_matrix(value) or scipy.sparse.issparse(value)


def _factorisation(original: Callable[..., Any]) -> Callable[..., Any]:
    @stands_for(original, _is_matrix)
    def factorise(A: Matrix, *args: object, **kwargs: object) -> Factors:
        if not is_distributed_matrix(A):
            return Factors(original(A, *args, **kwargs))
        whole = scipy.sparse.csc_array(whole_matrix(A, original.__name__))
        return gathered_factors(A.mesh, original, whole, *args, **kwargs)

    return factorise


def _solve(original: Callable[..., Any]) -> Callable[..., Any]:
    @stands_for(original, is_distributed_matrix)
    def solve(A: Matrix, b: Matrix, *args: object, **kwargs: object) -> Any:
        mesh, name = (b if is_distributed_matrix(b) else A).mesh, original.__name__
        matrix, right = whole_matrix(A, name), whole_matrix(b, name)
        return _like(b, agreed(mesh, lambda: original(matrix, right, *args, **kwargs), name), mesh)

    return solve


splu, spilu = map(_factorisation, (scipy.sparse.linalg.splu, scipy.sparse.linalg.spilu))
spsolve, spsolve_triangular = map(_solve, (scipy.sparse.linalg.spsolve, scipy.sparse.linalg.spsolve_triangular))


@stands_for(scipy.sparse.linalg.factorized, _is_matrix)
def factorized(A: Matrix) -> Any:
    return splu(A).solve
