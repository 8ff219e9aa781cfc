"""Functions with no distributed form. SciPy would not know a distributed matrix, so a small one is gathered."""

from collections.abc import Callable
from functools import partial
from typing import Any

import scipy.sparse.linalg

from mpishard._device.arrays import is_plain_array
from mpishard._engine.agreement import agreed, from_root
from mpishard._primitives.arguments import as_replicated
from mpishard._primitives.once import map_nested
from mpishard.scipy._standing_in import stands_for
from mpishard.scipy.sparse._sparse_base import is_distributed_matrix, issparse
from mpishard.scipy.sparse.linalg._direct_solves import whole_matrix
from mpishard.scipy.sparse.linalg._linear_operators import LinearOperator, MatrixOperator
from mpishard.scipy.sparse.linalg._matrix_kinds import Matrix, on_mesh
from mpishard.scipy.sparse.linalg._problems import mesh_of_product
from mpishard.scipy.sparse.linalg._spaces import as_users_code

_ON_ROOT = "Call it on one rank with .gather()"
_REMEDIES = {
    "bicg cgs gcrotmk lgmres qmr tfqmr": "Use gmres or bicgstab",
    "lsmr": "Use lsqr",
    "eigs": "For a Hermitian matrix use eigsh or lobpcg",
    "svds": "Use eigsh on A.conj().T @ A",
    "inv": "Solve with cg or gmres, hand the matrix to PETSc as examples/with_petsc.py does",
    "expm_multiply": "Step in time with integrate.solve_ivp",
    "expm funm_multiply_krylov is_sptriangular onenormest spbandwidth": _ON_ROOT,
}


def _unwrapped(value: object) -> Matrix:
    return value.A if isinstance(value, MatrixOperator) and is_distributed_matrix(value.A) else value


def on_gathered(original: Callable[..., Any], remedy: str, /, *args: Matrix, **kwargs: Matrix) -> Any:
    """SciPy's function of the whole matrices. Its arrays and matrices come back distributed. Collective."""
    args, kwargs = map_nested((args, kwargs), _unwrapped)
    values, name = [*args, *kwargs.values()], original.__name__
    mesh = next(filter(is_distributed_matrix, values)).mesh
    args, kwargs = map_nested(
        (args, kwargs), lambda value: whole_matrix(value, name, remedy) if is_distributed_matrix(value) else value
    )

    def delivered(value: Matrix) -> Any:
        if issparse(value):
            return on_mesh(value, mesh)
        return as_replicated(value, mesh) if is_plain_array(value) else value

    # Once for all, as some start from random vectors; but the user's own functions run on every rank.
    run = agreed if any(map(callable, values)) else from_root
    return map_nested(run(mesh, lambda: original(*args, **kwargs)), delivered)


def gathering(original: Callable[..., Any], remedy: str = _ON_ROOT) -> Callable[..., Any]:
    @stands_for(original, lambda value: is_distributed_matrix(value) or isinstance(value, LinearOperator))
    def run(*args: Matrix, **kwargs: Matrix) -> Any:
        values = [*args, *kwargs.values()]
        # SciPy would hand it each rank's own random vectors, and BLAS its results.
        if any(mesh_of_product(value) is not None for value in values if isinstance(value, LinearOperator)):
            raise NotImplementedError(
                f"{original.__name__} has no distributed form, and takes no operator that returns DistArrays. "
                f"{remedy}, or pass a matrix within gather_limit"
            )
        if any(is_distributed_matrix(_unwrapped(value)) for value in values):
            return on_gathered(original, remedy, *args, **kwargs)
        return as_users_code(partial(original, *args, **kwargs))

    return run


GATHERING = {
    name: gathering(getattr(scipy.sparse.linalg, name), remedy)
    for names, remedy in _REMEDIES.items()
    for name in names.split()
    if name in scipy.sparse.linalg.__all__
}
