"""What is built on sorting: distinct values, and searches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard._array.distarray import DistArray
from mpishard._array.methods import Operand
from mpishard._array.registry import NoDistributedForm, implements
from mpishard._device.block_functions import on_blocks
from mpishard._device.interface import Array
from mpishard._ops.ordering.sorting import argsort, evenly_split, sort
from mpishard._primitives.alignment import copied_to_all
from mpishard._primitives.arguments import as_distarrays, resolve_partial, untyped_np
from mpishard._primitives.blocks import origin
from mpishard._primitives.flat_order import flattened, reshaped
from mpishard._primitives.mapping import elementwise
from mpishard._primitives.results import to_result
from mpishard._primitives.sorted_tables import is_worth_copying, last_entries, looked_up, over_all_ranks


@implements(np.unique)
def unique(
    ar: DistArray,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    if axis is not None and (ar.ndim > 1 or normalize_axis_index(axis, ar.ndim)):
        return _unique_along(resolve_partial(ar), axis, return_index, return_inverse, return_counts)
    flat = flattened(resolve_partial(ar))
    order = argsort(flat) if return_index or return_inverse else None
    values = sort(flat) if order is None else flat[order]
    is_first = np.ones_like(values, bool)
    is_first[1:] = values[1:] != values[:-1]
    if equal_nan and values.dtype.kind in "fcmM":
        is_first[1:] &= (values == values)[:-1]
    results = [evenly_split(values[is_first])]
    if return_index:
        results.append(evenly_split(order[is_first]))  # type: ignore[index]
    if return_inverse:
        inverse = untyped_np.empty_like(flat, np.intp)
        inverse[order] = np.cumsum(is_first) - 1
        results.append(reshaped(inverse, ar.shape))
    if return_counts:
        results.append(untyped_np.diff(np.flatnonzero(is_first), append=ar.size))
    return tuple(results) if len(results) > 1 else results[0]


def _unique_along(x: DistArray, axis: int, return_index: bool, return_inverse: bool, return_counts: bool) -> Any:
    axis = normalize_axis_index(axis, x.ndim)
    if not x.size or x.dtype.names or (x.dtype.kind == "c" and (x != x).any()):
        raise NoDistributedForm("along an axis, for records, complex NaN or no elements")
    slices = untyped_np.moveaxis(x, axis, 0)
    rows = reshaped(slices, (len(slices), x.size // len(slices)))
    keys = _keys_of(rows)
    if x.dtype.kind in "fmM" and (has_nan := (rows != rows).any(1)).any():
        # Such a row sorts as its like do, but equals none of them.
        places = np.argsort(np.argsort(keys))
        keys = np.where(has_nan, places, searchsorted(sort(keys), keys))
    _, index, *rest = unique(keys, True, return_inverse, return_counts)
    results = [untyped_np.moveaxis(slices[index], 0, axis), *([index] if return_index else []), *rest]
    return tuple(results) if len(results) > 1 else results[0]


def _keys_of(rows: DistArray) -> Any:
    """Integers that compare as the rows do. Entries give way to their ranks, of which one integer holds several."""
    while True:
        distinct, ranks = unique(rows, return_inverse=True)
        base, (height, width) = max(2, distinct.size), rows.shape
        del distinct, rows
        digits = min(width, 63 // (base - 1).bit_length())
        if digits == 1 < width:
            raise NoDistributedForm("along an axis, for more than 2**31 distinct entries")
        if width % digits:
            ranks = np.pad(ranks, ((0, 0), (0, -width % digits)))
        rows = (reshaped(ranks, (height, -(-width // digits), digits)) * base ** np.arange(digits)[::-1]).sum(-1)
        if width == digits:
            return flattened(rows)


def _register_unique(func: Callable[..., Any], *wanted: bool) -> None:
    kind = type(func(np.zeros(1)))

    @implements(func)
    def implementation(x: DistArray, /) -> Any:
        return kind(*unique(x, *wanted, equal_nan=False)) if any(wanted) else unique(x, equal_nan=False)


_register_unique(np.unique_values, False, False, False)
_register_unique(np.unique_counts, False, False, True)
_register_unique(np.unique_inverse, False, True, False)
_register_unique(np.unique_all, True, True, True)


@implements(np.searchsorted)
def searchsorted(a: Operand, v: Operand, side: Literal["left", "right"] = "left", sorter: Any = None) -> Any:
    table, wanted, *order = as_distarrays(a, v, *([] if sorter is None else [sorter]))
    if table.ndim != 1:
        raise ValueError(f"searchsorted takes a 1-D array, not one of shape {table.shape}")
    if order and order[0].shape != table.shape:
        raise ValueError(f"sorter must have the table's shape, {table.shape}, not {order[0].shape}")
    np.searchsorted([0], 0, side)  # for NumPy's own checks
    table = table[order[0]] if order else table
    if is_worth_copying(table, wanted):
        whole = copied_to_all(table)._local
        return to_result(elementwise(lambda block: on_blocks(np.searchsorted, whole, block, side), wanted))
    table = over_all_ranks(table)

    def places(values: Array) -> Array:
        return on_blocks(np.searchsorted, table._local, values, side) + origin(table)[0]

    return to_result(looked_up(last_entries(table), wanted, side, places, np.dtype(np.intp)))


@implements(np.isin)
def isin(
    element: Operand,
    test_elements: Operand,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> Any:
    values, tests = as_distarrays(element, test_elements)
    if {values.dtype.kind, tests.dtype.kind} == {"i", "u"} and np.result_type(values, tests).kind == "f":
        # They would meet as doubles, which cannot tell neighbours beyond 2**53 apart.
        tests = flattened(tests)
        tests = tests[(tests >= 0) & (tests <= np.iinfo(values.dtype).max)].astype(values.dtype)
    if is_worth_copying(tests, values):
        whole = tests.unshard()
        return elementwise(lambda block: on_blocks(np.isin, block, whole, invert=invert), values)
    table = over_all_ranks(sort(tests, None))

    def is_found(asked: Array) -> Array:
        nearest = np.minimum(on_blocks(np.searchsorted, table._local, asked), table._local.size - 1)
        return table._local[nearest] != asked if invert else table._local[nearest] == asked

    return looked_up(last_entries(table), values, "left", is_found, np.dtype(bool))
