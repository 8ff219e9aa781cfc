"""Shards in host memory."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np

from mpishard._device import pool
from mpishard._device.interface import Array, Device, DType, Piece
from mpishard._layout.boxes import Shape


class Host(Device):
    kind = name = "cpu"
    xp = np
    packing_bytes = 1 << 20  # stays in cache between packing and sending
    smallest_cut_bytes = 256 << 10
    strip_bytes = 384 << 10  # a few temporaries of this size stay in a core's cache
    is_addressable = partitions_in_place = True

    def empty(self, shape: Shape, dtype: DType) -> Array:
        return pool.empty(shape, dtype)

    def adopt(self, array: Array) -> Array:
        return array if isinstance(array, np.ndarray) else array.get()

    def copy(self, target: Array, source: Array) -> None:
        source = self.adopt(source)
        if target.dtype.names is not None:
            # NumPy copies records field by field, which drops their padding.
            opaque = np.dtype((np.void, target.itemsize))
            target, source = target.view(opaque), source.view(opaque)
        target[...] = source

    def supports(self, dtype: DType) -> bool:
        return True

    def fill_from_host(self, target: Array, pieces: Sequence[Piece]) -> None:
        for place, make in pieces:
            target[place] = make()

    def fill_uniform(self, target: Array, bits: np.random.BitGenerator) -> None:
        np.random.Generator(bits).random(dtype=target.dtype, out=target)


HOST = Host()


def usable_cores() -> frozenset[int]:
    return frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def read_rows_in_place(row_length: int) -> None:
    """NumPy copies strided rows that are shorter than its buffer into it, which for long rows is only slower."""
    np.setbufsize(128 if row_length >= 128 else 512)


@contextmanager
def reading_rows_in_place(row_length: int) -> Iterator[None]:
    with np.errstate():  # restores the size
        read_rows_in_place(row_length)
        yield


@cache
def keep_temporaries_mapped() -> None:
    """glibc returns freed memory to the system, page faults and all, up to twice the largest block freed so far."""
    np.empty(8 << 20, np.uint8)
