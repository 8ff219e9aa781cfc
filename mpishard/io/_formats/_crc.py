"""zlib's CRC-32 of a whole file, put together from the runs that the ranks read or write.

The CRC of joined runs is the XOR of each run's own, multiplied by x**(8 * the bytes after it). So checking costs no
second pass over the file, and does not depend on how the array is split.
"""

import zlib
from collections.abc import Iterable
from functools import lru_cache, reduce
from operator import xor

_POLYNOMIAL = 0xEDB88320
_ONE = 1 << 31  # the bits run from x**0, the highest, to x**31


class RunningCrc:
    """What one rank's runs, added in ascending order, contribute."""

    def __init__(self) -> None:
        self._value = self._end = 0
        self._start: int | None = None

    def add(self, offset: int, data: bytes | memoryview) -> None:
        if self._start is None:
            self._start = offset
        end = offset + len(data)
        self._value = _product(self._value, _shift(end - self._end)) ^ zlib.crc32(data)
        self._end = end

    def share(self, size: int) -> tuple[int | None, int]:
        """Where the runs start, and their contribution to the CRC of `size` bytes."""
        return self._start, _product(self._value, _shift(size - self._end))


def combined(header: bytes, shares: Iterable[tuple[int | None, int]], nbytes: int) -> int:
    """The CRC of `header` followed by the `nbytes` that the shares cover. Replicas' equal shares count once."""
    return reduce(xor, [value for _, value in set(shares)], _product(zlib.crc32(header), _shift(nbytes)))


def _product(first: int, second: int) -> int:
    product = 0
    for bit in range(32):
        if first & (_ONE >> bit):
            product ^= second
        second = (second >> 1) ^ (_POLYNOMIAL if second & 1 else 0)
    return product


@lru_cache(maxsize=256)
def _shift(count: int) -> int:
    """x**(8 * count)"""
    if count <= 1:
        return _ONE >> (8 * count)
    half = _shift(count // 2)
    return _product(_product(half, half), _shift(count % 2))
