"""`x[key]` and `x[key] = value`."""

import operator
from sys import _getframe
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._array.provenance import as_call, within_call
from mpishard._array.registry import implements
from mpishard._comm.monitor.signatures import number_of
from mpishard._device import bridge
from mpishard._device.arrays import as_array, is_array
from mpishard._engine.combining import ZEROS, reduce_scalars
from mpishard._layout.boxes import Shape
from mpishard._layout.derived import BasicKey, indexed
from mpishard._layout.layout import is_held_by_all, local_ranges
from mpishard._ops.indexing.advanced import read_rows, read_selected, write_selected
from mpishard._primitives.arguments import as_distarray, mesh_of, resolve_partial, stacked
from mpishard._primitives.keys import Key, parse, simple_key
from mpishard._primitives.results import to_result
from mpishard._primitives.views import basic_view, field_view, in_place_of_view, view_of
from mpishard._primitives.writing import assign, check_writeable

_INTEGERS = frozenset({int})


def _is_field(x: DistArray, key: Any) -> bool:
    return x.dtype.names is not None and all(
        isinstance(name, str) for name in (key if isinstance(key, list) and key else [key])
    )


@implements(operator.getitem)
def getitem(x: DistArray, key: Any) -> Any:
    shape, entries = x._layout._shape, key if type(key) is tuple else (key,)
    if len(entries) == len(shape) and _INTEGERS.issuperset(map(type, entries)):
        return _element(x, entries)
    if (basic := simple_key(entries, shape)) is not None:
        if x._is_pending:
            return basic_view(x, basic)
        layout, local_key, number = indexed(x._layout, basic, x._mesh._rank)
        return view_of(x, layout, operator.itemgetter(local_key), None, number)
    if shape and (isinstance(key, DistArray) or is_array(key)) and key.dtype.kind in "iu" and key.ndim:
        origin, history = (key._origin, key._history) if isinstance(key, DistArray) else (number_of(key), 0)
        return within_call("indexing", hash((x._origin, origin)) | 1, x._history, history, read_rows, x, key)
    if _is_field(x, key):
        return field_view(x, key)
    parsed = parse(key, shape)
    if parsed.arrays:
        return as_call("indexing", read_selected, (x, parsed, parsed.arrays), selection=_number_of_key(x, parsed))
    if _is_element(parsed.basic, shape) and parsed.has_ellipsis:
        return as_call("indexing", _element_of_view, (x, parsed), selection=hash(parsed.basic))
    if _is_element(parsed.basic, shape):
        return getitem(x, parsed.basic)
    view = basic_view(x, parsed.basic)
    # A 0-d array selects as an integer does, but gives a copy.
    return view.copy() if any(is_array(entry) or isinstance(entry, DistArray) for entry in entries) else view


def _is_element(key: BasicKey, shape: Shape) -> bool:
    return len(key) == len(shape) and tuple not in map(type, key) and None not in key


def _number_of_key(x: DistArray, key: Key) -> int:
    return number_of((indexed(x._layout, key.basic, x._mesh._rank)[2], key.axes, key.arrays))


def _element(x: DistArray, key: tuple[int, ...]) -> Any:
    """Its holder adds it to the others' zeros. No layout is made, as a loop seldom asks for one element twice."""
    layout, block, flat, is_here = x._layout, x._local, 0, True
    local_key = []
    for index, (length, start, stop) in zip(key, local_ranges(layout, x._mesh._rank)):  # noqa: B905 - strict= is slow
        if not -length <= index < length:
            parse(key, layout._shape)  # for its error
        index %= length
        flat, is_here = flat * length + index, is_here and start <= index < stop
        local_key.append(index - start)
    zero = ZEROS.get(block.dtype)
    if zero is None or layout._owned or not layout._is_plain:
        return as_call("indexing", _element_of_view, (x, parse(key, layout._shape)), selection=flat)
    value = bridge.scalar_of(block[tuple(local_key)]) if is_here else zero
    call = "indexing", _getframe(1), hash((x._origin, flat)), x._history
    return reduce_scalars(x._mesh, layout._splitting, value, np.add, layout, call)


def _element_of_view(x: DistArray, key: Key) -> Any:
    view = basic_view(x, key.basic)
    return in_place_of_view(view, x, "indexing") if key.has_ellipsis else to_result(resolve_partial(view))


@implements(operator.setitem)
def setitem(x: DistArray, key: Any, value: Any) -> None:
    check_writeable(x)
    shape = x._layout._shape
    if _is_field(x, key):
        as_call("assignment", _write_view, (x, field_view(x, key), value), rewrites=True)
        return
    if (basic := simple_key(key, shape)) is None:
        parsed = parse(key, shape)
        basic = parsed.basic
        if parsed.arrays:
            is_shared = any(isinstance(array, DistArray) for array in parsed.arrays)
            arguments, selection = (x, parsed, parsed.arrays, value), _number_of_key(x, parsed)
            as_call("assignment", _write_selected, arguments, selection=selection, rewrites=is_shared)
            return
    # With one more axis, even a single element is a view on the rank that holds it.
    view = basic_view(x, (*basic, None) if _is_element(basic, shape) else basic)
    # A write that concerns only some ranks may be left to them, so it changes no history.
    if not isinstance(value, DistArray):
        as_call("assignment", _write_view, (x, view, value), rewrites=is_held_by_all(view._layout))
        return
    within_call("assignment", hash((view._origin, value._origin)), x._history, value._history, assign, view, value)
    if is_held_by_all(view._layout):
        x._history = hash((view._origin, x._history, value._history))


def _write_view(x: DistArray, view: DistArray, value: Any) -> None:
    assign(view, value)


def _write_selected(x: DistArray, key: Key, operands: list[Any], value: Any) -> None:
    value = stacked(value)
    value = as_distarray(value if hasattr(value, "dtype") else as_array(value, x.dtype), mesh_of(x, value))
    write_selected(x, key, [value.astype(x.dtype, copy=False)], bridge.put)


@implements(np.ndarray.item)
def item(x: DistArray, *index: Any) -> Any:
    np.broadcast_to(False, x.shape).item(*index)  # for NumPy's own checks
    if len(index) == 1 and isinstance(index[0], tuple):
        index = index[0]
    if len(index) != x.ndim:
        index = np.unravel_index((index[0] if index else 0) % x.size, x.shape)
    return x[index].item()
