"""Copies, conversions and views of the same elements, and questions about an array's memory and type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpishard._array.distarray import DistArray, copy_of, read_only, wrap
from mpishard._array.methods import Operand
from mpishard._array.registry import implements
from mpishard._device.arrays import is_array, may_overlap
from mpishard._device.block_functions import on_blocks
from mpishard._engine.agreement import from_each
from mpishard._fusion.operations import convert
from mpishard._layout.derived import with_axis
from mpishard._layout.layout import Split
from mpishard._primitives.arguments import Casting, as_distarray, as_replicated, mesh_of, on_host, resolve_partial
from mpishard._primitives.blocks import empty
from mpishard._primitives.deferring import deferred
from mpishard._primitives.mapping import update
from mpishard._primitives.results import as_ordered
from mpishard._primitives.views import view_of
from mpishard._primitives.writing import assign
from mpishard._settings import settings


@implements(np.ndarray.astype)
def astype(
    x: DistArray,
    dtype: DTypeLike | None,
    order: str = "K",
    casting: Casting = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> DistArray:
    dtype = np.empty(0, x.dtype).astype(dtype, casting=casting).dtype
    x._mesh._device.check_dtype(dtype)
    if dtype.kind == "M" and x.dtype.kind in "SU" and np.datetime_data(dtype)[0] == "generic":
        dtype = np.result_type(*from_each(x._mesh, lambda: x._local.astype("M8").dtype))  # the text decides the unit
    if dtype == x.dtype and not copy and not x._layout._partial:
        return x
    if settings().fuse and order == "K" and (pending := deferred(convert, [x], dtype=dtype)) is not None:
        return pending  # type: ignore[no-any-return]
    x = resolve_partial(x)
    result = empty(x._layout, dtype, x._mesh)
    result._local[...] = x._local.real if x.dtype.kind == "c" and dtype.kind in "iuf" else x._local
    return as_ordered(result, order)


@implements(np.astype)
def astype_function(
    x: DistArray, dtype: DTypeLike | None, /, *, copy: bool = True, device: str | None = None
) -> DistArray:
    converted = astype(x, dtype, copy=copy)
    return converted if device in (None, x.device) else converted.to_device(device)


@implements(np.copy, np.ndarray.copy)
def copy(a: DistArray, order: str = "K", subok: bool = False) -> DistArray:
    return as_ordered(resolve_partial(a) if a._layout._partial else copy_of(a), order)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Casting = "same_kind", where: Operand = True) -> None:
    mesh = mesh_of(dst, src, where)
    is_weak = type(src) in (int, float, complex)
    src = src if is_weak else as_distarray(src, mesh)
    np.copyto(np.empty(0, dst.dtype), src if is_weak else np.empty(0, src.dtype), casting)
    target = dst if isinstance(dst, DistArray) else as_replicated(dst, mesh)
    if where is True:
        assign(target, src)
    else:
        xp = mesh._device.xp
        update(
            target, lambda block, values, mask: xp.copyto(block, values, casting, mask), src, as_distarray(where, mesh)
        )
    if target is not dst and target._local is not dst:
        target.unshard(out=dst)


@implements(np.ndarray.fill)
def fill(x: DistArray, value: Any) -> None:
    if np.ndim(value) and x.dtype.names is None:
        raise ValueError("fill takes a scalar; use x[...] = values for an array")
    assign(x, value)


@implements(np.real)
def real(val: DistArray) -> DistArray:
    return view_of(val, val._layout, lambda block: block.real, np.empty(0, val.dtype).real.dtype)


@implements(np.imag)
def imag(val: DistArray) -> DistArray:
    if val.dtype.kind != "c":
        return read_only(wrap(val._local.imag, val._layout, val._mesh))
    return view_of(val, val._layout, lambda block: block.imag, np.empty(0, val.dtype).real.dtype)


@implements(np.ndarray.view)
def view(x: DistArray, dtype: DTypeLike | None = None) -> DistArray:
    dtype = x.dtype if dtype is None else np.dtype(dtype)
    if x._layout._partial and dtype != x.dtype:
        raise ValueError("the bytes of a Partial array do not add up; redistribute it first")
    if dtype.itemsize == x.itemsize:
        return view_of(x, x._layout, lambda block: block.view(dtype), dtype)
    if not x.ndim or x._layout._splits[-1].mesh_axes or x.shape[-1] * x.itemsize % dtype.itemsize:
        raise ValueError(
            f"a view as {dtype} resizes the last axis, which must be unsplit and hold whole items; redistribute first"
        )
    layout = with_axis(x._layout, x.ndim - 1, Split.whole(x.shape[-1] * x.itemsize // dtype.itemsize))
    return view_of(x, layout, lambda block: block.view(dtype), dtype)


@implements(np.may_share_memory, np.shares_memory)
def may_share_memory(a: Operand, b: Operand, /, max_work: int | None = None) -> bool:
    first, second = (value._local if isinstance(value, DistArray) else value for value in (a, b))

    def overlap() -> bool:
        if not (is_array(first) and is_array(second) and may_overlap(first, second)):
            return False
        return bool(on_blocks(np.shares_memory, first, second))

    return any(from_each(mesh_of(a, b), overlap))


def _register_metadata(func: Callable[..., Any]) -> None:
    """A function that reads only shapes and dtypes gets a stand-in without memory."""

    def stand_in(value: object) -> Any:
        return np.broadcast_to(np.zeros((), value.dtype), value.shape) if isinstance(value, DistArray) else value

    @implements(func)
    def implementation(*args: Any, **options: Any) -> Any:
        return func(*map(stand_in, args), **{name: stand_in(value) for name, value in options.items()})


for _reader in (np.shape, np.ndim, np.size, np.result_type, np.can_cast, np.iscomplexobj, np.isrealobj, np.common_type):
    _register_metadata(_reader)
_register_metadata(np.einsum_path)


@implements(np.min_scalar_type)
def min_scalar_type(a: DistArray, /) -> np.dtype[Any]:
    """Only a 0-d array is judged by its value."""
    return np.min_scalar_type(np.empty(0, a.dtype) if a.ndim else on_host(a))
