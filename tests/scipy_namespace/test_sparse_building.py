"""The ways to make and change a distributed sparse array, and what they refuse."""

import numpy as np
import pytest
import scipy.sparse

import mpishard as ms
from mpishard.scipy import sparse
from tests.support.arrays import host
from tests.support.sparse import assert_same, check, operands, random_matrix, random_sizes, twin

pytestmark = pytest.mark.mpi

ON_EVERY_DEVICE = [
    "sp.coo_array((v, (i % 7, j % 5)), shape=(7, 6))",
    "sp.csr_array((A.data, A.indices, A.indptr), shape=A.shape)",
    "sp.diags_array([x, 2.0, y], offsets=[-2, 0, 1], shape=(7, 8))",
    "sp.kron(A, C)",
    "sp.csr_array(D)",
]
ON_THE_HOST = [
    *("sp.csr_matrix((v, (i % 7, j % 5)))", "sp.csc_array((v, (i % 2, [0] * 11)), dtype=complex)"),
    *("sp.csr_array((3, 0))", "sp.coo_array(([], ([], [])), shape=(4, 4))"),
    *("sp.csr_array(([1, 2, 3], [2, 0, 2], [0, 0, 3]))", "sp.csr_matrix(x)"),
    *("sp.csc_matrix((A.data, A.indices, A.indptr), shape=(5, 7))", "sp.coo_matrix(A.T)"),
    *("sp.csr_array(A, dtype=complex)", "sp.csr_array([[0, 1], [2, 0]])", "sp.csc_array(P.todia())"),
    *("sp.coo_array((v > 0, (i % 2, j % 2)))", "sp.diags([1.0, -2, 1], [-1, 0, 1], shape=(6, 6), format='csc')"),
    *("sp.diags(y)", "sp.diags(x, -2, dtype=complex)", "sp.diags(Y, [0, 3], (7, 9))", "sp.diags([x[:1]], [1], (3, 3))"),
    *("sp.spdiags([y, 2 * y], [-1, 2], 8, 9)", "sp.spdiags(Y, [1, -9])", "sp.eye(5)", "sp.eye(3, 6, 2, int)"),
    *("sp.eye_array(6, 2, k=-3)", "sp.identity(4, bool)", "sp.kron(A.T, sp.eye(2), 'csr')", "sp.kron([[1, 2]], P)"),
    *("sp.kron(A[:0], C).astype(complex)", "sp.kronsum(S, A.T @ B)", "sp.hstack([A, S.T, P])"),
    *("sp.vstack([A, C.T], 'csr', complex)", "sp.bmat([[S, A], [A.T, None]])"),
    *("sp.block_array([[None, sp.eye(5)], [A, D]])", "sp.block_diag([A, C, [[3]]])", "sp.tril(A, 1)"),
    *("sp.triu(A.T, -1)", "sp.triu(sp.coo_matrix(D), format='csr')", "sp.find(A.T)", "sp.issparse(A)"),
    *("sp.issparse(P)", "sp.issparse(D)", "sp.isspmatrix(A)"),
]
CHANGES = [
    *("A[mask, :] = 0", "A[i, j] = v", "A.setdiag(x[:3], -1)", "A[2, 3] = 7", "A[:, j] = 0", "A[0] = x"),
    *("A[:, 1] = y[:, None]", "A[1:3, ::2] = 5", "A[2:, :] = C[:, :5]"),
    *("A = A.T; A[1, :] = 0; A[[0, 0], [6, 6]] = [1, 2]", "A = A.T; A.setdiag(9, 1)", "A *= 3", "A += B"),
    *("A.data = -A.data", "B = A; A = A.copy(); B *= 2", "A = A * 0; A.eliminate_zeros(); assert not A.nnz"),
    "A[A < 0] = 0",
]
REFUSED = [
    ("sp.csr_array((v, (i % 7, j % 5)), shape=(7, 2))", ValueError, "exceeds matrix dimension 2"),
    ("sp.csr_array((v, (i, j)))", ValueError, "negative index"),
    ("sp.csr_array((v, (i, j[1:])))", ValueError, "same length"),
    ("sp.csr_array(([1, 2], [0, 1], [0, 2, 1]))", ValueError, "never fall"),
    ("sp.csr_array(D.astype('e'))", ValueError, "does not support dtype float16"),
    ("sp.csr_array(x)", ValueError, "two axes"),
    ("sp.csr_array(A, sizes={0: [99]})", ValueError, "add up to 7"),
    ("sp.csr_array.from_local(P if A.mesh.rank else D)", TypeError, "plain sparse matrix on every rank"),
    ("sp.diags([x], [0], (9, 9))", ValueError, "does not agree"),
    ("sp.hstack([A, C])", ValueError, "incompatible row dimensions"),
    ("sp.eye(3, format='xyz')", ValueError, "xyz is unknown"),
    ("A @ y", ValueError, "dimension mismatch"),
    ("A + C", ValueError, "inconsistent shapes"),
    ("A + 1", NotImplementedError, "nonzero scalar"),
    ("A[7]", IndexError, "out of range"),
    ("A[:, i + 9]", IndexError, "out of bounds"),
    ("A.data[0] = 1", ValueError, "read-only"),
    ("A.local.data[:] = 1", ValueError, "read-only"),
    ("A.tocsc().indptr", AttributeError, "A.T.tocsr"),
    ("A.resize(9, 9)", AttributeError, "cannot change its shape"),
    ("A[S > 0]", IndexError, "does not fit"),
    ("np.asarray(A, float)", TypeError, "toarray"),
    ("A[3]", NotImplementedError, r"keep both axes, as in A\[\[3"),
    ("A.reshape(5, 7)", NotImplementedError, "csr_array.reshape has no distributed form"),
]


@pytest.mark.table
def test_each_path(rng, mesh):
    check(ON_EVERY_DEVICE, *operands(rng, mesh, float, "csr_array"))


@pytest.mark.usefixtures("on_host")
def test_variety(rng, grid):
    with ms.options(mesh=grid):
        check(ON_THE_HOST, *operands(rng, grid, np.complex64, "csr_array"))


@pytest.mark.table
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_changes(rng, grid):
    plain, distributed = operands(rng, grid, float, "csr_array")
    for statement in CHANGES if grid.device == "cpu" else CHANGES[:3]:
        results = [names | {"A": names["A"].copy()} for names in (distributed, plain)]
        with ms.options(gather_limit=0):
            for names in results:
                exec(statement, names)
        assert_same(*(names["A"] for names in results))
    assert_same(distributed["A"], plain["A"])


@pytest.mark.wide
@pytest.mark.usefixtures("on_host")
def test_entries_that_pile_up_on_one_rank_are_summed(rng, mesh):
    rows, columns, values = rng.integers(2, size=200), rng.integers(9, size=200), rng.integers(-1, 2, 200)
    found = sparse.csr_array((ms.distribute(values, root=None), (rows, columns)), shape=(40, 9))
    expected = scipy.sparse.csr_array((values, (rows, columns)), shape=(40, 9))
    assert_same(found, expected)
    assert found.nnz == expected.nnz


@pytest.mark.table
def test_each_rank_holds_its_rows(rng, grid):
    whole, sizes = random_matrix(rng, (9, 6)), random_sizes(rng, 9, grid)
    start = sum(sizes[0][: grid.rank])
    own = slice(start, start + sizes[0][grid.rank])
    matrix = sparse.csr_array.from_local(whole[own], grid)
    assert (matrix.mesh, matrix.local_slices, matrix.local.indices.dtype) == (grid, (own, slice(0, 6)), np.int32)
    assert np.array_equal(host(matrix.local.data), whole[own].data)
    assert np.array_equal(host(matrix.local.indices), whole[own].indices)
    assert matrix.T.local_slices == (slice(0, 6), own)
    assert sparse.eye(9, mesh=grid, sizes=sizes).local_slices[0] == own
    assert (matrix.gather(grid.size - 1) is None) == (grid.rank < grid.size - 1)
    assert_same(matrix, whole)


@pytest.mark.usefixtures("on_host")
def test_indices_are_wide_only_where_they_must_be(mesh):
    width = 3 << 31
    matrix = sparse.coo_array(([1.0, 2, 3], ([0, 4, 4], [width - 1, 5, 1 << 32])), shape=(5, width)).tocsr()
    narrow = sparse.csr_array(([1.0, 2, 3], (np.array([0, 4, 4], np.int64), np.array([1, 1, 0], np.int64))))
    assert (matrix.local.indices.dtype, narrow.local.indices.dtype) == (np.int64, np.int32)
    product = (narrow.T @ (matrix + matrix)).tocsr().unshard()
    assert product.indices.tolist() == [5, 1 << 32, 5, 1 << 32, width - 1]
    assert product.data.tolist() == [12, 18, 8, 12, 2]
    assert (matrix[4, 1 << 32], matrix[[4, 0]].nnz, matrix[:, 6:].nnz) == (3, 3, 2)


@pytest.mark.usefixtures("on_host")
def test_bad_input_fails_on_every_rank(rng, mesh):
    names = operands(rng, mesh, float, "csr_array")[1]
    for statement, error, words in REFUSED:
        with ms.options(gather_limit=0), pytest.raises(error, match=words):
            exec(statement, names)


def test_plain_entries_that_differ_by_rank_are_refused(mesh):
    if mesh.size == 1:
        pytest.skip("needs two ranks")
    triplets = np.ones(2), ([0, 1], [0, min(mesh.rank, 1)])
    for source in (triplets, (np.ones(mesh.rank), (range(mesh.rank),) * 2), scipy.sparse.coo_array(triplets, (2, 2))):
        with ms.options(debug=False), pytest.raises(ValueError, match=r"these differ.* ms\.from_local"):
            sparse.csr_array(source, shape=(2, 2))


def test_toarray_has_the_order_that_is_asked_for(rng, mesh):
    whole = random_matrix(rng, (9, 8))
    matrix = twin(rng, whole, mesh)
    for order in "CF":
        for dense, expected in ((matrix.toarray(order), whole), (matrix.T.toarray(order), whole.T)):
            assert getattr(dense.local.flags, f"{order.lower()}_contiguous")
            assert_same(dense, expected.toarray())


@pytest.mark.usefixtures("on_host")
def test_other_methods_gather_small_matrices(rng, mesh):
    whole = random_matrix(rng, (6, 4))
    matrix = twin(rng, whole, mesh)
    assert_same(matrix.reshape(3, 8), whole.reshape(3, 8))
    assert_same(sparse.triu(matrix.toarray()), scipy.sparse.triu(scipy.sparse.coo_matrix(whole)))
    assert_same(matrix.argmax(1), whole.argmax(1))
    assert np.array_equal(matrix[2].toarray(), whole.toarray()[2])
