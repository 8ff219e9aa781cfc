"""Copies that stand where NumPy gives a view. Writing to one warns, and so does using it after its source was written.

Ordinary arrays carry nothing for this: memory is known by the plain array that owns it. All of it is local, and
looks only at what ranks have alike, so that all of them warn.
"""

import warnings
import weakref
from collections.abc import Iterable
from functools import cache
from typing import Any

from mpishard._device.arrays import owner_of
from mpishard._device.interface import Array
from mpishard._fusion.index_maps import is_descending
from mpishard._user_frames import stack_level_of_user


class _Memory:
    __slots__ = ("_watch", "arrays", "made_by", "may_be_reordered", "relatives")

    def __init__(self, owner: Array) -> None:
        key = id(owner)
        self._watch = weakref.ref(owner, lambda _, forget=_forget: forget(key))  # type: ignore[misc]
        self.relatives = {key}  # one set, shared by the memories that in NumPy would be one
        self.made_by: str | None = None  # for a copy, the function
        self.arrays: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # for a copy, its views
        self.may_be_reordered = False  # NumPy would have kept the order of a transposed array, where we use C order


# By the id of the owner. While it is empty, callers on short paths skip this module.
WATCHED: dict[int, _Memory] = {}


def _forget(key: int, watched: dict[int, _Memory] = WATCHED) -> None:
    """The default outlives this module's globals at interpreter exit."""
    if (memory := watched.pop(key, None)) is not None:
        memory.relatives.discard(key)
        if len(memory.relatives) == 1 and not watched[last := min(memory.relatives)].may_be_reordered:
            del watched[last]


def _known(block: Array) -> _Memory | None:
    return WATCHED.get(id(owner_of(block))) if WATCHED else None


def _watched(block: Array) -> _Memory:
    owner = owner_of(block)
    if id(owner) not in WATCHED:
        WATCHED[id(owner)] = _Memory(owner)
    return WATCHED[id(owner)]


def mark(copy: Any, source: Array, made_by: str) -> None:
    """In NumPy the DistArray `copy` would be a view of the block `source`."""
    if owner_of(copy._local) is not owner_of(source):
        memory = _watched(copy._local)
        memory.relatives, memory.made_by = _watched(source).relatives, made_by
        memory.relatives.add(id(owner_of(copy._local)))
        memory.arrays[id(copy)] = copy


def note_view(view: Any) -> None:
    if (memory := _known(view._local)) and memory.made_by:
        memory.arrays[id(view)] = view


def has_relatives(block: Array) -> bool:
    return bool((memory := _known(block)) and len(memory.relatives) > 1)


def warn_before_writing(block: Array) -> None:
    if (memory := _known(block)) and memory.made_by and len(memory.relatives) > 1:
        _forget(id(owner_of(block)))  # after one warning, a copy is an array like any other
        _warn(memory.made_by, "so the write does not reach the array that it came from. Write to that one")


def note_written(block: Array) -> None:
    """Called after the write, which may itself have read a copy."""
    if written := _known(block):
        for key in written.relatives - {id(owner_of(block))}:
            if (memory := WATCHED.get(key)) and memory.made_by:
                for array in list(memory.arrays.values()):
                    array.__class__ = _outdated(array.__class__, memory.made_by)
                _forget(key)


@cache
def _outdated(kind: type[Any], made_by: str) -> type[Any]:
    """A subclass that warns when anything reads the block, and then turns the array back into a `kind`."""

    def block(array: Any) -> Array:
        array.__class__ = kind
        _warn(made_by, "and the array that it came from has since been written to. Make it again after the write")
        return array._local

    # Describing the array is not using it.
    dtype = property(lambda array: kind._local.__get__(array).dtype)
    members = {"__slots__": (), "_local": property(block), "dtype": dtype, "__repr__": kind._summary}
    return type(kind.__name__, (kind,), members)


def _warn(made_by: str, consequence: str) -> None:
    warnings.warn(
        f"this array is a copy, made by {made_by} where NumPy may give a view, {consequence}, or ask for a copy with "
        "copy() or flatten()",
        RuntimeWarning,
        stacklevel=stack_level_of_user(),
    )


def is_in_c_order(block: Array) -> bool:
    return is_descending(block.shape, block.strides)


def may_be_reordered(block: Array) -> bool:
    """Whether this block's strides may not be those of NumPy's array."""
    return bool((memory := _known(block)) and memory.may_be_reordered)


def note_reordered(block: Array) -> None:
    if block.ndim > 1:
        _watched(block).may_be_reordered = True


def pass_order_on(result: Array, operands: Iterable[Any]) -> None:
    """For a block of which NumPy's follows the order of its operands, some of which may be DistArrays."""
    if result.ndim < 2:
        return
    for operand in operands:
        block = getattr(operand, "_block_with_order", None)
        if block is None or block.ndim < 2 or (block.flags.c_contiguous and not WATCHED):
            continue
        is_lost = (not is_in_c_order(block) and is_in_c_order(result)) or (WATCHED and may_be_reordered(block))
        if is_lost and owner_of(block) is not owner_of(result):
            note_reordered(result)
