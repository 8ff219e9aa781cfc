"""Cholesky and LU factors, and solves. `overwrite_` arguments only permit, and nothing is overwritten."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand
from mpishard._array.registry import NoDistributedForm
from mpishard._dense.cyclic import Cyclic, block_for
from mpishard._dense.elimination import lu_in_place
from mpishard._ops.linalg.matrix_cases import layout_like
from mpishard._primitives.arguments import as_replicated, on_host, untyped_np
from mpishard._primitives.blocks import empty, positions
from mpishard.scipy._standing_in import stands_for, warn
from mpishard.scipy.linalg._matrices import adjoint, divided, finite, mirrored, taken

_TRANSPOSITIONS = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


@stands_for(scipy.linalg.cholesky)
def cholesky(a: Operand, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.cholesky(*taken(a, check_finite=check_finite), upper=not lower)


@stands_for(scipy.linalg.cho_factor)
def cho_factor(a: Operand, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.cholesky(*taken(a, check_finite=check_finite), upper=not lower), lower


@stands_for(scipy.linalg.cho_solve)
def cho_solve(
    c_and_lower: tuple[Operand, bool], b: Operand, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factor, wanted = taken(c_and_lower[0], b, check_finite=check_finite)
    lower, upper = (factor, adjoint(factor))[:: 1 if c_and_lower[1] else -1]
    return divided(upper, divided(lower, wanted, is_lower=True), is_lower=False)


def _transposed(a: DistArray, trans: int | str) -> tuple[DistArray, bool]:
    """The matrix that `trans` asks for, and whether its halves have changed places."""
    if (letter := _TRANSPOSITIONS.get(trans)) is None:
        raise ValueError(f"trans must be one of {[*_TRANSPOSITIONS]}, not {trans!r}")
    return (a, False) if letter == "N" else (a.T if letter == "T" else adjoint(a), True)


def _first_zero_on_diagonal(a: DistArray) -> int | None:
    is_zero = a.diagonal() == 0
    return int(is_zero.argmax()) if is_zero.any() else None


@stands_for(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Operand,
    b: Operand,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    triangle, wanted = taken(a, b, check_finite=check_finite)
    if not unit_diagonal and (index := _first_zero_on_diagonal(triangle)) is not None:
        raise np.linalg.LinAlgError(f"singular matrix: element {index} of its diagonal is zero")
    triangle, is_turned = _transposed(triangle, trans)
    return divided(triangle, wanted, bool(lower) != is_turned, unit_diagonal)


def _lu(a: DistArray) -> tuple[DistArray, NDArray[np.int32]]:
    matrix = Cyclic.of(a, a.dtype, block_for(a))
    swaps = lu_in_place(matrix).astype(np.int32)
    return matrix.to_array(a._layout, a._mesh), swaps


def _pivoted_order(swaps: NDArray[np.int32], length: int) -> NDArray[np.intp]:
    order = list(range(length))
    for row, other in enumerate(swaps.tolist()):
        order[row], order[other] = order[other], order[row]
    return np.array(order)


@stands_for(scipy.linalg.lu_factor)
def lu_factor(a: Operand, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    factors, swaps = _lu(*taken(a, check_finite=check_finite, is_square=False))
    if (index := _first_zero_on_diagonal(factors)) is not None:
        message = f"Singular matrix: diagonal number {index + 1} is exactly zero"
        warn(message, scipy.linalg.LinAlgWarning)
    return factors, as_replicated(swaps, factors._mesh)


@stands_for(scipy.linalg.lu_solve)
def lu_solve(
    lu_and_piv: tuple[Operand, Operand],
    b: Operand,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    factors, wanted = taken(lu_and_piv[0], b, check_finite=False)
    wanted = finite(wanted, check_finite)
    order = _pivoted_order(np.asarray(on_host(lu_and_piv[1])), len(factors))
    factors, is_turned = _transposed(factors, trans)
    halfway = divided(factors, wanted if is_turned else wanted[order], True, has_unit_diagonal=not is_turned)
    solution = divided(factors, halfway, False, has_unit_diagonal=is_turned)
    return solution[np.argsort(order)] if is_turned else solution


@stands_for(scipy.linalg.lu)
def lu(
    a: Operand, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True, p_indices: bool = False
) -> Any:
    factors, swaps = _lu(*taken(a, check_finite=check_finite, is_square=False))
    mesh, height, rank = factors._mesh, len(factors), min(factors.shape)
    lower, upper = untyped_np.tril(factors[:, :rank]), untyped_np.triu(factors[:rank])
    untyped_np.fill_diagonal(lower, 1)
    places = np.argsort(_pivoted_order(swaps, height))
    if permute_l:
        return lower[places], upper
    if p_indices:
        return as_replicated(places.astype(np.int32), mesh), lower, upper
    permutation = empty(layout_like((height, height), factors), np.finfo(factors.dtype).dtype, mesh)
    rows, columns = (positions(permutation._layout, axis, mesh) for axis in range(2))
    permutation._local[...] = mesh._device.adopt(places)[rows] == columns
    return permutation, lower, upper


def _as_assumed(a: DistArray, assume_a: str | None, is_lower: bool) -> Any:
    """The full matrix that SciPy would read into `a`."""
    match assume_a:
        case None | "gen" | "general":
            return a
        case "sym" | "symmetric" | "her" | "hermitian":
            return mirrored(a, is_lower, is_hermitian=assume_a.startswith("her"))
        case "lower triangular" | "upper triangular":
            return untyped_np.tril(a) if assume_a.startswith("lower") else untyped_np.triu(a)
    raise NoDistributedForm(f"with assume_a={assume_a!r}")


def _solution(a: DistArray, b: DistArray, assume_a: str | None, is_lower: bool, is_transposed: bool) -> Any:
    if assume_a in ("pos", "positive definite"):
        return cho_solve(cho_factor(a, is_lower, check_finite=False), b, check_finite=False)
    matrix = _as_assumed(a, assume_a, is_lower)
    return np.linalg.solve(matrix.T if is_transposed else matrix, b)


@stands_for(scipy.linalg.solve)
def solve(
    a: Operand,
    b: Operand,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    matrix, wanted = taken(a, b, check_finite=check_finite, promotes=True)
    if transposed and matrix.dtype.kind == "c":
        raise NoDistributedForm("with transposed=True for a complex matrix; pass its transpose")
    return _solution(matrix, wanted, assume_a, lower, transposed)


@stands_for(scipy.linalg.inv)
def inv(
    a: Operand,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Any:
    (matrix,) = taken(a, check_finite=check_finite)
    if assume_a in ("pos", "positive definite"):
        identity = untyped_np.linalg.matrix_power(matrix, 0)
        return _solution(matrix, identity, assume_a, lower, is_transposed=False)
    return np.linalg.inv(_as_assumed(matrix, assume_a, lower))


@stands_for(scipy.linalg.det)
def det(a: Operand, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    (matrix,) = taken(a, check_finite=check_finite)
    return np.linalg.det(matrix.astype(np.result_type(matrix.dtype, np.float64), copy=False))
