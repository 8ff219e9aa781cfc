"""LOBPCG (Knyazev, 2001), in which converged vectors stay in the basis but get no new directions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import combinations_with_replacement
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.linalg
import scipy.sparse.linalg
from numpy.linalg import LinAlgError
from numpy.typing import NDArray

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.arrays import device_of, packed, to_host
from mpishard._device.interface import Array
from mpishard._device.vector_updates import conjugate
from mpishard._sparse.storage import as_dense
from mpishard.scipy._standing_in import warn
from mpishard.scipy.sparse.linalg._eigsh import all_eigenpairs
from mpishard.scipy.sparse.linalg._linear_operators import FunctionOperator, LinearOperator, Product
from mpishard.scipy.sparse.linalg._problems import (
    Operator,
    report,
    solver,
    split_for,
    square_operator,
    working_dtype,
)
from mpishard.scipy.sparse.linalg._spaces import Action, Space, as_users_code

Small: TypeAlias = NDArray[Any]  # on the host, and the same on every rank


def _is_function(given: object) -> bool:
    return callable(given) and not hasattr(given, "shape")


def _mesh_of_functions(A: Any, X: Any, B: Any = None, M: Any = None, *args: Any, **kwargs: Any) -> DeviceMesh | None:
    """The user's functions may use distributed arrays, which only their results can show."""
    products = (as_users_code(given, 1.0 * X) for given in (A, B, M) if _is_function(given) and np.ndim(X) == 2)
    return next((product._mesh for product in products if isinstance(product, DistArray)), None)


@solver(scipy.sparse.linalg.lobpcg, _mesh_of_functions)
def lobpcg(
    mesh: DeviceMesh,
    A: Operator | Product,
    X: Operand,
    B: Operator | Product | None = None,
    M: Operator | Product | None = None,
    Y: Operand | None = None,
    tol: float | None = None,
    maxiter: int | None = None,
    largest: bool = True,
    verbosityLevel: int = 0,
    retLambdaHistory: bool = False,
    retResidualNormsHistory: bool = False,
    restartControl: int = 20,
) -> tuple[Any, ...]:
    start, fixed = _start_and_constraints(X, Y)
    (size, count), constraints = start.shape, 0 if fixed is None else fixed.shape[1]
    operator = _as_operator(A, size, mesh)
    weight, preconditioner = (None if given is None else _as_operator(given, size, mesh) for given in (B, M))
    space = _space_for(mesh, operator, weight, start, fixed)
    if size - constraints < 5 * count:
        warn(f"The problem size {size}, less {constraints} constraints, is too small for {count} vectors; using eigh")
        if fixed is not None:
            raise NotImplementedError("the dense eigensolver does not support constraints; ask for fewer vectors")
        values, vectors = all_eigenpairs(space, operator, weight)
        chosen = _end_of_spectrum(count, largest)
        return values[chosen], vectors[:, chosen].copy()
    if tol is None or tol <= 0:
        tol = math.sqrt(np.finfo(start.dtype).eps) * size

    pencil = _Pencil(space, operator, weight, fixed, count, largest)
    try:
        x, values = pencil.restarted(space.block_of(start))
    except LinAlgError as error:
        raise ValueError("Linearly dependent initial approximations; give X independent columns") from error
    precondition, is_active, p = Action(preconditioner, space), np.ones(count, bool), None
    history: list[tuple[Small, Small]] = []
    least, best, best_step, most_steps = math.inf, x.V, 0, (20 if maxiter is None else maxiter) + 1
    for step in range(most_steps + 1):
        residuals, norms = pencil.residuals(x, values)
        history.append((values, norms))
        if verbosityLevel:
            report(mesh, f"lobpcg {step:4}: eigenvalues {values}, residual norms {norms}")
        if (mean := math.fsum(norms) / count) < least:
            least, best, best_step = mean, x.V, step
        elif mean > 2**restartControl * least:
            x, p = pencil.with_products(x.V), None
        is_active &= norms > tol
        if step == most_steps or not is_active.any():
            break
        active = mesh._device.adopt(np.flatnonzero(is_active))
        try:
            w = pencil.new_directions(precondition(packed(residuals[:, active])), x)
            x, p, values = pencil.improved(x, w, p and p.columns(active))
        except LinAlgError as error:
            warn(f"Failed at iteration {step}, short of the tolerance {tol}, with accuracies {norms}: {error}")
            break
    if norms.max() > tol:
        warn(f"Exited at iteration {step} with accuracies {norms}, short of the tolerance {tol}; using {best_step}")

    # The products have only been updated since the start, and have drifted.
    x, values = pencil.restarted(best)
    history[best_step + 1 :] = [(values, norms := pencil.residuals(x, values)[1])]
    if norms.max() > tol:
        warn(f"Exited postprocessing with accuracies {norms}, short of the tolerance {tol}")
    asked = [part for part, is_asked in enumerate([retLambdaHistory, retResidualNormsHistory]) if is_asked]
    return values, space.as_array(x.V), *([entry[part].squeeze() for entry in history] for part in asked)


def _start_and_constraints(X: object, Y: object) -> tuple[Array, Array | None]:
    start, fixed = as_dense(X), None if Y is None else as_dense(Y)
    if start.ndim != 2:
        raise ValueError(
            f"expected rank-2 array for argument X, with a column for each vector, not shape {start.shape}"
        )
    if start.dtype.kind not in "fc":
        warn(f"Data type for argument X is {start.dtype}, so it is converted to float32")
        start = start.astype(np.float32)
    if fixed is not None and fixed.ndim != 2:
        warn(f"Expected rank-2 array for argument Y, not shape {fixed.shape}, so there are no constraints")
        fixed = None
    if fixed is not None and len(fixed) != len(start):
        raise ValueError(f"X and Y must have as many rows, but have shapes {start.shape} and {fixed.shape}")
    return start, fixed


def _as_operator(given: Any, size: int, mesh: DeviceMesh) -> LinearOperator:
    if _is_function(given):
        return FunctionOperator((size, size), lambda x: given(x.reshape(size, 1)), matmat=given)
    operator = square_operator(given, mesh)
    if operator.shape[0] != size:
        raise ValueError(f"dimension mismatch: an operator of shape {operator.shape}, and X with {size} rows")
    return operator


def _space_for(mesh: DeviceMesh, A: LinearOperator, B: LinearOperator | None, X: Array, Y: Array | None) -> Space:
    space = Space(mesh, split_for(mesh, A, 0, [X]), working_dtype(X.dtype))
    dtypes = [space.dtype] if Y is None or Y.dtype.kind not in "fc" else [space.dtype, Y.dtype]
    for operator in filter(None, (A, B)):
        dtype = operator._known_dtype
        dtypes.append(space.lend(operator.matmat, space.zeros()[:, None]).dtype if dtype is None else dtype)
    return Space(mesh, space.split, working_dtype(np.result_type(*dtypes)))


def _end_of_spectrum(count: int, largest: bool) -> slice:
    return slice(None, -count - 1, -1) if largest else slice(count)


def _times(columns: Array, factors: Small) -> Array:
    return columns @ device_of(columns).adopt(np.ascontiguousarray(factors, columns.dtype))


def _local_gram(first: Array, second: Array) -> Small:
    return to_host(conjugate(first).T @ second)


class _Block(NamedTuple):
    """Vectors, as columns, with their products. Without a `B`, `BV` is `V` itself."""

    V: Array
    AV: Array
    BV: Array

    def mapped(self, function: Callable[..., Array], *others: _Block) -> _Block:
        V, AV, *BV = map(function, self[: 2 if self.BV is self.V else 3], *others)
        return _Block(V, AV, BV[0] if BV else V)

    def times(self, factors: Small) -> _Block:
        return self.mapped(lambda part: _times(part, factors))

    def columns(self, chosen: Array) -> _Block:
        return self if len(chosen) == self.V.shape[1] else self.mapped(lambda part: part[:, chosen])

    def add(self, other: _Block) -> _Block:
        """In place."""
        return self.mapped(lambda mine, theirs: np.add(mine, theirs, out=mine), other)


class _Pencil:
    """`A @ x = value * B @ x`, for `x` that are `B`-orthogonal to the constraints. Failures are LinAlgErrors."""

    def __init__(
        self, space: Space, A: LinearOperator, B: LinearOperator | None, Y: Array | None, count: int, largest: bool
    ) -> None:
        self._space, self._A, self._B, self._has_B = space, Action(A, space), Action(B, space), B is not None
        self._wanted = _end_of_spectrum(count, largest)
        try:
            self._constraints = [] if Y is None else [self._orthonormal(space.block_of(Y))]
        except LinAlgError as error:
            raise ValueError("Linearly dependent constraints; give Y independent columns") from error

    def with_products(self, V: Array) -> _Block:
        return _Block(V, self._kept(self._A, V), self._kept(self._B, V) if self._has_B else V)

    def _kept(self, action: Action, V: Array) -> Array:
        return action(V, self._space.mesh._device.empty(V.shape, V.dtype))

    def _whitening(self, V: Array, BV: Array) -> Small:
        """What makes the columns `B`-orthonormal."""
        gram = self._space.total(_local_gram(V, BV))
        if not np.isfinite(gram).all():
            raise LinAlgError("the vectors hold an infinity or a NaN")
        return self._space.once(lambda: np.linalg.inv(np.linalg.cholesky(gram).conj().T))

    def _orthonormal(self, V: Array, against: Sequence[tuple[Array, Array]] = ()) -> tuple[Array, Array]:
        """`V` and `B @ V`, without their parts along other such pairs."""
        for other, weighted in against:
            V = V - _times(other, self._space.total(_local_gram(weighted, V)))
        BV = self._B(V)
        factors = self._whitening(V, BV)
        return (result := _times(V, factors)), _times(BV, factors) if self._has_B else result

    def new_directions(self, V: Array, *known: _Block) -> _Block:
        V, BV = self._orthonormal(V, [*self._constraints, *((block.V, block.BV) for block in known)])
        return _Block(V, self._kept(self._A, V), BV)

    def restarted(self, V: Array) -> tuple[_Block, Small]:
        """The best vectors in the span of these, and their values."""
        block = self.new_directions(V)
        values, (factors,) = self._rayleigh_ritz([block])
        return block.times(factors), values

    def residuals(self, x: _Block, values: Small) -> tuple[Array, Small]:
        residuals = x.AV - x.BV * self._space.mesh._device.adopt(values)
        return residuals, np.sqrt(self._space.total(_local_gram(residuals, residuals).diagonal().real))

    def improved(self, x: _Block, w: _Block, p: _Block | None) -> tuple[_Block, _Block, Small]:
        """The best vectors in the span of all three, the step to them, and their values."""
        best = None
        if p is not None:
            with suppress(LinAlgError):  # the last step has become dependent on the others, and is left out
                p = p.times(self._whitening(p.V, p.BV))
                best = self._rayleigh_ritz([x, w, p])
        values, (of_x, of_w, *of_p) = best or self._rayleigh_ritz([x, w])
        step = w.times(of_w).add(p.times(of_p[0])) if p and of_p else w.times(of_w)
        return x.times(of_x).add(step), step, values

    def _rayleigh_ritz(self, blocks: Sequence[_Block]) -> tuple[Small, list[Small]]:
        """The wanted values, and each block's factors in their vectors."""
        bounds = np.cumsum([0, *(block.V.shape[1] for block in blocks)])
        grams = np.zeros((2, bounds[-1], bounds[-1]), self._space.dtype)  # their upper halves
        for i, j in combinations_with_replacement(range(len(blocks)), 2):
            products = [_local_gram(blocks[i].V, other) for other in (blocks[j].AV, blocks[j].BV)]
            grams[:, bounds[i] : bounds[i + 1], bounds[j] : bounds[j + 1]] = products
        grams = self._space.total(grams)
        if not np.isfinite(grams).all():
            raise LinAlgError("the operator gave an infinity or a NaN")
        values, vectors = self._space.once(lambda: scipy.linalg.eigh(*grams, lower=False))
        return values[self._wanted].copy(), np.split(vectors[:, self._wanted], bounds[1:-1])
