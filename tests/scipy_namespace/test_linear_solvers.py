"""The iterative and the direct solvers, against SciPy's."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg as theirs
from numpy.testing import assert_allclose, assert_array_equal

import mpishard as ms
from mpishard.scipy import sparse
from mpishard.scipy.sparse import linalg as ours
from tests.support import fusion
from tests.support.solver_problems import banded, in_form, lopsided, random, whole

pytestmark = [pytest.mark.mpi, pytest.mark.table]
SIZE = 40
SQUARE_SOLVERS = ["cg", "minres", "gmres", "bicgstab"]


@pytest.fixture(autouse=True)
def _no_gathering():
    with ms.options(gather_limit=0):
        yield


def solve_counting(module, name, *args, **options):
    steps = []
    options |= {"callback_type": "pr_norm", "restart": 8} if name == "gmres" else {}
    return *getattr(module, name)(*args, callback=steps.append, **options), len(steps)


@pytest.mark.parametrize("name", SQUARE_SOLVERS)
@pytest.mark.parametrize(("form", "dtype"), [("sparse", "d"), ("dense", "F"), ("function", "D"), ("plain", "f")])
def test_scipys_solution_in_scipys_number_of_steps(grid, rng, name, form, dtype):
    if grid.device != "cpu" and dtype in "fF":
        pytest.skip("the kernels are those of double precision")
    matrix, b = banded(rng, SIZE, dtype, name in ("cg", "minres")), random(rng, SIZE, dtype)
    rtol, extras = 1e-4 if dtype in "fF" else 1e-7, {}
    if form in ("sparse", "dense"):
        extras = {"x0": random(rng, SIZE, dtype), "M": scipy.sparse.diags_array(1 / matrix.diagonal())}
    # On the grid this vector has copies, and the other has uneven and empty shards.
    right = ms.distribute(b, grid, root=None) if dtype in "fF" else lopsided(b, grid)
    x, info, steps = solve_counting(ours, name, in_form(form, matrix, grid), right, rtol=rtol, **extras)
    assert (info, x.dtype) == (0, dtype)
    assert_allclose(whole(x), np.linalg.solve(matrix.toarray(), b), atol=100 * rtol)
    assert_array_equal(whole(right), b)
    if name != "minres" or dtype in "fd":  # SciPy's is for real matrices
        expected, _, expected_steps = solve_counting(theirs, name, matrix, b, rtol=rtol, **extras)
        assert abs(steps - expected_steps) <= expected_steps / 10
        assert_allclose(whole(x), expected, atol=10 * rtol)


@pytest.mark.parametrize("name", SQUARE_SOLVERS)
def test_giving_up_and_having_nothing_to_do(mesh, rng, name):
    matrix, b = banded(rng, SIZE), random(rng, (SIZE, 1))
    A, solve = sparse.csr_array(matrix), getattr(ours, name)
    x, info = solve(A, b, "Mb", rtol=1e-30, maxiter=1)
    assert info == 1
    assert_allclose(whole(x), getattr(theirs, name)(matrix, b, "Mb", rtol=1e-30, maxiter=1)[0], atol=1e-10)
    x, info = solve(A, 0 * b, b)
    assert (info, x.shape, x.any()) == (0, (SIZE,), False)


@pytest.mark.parametrize(("dense", "info"), [([[0, 1], [-1, 0]], -11), ([[1, 1, 1], [1, 0, 1], [-1, 1, 2]], -10)])
def test_bicgstab_breaks_down_as_scipys_does(mesh, dense, info):
    matrix, b = np.array(dense, float), np.eye(len(dense))[0]
    assert ours.bicgstab(matrix, ms.distribute(b))[1] == theirs.bicgstab(matrix, b)[1] == info


def test_gmres_is_as_stable_as_modified_gram_schmidt(mesh, rng):
    """The classical kind stalls near 1e-6 on this matrix of Walker's."""
    matrix, b = np.diag(np.arange(1.0, SIZE + 1)), np.ones(SIZE)
    matrix[0, -1] = 2e4
    x, _ = ours.gmres(ms.distribute(matrix), b, rtol=1e-14, restart=SIZE, maxiter=1)
    assert np.linalg.norm(matrix @ whole(x) - b) < 1e-8


def test_gmres_callbacks_and_a_singular_matrix(mesh, rng):
    matrix, b, seen, expected = banded(rng, SIZE, is_hermitian=False), random(rng, SIZE), [], []
    A = sparse.csr_array(matrix)
    for module, operator, record in ((ours, A, seen), (theirs, matrix, expected)):
        with pytest.warns(DeprecationWarning, match="callback_type"):
            assert module.gmres(operator, b, restart=3, maxiter=5, callback=record.append)[1] == 5
        module.gmres(
            operator, b, restart=3, maxiter=2, callback=lambda x, to=record: to.append(x @ x), callback_type="x"
        )
    assert_allclose(seen, expected)
    singular, last = np.diag([1.0, 2, 0]), np.array([0.0, 0, 1])
    x, info = ours.gmres(singular, ms.distribute(last))
    assert (info, x.any()) == (theirs.gmres(singular, last)[1], False)


def test_minres_with_a_shift_and_its_checks(mesh, rng, capsys):
    matrix, b = banded(rng, SIZE), random(rng, SIZE)
    A, iterates = sparse.csr_array(matrix), []
    x, info = ours.minres(A, b, b, shift=3.0, rtol=1e-10, check=True, show=True, callback=iterates.append)
    assert info == 0
    assert_allclose(whole(x), np.linalg.solve(matrix - 3 * np.eye(SIZE), b), atol=1e-6)
    assert not np.array_equal(iterates[0], iterates[1])
    assert capsys.readouterr().out.count("minres") == (len(iterates) if mesh.rank == 0 else 0)
    with pytest.raises(ValueError, match="indefinite preconditioner"):
        ours.minres(A, b, M=-A)
    with pytest.raises(ValueError, match="non-symmetric matrix"):
        ours.minres(banded(rng, SIZE, is_hermitian=False), ms.distribute(b), check=True)


@pytest.mark.parametrize(
    ("form", "dtype", "shape", "options"),
    [
        ("sparse", "d", (SIZE, 25), {"calc_var": True}),
        ("function", "D", (25, SIZE), {"damp": 0.7, "x0": np.ones(SIZE)}),
        ("dense", "d", (SIZE, SIZE), {"iter_lim": 4}),
        ("plain", "d", (SIZE, SIZE), {"conlim": 5}),
    ],
)
def test_lsqr_with_all_its_estimates(grid, rng, form, dtype, shape, options):
    matrix, b = banded(rng, SIZE, dtype, False)[: shape[0], : shape[1]], random(rng, shape[0], dtype)
    options = {"atol": 1e-2, "btol": 1e-2} | options  # so that it stops before rounding has steered it
    x, *numbers, var = ours.lsqr(in_form(form, matrix, grid), lopsided(b, grid), **options)
    expected_x, *expected_numbers, expected_var = theirs.lsqr(matrix, b, **options)
    assert_allclose(numbers, expected_numbers, rtol=1e-5)
    assert_allclose(whole(x), expected_x, atol=1e-6, strict=True)
    assert_allclose(whole(var), expected_var, atol=1e-6, strict=True)


def test_reproducible_cg_has_the_same_bits_in_any_layout(mesh, grid, rng):
    matrix, b = banded(rng, SIZE), random(rng, SIZE)
    jacobi = scipy.sparse.diags_array(1 / matrix.diagonal())
    with ms.options(reproducible=True):
        first = ours.cg(in_form("sparse", matrix, grid), b, M=jacobi, maxiter=6)[0]
        second = ours.cg(
            sparse.csr_array(matrix, mesh=mesh, sizes={0: [SIZE] + [0] * (mesh.size - 1)}), b, M=jacobi, maxiter=6
        )[0]
    assert_array_equal(whole(first), whole(second))
    assert_allclose(whole(first), theirs.cg(matrix, b, M=jacobi, maxiter=6)[0])


def test_strips_and_arithmetic_that_waits(mesh, on_host, rng, monkeypatch):
    """A callback's pending array must be computed before the solver overwrites what it reads."""
    monkeypatch.setattr("mpishard._device.vector_updates._STRIP_BYTES", 24)
    monkeypatch.setattr("mpishard._device.vector_updates._PRODUCT_STRIP", 3)
    fusion.force(monkeypatch, "strips")
    scale, b, seen, expected = np.linspace(1, 9, SIZE), random(rng, SIZE), [], []
    A = ours.LinearOperator((SIZE, SIZE), ms.distribute(scale).__mul__)
    with ms.options(fuse=True):
        ours.cg(A, ms.distribute(b), maxiter=3, callback=lambda x: seen.append(2 * x))
    theirs.cg(np.diag(scale), b, maxiter=3, callback=lambda x: expected.append(2 * x))
    assert_allclose(list(map(whole, seen)), expected)
    assert_allclose(whole(ours.gmres(A, b, maxiter=1)[0]), theirs.gmres(np.diag(scale), b, maxiter=1)[0])


def test_an_iteration_sends_only_the_neighbours_elements_and_a_few_numbers(mesh):
    matrix = scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(4000, 4000))
    A, b = sparse.csr_array(matrix), ms.distribute(np.ones(4000))
    A @ b  # plans the exchange
    for solve in (ours.cg, ours.minres, ours.bicgstab, ours.gmres):
        with ms.trace() as seen:
            solve(A, b, maxiter=3, **({"restart": 2} if solve is ours.gmres else {}))
        assert seen.bytes_sent < 2000


def test_bad_arguments(mesh, rng):
    A, b = sparse.csr_array(banded(rng, SIZE)), ms.distribute(np.ones(SIZE))
    for error, words, args, options in [
        (ValueError, "square", (np.ones((SIZE, 2)), b), {}),
        (ValueError, r"b \(39,\) are incompatible", (A, b[1:]), {}),
        (ValueError, "x0", (A, b, np.ones(3)), {}),
        (ValueError, "preconditioner", (A, b), {"M": np.eye(3)}),
        (ValueError, "atol", (A, b), {"atol": -1}),
        (ValueError, "must give 40 elements", (ours.LinearOperator(A.shape, lambda x: x[1:], dtype=float), b), {}),
        (TypeError, "complex", (A, b), {"M": 1j * A}),
        (TypeError, "not understood", ("A", b), {}),
    ]:
        with pytest.raises(error, match=words):
            ours.cg(*args, **options)


def test_plain_problems_are_scipys(rng):
    matrix, b = banded(rng, SIZE), random(rng, SIZE)
    for A in (matrix, ours.aslinearoperator(matrix), ours.LinearOperator(matrix.shape, matrix.dot)):
        assert_array_equal(ours.cg(A, b)[0], theirs.cg(matrix, b)[0], strict=True)
        assert_array_equal(ours.qmr(A + A, b, maxiter=0)[0], 0 * b)
    assert_array_equal(ours.spsolve(matrix, b), theirs.spsolve(matrix, b), strict=True)


def test_functions_with_no_distributed_form_gather_small_operands(mesh, rng):
    matrix, b, steps = banded(rng, SIZE), random(rng, SIZE), []
    A = sparse.csr_array(matrix)
    with ms.options(gather_limit=1 << 20):
        assert_allclose(whole(ours.cgs(A, ms.distribute(b), callback=steps.append)[0]), theirs.cgs(matrix, b)[0])
        assert steps
        assert_allclose(whole(ours.inv(A.tocsc()).toarray()), np.linalg.inv(matrix.toarray()), atol=1e-12)
        assert len(set(mesh.comm.allgather(whole(ours.eigs(A, 1)[1]).tobytes()))) == 1
    if mesh.size > 1:
        with pytest.raises(NotImplementedError, match=r"svds has no distributed form.*Use eigsh"):
            ours.svds(A)


def test_small_direct_solves_are_gathered_and_large_ones_left_to_petsc(grid, rng):
    matrix, b = banded(rng, SIZE, is_hermitian=False), random(rng, SIZE)
    A, right, expected = in_form("sparse", matrix, grid), lopsided(b, grid), theirs.spsolve(matrix, b)
    with ms.options(gather_limit=1 << 20):
        factors, incomplete = ours.splu(A), ours.spilu(A, drop_tol=0.1)
        iterated, _ = ours.gmres(A, right, M=ours.LinearOperator(A.shape, incomplete.solve), rtol=1e-12)
        of_plain = ours.factorized(matrix.tocsc())(right)
        for x in (ours.spsolve(A, right), ours.factorized(A)(right), factors.solve(right), iterated, of_plain):
            assert x.layout is right.layout
            assert_allclose(whole(x), expected)
        assert_allclose(matrix.T @ factors.solve(b, "T"), b)
        assert factors.shape == A.shape
        lower = scipy.sparse.tril(matrix, format="csr")
        assert_allclose(lower @ whole(ours.spsolve_triangular(lower, right)), b)
        with pytest.raises(RuntimeError, match="singular"):
            ours.splu(0 * A)
    if grid.size > 1:
        for refused in (lambda: ours.spsolve(A, right), lambda: ours.spilu(A), lambda: ours.eigsh(A, sigma=0)):
            with pytest.raises(NotImplementedError, match=r"PETSc's job: examples/with_petsc\.py"):
                refused()


def test_a_preconditioner_that_is_split_otherwise_moves_only_once(mesh):
    matrix = scipy.sparse.diags_array([-1.0, 2.1, -1], offsets=[-1, 0, 1], shape=(300, 300)).tocsr()
    A = sparse.csr_array(matrix, sizes={0: (301 - mesh.size, *[1] * (mesh.size - 1))})
    sent = []
    for steps in (2, 42):
        with ms.trace() as seen:
            x, _ = ours.cg(A, np.ones(300), M=sparse.eye_array(300).T / 2, rtol=0, maxiter=steps)
        sent.append(seen.bytes_sent)
    assert_allclose(whole(x), theirs.cg(matrix, np.ones(300), rtol=0, maxiter=42)[0])
    assert sent[1] - sent[0] < 40 * 300


def test_solvers_that_gather_refuse_an_operator_that_returns_distarrays(mesh, rng, on_host):
    matrix, b = banded(rng, SIZE), random(rng, SIZE)
    for solve in (ours.eigs, lambda A: ours.lgmres(A, b)):
        with pytest.raises(NotImplementedError, match="no operator that returns DistArrays"):
            solve(in_form("function", matrix, mesh))
    assert_allclose(ours.lgmres(ours.LinearOperator(matrix.shape, matrix.dot), b)[0], theirs.lgmres(matrix, b)[0])
