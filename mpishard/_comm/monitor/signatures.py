"""An operation and its global arguments as a 64-bit number that is the same in every process.

Python's hash of a tuple of integers is; its hashes of text, of None and of most objects are not.
"""

import zlib
from functools import lru_cache
from typing import Any

import numpy as np

from mpishard._comm.monitor.calls import number_of_operation, number_of_text
from mpishard._layout.caches import cached
from mpishard._layout.layout import Layout
from mpishard._layout.placements import Placement


def number_of(value: object) -> int:
    if type(value) is Layout:
        return value._number
    if isinstance(value, np.dtype):
        return _number_of_dtype(value)
    if isinstance(value, (int, np.integer)):
        return 2 * int(value)  # -1 and -2 have one hash
    if isinstance(value, (tuple, list)):
        return hash(tuple(map(number_of, value)))
    if isinstance(value, np.ndarray) and value.dtype.kind in "biu":
        return hash(
            (value.shape, zlib.crc32(np.ascontiguousarray(value, None if value.dtype == bool else np.int64).data))
        )
    return number_of_text(str(value) if isinstance(value, str | Placement) else type(value).__name__)


@lru_cache(maxsize=256)
def _number_of_dtype(dtype: np.dtype[Any]) -> int:
    return number_of_text(f"{dtype.str}{dtype.name if dtype.names is None else dtype.names}")


@cached(maxsize=1024)
def signature(operation: str, details: tuple[object, ...]) -> int:
    numbers = [value._number if type(value) is Layout else number_of(value) for value in details]
    return hash((number_of_operation(operation), *numbers))
