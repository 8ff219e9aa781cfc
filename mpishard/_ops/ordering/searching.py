"""What is built on sorting: distinct values, and searches."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.methods import Operand
from mpishard._array.registry import NoDistributedForm, implements
from mpishard._device import bridge
from mpishard._device.block_functions import on_blocks
from mpishard._engine.route import Route
from mpishard._layout.layout import Split, is_replicated, make_layout, replicated
from mpishard._ops.ordering.sorting import argsort, evenly_split, sort
from mpishard._primitives.alignment import aligned
from mpishard._primitives.arguments import as_distarrays, resolve_partial, untyped_np
from mpishard._primitives.blocks import origin
from mpishard._primitives.flat_order import flattened, reshaped
from mpishard._primitives.mapping import elementwise
from mpishard._primitives.results import to_result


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
        raise NoDistributedForm("along an axis")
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
    table, wanted, *order = as_distarrays(a, v, *[sorter] * (sorter is not None))
    if table.ndim != 1:
        raise ValueError(f"searchsorted takes a 1-D array, not one of shape {table.shape}")
    np.searchsorted([0], 0, side)  # for NumPy's own checks
    table, mesh = table[order[0]] if order else table, table._mesh
    if is_replicated(table._layout) or not table.size:
        whole = aligned(table, replicated(table.shape, mesh._shape))._local
        return to_result(elementwise(lambda block: on_blocks(np.searchsorted, whole, block, side), wanted))
    everyone = tuple(range(len(mesh._shape)))
    split = Split.even(everyone, table.size, mesh._shape)
    table = aligned(table, make_layout(mesh._shape, [split]))
    # Each value goes to the first block whose last entry is not before it.
    lasts = table[[bound - 1 for bound in split.bounds[1:-1] if bound < table.size]].unshard()
    values = wanted._local.reshape(-1)
    holders = on_blocks(np.searchsorted, lasts, values, side)
    by_holder = bridge.stable_argsort(holders)
    route = Route(mesh, everyone, bridge.count_each(holders, math.prod(mesh._shape)).tolist(), table._layout)
    places = mesh._device.empty(values.shape, np.dtype(np.intp))
    places[by_holder] = route.reply(
        on_blocks(np.searchsorted, table._local, route.send(values[by_holder]), side) + origin(table)[0]
    )
    return to_result(wrap(places.reshape(wanted._local.shape), wanted._layout, mesh))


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
    if is_replicated(tests._layout) or not tests.size:
        whole = tests.unshard()
        return elementwise(lambda block: on_blocks(np.isin, block, whole, invert=invert), values)
    table = sort(tests, None)
    found = table[np.minimum(searchsorted(table, values), table.size - 1)] == values
    return ~found if invert else found
