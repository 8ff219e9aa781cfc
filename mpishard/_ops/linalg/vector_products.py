"""cross and kron: products that sum nothing, and so are elementwise."""

from __future__ import annotations

from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand
from mpishard._array.registry import implements
from mpishard._primitives.alignment import copied_to_all, evened, with_whole_rows
from mpishard._primitives.arguments import untyped_np
from mpishard._primitives.declining import as_operands
from mpishard._primitives.flat_order import reshaped
from mpishard._primitives.results import c_ordered
from mpishard._primitives.views import moveaxis


@implements(np.cross)
def cross(a: Operand, b: Operand, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    first, second = as_operands(a, b)
    if not (first.ndim and second.ndim):
        raise ValueError("At least one array has zero dimension")
    first, second = moveaxis(first, axisa, -1), moveaxis(second, axisb, -1)
    # NumPy finds the dtype, and checks the numbers of components.
    model = untyped_np.cross(*(np.zeros(min(x.shape[-1], 4), x.dtype) for x in (first, second)))
    left, right = _components(first, model.dtype), _components(second, model.dtype)

    def minor(i: int, j: int) -> Any:
        """A vector of two components has no third."""
        if i >= len(left) or j >= len(right):
            return -(left[j] * right[i])
        return left[i] * right[j] if j >= len(left) or i >= len(right) else left[i] * right[j] - left[j] * right[i]

    if not model.ndim:
        return c_ordered(minor(0, 1)[..., 0].copy())
    return moveaxis(untyped_np.concatenate([minor(1, 2), minor(2, 0), minor(0, 1)], -1), -1, axisc)


def _components(x: DistArray, dtype: np.dtype[Any]) -> list[DistArray]:
    """Of the vectors along the last axis, which they keep at length 1."""
    x = with_whole_rows(x).astype(dtype, copy=False)
    return [x[..., place : place + 1] for place in range(x.shape[-1])]


@implements(np.linalg.cross)
def standard_cross(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Any:
    lengths = [x.shape[axis] for x in as_operands(x1, x2)]
    if lengths != [3, 3]:
        raise ValueError(f"linalg.cross takes vectors of 3 components, not of {lengths[0]} and {lengths[1]}")
    return cross(x1, x2, axis=axis)


@implements(np.kron)
def kron(a: Operand, b: Operand) -> Any:
    first, second = as_operands(a, b)
    if not (first.ndim and second.ndim):
        return first * second
    ndim = max(first.ndim, second.ndim)
    first, second = (_as_factor(x)[(*[None] * (ndim - x.ndim), ...)] for x in (first, second))
    products = first[(slice(None), None) * ndim] * second[(None, slice(None)) * ndim]
    return c_ordered(reshaped(products, tuple(m * n for m, n in zip(first.shape, second.shape, strict=True))))


def _as_factor(x: DistArray) -> DistArray:
    """One that is uneven, or too short to give every rank a part, would leave the product to a few."""
    return copied_to_all(x) if max(x.shape) < x._mesh.size else evened(x)
