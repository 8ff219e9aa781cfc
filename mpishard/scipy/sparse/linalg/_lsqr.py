"""LSQR (Paige and Saunders, 1982), with their estimates and stopping rules."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse.linalg

from mpishard._array.methods import Operand
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.interface import Array
from mpishard._sparse.storage import as_dense
from mpishard.scipy.sparse.linalg._linear_operators import LinearOperator, aslinearoperator
from mpishard.scipy.sparse.linalg._problems import (
    Operator,
    as_vector,
    dtype_of,
    report,
    solver,
    split_for,
    working_dtype,
)
from mpishard.scipy.sparse.linalg._rotations import Rotation
from mpishard.scipy.sparse.linalg._spaces import Action, Space, placed

_EPS = sys.float_info.epsilon


@solver(scipy.sparse.linalg.lsqr)
def lsqr(
    mesh: DeviceMesh,
    A: Operator,
    b: Operand,
    damp: float = 0.0,
    atol: float = 1e-6,
    btol: float = 1e-6,
    conlim: float = 1e8,
    iter_lim: int | None = None,
    show: bool = False,
    calc_var: bool = False,
    x0: Operand | None = None,
) -> tuple[Any, ...]:
    operator = placed(aslinearoperator(A), mesh)
    right = as_dense(b)
    right = as_vector(right if right.ndim == 1 else right.reshape(-1), "b", operator.shape, 0)
    guess = None if x0 is None else as_vector(x0, "x0", operator.shape, 1)
    splits = split_for(mesh, operator, 0, [right]), split_for(mesh, operator, 1, [guess, right])
    dtype = working_dtype(dtype_of(operator, mesh, splits[1]), right.dtype, (right if guess is None else guess).dtype)
    rows, columns = (Space(mesh, split, dtype) for split in splits)
    iter_lim = 2 * columns.size if iter_lim is None else iter_lim

    u, x = rows.copy(rows.block_of(right)), columns.zeros() if guess is None else columns.copy(columns.block_of(guess))
    b_norm = float(rows.norm(u))
    if guess is not None:
        rows.update(u, 1, (-1, Action(operator, columns, rows)(x)))
    steps = _bidiagonalisation(operator, rows, columns, u)
    beta, alpha, v = next(steps)
    w, variances = columns.copy(v), columns.zeros()
    w_square, rho_bar, phi_bar, b_norm = 1.0, alpha, beta, b_norm or beta
    r1_norm = r2_norm = beta
    ar_norm, a_norm, inverse_norm, x_norm, damped_norm, solution_norm = (
        alpha * beta,
        0.0,
        0.0,
        0.0,
        0.0,
        _SolutionNorm(),
    )
    stop = count = 0
    while not stop and count < iter_lim and (count or ar_norm):
        count, last_alpha = count + 1, alpha
        beta, alpha, v = next(steps)
        a_norm = math.hypot(a_norm, last_alpha, beta, damp)

        # One rotation clears the damping, and another the entry below the diagonal.
        rotation, rho_bar = Rotation.clearing(rho_bar, damp)
        phi_bar, psi = rotation(phi_bar, 0.0)
        rotation, rho = Rotation.clearing(rho_bar, beta)
        theta, rho_bar = rotation(0.0, alpha)
        phi, phi_bar = rotation(phi_bar, 0.0)

        columns.update(x, 1, (phi / rho, w))
        if calc_var:
            columns.update(variances, 1, (1 / (rho * rho), w * w))
        inverse_norm = math.hypot(inverse_norm, math.sqrt(w_square) / rho)
        w_square = columns.updated_square(w, -theta / rho, (1, v))

        x_norm, damped_norm = solution_norm.after(rho, theta, phi), math.hypot(damped_norm, psi)
        r2_norm, ar_norm = math.hypot(phi_bar, damped_norm), alpha * abs(rotation.sine * phi)
        r1_square = r2_norm * r2_norm - damp * damp * solution_norm.settled_square
        r1_norm = math.copysign(math.sqrt(abs(r1_square)), r1_square) if damp else r2_norm
        gradient, reciprocal = ar_norm / (a_norm * r2_norm + _EPS), 1 / (a_norm * inverse_norm + _EPS)
        reasons = [
            r2_norm <= btol * b_norm + atol * a_norm * x_norm,
            gradient <= atol,
            conlim > 0 and reciprocal <= 1 / conlim,
            *(1 + small <= 1 for small in (r2_norm / (b_norm + a_norm * x_norm), gradient, reciprocal)),
            count >= iter_lim,
        ]
        stop = reasons.index(True) + 1 if any(reasons) else 0
        if show:
            report(
                mesh, f"lsqr {count:6}: residual {r1_norm:.3e}, gradient {gradient:.1e}, |A| {a_norm:.1e}, istop {stop}"
            )

    # SciPy adds to zeros of double precision.
    wide = np.promote_types(dtype, float)
    solution = columns.as_array(x.astype(wide if guess is None else dtype, copy=False))
    var = columns.as_array(variances.astype(wide, copy=False) if calc_var else variances.real.astype(float))
    return solution, stop, count, r1_norm, r2_norm, a_norm, a_norm * inverse_norm, ar_norm, x_norm, var


def _bidiagonalisation(
    operator: LinearOperator, rows: Space, columns: Space, u: Array
) -> Iterator[tuple[float, float, Array]]:
    """Golub and Kahan's, from `u`: each step's two lengths, and its right vector."""
    forward, backward = Action(operator, columns, rows), Action(operator.H, rows, columns)
    v, alpha = columns.zeros(), 0.0
    for step in itertools.count():
        beta = math.sqrt(rows.updated_square(u, -alpha, (1, forward(v)))) if step else float(rows.norm(u))
        if beta:
            rows.update(u, 1 / beta)
            if alpha := math.sqrt(columns.updated_square(v, -beta, (1, backward(u)))):
                columns.update(v, 1 / alpha)
        yield beta, alpha, v


class _SolutionNorm:
    """The norm of the solution of an upper bidiagonal system that grows, from its LQ factorisation."""

    def __init__(self) -> None:
        self._rotation, self._last, self.settled_square = Rotation(), 0.0, 0.0

    def after(self, diagonal: float, beside: float, right: float) -> float:
        below, pivot = self._rotation(0.0, diagonal)
        rest = right - below * self._last
        norm = math.hypot(math.sqrt(self.settled_square), rest / pivot)
        self._rotation, length = Rotation.clearing(pivot, beside)
        self._last = rest / length
        self.settled_square += self._last * self._last
        return norm
