"""The members of a zip file, by offset. `zipfile` reads and writes the directory and the headers; all is local."""

import os
import struct
import zlib
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from io import FileIO
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from mpishard.io._bytes import check_holds, copy_bytes, read_at, write_at

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # the signature, and the lengths of the name and of the extra field
_ENCRYPTED = 1
_INPUT_BYTES = 64 << 10
_OUTPUT_BYTES = 1 << 20
_MOST_MARKS = 64


def members_of(file: FileIO) -> dict[str, ZipInfo]:
    try:
        with ZipFile(file) as archive:
            return {member.filename: member for member in archive.infolist()}
    except BadZipFile as error:
        raise ValueError(f"it is truncated, damaged or not a .npz file ({error})") from error


def data_offset(file: FileIO, member: ZipInfo) -> int:
    if member.flag_bits & _ENCRYPTED:
        raise ValueError(f"{member.filename!r} is encrypted; unzip it first")
    signature, *lengths = _LOCAL_HEADER.unpack(read_at(file, member.header_offset, _LOCAL_HEADER.size))
    if signature != b"PK\x03\x04":
        raise ValueError(f"{member.filename!r} is not where the directory says; the file is damaged")
    offset: int = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
    check_holds(file, offset + member.compress_size)
    return offset


def check_crc(member: ZipInfo, crc: int) -> None:
    if crc != member.CRC:
        raise ValueError(f"{member.filename!r} does not match its checksum; the file is damaged")


def new_member(filename: str, method: int, offset: int) -> ZipInfo:
    """Its header has the same length whatever its sizes turn out to be."""
    member = ZipInfo(filename)
    member.compress_type, member.header_offset, member.external_attr = method, offset, 0o600 << 16
    member.CRC = member.file_size = member.compress_size = 0
    return member


def local_header(member: ZipInfo) -> bytes:
    return member.FileHeader(zip64=True)


def end_of(member: ZipInfo) -> int:
    """For a new member."""
    return member.header_offset + len(local_header(member)) + member.compress_size


def copied(source: FileIO, old: ZipInfo, target: FileIO, offset: int) -> ZipInfo:
    """Copy a member's data as it is stored."""
    member = new_member(old.filename, old.compress_type, offset)
    for name in ("CRC", "file_size", "compress_size", "date_time", "comment", "external_attr", "create_system"):
        setattr(member, name, getattr(old, name))
    member.flag_bits = old.flag_bits & 0b110  # the compression's options
    copy_bytes(source, data_offset(source, old), old.compress_size, target, offset + len(local_header(member)))
    return member


def finish(path: Path, members: Iterable[ZipInfo], end: int) -> None:
    """Write the members' headers, and the directory after `end`."""
    with path.open("r+b", buffering=0) as file:
        file.truncate(end)
        for member in (members := list(members)):
            write_at(file, member.header_offset, local_header(member))
    with path.open("r+b") as buffered:
        buffered.seek(end)
        with ZipFile(buffered, "w") as archive:
            archive.filelist += members
        os.fsync(buffered.fileno())


@dataclass
class _Mark:
    """A state of the inflating."""

    taken: int = 0
    given: int = 0
    crc: int = 0
    inflater: Any = field(default_factory=lambda: zlib.decompressobj(-zlib.MAX_WBITS))

    def copy(self) -> "_Mark":
        return replace(self, inflater=self.inflater.copy())


class Contents:
    """The bytes of a member. Whoever reads the last of a compressed one has seen them all, and checks them.

    `zipfile` can go back only by starting over, so a reversed slice would take time in the square of its size.
    """

    def __init__(self, file: FileIO, member: ZipInfo) -> None:
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise ValueError(
                f"{member.filename!r} has compression method {member.compress_type}, and NumPy writes only stored and "
                "deflated members; unzip it first"
            )
        self._file, self._member, self.offset = file, member, data_offset(file, member)
        self._now, self._marks = _Mark(), [_Mark()]

    def read(self, start: int, length: int) -> bytes:
        self._check_holds(start + length)
        if self._member.compress_type == ZIP_STORED:
            return read_at(self._file, self.offset + start, length)
        self.inflate_into(start, memoryview(buffer := bytearray(length)))
        return bytes(buffer)

    def inflate_into(self, start: int, buffer: memoryview) -> None:
        mark = self._marks[bisect_right(self._marks, start, key=lambda mark: mark.given) - 1]
        if not mark.given <= self._now.given <= start:
            self._now = mark.copy()
        while self._now.given < start:
            self._inflated(start - self._now.given)
        while buffer:
            data = self._inflated(len(buffer))
            buffer[: len(data)] = data
            buffer = buffer[len(data) :]

    def _check_holds(self, length: int) -> None:
        if length > self._member.file_size:
            raise ValueError(f"{self._member.filename!r} ends before byte {length}; the file is damaged")

    def _inflated(self, most: int) -> bytes:
        now, member = self._now, self._member
        fed = now.inflater.unconsumed_tail
        if not fed:
            fed = read_at(self._file, self.offset + now.taken, min(_INPUT_BYTES, member.compress_size - now.taken))
            now.taken += len(fed)
        try:
            data: bytes = now.inflater.decompress(fed, min(most, _OUTPUT_BYTES))
        except zlib.error as error:
            raise ValueError(f"{member.filename!r} is damaged ({error})") from error
        if not data and (not fed or now.inflater.eof):
            raise ValueError(f"{member.filename!r} ends at byte {now.given}; the file is damaged")
        now.given, now.crc = now.given + len(data), zlib.crc32(data, now.crc)
        if now.given == member.file_size:
            check_crc(member, now.crc)
        if now.given - self._marks[-1].given >= max(_OUTPUT_BYTES, member.file_size // _MOST_MARKS):
            self._marks.append(now.copy())
        return data
