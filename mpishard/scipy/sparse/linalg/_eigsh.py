"""`eigsh`: its arguments, and the spectral transformations that it hands to Lanczos's method."""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import index
from typing import Any

import numpy as np
import scipy.sparse.linalg
from scipy.sparse.linalg import ArpackNoConvergence

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.vector_updates import conjugate
from mpishard._primitives.arguments import untyped_np
from mpishard.scipy._standing_in import warn
from mpishard.scipy.sparse._sparse_base import issparse
from mpishard.scipy.sparse.linalg._conjugate_gradients import cg
from mpishard.scipy.sparse.linalg._direct_solves import gathered_factors, whole_matrix
from mpishard.scipy.sparse.linalg._gmres import gmres
from mpishard.scipy.sparse.linalg._linear_operators import FunctionOperator, LinearOperator, MatrixOperator
from mpishard.scipy.sparse.linalg._problems import (
    Operator,
    as_vector,
    dtype_of,
    solver,
    split_for,
    square_operator,
    working_dtype,
)
from mpishard.scipy.sparse.linalg._spaces import Action, Space
from mpishard.scipy.sparse.linalg._thick_restart import PREFERENCES, Lanczos, Reals

# For each mode: from the eigenvalues of the transformed problem, and the shift, to those of the user's.
_TRANSFORMED_BACK: dict[str, Callable[[Reals, float], Reals]] = {
    "normal": lambda values, sigma: sigma + 1 / values,
    "buckling": lambda values, sigma: sigma * values / (values - 1),
    "cayley": lambda values, sigma: sigma * (values + 1) / (values - 1),
}


@solver(scipy.sparse.linalg.eigsh)
def eigsh(
    mesh: DeviceMesh,
    A: Operator,
    k: int = 6,
    M: Operator | None = None,
    sigma: float | None = None,
    which: str = "LM",
    v0: Operand | None = None,
    ncv: int | None = None,
    maxiter: int | None = None,
    tol: float = 0,
    return_eigenvectors: bool = True,
    Minv: Operator | None = None,
    OPinv: Operator | None = None,
    mode: str = "normal",
    rng: np.random.Generator | int | None = None,
) -> Any:
    operator, k = square_operator(A, mesh), index(k)
    mass, inverse = (
        None if given is None else square_operator(given, mesh) for given in (M, Minv if sigma is None else OPinv)
    )
    start = None if v0 is None else as_vector(v0, "v0", operator.shape, 0)
    space = _space_for(mesh, operator, mass, start)
    size, is_complex = space.size, space.dtype.kind == "c"
    if is_complex:  # SciPy hands these to `eigs`, and so takes its names too
        which = {"LR": "LA", "SR": "SA"}.get(which, which)
    width, maxiter = min(size, max(2 * k + 1, 20) if ncv is None else ncv), 10 * size if maxiter is None else maxiter
    faults = {
        "k must be greater than 0": k <= 0,
        f"which must be one of {' '.join(PREFERENCES)}, not {which!r}": which not in PREFERENCES,
        f"ncv must be k<ncv<=n, ncv={ncv}": width <= k < size,
        f"maxiter must be positive, maxiter={maxiter}": maxiter <= 0,
        f"unrecognized mode {mode!r}": sigma is not None and mode not in _TRANSFORMED_BACK,
        f"sigma must be real, or the shifted matrix is not Hermitian; it is {sigma}": sigma is not None and sigma.imag,
        "OPinv should not be specified with sigma = None": OPinv is not None and sigma is None,
        "Minv should not be specified with M = None, or with sigma": Minv is not None
        and (M is None or sigma is not None),
    }
    for fault in filter(faults.get, faults):
        raise ValueError(fault)
    if k >= size:
        warn("k >= N for an N * N matrix, so the dense eigh is tried instead", RuntimeWarning)
        if any(issparse(each) or isinstance(each, scipy.sparse.linalg.LinearOperator) for each in (A, M)):
            raise TypeError("Cannot use the dense eigh for a sparse matrix or an operator; use toarray(), or reduce k")
        values, vectors = all_eigenpairs(space, operator, mass)
        return (values, vectors) if return_eigenvectors else values

    tol, shift = tol if tol > 0 else space.eps / 2, None if sigma is None else float(sigma.real)
    transformed, weight = _transformed(space, operator, mass, inverse, shift, mode, tol)
    weighted = None if weight is None else Action(weight, space)
    found = Lanczos(space, Action(transformed, space), weighted, width, np.random.default_rng(rng)).solve(
        None if start is None else space.block_of(start),
        k,
        which,
        tol,
        maxiter,
        shift is not None and weight is not None,
    )
    values = found.values if shift is None else _TRANSFORMED_BACK[mode](found.values, shift)

    # ARPACK's orders.
    if return_eigenvectors:
        order = np.arange(len(values)) if is_complex else values.argsort(kind="stable")
    else:
        order = np.arange(len(values))[::-1] if is_complex or (shift is None and which != "BE") else values.argsort()
    values = values[order].astype(np.finfo(space.dtype).dtype)
    if not return_eigenvectors and len(values) == k:
        return values
    columns = mesh._device.empty(found.rows.shape[::-1], space.dtype)
    for column, row in enumerate(order.tolist()):
        columns[:, column] = found.rows[row]
    if len(values) < k:
        progress = f"No convergence ({found.cycles} iterations, {len(values)}/{k} eigenvectors converged)"
        raise ArpackNoConvergence(progress, values, space.as_array(columns))
    return values, space.as_array(columns)


def _space_for(mesh: DeviceMesh, A: LinearOperator, M: LinearOperator | None, start: object) -> Space:
    split = split_for(mesh, A, 0, [start])
    dtype = working_dtype(dtype_of(A, mesh, split))
    if M is not None:
        if M.shape != A.shape:
            raise ValueError(f"wrong M dimensions {M.shape}, should be {A.shape}")
        if (other := dtype_of(M, mesh, split)).char.lower() != A.dtype.char.lower():
            warn(f"M does not have the same type precision as A ({other}, {A.dtype}), which may slow convergence")
        dtype = np.promote_types(dtype, np.complex64) if other.kind == "c" else dtype
    return Space(mesh, split, dtype)


def all_eigenpairs(space: Space, A: LinearOperator, B: LinearOperator | None) -> tuple[Reals, DistArray]:
    """Ascending, by dense factorisations: for when so many are wanted that they are nearly a square matrix."""
    identity, linalg = space.as_array(space.identity()), untyped_np.linalg
    if B is None:
        values, vectors = linalg.eigh(A @ identity)
    else:
        whitening = conjugate(linalg.inv(linalg.cholesky(B @ identity))).T
        values, vectors = linalg.eigh(conjugate(whitening).T @ (A @ whitening))
        vectors = whitening @ vectors
    return values.unshard(device="cpu"), vectors


def _transformed(
    space: Space,
    A: LinearOperator,
    M: LinearOperator | None,
    inverse: LinearOperator | None,
    sigma: float | None,
    mode: str,
    tol: float,
) -> tuple[LinearOperator, LinearOperator | None]:
    """The operator to iterate with, and that of the inner product in which it is Hermitian."""
    if sigma is None:
        return (A, None) if M is None else ((inverse or _iterated_inverse(cg, M, "Minv", tol)) @ A, M)
    inverse = inverse or _shifted_inverse(space, A, M, sigma, tol)
    if mode == "buckling":
        return inverse @ A, A
    if mode == "cayley":
        return inverse @ _plus(A, sigma, M), M
    return inverse if M is None else inverse @ M, M


def _plus(A: LinearOperator, factor: float, M: LinearOperator | None) -> LinearOperator:
    return FunctionOperator(A.shape, lambda x: A @ x + factor * (x if M is None else M @ x), dtype=A.dtype)


def _shifted_inverse(
    space: Space, A: LinearOperator, M: LinearOperator | None, sigma: float, tol: float
) -> LinearOperator:
    """Of `A - sigma * M`."""
    if not (isinstance(A, MatrixOperator) and isinstance(M, MatrixOperator | None)):
        return _iterated_inverse(
            gmres, _plus(A, -sigma, M), "OPinv", max(tol, 1000 * math.sqrt(space.size) * space.eps)
        )
    if not issparse(A.A):
        identity = space.as_array(space.identity())
        mass = identity if M is None else M.A.toarray() if issparse(M.A) else M.A
        return MatrixOperator(untyped_np.linalg.inv(A.A - sigma * mass))
    purpose = "eigsh with sigma but no OPinv"
    mass = scipy.sparse.eye_array(space.size) if M is None else scipy.sparse.csc_array(whole_matrix(M.A, purpose))
    shifted = scipy.sparse.csc_array(whole_matrix(A.A, purpose) - sigma * mass, dtype=space.dtype)
    return FunctionOperator(
        A.shape, gathered_factors(space.mesh, scipy.sparse.linalg.splu, shifted).solve, dtype=space.dtype
    )


def _iterated_inverse(method: Callable[..., Any], matrix: LinearOperator, argument: str, rtol: float) -> LinearOperator:
    def solve(b: DistArray) -> Any:
        x, info = method(matrix, b, rtol=rtol)
        if info:
            raise ValueError(
                f"{method.__name__} did not converge (info={info}) in eigsh's inner solve; pass {argument}"
            )
        return x

    return FunctionOperator(matrix.shape, solve, dtype=matrix.dtype)
