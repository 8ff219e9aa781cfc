"""Recycles large host buffers, since the page faults of a fresh one cost as much as filling it."""

import math
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpishard._device.interface import DType
from mpishard._layout.boxes import Shape
from mpishard._settings import settings

SMALLEST_BYTES = 256 << 10
_ALWAYS_KEPT_BYTES = 256 << 20
# More is kept only for the temporaries of arrays in use, and never over a quarter of one core's share of the memory.
_TEMPORARIES = 3
_MOST_BYTES = max(
    _ALWAYS_KEPT_BYTES, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // (4 * (os.cpu_count() or 1))
)

# Oldest first. Changed only by single list operations, as a lease can end at any moment in any thread.
_idle: list[NDArray[np.uint8]] = []
_leased: dict[int, int] = {}  # bytes, by the lease's id


class _Lease:
    """The base of an array and of all its views: it ends when nothing refers to the memory any more."""

    __slots__ = ("__array_struct__", "_memory", "_most")

    def __init__(self, memory: NDArray[np.uint8], most: float) -> None:
        self._memory, self._most = memory, most
        self.__array_struct__ = memory.__array_struct__
        _leased[id(self)] = memory.size

    # The defaults outlive this module's globals at interpreter exit.
    def __del__(
        self,
        idle: list[Any] = _idle,
        leased: dict[int, int] = _leased,
        limits: tuple[int, int] = (_ALWAYS_KEPT_BYTES, _TEMPORARIES),
    ) -> None:
        del leased[id(self)]
        idle.append(self._memory)
        always, temporaries, most = min(limits[0], self._most), limits[1], self._most
        while (kept := sum([memory.size for memory in idle])) > always:
            if kept <= min(temporaries * sum(leased.copy().values()), most):
                break
            del idle[:1]


def empty(shape: Shape, dtype: DType) -> NDArray[Any]:
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < SMALLEST_BYTES:
        return np.empty(shape, dtype)
    if nbytes > (most := min(_MOST_BYTES, settings().pool_bytes)):
        _idle.clear()
        return np.empty(shape, dtype)
    # Sizes within a sixteenth of each other share buffers, as the shifted views of a stencil do.
    granule = 1 << (int(nbytes).bit_length() - 5)
    return np.ndarray(shape, dtype, np.asarray(_Lease(_take(-(-nbytes // granule) * granule), most)))


def is_leased(owner: NDArray[Any]) -> bool:
    """NumPy pairs the object that an array was made from with its capsule."""
    base: object = owner.base
    return type(base) is tuple and type(base[0]) is _Lease


def _take(size: int) -> NDArray[np.uint8]:
    passed_over = []
    try:
        while (memory := _idle.pop()).size != size:
            passed_over.append(memory)
    except IndexError:
        # Give back as much as is taken anew, so that idle buffers do not add to the peak.
        released = 0
        while passed_over and released < size:
            released += passed_over.pop().size
        memory = np.empty(size, np.uint8)
    _idle[:0] = reversed(passed_over)
    return memory
