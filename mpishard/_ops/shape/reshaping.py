"""reshape and ravel, which give a view where NumPy does, if the elements can stay on their ranks."""

from __future__ import annotations

from typing import Any

import numpy as np

from mpishard._array import detached
from mpishard._array.distarray import DistArray, copy_of
from mpishard._array.registry import implements
from mpishard._device.interface import Array
from mpishard._engine.agreement import holds_everywhere
from mpishard._layout.boxes import Shape
from mpishard._layout.caches import cached
from mpishard._layout.derived import merged_axes, reshaped_in_place
from mpishard._primitives.arguments import ShapeLike, resolve_partial
from mpishard._primitives.flat_order import reshaped_copy, reshaped_view


@implements(np.reshape)
def reshape(
    a: DistArray,
    /,
    shape: ShapeLike | None = None,
    order: Any = "C",
    *,
    newshape: ShapeLike | None = None,
    copy: bool | None = None,
) -> DistArray:
    shape = newshape if shape is None else shape
    is_simple = order == "C" and (type(shape) is int or (type(shape) is tuple and {int}.issuperset(map(type, shape))))
    shape = _cached_shape(a.shape, shape) if is_simple else _resolved_shape(a.shape, shape, order)
    if not is_simple and _is_fortran(a, order):
        return reshape(a.T, shape[::-1], copy=copy).T  # type: ignore[no-any-return]
    return _view_or_copy(a, shape, copy)


def _resolved_shape(old: Shape, new: Any, order: Any = "C") -> Shape:
    """NumPy resolves the -1 and raises its own errors, on an array without memory."""
    return tuple(np.broadcast_to(False, old).reshape(new, order=order).shape)


_cached_shape = cached(maxsize=256)(_resolved_shape)


def _view_or_copy(a: DistArray, shape: Shape, copy: bool | None, is_spaced: bool = False) -> DistArray:
    """`is_spaced` says that this rank's strides already rule a view out."""
    layout = reshaped_in_place(a._layout, shape) if a.size else None
    if layout is not None and not copy and _can_view(a, shape, is_spaced):
        return reshaped_view(a, layout)
    if copy is False and a.size:
        cause = "its elements would change ranks" if layout is None else "of the shards' strides"
        raise ValueError(f"cannot reshape {a!r} to {shape} without a copy, because {cause}; drop copy=False")
    result = reshaped_copy(resolve_partial(a), shape) if layout is None else reshaped_view(copy_of(a), layout)
    if not copy and a.size and _numpy_may_view(a, shape, is_spaced):
        detached.mark(result, a._local, "reshape or ravel")
    return result


def _numpy_may_view(x: DistArray, shape: Shape, is_spaced: bool) -> bool:
    """False only if some rank's strides show that NumPy copies too."""
    block, pairs = x._local, merged_axes(x.shape, shape)
    if not pairs:
        return True
    if not block.size or detached.may_be_reordered(block):
        fits = True
    elif any(mine == 1 < whole for mine, whole in zip(block.shape, x.shape, strict=True)):
        # The strides of a block that is one element thick mean nothing, unless they leave a gap between merged axes.
        fits = all(abs(block.strides[left]) <= _extent(block, right) for left, right in pairs)
    else:
        fits = not is_spaced and all(block.strides[a] == block.strides[b] * block.shape[b] for a, b in pairs)
    return holds_everywhere(x._mesh, fits, x._layout, shape)


def _extent(block: Array, axis: int) -> int:
    return int(max(abs(block.strides[axis]) * block.shape[axis], block.nbytes))


def _is_fortran(x: DistArray, order: Any) -> bool:
    np.empty(0).ravel(order)  # for NumPy's own checks
    order = (order or "C").upper()
    long_axes = [split for split in x._layout._splits if split.length > 1]
    if order not in ("A", "K") or len(long_axes) < 2:
        return bool(order == "F")
    # Blocks that are one element thick say nothing by their strides.
    if any(max(split.sizes) == 1 for split in long_axes) or not holds_everywhere(
        x._mesh, detached.is_in_c_order(x._local), x._layout
    ):
        raise ValueError(f"order={order!r} follows memory, in which this array has no order; use 'C' or 'F'")
    return False


def _can_view(x: DistArray, shape: Shape, is_spaced: bool) -> bool:
    """Whether every rank's strides allow a view. Were it one on only some, writes would reach part of the base."""
    pairs = merged_axes(x.shape, shape)
    if not pairs:
        return True
    block = x._local
    fits = not block.size or all(block.strides[left] == block.strides[right] * x.shape[right] for left, right in pairs)
    return holds_everywhere(x._mesh, fits and not is_spaced, x._layout, shape)


@implements(np.ravel)
def ravel(a: DistArray, order: str | None = "C") -> DistArray:
    """Unlike reshape, NumPy's ravel also copies an array whose elements are evenly spaced."""
    x = a.T if _is_fortran(a, order) else a
    long_axes = [axis for axis, length in enumerate(x.shape) if length > 1]
    is_spaced = bool(long_axes and x._local.size and x._local.strides[long_axes[-1]] != x.itemsize)
    if len(long_axes) == 1:  # with no axes to merge, the ranks would not compare their strides
        return _view_or_copy(x, (x.size,), None if holds_everywhere(x._mesh, not is_spaced, x._layout) else True)
    return _view_or_copy(x, (x.size,), None, is_spaced)


@implements(np.ndarray.flatten)
def flatten(a: DistArray, order: str | None = "C") -> DistArray:
    return reshape(a, -1, "F" if _is_fortran(a, order) else "C", copy=True)
