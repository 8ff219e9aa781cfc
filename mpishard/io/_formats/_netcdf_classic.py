"""The length that a NetCDF 3 file must have. The library does not check it, and reads zeros past the end."""

import math
from io import BufferedReader, FileIO

from mpishard.io._bytes import check_holds, read_at

_WIDTHS = {b"CDF\x01": (4, 4), b"CDF\x02": (4, 8), b"CDF\x05": (8, 8)}  # in bytes, of a count and of an offset
_ITEMSIZES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))
_WORD = 4


def _padded(length: int) -> int:
    return -(-length // _WORD) * _WORD


class _Header:
    """Reads the fields that follow the magic number, in order."""

    def __init__(self, file: FileIO, stream: BufferedReader, count_width: int) -> None:
        self._file, self._stream, self._count_width = file, stream, count_width

    def number(self, width: int) -> int:
        field = self._stream.read(width)
        if len(field) < width:
            raise ValueError("the file ends within its header; it is truncated or damaged")
        return int.from_bytes(field, "big")

    def count(self) -> int:
        return self.number(self._count_width)

    def entries(self) -> range:
        count = self.count()
        check_holds(self._file, self._stream.tell() + count * _WORD)
        return range(count)

    def tagged_entries(self) -> range:
        self.number(_WORD)
        return self.entries()

    def skip(self, itemsize: int = 1) -> None:
        """Pass a name, or an attribute's values."""
        length = _padded(self.count() * itemsize)
        check_holds(self._file, self._stream.tell() + length)
        self._stream.seek(length, 1)

    def dimension(self) -> int:
        self.skip()
        return self.count()

    def skip_attributes(self) -> None:
        for _ in self.tagged_entries():
            self.skip()
            self.skip(_ITEMSIZES[self.number(_WORD)])


def check_whole(file: FileIO) -> None:
    """Passes any file that is not NetCDF 3."""
    if (widths := _WIDTHS.get(read_at(file, 0, _WORD))) is None:
        return
    with open(file.fileno(), "rb", closefd=False) as stream:
        stream.seek(_WORD)
        try:
            check_holds(file, _end_of_values(_Header(file, stream, widths[0]), widths[1]))
        except LookupError as error:
            raise ValueError("its header names a type or a dimension that does not exist; it is damaged") from error


def _end_of_values(header: _Header, offset_width: int) -> int:
    records = header.count()
    lengths = [header.dimension() for _ in header.tagged_entries()]  # 0 for the record dimension
    header.skip_attributes()
    ends, record_ends, record_parts = [0], [], []
    for _ in header.tagged_entries():
        header.skip()
        shape = [lengths[header.count()] for _ in header.entries()]
        header.skip_attributes()
        nbytes = _ITEMSIZES[header.number(_WORD)] * math.prod(filter(None, shape))
        header.count()  # the size again, which overflows for a large variable
        end = header.number(offset_width) + nbytes
        if 0 in shape:
            record_ends.append(end)
            record_parts.append(nbytes)
        else:
            ends.append(end)
    if records and record_ends:
        # The records of a lone variable are not padded.
        step = record_parts[0] if len(record_parts) == 1 else sum(map(_padded, record_parts))
        ends.append(max(record_ends) + (records - 1) * step)
    return max(ends)
