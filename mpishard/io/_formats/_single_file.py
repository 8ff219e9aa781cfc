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
from mpishard.io._bytes import read_at, reserve, size_of
from mpishard.io._formats._crc import RunningCrc
from mpishard.io._formats._flat import FlatArray
from mpishard.io._formats._seams import Seams, seam_width
from mpishard.io._node_caches import cache_of, forget_pages
from mpishard.io._progress import Bar
from mpishard.io._replace import check_not_overtaken, real_path, replacing_file
from mpishard.io._transfer import write_array

# Given the new file, writes all but the array, leaves the file at its full size, and returns the offset of the gap.
Frame: TypeAlias = Callable[[FileIO], int]


def save_file(access: Access, x: DistArray, dtype: DType, frame: Frame, bar: Bar) -> None:
    """Replace the file, whole or not at all."""
    with replacing_file(access, real_path(access.path)) as scratch:
        write_file(access, scratch, x, dtype, frame, bar)


def fill_gap(access: Access, path: Path, x: DistArray, dtype: DType, offset: int, bar: Bar) -> None:
    """`write_file` for a file that root has framed already."""
    write_file(access, path, x, dtype, lambda file: offset, bar)


def _open_to_share(path: Path) -> FileIO:
    # Given a descriptor that can also read, an NFS client fetches a partly written page and later writes all of it
    # back, over another node's bytes.
    return FileIO(os.open(path, os.O_WRONLY), "w")


def write_file(
    access: Access, path: Path, x: DistArray, dtype: DType, frame: Frame, bar: Bar, crc: RunningCrc | None = None
) -> None:
    """Fill, sync and check a gap in a file that all ranks see, with the elements of `x` stored as `dtype`."""
    borders: list[tuple[int, bytes]] = []

    def framed() -> int:
        with FileIO(path, "r+") as file:
            offset = frame(file)
            reserve(file, offset, x.nbytes)
            borders.extend(_borders(file, offset, offset + x.nbytes))
            return offset

    offset = access.from_root(framed)
    with ExitStack() as stack:
        file = access.reach(path, lambda: stack.enter_context(_open_to_share(path)))
        has_several_caches = len(set(access.from_each(lambda: cache_of(file)))) > 1
        if has_several_caches:
            # A page that framing has left in a cache would also be written back whole.
            access.agreed(lambda: forget_pages(file))
        sink = FlatArray(file, offset, x.shape, dtype)
        sink.crc = crc
        sink.seams = seams = Seams(file)
        for border in borders:
            seams.add(*border)
        write_array(access, x, sink, bar)

        def finish() -> None:
            # A network file system may report a full disk only now.
            with file:
                os.fsync(file.fileno())

        access.agreed(finish)

    def read_back() -> None:
        if not path.exists():
            check_not_overtaken(path)
        with FileIO(path) as written:
            if has_several_caches:
                forget_pages(written)
            seams.check(written)

    access.agreed(read_back)


def _borders(file: FileIO, start: int, stop: int) -> list[tuple[int, bytes]]:
    """What root has written on either side of the gap."""
    width = seam_width(file)
    spans = [(max(0, start - width), start), (stop, min(size_of(file), stop + width))]
    return [(first, read_at(file, first, last - first)) for first, last in spans if first < last]
