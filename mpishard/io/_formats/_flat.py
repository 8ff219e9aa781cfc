"""Arrays that lie in a file as one C-ordered run of bytes, read and written by offset."""

import math
from collections.abc import Iterator
from io import FileIO

import numpy as np

from mpishard._device.interface import DType
from mpishard._layout.boxes import Box, Shape, flat_offset, whole_box
from mpishard.io._bytes import (
    read_into,
    start_flushing,
    write_at,
)
from mpishard.io._formats._crc import RunningCrc
from mpishard.io._formats._seams import Seams
from mpishard.io._stored import HostArray, Sink, Source


class FlatArray(Source, Sink):
    """Takes over `file`. Every byte that passes is added to `crc`, and every run written to `seams`, if set."""

    def __init__(self, file: FileIO, offset: int, shape: Shape, dtype: DType) -> None:
        self.file, self.offset, self.shape, self.dtype = file, offset, shape, dtype
        self.end = offset + self.nbytes
        self.crc: RunningCrc | None = None
        self.seams: Seams | None = None

    def read(self, box: Box, out: HostArray) -> None:
        for offset, run in self._runs(box, out):
            read_into(self.file, offset, run)
            if self.crc is not None:
                self.crc.add(offset, run)

    def write(self, box: Box, values: HostArray) -> None:
        for offset, run in self._runs(box, values):
            write_at(self.file, offset, run)
            start_flushing(self.file, offset, len(run))
            if self.seams is not None:
                self.seams.add(offset, run)
            if self.crc is not None:
                self.crc.add(offset, run)

    def close(self) -> None:
        self.file.close()

    def _runs(self, box: Box, array: HostArray) -> Iterator[tuple[int, memoryview]]:
        """The bytes of `array`, cut where `box` is broken in the file, each piece with its offset."""
        whole = whole_box(self.shape)
        last_cut = max([axis for axis in range(len(box)) if box[axis] != whole[axis]], default=0)
        data = array.reshape(-1).view(np.uint8).data
        length = math.prod(array.shape[last_cut:]) * self.dtype.itemsize
        starts = [self.offset + flat_offset(box, whole) * self.dtype.itemsize]
        for axis in range(last_cut):
            stride = math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize
            starts = [start + index * stride for start in starts for index in range(array.shape[axis])]
        for count, start in enumerate(starts):
            yield start, data[count * length : (count + 1) * length]
