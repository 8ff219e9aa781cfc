"""A DistArray whose block is pending, and the memory that a pending block may read."""

from __future__ import annotations

import gc
from collections.abc import Iterator

from mpishard._array import detached
from mpishard._array.distarray import DistArray, ReadOnlyArray
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.arrays import owner_of, owns_memory
from mpishard._device.interface import Array, DType
from mpishard._fusion.loans import LENT, held_only_by, is_private
from mpishard._fusion.passes import LOCK, array_of
from mpishard._fusion.pending import Pending, PendingView
from mpishard._layout.layout import Layout


class PendingArray(DistArray):
    """Whatever reads `_local` computes the block, and turns this into an ordinary array.

    Ranks may do so at different times, so the type must never decide what is sent.
    """

    __slots__ = ()
    _is_pending = True

    @property
    def _local(self) -> Array:
        ordinary: DistArray = self
        with LOCK:  # threads may look at once
            if (pending := self._pending) is not None:
                _set_block(self, array_of(pending))
                if pending.base.is_reordered:
                    detached.note_reordered(pending.base.node.array)
                ordinary.__class__ = DistArray
                ordinary._pending = None
        return ordinary._local

    @property
    def dtype(self) -> DType:
        pending = self._pending
        return self._local.dtype if pending is None else pending.base.node.dtype

    @property
    def _block_with_order(self) -> Array | None:
        pending = self._pending
        return None if pending and pending.is_in_c_order() and not pending.base.is_reordered else self._local


_set_block = vars(DistArray)["_local"].__set__


def wrap_pending(pending: Pending | PendingView, layout: Layout, mesh: DeviceMesh) -> DistArray:
    array = object.__new__(PendingArray)
    array._pending, array._layout, array._mesh = pending, layout, mesh
    array._origin = array._history = 0
    return array


def pending_of(x: DistArray) -> Pending | PendingView | None:
    """None unless the block is yet to be computed."""
    pending = x._pending if x._is_pending else None
    return pending if pending is not None and pending.base.node.array is None else None


class _Searches:
    """Finding every DistArray takes milliseconds, so it waits until not fusing has cost more, and ever longer."""

    FIRST = 1 << 25  # elements

    def __init__(self) -> None:
        self._missed, self._due = 0, self.FIRST

    def is_due(self, elements: int) -> bool:
        self._missed += elements
        if self._missed < self._due:
            return False
        self._missed, self._due = 0, 2 * self._due
        return True

    def succeeded(self) -> None:
        self._due = self.FIRST


_searches = _Searches()


def reclaim(x: DistArray) -> None:
    """Memory that was handed out is private again once only DistArrays refer to it. Hold no block during this call."""
    owner = id(owner_of(x._local))
    if owner not in LENT or not owns_memory(owner_of(x._local)):
        return
    if owner in held_only_by(each._local for each in [x]):
        LENT.remove(owner)
    elif _searches.is_due(x._local.size) and owner in (found := held_only_by(_all_blocks())):
        LENT.difference_update(found)
        _searches.succeeded()


def is_exposed(x: DistArray) -> bool:
    """Whether the user can reach its memory. Hold no block during this call."""
    if LENT:
        reclaim(x)
    return not is_private(x._local)


def _all_blocks() -> Iterator[Array]:
    for referrer in gc.get_referrers(DistArray, ReadOnlyArray):
        if type(referrer) in (DistArray, ReadOnlyArray) and hasattr(referrer, "_local"):
            yield referrer._local
