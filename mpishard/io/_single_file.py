"""Saving in the formats that are one file: root writes what surrounds the array, and all ranks fill in the gap."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from io import FileIO
from pathlib import Path
from typing import TypeAlias

from mpishard._array.distarray import DistArray
from mpishard._device.interface import DType
from mpishard.io._access import Access
from mpishard.io._crc import RunningCrc
from mpishard.io._flat import FlatArray, reserve
from mpishard.io._progress import Bar
from mpishard.io._replace import real_path, replacing_file
from mpishard.io._transfer import write_array

# Given the empty new file, writes all but the array, and returns the offset of the gap left for that.
Frame: TypeAlias = Callable[[FileIO], int]


def save_file(access: Access, x: DistArray, dtype: DType, frame: Frame, bar: Bar) -> None:
    """Replace the file, whole or not at all."""
    with replacing_file(access, real_path(access.path)) as scratch:
        write_file(access, scratch, x, dtype, frame, bar)


def write_file(
    access: Access, path: Path, x: DistArray, dtype: DType, frame: Frame, bar: Bar, crc: RunningCrc | None = None
) -> None:
    """Fill and sync an empty file that all ranks see, with the elements of `x` stored as `dtype`."""

    def framed() -> int:
        with FileIO(path, "r+") as file:
            offset = frame(file)
            reserve(file, offset, x.nbytes)
            return offset

    offset = access.from_root(framed)
    with ExitStack() as stack:
        file = access.reach(lambda: stack.enter_context(FileIO(path, "r+")))
        sink = FlatArray(file, offset, x.shape, dtype)
        sink.crc = crc
        write_array(access, x, sink, bar)

        def finish() -> None:
            # A network file system may report a full disk only now.
            with file:
                os.fsync(file.fileno())

        access.agreed(finish)
