"""New arrays with another's shape and dtype, and by default its layout."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.arrays import as_array
from mpishard._layout.requests import Placements
from mpishard._primitives.arguments import ShapeLike
from mpishard.numpy._creation import empty, full, ones, plain_on_blocks, zeros


def _like(
    numpy_form: Callable[..., Any],
    make: Callable[..., DistArray],
    a: Operand,
    values: tuple[object, ...],
    dtype: DTypeLike | None,
    order: str,
    shape: ShapeLike | None,
    device: str | None,
    mesh: DeviceMesh | None,
    placements: Placements,
) -> DistArray:
    """`values` are the arguments between the prototype and the dtype."""
    if isinstance(a, DistArray) and mesh is None and placements is None:
        return numpy_form(a, *values, dtype=dtype, order=order, shape=shape, device=device)  # type: ignore[no-any-return]
    model = a if isinstance(a, DistArray) else as_array(a)
    shape, dtype = model.shape if shape is None else shape, model.dtype if dtype is None else dtype
    mesh = mesh or getattr(model, "mesh", None)
    return make(shape, *values, dtype, order, device=device, mesh=mesh, placements=placements)


@plain_on_blocks
def empty_like(
    a: Operand,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: str | None = None,
    like: object = None,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
) -> DistArray:
    """As `numpy.empty_like`, with `mesh=` and `placements=`; by default laid out like `a`. Local."""
    return _like(np.empty_like, empty, a, (), dtype, order, shape, device, mesh, placements)


@plain_on_blocks
def zeros_like(
    a: Operand,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: str | None = None,
    like: object = None,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
) -> DistArray:
    """As `numpy.zeros_like`, with `mesh=` and `placements=`; by default laid out like `a`. Local."""
    return _like(np.zeros_like, zeros, a, (), dtype, order, shape, device, mesh, placements)


@plain_on_blocks
def ones_like(
    a: Operand,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: str | None = None,
    like: object = None,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
) -> DistArray:
    """As `numpy.ones_like`, with `mesh=` and `placements=`; by default laid out like `a`. Local."""
    return _like(np.ones_like, ones, a, (), dtype, order, shape, device, mesh, placements)


@plain_on_blocks
def full_like(
    a: Operand,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: str | None = None,
    like: object = None,
    mesh: DeviceMesh | None = None,
    placements: Placements = None,
) -> DistArray:
    """As `numpy.full_like`, with `mesh=` and `placements=`; by default laid out like `a`. Local."""
    return _like(np.full_like, full, a, (fill_value,), dtype, order, shape, device, mesh, placements)
