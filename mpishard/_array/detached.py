"""Copies that stand where NumPy gives a view. Writing to one warns, as long as its source could be looked at."""

import warnings
import weakref
from typing import Any

from mpishard._comm.callsite import stack_level_of_user
from mpishard._device.interface import Array

# By the id of each such DistArray: a reference that removes the entry when it dies, and one to the source's memory.
DETACHED: dict[int, tuple[weakref.ref[Any], weakref.ref[Any]]] = {}


def mark(copy: object, original: object, source: Array) -> None:
    """`source` is the block of `original`, which may be such a copy itself."""
    pass_on(original, copy)
    if id(copy) in DETACHED:
        return
    while isinstance(source.base, type(source)):
        source = source.base
    _enter(copy, weakref.ref(source))


def pass_on(copy: object, view: object) -> None:
    if (entry := DETACHED.get(id(copy))) and entry[1]() is not None:
        _enter(view, entry[1])


def _enter(array: object, source: weakref.ref[Any]) -> None:
    key, forget = id(array), DETACHED.pop
    DETACHED[key] = weakref.ref(array, lambda _: forget(key, None)), source


def warn_before_writing(array: object) -> None:
    if (entry := DETACHED.pop(id(array), None)) and entry[1]() is not None:
        warnings.warn(
            "this array is a copy, made by a reshape or ravel whose elements changed ranks, so the write does not "
            "reach the array it came from, as in NumPy it might. Assign it back, or ask for a copy with "
            "copy=True or flatten",
            RuntimeWarning,
            stacklevel=stack_level_of_user(),
        )
