"""Norms, powers and graph routines of distributed sparse arrays, against SciPy's."""

import numpy as np
import pytest
import scipy.sparse.csgraph
import scipy.sparse.linalg

import mpishard as ms
from mpishard.scipy.sparse import csgraph, linalg
from tests.support.against_scipy import SCIPY
from tests.support.sparse import assert_same, check, operands, random_matrix, twin

pytestmark = pytest.mark.mpi


def names_for(rng, mesh, dtype, kind):
    plain, distributed = operands(rng, mesh, dtype, kind)
    return plain | vars(scipy.sparse.linalg) | vars(scipy.sparse.csgraph), distributed | vars(linalg) | vars(csgraph)


def test_norms_and_powers(rng, mesh):
    expressions = ["norm(A)", "norm(A, 1)", "norm(A.T, -np.inf)", "norm(A, axis=1)", "norm(A, 0, 0)", "norm(A, 3, -2)"]
    kind = "csr_array" if SCIPY >= (1, 17) else "csr_matrix"  # 1.14 fails on an array's norms
    check([*expressions, "matrix_power(S.T, 3)"], *names_for(rng, mesh, complex, kind))


def test_laplacians(rng, mesh):
    expressions = [
        "laplacian(S, return_diag=True, use_out_degree=True)",
        "laplacian(abs(S), True, True, symmetrized=True)",
        "laplacian(S.T, form='lo') @ D",
    ]
    check(expressions, *names_for(rng, mesh, float, "csr_matrix"))


@pytest.mark.usefixtures("on_host")
def test_other_graph_routines_gather_small_graphs(rng, mesh):
    whole = abs(random_matrix(rng, (9, 9), kind="csr_matrix", density=0.1))
    graph = twin(rng, whole, mesh)
    assert_same(csgraph.connected_components(graph), scipy.sparse.csgraph.connected_components(whole))
    assert_same(csgraph.minimum_spanning_tree(graph), scipy.sparse.csgraph.minimum_spanning_tree(whole))
    if mesh.size > 1:
        with ms.options(gather_limit=0), pytest.raises(NotImplementedError, match="dijkstra has no distributed form"):
            csgraph.dijkstra(graph, indices=np.arange(2))
