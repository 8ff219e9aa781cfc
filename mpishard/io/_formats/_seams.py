"""The places in a file where one writer's bytes meet another's.

A file system that writes back whole pages can put a node's stale copy of its neighbour's bytes over them, and report
nothing. The damage starts at the seam, so it shows in the ends of the runs that the neighbour wrote.
"""

import errno
import mmap
import os
import zlib
from io import FileIO

_WIDEST_BYTES = 64 << 10  # the largest pages in common use


def seam_width(file: FileIO) -> int:
    return min(max(os.fstat(file.fileno()).st_blksize, mmap.PAGESIZE), _WIDEST_BYTES)


class Seams:
    """The checksums of both ends of each run that one rank has written."""

    def __init__(self, file: FileIO) -> None:
        self._width = seam_width(file)
        self._ends: list[tuple[int, int, int]] = []

    def add(self, offset: int, run: bytes | memoryview) -> None:
        for start in {0, max(0, len(run) - self._width)}:
            end = run[start : start + self._width]
            self._ends.append((offset + start, len(end), zlib.crc32(end)))

    def check(self, file: FileIO) -> None:
        """Call it once every rank has synced and closed the file."""
        for offset, length, checksum in self._ends:
            if zlib.crc32(os.pread(file.fileno(), length, offset)) != checksum:
                raise OSError(
                    errno.EIO,
                    f"bytes {offset} to {offset + length} do not read back as written, so this file system loses data "
                    "when several nodes write one file; nothing was replaced. Save as .zarr, or on another file system",
                )
