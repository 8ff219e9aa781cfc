"""Norms and powers of a sparse matrix."""

from typing import Any

import numpy as np
import scipy.sparse.linalg

from mpishard._primitives.arguments import untyped_np
from mpishard.scipy._standing_in import stands_for
from mpishard.scipy.sparse._sparse_base import is_distributed_sparse, made
from mpishard.scipy.sparse.linalg._gathered_calls import on_gathered


@stands_for(scipy.sparse.linalg.norm, is_distributed_sparse)
def norm(x: Any, ord: Any = None, axis: Any = None) -> Any:
    axes = [0, 1] if axis is None else np.ravel(axis).tolist()
    if ord == 2 if len(axes) == 2 else not (isinstance(ord, str | None) or 0 <= ord < np.inf):
        return on_gathered(scipy.sparse.linalg.norm, "Choose another `ord`", x, ord, axis)
    # For SciPy's errors and its dtype. Its 1.14 takes some norms of a matrix only, and not of an array.
    model = scipy.sparse.linalg.norm(scipy.sparse.csr_matrix(x._model()), ord, axis)
    sizes = abs(made(x._stored, "csr", False, x._is_transposed).astype(np.result_type(x.dtype, 1.0)))
    if len(axes) == 2 and isinstance(ord, str | None):
        result = untyped_np.linalg.norm(sizes._values())
    elif len(axes) == 2:
        sums = sizes.sum(axes[0] if abs(ord) == 1 else axes[1])
        result = sums.max() if ord > 0 else sums.min()
    elif ord == 0:
        result = sizes.count_nonzero(axes[0])
    else:
        result = sizes.power(ord or 2).sum(axes[0]) ** (1 / (ord or 2))
    return result.astype(model.dtype)


@stands_for(scipy.sparse.linalg.matrix_power, is_distributed_sparse)
def matrix_power(A: Any, power: int) -> Any:
    result = made(A._by_rows(), "csr", is_matrix=True) ** power
    return made(result._stored, "csr", A._is_matrix and power != 0)
