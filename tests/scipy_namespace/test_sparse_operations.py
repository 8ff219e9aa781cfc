"""Each expression gives for distributed sparse arrays what it gives for SciPy's."""

import numpy as np
import pytest

from tests.support.sparse import check, operands

pytestmark = pytest.mark.mpi

ON_EVERY_DEVICE = [
    *("A @ x", "A @ X", "y @ A", "S.T @ y", "A @ C", "A + B", "A.T.tocsr()", "2 * A", "A.toarray()", "A.diagonal(1)"),
    *("A.sum(0)", "A.multiply(x)", "S[mask][:, mask]", "A[1:6, 2:]", "A[i, j]"),
]
ON_THE_HOST = [
    *("Y @ A", "A.T @ Y.T", "A @ plain", "plain @ C", "A @ [1, 2, 3, 4, 5]", "A.dot(x)", "A.dot(2)", "A @ X[:, :0]"),
    *("A @ (1j * x)", "A.T @ A", "A @ A.T", "C.T @ A.T", "S @ S", "P @ C", "A @ P.T", "A @ x[::-1]", "A.tocsc() @ x"),
    *("A - B", "A.T + B.T", "S + S.T", "S.T - S", "A + P", "P - A", "A + 0", "sum([A, B])", "A + D", "D - A", "A - x"),
    *("-A", "abs(A)", "A / 2", "A * 1j", "A * np.float32(3)", "np.float64(2) * A", "A * np.array(2)"),
    *("A / (x * x + 1)", "A.conj()", "A.conj().T @ y", "A.real", "A.imag", "A.sin()", "A.power(2)", "S ** 3", "S * S"),
    *("S * y", "y * S", "A.multiply(B)", "A.multiply(P)", "A.multiply(D)", "A.multiply(y[:, None])", "A.T.multiply(y)"),
    *("A.T.multiply(D.T)", "A.multiply(B[[2]])", "A.multiply(B[:, [1]])", "A.multiply(plain)", "A.maximum(B)"),
    *("A.minimum(1)", "A != B", "A.real > 1", "A.real < B.real", "A != D", "A.copy()", "A.astype(complex)"),
    *("A.astype(bool)", "A.T.toarray()", "A.diagonal()", "A.diagonal(-3)", "A.T.diagonal(2)", "A.diagonal(9)"),
    *("S.trace()", "A.nnz", "A.count_nonzero()", "A.sum()", "A.sum(1)", "A.T.sum(-1)", "A.sum(0, complex)"),
    *("np.sum(A, axis=1)", "A.mean()", "A.mean(0)", "A.real.max()", "abs(A).min()", "A.nonzero()"),
    *("A.T.nonzero()[0].sum()", "A.data", "A.indices", "A.indptr", "A.T.indptr", "A.tocoo().coords", "A.tocoo().T.row"),
    *("A.tocsc().T.tocsr().indices", "A.tolil().tocsr()", "A[mask]", "A[i]", "A[:, j]", "A[i][:, j]", "A[::-2, ::2]"),
    *("A[3:3]", "A[:, 4:2]", "A[[]]", "A[..., 1:]", "A[:]", "A[[6, -1, 0]]", "A[np.ix_([1, 5], [0, 0, 4])]"),
    *("A[i[:, None], j]", "A.T[j][:, mask]", "A.T[1:, :3]", "A[mask, 1:]", "A[2, 3]", "A[-1, 0]", "A.T[4, 5]"),
    *("A.T[j, i]", "A[np.arange(7) % 2 == 0]", "S[mask, mask]", "np.abs(A)", "np.sqrt(A.T)", "np.multiply(A, 2)"),
    *("round(A.real / 3, 1)", "A[A.real > 1]", "A[D.real > 0]", "isinstance(A, sp.sparray)"),
    "isinstance(A, sp.spmatrix)",
]


@pytest.mark.table
def test_each_path(rng, mesh):
    check(ON_EVERY_DEVICE, *operands(rng, mesh, float, "csr_array"))


@pytest.mark.usefixtures("on_host")
def test_variety(rng, grid):
    check(ON_THE_HOST, *operands(rng, grid, complex, "csr_array"))


@pytest.mark.usefixtures("on_host")
def test_matrices_and_integers(rng, mesh):
    expressions = [
        "S * S",
        "S * y",
        "y * S",
        "S**3 + S**0",
        "P * C",
        "A / 2",
        "A.sum(0)",
        "A.mean(1)",
        "A[2]",
        "plain * C",
        "isinstance(A, sp.spmatrix)",
        "A[i, j]",
    ]
    check(expressions, *operands(rng, mesh, np.int8, "csr_matrix"))
