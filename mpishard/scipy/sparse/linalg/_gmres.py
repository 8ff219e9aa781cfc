"""Restarted GMRES (Saad and Schultz, 1986), preconditioned from the left."""

from __future__ import annotations

import math
from collections.abc import Iterator
from operator import mul

import numpy as np
import scipy.sparse.linalg

from mpishard._array.methods import Operand
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.interface import Array
from mpishard._device.vector_updates import Number, add_combination
from mpishard.scipy._standing_in import warn
from mpishard.scipy.sparse.linalg._problems import Callback, Operator, Solution, System, solver
from mpishard.scipy.sparse.linalg._rotations import Rotation
from mpishard.scipy.sparse.linalg._spaces import as_users_code


@solver(scipy.sparse.linalg.gmres)
def gmres(
    mesh: DeviceMesh,
    A: Operator,
    b: Operand,
    x0: Operand | None = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Operator | None = None,
    callback: Callback | None = None,
    callback_type: str | None = None,
) -> Solution:
    kind = _kind_of(callback, callback_type)
    system = System(mesh, A, b, x0, M, callback if kind == "x" else None)
    space, tolerance, b_norm = system.space, system.tolerance(rtol, atol), float(system.b_norm)
    if restart is not None and restart < 1:
        raise ValueError(f"restart must be at least 1, not {restart}")
    if b_norm == 0:
        return system.zero_solution()
    maxiter = 10 * space.size if maxiter is None else maxiter
    r, square = system.first_residual()
    if math.sqrt(square) < tolerance or square == 0:
        return system.solution(0)
    basis = space.empty(min(restart or 20, space.size) + 1)

    # A cycle sees only the preconditioned residual. Its goal is set anew from how the true one has followed.
    goal = (float(space.norm(system.M(system.b))) if system.is_preconditioned else b_norm) * min(1, tolerance / b_norm)
    caution, steps = 1.0, 0
    for _ in range(maxiter):
        start = float(space.norm(system.M(r, basis[0])))
        space.update(basis[0], np.float64(1) / start)
        fit = _LeastSquares(start)
        for column in _arnoldi(system, basis):
            fit.add(column)
            steps += 1
            if callback is not None and kind != "x":
                as_users_code(callback, np.float64(fit.residual / b_norm))
            is_out_of_steps = kind == "legacy" and steps == maxiter
            if fit.residual <= goal or is_out_of_steps:
                break
        factors = fit.solution()
        add_combination(system.x, factors, basis[: len(factors)])
        residual = math.sqrt(system.residual(r))
        system.call_back()
        if residual <= tolerance:
            return system.solution(0)
        if is_out_of_steps or column[-1] == 0:
            break
        caution = max(space.eps, caution / 4) if fit.residual <= goal else min(1.0, 1.5 * caution)
        goal = fit.residual * min(caution, tolerance / residual)
    return system.solution(maxiter)


def _kind_of(callback: Callback | None, callback_type: str | None) -> str | None:
    if callback_type not in (None, "x", "pr_norm", "legacy"):
        raise ValueError(f"Unknown callback_type: {callback_type!r}; pass 'x', 'pr_norm' or 'legacy'")
    if callback is not None and callback_type is None:
        warn(
            "gmres was given a callback but no `callback_type`, whose default SciPy will change; pass 'pr_norm', or "
            "'legacy' for what it does now",
            DeprecationWarning,
        )
    return None if callback is None else callback_type or "legacy"


def _arnoldi(system: System, basis: Array) -> Iterator[list[Number]]:
    """Extend the orthonormal rows from the first, and yield the Hessenberg matrix's columns. One may end in zero.

    This is modified Gram-Schmidt at the price of the classical kind (Swirydowicz, Langou, Ananthan, Yang and Thomas,
    2020): all products come from one pass, and are then corrected for the rows' slight overlaps.
    """
    space, overlaps = system.space, []
    for step in range(len(basis) - 1):
        known, v, w = basis[: step + 1], basis[step], basis[step + 1]
        if system.is_preconditioned:
            system.M(system.A(v), w)
        else:
            system.A(v, w)
        with_v, with_w = space.dots(known, basis[step : step + 2]).T
        overlaps.append(with_v[:step].conj().tolist())
        column: list[Number] = []
        for product, row in zip(with_w.tolist(), overlaps, strict=True):
            column.append(product - sum(map(mul, row, column)))
        add_combination(w, np.negative(column), known)
        length = float(space.norm(w))
        if length <= space.eps * math.hypot(length, *map(abs, column)):
            yield [*column, 0.0]
            return
        yield [*column, length]
        space.update(w, 1 / length)


class _LeastSquares:
    """The least `|start * e1 - H @ y|`, for a Hessenberg matrix that grows by columns."""

    def __init__(self, start: float) -> None:
        self._rotations: list[Rotation] = []
        self._triangle: list[list[Number]] = []  # by columns
        self._right: list[Number] = [start]

    @property
    def residual(self) -> float:
        return float(abs(self._right[-1]))

    def add(self, column: list[Number]) -> None:
        *column, below = column
        for place, earlier in enumerate(self._rotations):
            column[place : place + 2] = earlier(*column[place : place + 2])
        rotation, column[-1] = Rotation.clearing(column[-1], below)
        self._rotations.append(rotation)
        self._triangle.append(column)
        self._right[-1:] = rotation(self._right[-1], 0)

    def solution(self) -> list[Number]:
        y = self._right[:-1]
        for place, column in reversed(list(enumerate(self._triangle))):
            y[place] = y[place] / column[place] if column[place] else 0  # a singular operator may end the cycle so
            for above in range(place):
                y[above] -= column[above] * y[place]
        return y
