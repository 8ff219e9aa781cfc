"""Covariance and correlation, composed from means and one product."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpishard._array.methods import Operand
from mpishard._array.registry import implements
from mpishard._primitives.arguments import as_distarray, mesh_of, untyped_np


@implements(np.cov)
def cov(
    m: Operand,
    y: Operand | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Operand | None = None,
    aweights: Operand | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Any:
    mesh = mesh_of(m, y, fweights, aweights)
    parts = [as_distarray(part, mesh) for part in (m, y) if part is not None]
    if any(part.ndim > 2 for part in parts):
        raise ValueError("m and y may have at most 2 dimensions")
    dtype = dtype or np.result_type(*parts, np.float64)
    rows = [part.T if part.ndim == 2 and not rowvar else np.atleast_2d(part) for part in parts]
    data = (np.concatenate(rows) if len(rows) > 1 else rows[0]).astype(dtype, copy=False)
    given = [as_distarray(weights, mesh).astype(float) for weights in (fweights, aweights) if weights is not None]
    if any(weights.shape != data.shape[1:] for weights in given):
        raise RuntimeError("incompatible numbers of samples and weights")
    if any(np.any(weights < 0) for weights in given):
        raise ValueError("weights cannot be negative")
    if fweights is not None and np.any(given[0] % 1):
        raise TypeError("fweights must be integer")
    weights = reduce(untyped_np.multiply, given) if given else None
    ddof = int(not bias) if ddof is None else ddof
    centred = data - np.average(data, 1, weights, keepdims=True)
    total = data.shape[1] if weights is None else weights.sum()
    freedom = total - ddof * (1 if aweights is None else (weights * given[-1]).sum() / total)
    result = centred @ (centred if weights is None else centred * weights).T.conj()
    result *= np.true_divide(1, max(freedom, 0))
    return result.squeeze()


@implements(np.corrcoef)
def corrcoef(x: Operand, y: Operand | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None) -> Any:
    result = cov(x, y, rowvar, dtype=dtype)
    if not result.ndim:
        return result / result
    spread = np.sqrt(result.diagonal().real)
    result = result / spread[:, None] / spread
    for part in (result.real, result.imag)[: 1 + (result.dtype.kind == "c")]:
        np.clip(part, -1, 1, out=part)
    return result
