"""Parsing what stands between the brackets."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._device.arrays import as_array, is_array
from mpishard._layout.boxes import Shape
from mpishard._layout.derived import BasicKey

_SLICES = frozenset({slice})


class Key(NamedTuple):
    basic: BasicKey  # leaves whole the axes that arrays index
    arrays: list[Any]  # integer or boolean, plain or distributed
    axes: list[int]  # the axes of the basic view that they index, one for each axis of a mask
    position: int  # where the arrays' broadcast axes stand in the result
    has_ellipsis: bool


def simple_key(key: object, shape: Shape) -> BasicKey | None:
    """The short way, for a key of slices and of integers in range; None for any other."""
    if type(key) is not tuple:
        key = (key,)
    if len(key) > len(shape):
        return None
    if _SLICES.issuperset(map(type, key)):
        return tuple(map(slice.indices, key, shape))
    basic: list[Any] = []
    for entry, length in zip(key, shape):  # noqa: B905 - strict= doubles the cost of zip
        if type(entry) is int and -length <= entry < length:
            basic.append(entry % length)
        elif type(entry) is slice:
            basic.append(entry.indices(length))
        else:
            return None
    return tuple(basic)


def parse(key: object, shape: Shape) -> Key:
    entries: list[Any] = [
        entry if type(entry) is slice or type(entry) is int else _normalised(entry)
        for entry in (key if type(key) is tuple else (key,))
    ]
    widths = [1 if type(entry) is slice or type(entry) is int else _width(entry) for entry in entries]
    spare = len(shape) - sum(widths)
    if spare < 0:
        raise IndexError(
            f"too many indices for array: array is {len(shape)}-dimensional, but {sum(widths)} were indexed"
        )
    basic: list[Any] = []
    axes: list[int] = []
    arrays, advanced = [], []
    axis = view_axis = 0
    has_ellipsis = False
    for place, entry in enumerate(entries):
        if type(entry) is slice:
            basic.append(entry.indices(shape[axis]))
            view_axis += 1
        elif type(entry) is int:
            if not -shape[axis] <= entry < shape[axis]:
                raise IndexError(f"index {entry} is out of bounds for axis {axis} with size {shape[axis]}")
            basic.append(entry % shape[axis])
            advanced.append((place, view_axis))
        elif entry is None:
            basic.append(None)
            view_axis += 1
        elif entry is ...:
            if has_ellipsis:
                raise IndexError("an index can only have a single ellipsis ('...')")
            basic += [(0, length, 1) for length in shape[axis : axis + spare]]
            has_ellipsis, axis, view_axis = True, axis + spare, view_axis + spare
        else:
            covered = shape[axis : axis + widths[place]]
            if type(entry) is bool:
                # True and False add an axis, and index it with [0] or [].
                basic.append(None)
                entry, covered = np.zeros(int(entry), np.intp), (1,)
            else:
                basic += [(0, length, 1) for length in covered]
            if entry.dtype == np.bool_ and entry.shape != covered:
                raise IndexError(
                    f"boolean index of shape {entry.shape} did not match axes of shape {covered} from axis {axis}"
                )
            arrays.append(entry)
            axes += range(view_axis, view_axis + len(covered))
            advanced.append((place, view_axis))
            view_axis += len(covered)
        axis += widths[place]
    basic += [(0, length, 1) for length in shape[axis:]]
    # NumPy leaves the arrays' axes in place if the arrays and integers stand together, and else puts them first.
    is_together = arrays and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    return Key(tuple(basic), arrays, axes, advanced[0][1] if is_together else 0, has_ellipsis)


def _width(entry: Any) -> int:
    """How many of the array's axes `entry` uses up."""
    if entry is None or entry is ... or type(entry) is bool:
        return 0
    return int(entry.ndim) if entry.dtype == np.bool_ else 1


def _normalised(entry: Any) -> Any:
    if entry is None or entry is ...:
        return entry
    if isinstance(entry, (bool, np.bool_)):
        return bool(entry)
    if not isinstance(entry, DistArray) and not is_array(entry):
        if hasattr(entry, "__index__"):
            return operator.index(entry)
        entry = as_array(entry)
        if not entry.size:
            entry = entry.astype(np.intp)
    if entry.dtype.kind not in "biu":
        raise IndexError(
            "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean arrays "
            f"are valid indices, not values of dtype {entry.dtype}"
        )
    return entry if entry.ndim else entry.item()
