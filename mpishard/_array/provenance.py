"""Which array an array is, as two numbers that tell a collective call on one from the same call on another.

`origin` follows the collective call that its first operand's data came from, and every index that selected from any
operand; it is odd if one did. It must be the same on all ranks. `history` follows everything that was done to the
array. It may differ, as local calls may, but then the ranks must meet on one line. Both are hashes of tuples of
numbers, which are alike in every process.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from sys import _getframe
from typing import Any, ParamSpec, TypeVar

import numpy as np

from mpishard._comm.mesh import DeviceMesh
from mpishard._comm.monitor.calls import number_of_operation, ongoing_call
from mpishard._layout.layout import Layout

Parameters = ParamSpec("Parameters")
T = TypeVar("T")
Made = TypeVar("Made", bound="Tracked")

NUMBERS = frozenset({float, int, complex, np.float64, np.float32, np.int64})
_MOST_ITEMS = 64  # of a list that does not start with an array, to look through for one
_NO_OPTIONS: Mapping[str, Any] = {}
_ARRAYS: set[type] = set()
_TELLING = {*NUMBERS, list, tuple}  # and the arrays' types: most arguments are dismissed by this one test


class Tracked:
    __slots__ = ("_history", "_layout", "_mesh", "_origin")
    _layout: Layout
    _mesh: DeviceMesh
    _origin: int
    _history: int

    def __init_subclass__(cls) -> None:
        _ARRAYS.add(cls)
        _TELLING.add(cls)


def joint_origin(first: int, second: int) -> int:
    """A rank may add a whole array to its own, where that is local; but not a part that it alone has chosen."""
    return hash((first, second)) | 1 if second & 1 and second != first else first


def within_call(
    operation: str, origin: int, first: int, rest: int, implementation: Callable[..., T], *args: object
) -> T:
    """`as_call`, in a third of the time, for a caller that knows what it would find. Any resulting array is new.

    `first` is the first operand's history, and `rest` the sum of the others' and of the hashes of any numbers.
    """
    if ongoing_call.get():
        return implementation(*args)
    token = ongoing_call.set((operation, _getframe(2), origin, first + rest))
    try:
        result: Any = implementation(*args)
    finally:
        ongoing_call.reset(token)
    if type(result) in _ARRAYS:
        result._origin, result._history = origin, hash((number_of_operation(operation), first, rest))
    return result  # type: ignore[no-any-return]


def as_call(
    operation: str,
    implementation: Callable[..., T],
    args: Sequence[Any],
    options: Mapping[str, Any] = _NO_OPTIONS,
    selection: int | None = None,
    rewrites: bool = False,
) -> T:
    """Run `implementation` as the user's call, unless it is a part of one, and give its results their provenance.

    `selection` stands for arguments that choose elements. With `rewrites`, the first array changes on every rank.
    """
    if ongoing_call.get():
        return implementation(*args, **options)
    operands, origin, history = _survey((*args, *{**options, "out": None}.values()) if options else args)
    if selection is not None:
        origin = hash((origin, selection)) | 1
    try:
        caller = _getframe(2)
    except ValueError:  # atexit calls a public function with no frame below it
        caller = _getframe(1)
    token = ongoing_call.set((operation, caller, origin, history))
    try:
        result = implementation(*args, **options)
    finally:
        ongoing_call.reset(token)
    first = operands[0]._history if operands else 0
    history = hash((number_of_operation(operation), first, history - first))
    if rewrites and operands:
        operands[0]._history = history
    if type(result) in _ARRAYS:
        _label(result, operation, origin, history, operands, options)  # type: ignore[arg-type]
    elif isinstance(result, (list, tuple)):
        for place, array in enumerate(_tracked_in(result)):
            _label(
                array,
                operation,
                hash((origin, place)) | 1 if place else origin,
                hash((history, place)),
                operands,
                options,
            )
    return result


def _survey(values: Sequence[Any]) -> tuple[list[Tracked], int, int]:
    """The arrays among a call's arguments, their joint origin, and the sum of their histories and of its numbers."""
    operands: list[Tracked] = []
    history = 0
    for value in values:
        if type(value) in _TELLING:
            if type(value) in _ARRAYS:
                operands.append(value)
            elif type(value) not in NUMBERS:
                operands += _tracked_in(value)
            elif value == value:  # NaN has no fixed hash
                history += hash(value)
    if not operands:
        return operands, 0, 0  # as in `distribute`, the numbers may be root's alone
    origin = operands[0]._origin
    for operand in operands:
        history += operand._history
        if operand._origin != origin:
            origin = joint_origin(origin, operand._origin)
    return operands, origin, history


def _tracked_in(values: Sequence[Any]) -> list[Tracked]:
    if len(values) > _MOST_ITEMS and not isinstance(values[0], Tracked):
        return []
    return [value for value in values if type(value) in _ARRAYS]


def _label(
    array: Tracked, operation: str, origin: int, history: int, operands: list[Tracked], options: Mapping[str, Any]
) -> None:
    if options and (out := options.get("out")) is not None:
        for given in out if type(out) is tuple else (out,):
            if given is array:
                array._history = history
                return
    for given in operands:
        if given is array:
            return
    if operands:  # a new array keeps any origin that `with_new_origin` gave it
        array._origin = origin
    is_twin = not operands or operation in _TWINS
    array._history = hash((history, array._mesh._steps.count_birth((operation, array._layout)))) if is_twin else history


def with_new_origin(array: Made) -> Made:
    """For an array whose data has just come in through a collective step, and so is like no other."""
    array._origin = array._history = array._mesh._steps.stamp & ~1
    return array


# Their results are often alike until they are filled through `.local`, so each counts as new.
_TWINS = frozenset({"copy", "empty_like", "full_like", "ones_like", "zeros_like"})


def public_call(function: Callable[Parameters, T]) -> Callable[Parameters, T]:
    """For a public function that NumPy does not dispatch."""
    name = function.__name__

    @wraps(function)
    def call(*args: Parameters.args, **options: Parameters.kwargs) -> T:
        return as_call(name, function, args, options)

    return call


def source_call(function: Callable[Parameters, T]) -> Callable[Parameters, T]:
    """The same for one that brings data in. Its arguments are each rank's own, and it checks them itself."""

    @wraps(function)
    def call(*args: Parameters.args, **options: Parameters.kwargs) -> T:
        return as_call(function.__name__, partial(function, *args, **options), ())

    return call
