"""eigsh and lobpcg, against SciPy's and against the equations."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg as theirs
from numpy.testing import assert_allclose

import mpishard as ms
from mpishard.scipy import sparse
from mpishard.scipy.sparse import linalg as ours
from tests.support.solver_problems import banded, in_form, lopsided, random, whole

pytestmark = [pytest.mark.mpi, pytest.mark.table]
SIZE = 24
MASS = scipy.sparse.diags_array([0.1, 1, 0.1], offsets=[-1, 0, 1], shape=(SIZE, SIZE)).tocsr()
SMALL_MASS = MASS[:8, :8]


@pytest.fixture(autouse=True)
def _no_gathering():
    with ms.options(gather_limit=0):
        yield


def assert_eigenpairs(matrix, mass, values, vectors, atol=1e-9):
    weighted = whole(vectors) if mass is None else mass @ whole(vectors)
    assert_allclose(matrix @ whole(vectors), weighted * values, atol=atol)
    assert_allclose(whole(vectors).conj().T @ weighted, np.eye(len(values)), atol=atol)


@pytest.mark.parametrize(
    ("form", "dtype", "which"),
    [
        ("sparse", "d", "LM"),
        ("dense", "d", "BE"),
        ("function", "D", "SA"),
        ("sparse", "d", "SM"),
        ("sparse", "f", "LA"),
    ],
)
def test_eigsh_gives_scipys_values_in_scipys_order(grid, rng, form, dtype, which):
    if grid.device != "cpu" and which != "SA":
        pytest.skip("the device takes the same path for all")
    matrix = banded(rng, SIZE, dtype) - 6.9 * scipy.sparse.eye_array(SIZE, dtype=dtype)
    A, atol = in_form(form, matrix, grid), 1e-4 if dtype == "f" else 1e-9
    values, vectors = ours.eigsh(
        A, 3, which=which, ncv=SIZE if which == "SM" else None, rng=np.random.default_rng(grid.rank)
    )
    assert vectors.dtype == dtype
    assert_eigenpairs(matrix, None, values, vectors, atol)
    options = {"which": which, "v0": np.ones(SIZE, dtype), "return_eigenvectors": False}
    expected = theirs.eigsh(matrix, 3, **options)
    assert_allclose(ours.eigsh(A, 3, ncv=SIZE, **options), expected, atol=1e-4, strict=True)
    assert_allclose(values, np.sort(expected), atol=atol)


def test_eigsh_takes_arpacks_number_of_products(mesh, on_host, rng):
    matrix, start, counts = banded(rng, 120), random(rng, 120), []
    for module, A, v0 in ((theirs, matrix, start), (ours, sparse.csr_array(matrix), ms.distribute(start))):
        calls = []
        counting = module.LinearOperator(A.shape, lambda x, A=A, calls=calls: calls.append(0) or A @ x, dtype=float)
        module.eigsh(counting, 4, v0=v0, tol=1e-8)
        counts.append(len(calls))
    assert abs(counts[1] - counts[0]) <= counts[0] / 10


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("sparse", {"M": SMALL_MASS, "Minv": np.linalg.inv(SMALL_MASS.toarray())}),
        ("sparse", {"M": SMALL_MASS, "tol": 1e-9}),
        ("dense", {"M": SMALL_MASS, "sigma": 5.0, "ncv": 6}),
        ("function", {"sigma": -1.0, "tol": 1e-9, "v0": np.ones(8)}),
        ("sparse", {"M": SMALL_MASS, "sigma": 5.0, "mode": "cayley", "ncv": 7}),
        ("sparse", {"M": SMALL_MASS, "sigma": 5.0, "mode": "buckling", "which": "LA"}),
    ],
)
def test_eigsh_generalised_and_shifted(mesh, rng, form, options):
    matrix, options = banded(rng, 8), {"k": 2} | options
    if mesh.device != "cpu" and options.get("mode") != "cayley":
        pytest.skip("the device takes the same path for all")
    with ms.options(gather_limit=1 << 20 if "mode" in options else 0):
        values, vectors = ours.eigsh(in_form(form, matrix, mesh), **options)
    assert_allclose(values, theirs.eigsh(matrix, **options)[0], atol=1e-7)
    assert_allclose(matrix @ whole(vectors), options.get("M", np.eye(8)) @ whole(vectors) * values, atol=1e-6)


def test_eigsh_takes_the_names_of_eigs_for_a_complex_matrix(mesh, on_host):
    assert_allclose(ours.eigsh(sparse.diags_array([1 + 0j, -2, 3]), 1, which="SR")[0], [-2])


def test_eigsh_leaves_an_invariant_subspace(mesh):
    matrix = scipy.sparse.diags_array(np.repeat([1.0, 2, 3], 3))
    values, vectors = ours.eigsh(matrix, 4, v0=ms.distribute(np.eye(9)[0]), rng=0)
    assert_allclose(values, [2, 3, 3, 3])
    assert_eigenpairs(matrix, None, values, vectors)


def test_eigsh_reports_what_has_converged_and_what_is_wrong(mesh):
    matrix = scipy.sparse.diags_array([*np.linspace(0, 1, SIZE - 1), 1000])
    A = sparse.csr_array(matrix)
    with pytest.raises(ours.ArpackNoConvergence, match="1/3 eigenvectors converged") as caught:
        ours.eigsh(A, 3, ncv=7, maxiter=2, rng=0)
    assert_eigenpairs(matrix, None, caught.value.eigenvalues, caught.value.eigenvectors)
    for operator, start in ((A, np.zeros(SIZE)), (A * np.nan, None)):
        with pytest.raises(theirs.ArpackError, match="-9"):
            ours.eigsh(operator, v0=start)
    for options in ({"k": 0}, {"which": "LR"}, {"ncv": 6}, {"maxiter": 0}, {"OPinv": A}, {"Minv": A}, {"sigma": 1j}):
        with pytest.raises(ValueError, match=f"^{next(iter(options))} "):
            ours.eigsh(A, **options)
    with pytest.warns(RuntimeWarning, match="k >= N"), pytest.raises(TypeError, match="toarray"):
        ours.eigsh(A, SIZE)


def test_nearly_all_eigenpairs_come_from_the_dense_solver(mesh, on_host, rng):
    matrix, mass = banded(rng, 8).toarray(), SMALL_MASS.toarray()
    expected = scipy.linalg.eigvalsh(matrix, mass)
    with pytest.warns(RuntimeWarning, match="k >= N"):
        values, vectors = ours.eigsh(ms.distribute(matrix), 8, mass)
    assert_allclose(values, expected)
    assert_eigenpairs(matrix, mass, values, vectors)
    with pytest.warns(UserWarning, match="too small"):
        values, vectors = ours.lobpcg(matrix, ms.distribute(random(rng, (8, 2))), mass)
    assert_allclose(values, expected[:-3:-1])
    assert_eigenpairs(matrix, mass, values, vectors)


@pytest.mark.parametrize(("form", "dtype", "is_general"), [("sparse", "d", True), ("dense", "D", False)])
def test_lobpcg_follows_scipys(grid, rng, form, dtype, is_general):
    matrix, start = banded(rng, SIZE, dtype), random(rng, (SIZE, 3), dtype)
    options = {"tol": 1e-4, "maxiter": 90, "retLambdaHistory": True, "retResidualNormsHistory": True}
    if is_general:
        jacobi = 1 / matrix.diagonal()[:, None]
        options |= {"B": MASS, "M": lambda x: x * jacobi, "largest": False}
        options["Y"] = scipy.linalg.eigh(matrix.toarray(), MASS.toarray())[1][:, :2]
    values, vectors, *histories = ours.lobpcg(in_form(form, matrix, grid), lopsided(start, grid), **options)
    expected, _, *expected_histories = theirs.lobpcg(matrix, start, **options)
    assert_allclose(values, expected, strict=True)
    assert_eigenpairs(matrix, options.get("B"), values, vectors, 1e-4)
    for history, theirs_too in zip(histories, expected_histories, strict=True):
        assert abs(len(history) - len(theirs_too)) <= len(theirs_too) / 10
        assert_allclose(history[:5], theirs_too[:5])


def test_lobpcg_warns_and_refuses(mesh, rng):
    matrix, start = banded(rng, SIZE), random(rng, (SIZE, 2))
    A, X = sparse.csr_array(matrix), ms.distribute(start)
    with pytest.warns(UserWarning, match="Exited") as ours_said:
        values, _ = ours.lobpcg(lambda x: A @ x, start, maxiter=2)
    with pytest.warns(UserWarning, match="Exited") as they_said:
        assert_allclose(values, theirs.lobpcg(matrix, start, maxiter=2)[0])
    assert [each.filename for each in ours_said] == [__file__] * len(they_said)
    for words, args, options in [
        ("initial", (0 * X,), {}),
        ("constraints", (X,), {"Y": 0 * X}),
        ("rank-2", (X[:, 0],), {}),
    ]:
        with pytest.raises(ValueError, match=words):
            ours.lobpcg(A, *args, **options)
