"""mpishard.scipy.linalg against SciPy's."""

import numpy as np
import pytest
import scipy.linalg

import mpishard as ms
from mpishard.scipy import linalg
from mpishard.testing import assert_allclose
from tests.support.against_scipy import SCIPY
from tests.support.arrays import place, random_placements

pytestmark = pytest.mark.mpi

SIZE = 11


def unsigned(values, vectors):
    return values, abs(vectors)


# Of a general matrix, a definite one with noise above its diagonal, a vector and a wide matrix.
CASES = {
    "cholesky": lambda la, a, d, v, w: (la.cholesky(d, lower=True), la.cholesky(d.T)),
    "cho_solve": lambda la, a, d, v, w: (la.cho_solve(la.cho_factor(d, True), v), la.cho_solve(la.cho_factor(d.T), w)),
    "few columns": lambda la, a, d, v, w: [
        la.solve_triangular(d[::-1, ::-1], w[:, :2], trans, lower) for trans in "NTC" for lower in (False, True)
    ],
    "many columns": lambda la, a, d, v, w: (
        la.solve_triangular(d, w, 2, True),
        la.solve_triangular(a, w, 1, False, True),
    ),
    "lu_factor": lambda la, a, d, v, w: (*la.lu_factor(w), *la.lu_factor(w.T)),
    "lu_solve": lambda la, a, d, v, w: [la.lu_solve(la.lu_factor(a), b, trans) for b, trans in ((v, 0), (w, 2))],
    "lu": lambda la, a, d, v, w: (*la.lu(a), *la.lu(w, permute_l=True), *la.lu(w.T, p_indices=True)),
    "solve": lambda la, a, d, v, w: [la.solve(d, v, True, assume_a=kind) for kind in ("gen", "sym", "her", "pos")],
    "short integers": lambda la, a, d, v, w: [la.solve(d.real.astype("i2"), (9 * v.real).astype("i1"))],
    "inv": lambda la, a, d, v, w: (la.inv(a), la.det(a)),
    "eigh": lambda la, a, d, v, w: unsigned(*la.eigh(a, lower=False, subset_by_index=(2, 4))),
    "generalised": lambda la, a, d, v, w: [x for kind in (1, 3) for x in unsigned(*la.eigh(a, d, type=kind))],
    "eigvalsh": lambda la, a, d, v, w: [la.eigvalsh(a, d.T, lower=False, type=2, subset_by_value=(0, np.inf))],
    "qr": lambda la, a, d, v, w: (*la.qr(w.T), *la.qr(w.T, mode="r")),
    "singular": lambda la, a, d, v, w: (la.svdvals(w), abs(la.svd(a)[0]), *la.pinv(w, rtol=0.4, return_rank=True)),
    "lstsq": lambda la, a, d, v, w: (*la.lstsq(w[:, :4], v), *la.lstsq(w[:4], v[:4])),
    "lstsq of low rank": lambda la, a, d, v, w: la.lstsq(w[:, [0, 1, 0]], w[:, 2:4], 1e-9),
    "norm": lambda la, a, d, v, w: (la.norm(a, -1), la.norm(v * 1e200) / 1e200, la.norm(v * 1e-200) * 1e200),
}


@pytest.fixture(autouse=True)
def nothing_gathered(monkeypatch):
    monkeypatch.setattr("mpishard._ops.linalg.matrix_cases.SMALLEST_SHARED_BYTES", 0)
    with ms.options(gather_limit=0):
        yield


@pytest.mark.table
@pytest.mark.parametrize("name", CASES)
def test_against_scipy(grid, name):
    if name == "short integers" and SCIPY < (1, 17):
        pytest.skip("SciPy 1.14 solves those in single precision")
    rng = np.random.default_rng([*name.encode(), grid.size])
    for unit in (1j, 0) if grid.device == "cpu" else (1j,):
        a, v, w = (rng.standard_normal((SIZE, *rest, 2)) @ [1, unit] for rest in ([SIZE], [], [20]))
        wholes = a, np.tril(a @ a.conj().T) + np.triu(a, 1) + SIZE * np.eye(SIZE), v, w
        spread = [place(x, grid, *random_placements(rng, x.shape, grid.shape, partial=False)) for x in wholes]
        for ours, scipys in zip(CASES[name](linalg, *spread), CASES[name](scipy.linalg, *wholes), strict=True):
            assert_allclose(ours, scipys, rtol=1e-9, atol=1e-11, strict=True)


def test_solving_for_a_vector_moves_no_matrix(mesh):
    a = ms.distribute(np.eye(120) + 1, mesh)
    with ms.trace() as seen:
        solution = linalg.solve_triangular(a, np.arange(2.0, 122), lower=True)
    assert_allclose(solution, np.ones(120))
    assert seen.bytes_sent < 10 * 120 * 8


def test_faults_are_reported_as_scipy_does(mesh):
    a = ms.distribute(np.diag([1.0, 2, 0, 4, 5]), mesh)
    with pytest.raises(linalg.LinAlgError, match="element 2"):
        linalg.solve_triangular(a, np.ones(5))
    with pytest.raises(linalg.LinAlgError, match="positive definite"):
        linalg.eigh(a, a)
    with pytest.warns(linalg.LinAlgWarning, match="number 3"):
        linalg.lu_factor(a)
    with pytest.raises(ValueError, match="incompatible"):
        linalg.solve(a, np.ones(4))
    with pytest.raises(NotImplementedError, match="pivoting=True"):
        linalg.qr(a, pivoting=True)
    a[4, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        linalg.cholesky(a)
