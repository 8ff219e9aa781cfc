"""SciPy's iterative solvers and eigensolvers, on distributed matrices, operators and vectors."""

# ruff: noqa: F401
from mpishard.scipy._own import complete_from_scipy as _complete_from_scipy
from mpishard.scipy.sparse.linalg._conjugate_gradients import bicgstab, cg
from mpishard.scipy.sparse.linalg._direct_solves import factorized, spilu, splu, spsolve, spsolve_triangular
from mpishard.scipy.sparse.linalg._eigsh import eigsh
from mpishard.scipy.sparse.linalg._gathered_calls import GATHERING as _GATHERING
from mpishard.scipy.sparse.linalg._gmres import gmres
from mpishard.scipy.sparse.linalg._linear_operators import LinearOperator, aslinearoperator
from mpishard.scipy.sparse.linalg._lobpcg import lobpcg
from mpishard.scipy.sparse.linalg._lsqr import lsqr
from mpishard.scipy.sparse.linalg._matrix_functions import matrix_power, norm
from mpishard.scipy.sparse.linalg._minres import minres

globals().update(_GATHERING)
_complete_from_scipy(__name__)
