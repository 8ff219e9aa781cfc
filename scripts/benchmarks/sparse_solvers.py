"""Sparse products and solvers, as time over PETSc's (where petsc4py is installed) and over one process of SciPy's.

Run under mpiexec, with OMP_NUM_THREADS=1.
"""

import argparse
import functools
import importlib.util
import statistics

import numpy as np
import scipy.sparse.linalg
from timing import clock, on_root, show_heading, show_row

import mpishard as ms
from mpishard.scipy import sparse

PRODUCTS, STEPS = 4, 20  # in one timing


def grid(side):
    """The seven-point Laplacian on a cube."""
    line = scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side))
    return functools.reduce(scipy.sparse.kronsum, [line] * 3).tocsr()


def varying(side):
    """The same pattern, with other values in each row."""
    matrix = grid(side)
    matrix.data *= np.random.default_rng(0).random(matrix.nnz)
    return matrix


def scattered(length):
    """Twelve entries in a row, most of them within some thousands of the diagonal."""
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(length, dtype="i4"), 12)
    columns = (rows + (rng.standard_cauchy(rows.size).clip(-1e6, 1e6) * 2000).astype("i4")) % length
    return scipy.sparse.csr_array((rng.random(rows.size), (rows, columns)), shape=(length, length))


def products(namespace, matrix, b):
    for _ in range(PRODUCTS):
        result = matrix @ b
    return result


def transposed_products(namespace, matrix, b):
    return products(namespace, matrix.T, b)


def cg(namespace, matrix, b):
    return namespace.linalg.cg(matrix, b, rtol=0, maxiter=STEPS)[0]


def gmres(namespace, matrix, b):
    return namespace.linalg.gmres(matrix, b, rtol=0, restart=STEPS, maxiter=1)[0]


def petsc_solver(method):
    """With no preconditioner. It keeps its work vectors from one timing to the next."""
    solvers = {}

    def solve(petsc, matrix, b, x):
        if matrix.handle not in solvers:
            solver = solvers[matrix.handle] = petsc.KSP().create()
            solver.setOperators(matrix)
            solver.setType(method)
            solver.setGMRESRestart(STEPS)
            solver.getPC().setType("none")
            solver.setTolerances(rtol=0, atol=0, max_it=STEPS)
        solvers[matrix.handle].solve(b, x)

    return solve


def petsc_products(petsc, matrix, b, x, method="mult"):
    for _ in range(PRODUCTS):
        getattr(matrix, method)(b, x)


petsc_transposed_products = functools.partial(petsc_products, method="multTranspose")

# What makes the matrix, and of what size; the call for SciPy's `sparse` or ours; and PETSc's, which fills `x`.
CASES = {
    "matvec_grid": (grid, 128, products, petsc_products),
    "matvec_varying": (varying, 128, products, petsc_products),
    "matvec_scattered": (scattered, 1_000_000, products, petsc_products),
    "matvec_small": (varying, 32, products, petsc_products),
    "transposed_grid": (grid, 128, transposed_products, petsc_transposed_products),
    "transposed_scattered": (scattered, 1_000_000, transposed_products, petsc_transposed_products),
    "cg": (grid, 128, cg, petsc_solver("cg")),
    "cg_small": (grid, 32, cg, petsc_solver("cg")),
    "gmres": (grid, 100, gmres, petsc_solver("gmres")),
    "gmres_small": (grid, 32, gmres, petsc_solver("gmres")),
}


def with_petsc(call, matrix, b):
    """The call on the same rows as ours, which gives this rank's part of the result."""
    from petsc4py import PETSc

    rows, lengths = matrix.local, (matrix.local.shape[0], matrix.shape[0])
    arrays = rows.indptr.astype(PETSc.IntType), rows.indices.astype(PETSc.IntType), rows.data
    theirs = PETSc.Mat().createAIJ((lengths, lengths), csr=arrays)
    x, given = theirs.createVecs()
    given.array[:] = b.local

    def run():
        call(PETSc, theirs, given, x)
        return x.array_r

    return run


def race(make, size, call, petsc_call, rounds):
    """Our seconds, and for each peer the median of our time over its time in the same round."""
    whole = make(size)
    b = np.random.default_rng(1).random(whole.shape[0])
    matrix, our_b = sparse.csr_array(whole), ms.distribute(b, root=None)
    runs = {"ours": lambda: call(sparse, matrix, our_b).local}
    if importlib.util.find_spec("petsc4py") and matrix.mesh.device == "cpu":
        runs["PETSc"] = with_petsc(petsc_call, matrix, our_b)
    expected = call(scipy.sparse, whole, b)
    assert np.allclose(call(sparse, matrix, our_b).unshard(device="cpu"), expected), "ours differs from SciPy"
    assert "PETSc" not in runs or np.allclose(runs["PETSc"](), expected[our_b.local_slices]), "PETSc differs from SciPy"
    runs["SciPy"] = on_root(lambda: call(scipy.sparse, whole, b))
    times = [{name: clock(run) for name, run in runs.items()} for _ in range(rounds)]
    ratios = {name: statistics.median(each["ours"] / each[name] for each in times) for name in runs}
    return statistics.median(each["ours"] for each in times), ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--quick", action="store_true", help="small matrices, only to see that it runs")
    args = parser.parse_args()
    show_heading("case", "ms", "over PETSc", "over serial SciPy")
    for name in args.cases or CASES:
        make, size, *calls = CASES[name]
        seconds, ratios = race(make, 8 if args.quick else size, *calls, 1 if args.quick else args.rounds)
        cells = [f"{ratios[peer]:.2f}" if peer in ratios else "" for peer in ("PETSc", "SciPy")]
        show_row(name, f"{1000 * seconds:.3g}", *cells)


if __name__ == "__main__":
    main()
