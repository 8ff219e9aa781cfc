"""The bytes of a regular file, by offset. All local.

MPI-IO is not used: on a full disk it reports success or hangs, and it reads a short file without complaint.
"""

import ctypes
import errno
import os
import stat
import zlib
from contextlib import suppress
from io import FileIO
from pathlib import Path

_COPY_BYTES = 4 << 20
_LARGE_BYTES = 1 << 20
_SAMPLE_BYTES = 4096


def check_regular(path: Path) -> None:
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise OSError(errno.EISDIR, "it is a folder, and this format is a single file", path)
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "it is a pipe or a device, and only a regular file will do", path)


def open_regular(path: Path) -> FileIO:
    check_regular(path)  # opening a pipe would wait for ever
    return FileIO(path)


def size_of(file: FileIO) -> int:
    return os.fstat(file.fileno()).st_size


def check_holds(file: FileIO, claimed: int) -> None:
    if claimed > size_of(file):
        raise ValueError(
            f"its header calls for {claimed} bytes, but the file has {size_of(file)}; it is truncated or damaged"
        )


def fingerprint(file: FileIO, start: int = 0, stop: int | None = None) -> tuple[int, int]:
    """The size, and a checksum of both ends. Inodes and times can differ between the nodes that share a file."""
    stop = size_of(file) if stop is None else stop
    length = min(stop - start, _SAMPLE_BYTES)
    return stop, zlib.crc32(read_at(file, start, length) + read_at(file, stop - length, length))


def read_into(file: FileIO, offset: int, buffer: memoryview) -> None:
    while buffer:
        count = os.preadv(file.fileno(), [buffer], offset)
        if not count:
            raise ValueError(f"the file ends before byte {offset}; it is truncated")
        offset, buffer = offset + count, buffer[count:]


def read_at(file: FileIO, offset: int, length: int) -> bytes:
    check_holds(file, offset + length)
    buffer = bytearray(length)
    read_into(file, offset, memoryview(buffer))
    return bytes(buffer)


def write_at(file: FileIO, offset: int, data: bytes | memoryview) -> None:
    rest = memoryview(data)
    while rest:
        count = os.pwrite(file.fileno(), rest, offset)
        offset, rest = offset + count, rest[count:]


def reserve(file: FileIO, offset: int, length: int) -> None:
    """Allocate blocks in one go where the system can, which makes filling them a third faster. Only a hint.

    `os.posix_fallocate` will not do: on a file system that cannot, it writes to every block instead.
    """
    if length >= _LARGE_BYTES and (fallocate := getattr(ctypes.CDLL(None), "fallocate64", None)):
        fallocate(file.fileno(), 0, ctypes.c_int64(offset), ctypes.c_int64(length))


def start_flushing(file: FileIO, offset: int, length: int) -> None:
    """Have the disk work while the next run is copied, not only in the final fsync. Linux takes this advice so."""
    if length >= _LARGE_BYTES and hasattr(os, "posix_fadvise"):
        with suppress(OSError):
            os.posix_fadvise(file.fileno(), offset, length, os.POSIX_FADV_DONTNEED)


def copy_bytes(source: FileIO, start: int, length: int, target: FileIO, offset: int) -> None:
    buffer = memoryview(bytearray(min(length, _COPY_BYTES)))
    for done in range(0, length, _COPY_BYTES):
        piece = buffer[: length - done]
        read_into(source, start + done, piece)
        write_at(target, offset + done, piece)
