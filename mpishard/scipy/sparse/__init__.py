"""SciPy's sparse arrays, split by rows. A name with no distributed form is SciPy's own."""

# ruff: noqa: F401
from mpishard.scipy._own import complete_from_scipy as _complete_from_scipy
from mpishard.scipy.sparse._sparse_base import issparse, isspmatrix
from mpishard.scipy.sparse._sparse_classes import (
    coo_array,
    coo_matrix,
    csc_array,
    csc_matrix,
    csr_array,
    csr_matrix,
    isspmatrix_coo,
    isspmatrix_csc,
    isspmatrix_csr,
)
from mpishard.scipy.sparse._sparse_combinations import (
    block_array,
    block_diag,
    bmat,
    find,
    hstack,
    kron,
    kronsum,
    tril,
    triu,
    vstack,
)
from mpishard.scipy.sparse._sparse_diagonals import diags, diags_array, eye, eye_array, identity, spdiags

_complete_from_scipy(__name__)
