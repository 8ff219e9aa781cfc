"""Small results and errors that all ranks share, and debug mode's check of values that they must pass alike."""

import zlib
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from mpishard._comm.errors import CollectiveMismatchError
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.host import HOST
from mpishard._device.interface import Array
from mpishard._layout.layout import Layout, coords_of, copying_axes, rank_of
from mpishard._settings import settings

T = TypeVar("T")


def check_same_everywhere(mesh: DeviceMesh, array: Array) -> None:
    """In debug mode, a collective step that fails unless all ranks hold the same `array`."""
    if settings().debug:
        check_same_request(mesh, f"a plain {array.dtype} array of shape {array.shape}", _summary(HOST.adopt(array)))


def check_same_request(mesh: DeviceMesh, *details: object) -> None:
    """In debug mode, a collective step for a call that may send nothing with these arguments, but would with others."""
    if settings().debug:
        with mesh._comms.step(*details):
            pass


def check_replicas(mesh: DeviceMesh, local: Array, layout: Layout) -> None:
    """In debug mode, a collective step that fails unless the ranks along each replicated mesh axis hold the same."""
    if not settings().debug:
        return
    copies = tuple(axis for axis in copying_axes(layout) if axis not in layout._partial)
    summaries = mesh._comms.from_each(lambda: _summary(HOST.adopt(local)) if copies else "")
    for rank, summary in enumerate(summaries):
        coords = [0 if axis in copies else index for axis, index in enumerate(coords_of(rank, mesh._shape))]
        if summary != summaries[first := rank_of(coords, mesh._shape)]:
            raise CollectiveMismatchError(
                f"Replicate() promises equal pieces, but rank {first}'s has {summaries[first]} and rank {rank}'s "
                f"{summary}; use Shard or Partial for pieces that differ"
            )


def _summary(array: Array) -> str:
    return f"value {array.item()!r}" if array.size == 1 else f"checksum {_checksum(array, 0):08x}"


def _checksum(array: Array, running: int) -> int:
    # Padding, within records and long doubles, holds arbitrary bytes.
    if array.dtype.names is not None:
        for name in array.dtype.names:
            running = _checksum(array[name], running)
        return running
    if array.dtype.char in "gG":
        array = array.astype(np.complex128)
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, running)


def from_root(mesh: DeviceMesh, compute: Callable[[], T], root: int = 0) -> T:
    """Run `compute` on root; every rank returns its small result, or raises its error."""
    return mesh._comms.from_root(compute, root)


def from_each(mesh: DeviceMesh, compute: Callable[[], T], *details: object) -> list[T]:
    """Run `compute` everywhere; every rank returns all the small results, or raises the lowest rank's error."""
    return mesh._comms.from_each(compute, *details)


def agreed(mesh: DeviceMesh, compute: Callable[[], T], *details: object) -> T:
    """Run `compute` everywhere and return this rank's result, unless it fails anywhere: then all raise."""
    return mesh._comms.agreed(compute, *details)


def holds_everywhere(mesh: DeviceMesh, condition: bool, *details: object) -> bool:
    return mesh._comms.holds_everywhere(condition, *details)
