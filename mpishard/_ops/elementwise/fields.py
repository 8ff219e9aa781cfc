"""The functions of `numpy.lib.recfunctions` that give plain arrays, with no mask."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib import recfunctions

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand
from mpishard._array.registry import NoDistributedForm, implements
from mpishard._device.arrays import is_plain_array
from mpishard._device.interface import Array, DType
from mpishard._engine.agreement import agreed
from mpishard._layout.broadcasting import best_layout
from mpishard._layout.layout import Split, is_replicated, make_layout, with_splits
from mpishard._primitives.alignment import aligned, with_whole_rows
from mpishard._primitives.arguments import on_host, resolve_partial, untyped_np
from mpishard._primitives.blocks import empty, with_new_rows
from mpishard._primitives.declining import as_operands, called_on_whole
from mpishard._primitives.flat_order import flattened
from mpishard._primitives.mapping import update
from mpishard._primitives.views import in_place_of_view


def _converted(convert: Callable[..., Array], arrays: Sequence[DistArray], record_axes: int = 0) -> DistArray:
    """`convert` of the blocks of aligned arrays, in which a record takes up the last `record_axes`."""
    first, mesh = arrays[0], arrays[0]._mesh
    kept = first.ndim - record_axes
    # NumPy's result for one record gives the dtype, and any axes that a record becomes.
    model = convert(*(np.zeros((1, *x.shape[kept:]), x.dtype) for x in arrays))
    if not is_plain_array(model) or not mesh._device.supports(model.dtype):
        raise NoDistributedForm("where the result is masked, a recarray, or for a GPU")
    layout = with_splits(first._layout, (*first._layout._splits[:kept], *map(Split.whole, model.shape[1:])))
    result = empty(layout, model.dtype, mesh)
    if result._local.size:
        result._local[...] = convert(*(x._local for x in arrays))
    return result


def _rearranged(
    func: Callable[..., Any], x: DistArray, source: DistArray, record_axes: int, *args: Any, **options: Any
) -> DistArray:
    """`func` of `source`, which is `x` with whole records in its blocks. It is a copy where NumPy may give a view."""

    def convert(block: Array) -> Array:
        return func(block, *args, **options)

    sample = np.zeros((1, *x.shape[x.ndim - record_axes :]), x.dtype)
    is_view = np.may_share_memory(convert(sample), sample)
    if is_view and is_replicated(x._layout):
        raise NoDistributedForm("for a replicated array, of which NumPy gives a view")
    result = _converted(convert, [source], record_axes)
    return in_place_of_view(result, x, func.__name__) if is_view else result


@implements(recfunctions.structured_to_unstructured)
def structured_to_unstructured(arr: DistArray, *args: Any, **options: Any) -> DistArray:
    return _rearranged(recfunctions.structured_to_unstructured, arr, arr, 0, *args, **options)


@implements(recfunctions.unstructured_to_structured)
def unstructured_to_structured(arr: DistArray, *args: Any, **options: Any) -> DistArray:
    if not arr.ndim:
        raise ValueError("arr must have at least one dimension")
    x = with_whole_rows(resolve_partial(arr))
    return _rearranged(recfunctions.unstructured_to_structured, arr, x, 1, *args, **options)


@implements(recfunctions.drop_fields)
def drop_fields(base: DistArray, *args: Any, **options: Any) -> DistArray:
    return _rearranged(recfunctions.drop_fields, base, base, 0, *args, **options)


@implements(recfunctions.require_fields)
def require_fields(array: DistArray, required_dtype: DType) -> DistArray:
    return _rearranged(recfunctions.require_fields, array, array, 0, required_dtype)


@implements(recfunctions.rename_fields)
def rename_fields(base: DistArray, namemapper: dict[str, str]) -> Any:
    return base.view(recfunctions.rename_fields(np.empty(0, base.dtype), namemapper).dtype)


@implements(recfunctions.repack_fields)
def repack_fields(a: DistArray, align: bool = False, recurse: bool = False) -> Any:
    return a.astype(recfunctions.repack_fields(a.dtype, align, recurse), copy=False)


@implements(recfunctions.apply_along_fields)
def apply_along_fields(func: Callable[..., Any], arr: DistArray) -> Any:
    return called_on_whole(func, structured_to_unstructured(arr, copy=True), axis=-1)


@implements(recfunctions.assign_fields_by_name)
def assign_fields_by_name(dst: Any, src: Operand, zero_unassigned: bool = True) -> None:
    if not isinstance(dst, DistArray):
        raise NoDistributedForm("for a plain target")
    _, source = as_operands(dst, src)
    update(dst, partial(recfunctions.assign_fields_by_name, zero_unassigned=zero_unassigned), source)


def _side_by_side(convert: Callable[..., Array], columns: Sequence[Operand]) -> DistArray:
    vectors = [flattened(x) for x in as_operands(*columns)]
    if len({x.shape for x in vectors}) > 1:
        raise NoDistributedForm("for arrays of different lengths")
    layout = best_layout(tuple(x._layout for x in vectors), vectors[0].shape)
    return _converted(convert, [aligned(x, layout) for x in vectors])


@implements(recfunctions.append_fields)
def append_fields(base: Operand, names: str | Sequence[str], data: Any, *args: Any, **options: Any) -> DistArray:
    if isinstance(names, str):
        names, data = [names], [data]
    return _side_by_side(
        lambda first, *others: recfunctions.append_fields(first, names, others, *args, **options), [base, *data]
    )


@implements(recfunctions.merge_arrays)
def merge_arrays(seqarrays: Sequence[Operand] | DistArray, *args: Any, **options: Any) -> DistArray:
    if isinstance(seqarrays, DistArray):
        raise NoDistributedForm("for one array in place of a list")
    return _side_by_side(lambda *blocks: recfunctions.merge_arrays(blocks, *args, **options), seqarrays)


@implements(recfunctions.recursive_fill_fields)
def recursive_fill_fields(input: Operand, output: Any) -> DistArray:
    if not isinstance(output, DistArray) or not output.ndim or np.ndim(input) != output.ndim:
        raise NoDistributedForm("for a plain or 0-d output, or an input with other axes")
    source, _ = as_operands(input, output)
    update(output[: len(source)], lambda block, given: recfunctions.recursive_fill_fields(given, block), source)
    return output


@implements(recfunctions.stack_arrays)
def stack_arrays(arrays: Sequence[Operand], *args: Any, **options: Any) -> Any:
    if len(arrays) == 1:
        return arrays[0]
    parts = [flattened(x) for x in as_operands(*arrays)]
    hollow = [np.empty(0, x.dtype) for x in parts]

    def with_all_fields(place: int, block: Array) -> Array:
        return recfunctions.stack_arrays([*hollow[:place], block, *hollow[place + 1 :]], *args, **options)

    widened = [_converted(partial(with_all_fields, place), [x]) for place, x in enumerate(parts)]
    return untyped_np.concatenate(widened, dtype=widened[0].dtype)


@implements(recfunctions.join_by)
def join_by(key: str | Sequence[str], r1: Operand, r2: Operand, *args: Any, **options: Any) -> DistArray:
    """Each rank gets the records of both tables for one range of keys, and has NumPy join them."""
    tables = [flattened(x) for x in as_operands(r1, r2)]
    mesh, names = tables[0]._mesh, [key] if isinstance(key, str) else list(key)

    def joined(first: Array, second: Array) -> Array:
        return recfunctions.join_by(key, first, second, *args, **options)

    model = joined(*(np.zeros(1, x.dtype) for x in tables))
    if not is_plain_array(model) or all(is_replicated(x._layout) for x in tables):
        raise NoDistributedForm("where the result is masked or a recarray, or for replicated tables")
    keys = untyped_np.concatenate([require_fields(x, np.dtype([(n, model.dtype[n]) for n in names])) for x in tables])
    distinct, labels = untyped_np.unique(keys, return_inverse=True)
    ranges = Split.even(tuple(range(len(mesh._shape))), len(distinct), mesh._shape)
    del keys, distinct
    shares = []
    for x, own in zip(tables, np.split(labels, [len(tables[0])]), strict=True):
        order = untyped_np.argsort(own, kind="stable")
        bounds = on_host(np.searchsorted(own[order], ranges.bounds))
        shares.append(aligned(x[order], make_layout(mesh._shape, [ranges._replace(bounds=tuple(bounds.tolist()))])))
    first, second = (x._local for x in shares)
    # NumPy fails on two empty tables, and may on keys that repeat.
    rows = agreed(mesh, lambda: joined(first, second) if first.size or second.size else model[:0])
    return with_new_rows(shares[0], rows)
