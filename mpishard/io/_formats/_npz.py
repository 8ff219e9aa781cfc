"""NumPy's .npz files: a zip file of .npy files, each stored or deflated."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from mpishard._array.distarray import DistArray
from mpishard._layout.boxes import Box, flat_offset, whole_box
from mpishard.io._access import Access
from mpishard.io._bytes import fingerprint, open_regular, size_of, write_at
from mpishard.io._formats import _zip
from mpishard.io._formats._crc import RunningCrc, combined
from mpishard.io._formats._encoded_tiles import write_encoded
from mpishard.io._formats._flat import FlatArray
from mpishard.io._formats._npy import header_for, header_of
from mpishard.io._formats._single_file import write_file
from mpishard.io._progress import Bar
from mpishard.io._replace import real_path, replacing_file
from mpishard.io._stored import (
    HostArray,
    Saved,
    check_bare,
    check_fixed_size,
    default_name,
    name_parts,
    name_to_load,
    with_step_axis,
)
from mpishard.io._tiles import tiling

_ENDING = ".npy"
_LAST_BLOCK = zlib.compress(b"", wbits=-zlib.MAX_WBITS)


class _Member(FlatArray):
    def __init__(self, file: FileIO, member: ZipInfo) -> None:
        self._member, self._contents = member, _zip.Contents(file, member)
        self._header, shape, self.is_transposed, dtype = header_of(self._contents.read)
        check_fixed_size(dtype)
        self._is_deflated = member.compress_type == ZIP_DEFLATED
        offset = len(self._header) + (0 if self._is_deflated else self._contents.offset)
        super().__init__(file, offset, shape[::-1] if self.is_transposed else shape, dtype)
        if len(self._header) + self.nbytes != member.file_size:
            raise ValueError(
                f"{member.filename!r} has {member.file_size} bytes, which do not fit its shape {shape} and dtype "
                f"{dtype}; the file is damaged"
            )

    def read(self, box: Box, out: HostArray) -> None:
        if not self._is_deflated:
            super().read(box, out)
            return
        for offset, run in self._runs(box, out):
            self._contents.inflate_into(offset, run)

    @contextmanager
    def checking(self, access: Access) -> Iterator[None]:
        self.crc = crc = RunningCrc()
        yield
        if not self._is_deflated:  # else inflating has checked it
            shares = access.from_each(lambda: crc.share(self.end))
            access.agreed(lambda: _zip.check_crc(self._member, combined(self._header, shares, self.nbytes)))


def locate(path: Path, name: str | None) -> list[Path]:
    return [path]


def _arrays_among(members: Mapping[str, ZipInfo]) -> list[str]:
    return [filename.removesuffix(_ENDING) for filename in members if filename.endswith(_ENDING)]


def open_array(path: Path, name: str | None) -> FlatArray:
    with ExitStack() as stack:
        file = stack.enter_context(open_regular(path))
        members = _zip.members_of(file)
        names = _arrays_among(members)
        if name is not None and name not in names and name in members:  # NumPy takes a member's full name too
            name = name.removesuffix(_ENDING)
        name = name_to_load(name, names)
        array = _Member(file, members[name + _ENDING])
        array.name, array.fingerprint = name, fingerprint(file)
        stack.pop_all()
    return array


class _Start(NamedTuple):
    """What root has put into the new file."""

    members: dict[str, ZipInfo | None]  # in the directory's order; None for those still to come
    end: int
    coming: list[tuple[str, int]]  # for each DistArray, its member's name and compression


def append(access: Access, arrays: Sequence[Saved], bar: Bar) -> None:
    raise ValueError(f"cannot append to {str(access.path)!r}: an array in a .npz file cannot grow; use .npy or .zarr")


def save(access: Access, arrays: Sequence[Saved], bar: Bar) -> None:
    """The other members stay, and a replaced one keeps its compression."""

    def keep_others(scratch: Path) -> _Start:
        check_bare(arrays, "a .npz file")
        with ExitStack() as stack:
            file = stack.enter_context(FileIO(scratch, "r+"))
            source = stack.enter_context(open_regular(access.path)) if access.path.exists() else None
            old = _zip.members_of(source) if source and size_of(source) else {}
            names = [default_name(_arrays_among(old)) if one.name is None else one.name for one in arrays]
            filenames = [(name if name + _ENDING in old else "/".join(name_parts(name))) + _ENDING for name in names]
            if len(set(filenames)) < len(filenames):
                raise ValueError(f"two of the names {names} mean the same array")
            members: dict[str, ZipInfo | None] = dict.fromkeys([*old, *filenames])
            end = 0
            for filename, member in old.items():
                if source and filename not in filenames:
                    members[filename] = kept = _zip.copied(source, member, file, end)
                    end = _zip.end_of(kept)
        compressed = {filename for filename, member in old.items() if member.compress_type != ZIP_STORED}
        return _Start(members, end, [(name, ZIP_DEFLATED if name in compressed else ZIP_STORED) for name in filenames])

    _write(access, keep_others, [one.array for one in arrays], bar)


def save_anew(access: Access, values: Mapping[str, Any], is_compressed: bool, allow_pickle: bool) -> None:
    """As `np.savez`, in place of the whole file. Of what is not a DistArray, root's is stored."""
    method = ZIP_DEFLATED if is_compressed else ZIP_STORED
    split = {name + _ENDING: value for name, value in values.items() if isinstance(value, DistArray)}

    def write_plain(scratch: Path) -> _Start:
        members: dict[str, ZipInfo | None] = dict.fromkeys(name + _ENDING for name in values)
        with scratch.open("r+b") as file, ZipFile(file, "w", method) as archive:
            for filename, value in zip(list(members), values.values(), strict=True):
                if filename not in split:
                    with archive.open(filename, "w", force_zip64=True) as stream:
                        npy.write_array(stream, np.asanyarray(value), allow_pickle=allow_pickle)
                    members[filename] = archive.filelist[-1]
            return _Start(members, file.tell(), [(filename, method) for filename in split])

    _write(access, write_plain, list(split.values()), Bar())


def _write(access: Access, start: Callable[[Path], _Start], arrays: Sequence[DistArray], bar: Bar) -> None:
    headers = access.agreed(lambda: [header_for(x.shape, x.dtype) for x in arrays])
    with replacing_file(access, real_path(access.path)) as scratch:
        members, end, coming = access.from_root(partial(start, scratch))
        for x, header, (filename, method) in zip(arrays, headers, coming, strict=True):
            members[filename] = member = _zip.new_member(filename, method, end)
            offset, crc = _zip.end_of(member), RunningCrc()
            write = _write_deflated if method == ZIP_DEFLATED else _write_stored
            end, counted = write(access, scratch, offset, header, x, crc, bar)
            member.CRC = combined(header, access.from_each(partial(crc.share, counted)), x.nbytes)
            member.file_size, member.compress_size = len(header) + x.nbytes, end - offset
        access.from_root(partial(_zip.finish, scratch, filter(None, members.values()), end))


def _write_stored(
    access: Access, path: Path, offset: int, header: bytes, x: DistArray, crc: RunningCrc, bar: Bar
) -> tuple[int, int]:
    """Where the member ends in the file, and where it does among the offsets that `crc` is given."""
    end = offset + len(header) + x.nbytes

    def frame(file: FileIO) -> int:
        write_at(file, offset, header)
        file.truncate(end)
        return offset + len(header)

    write_file(access, path, x, x.dtype, frame, bar, crc)
    return end, end


def _write_deflated(
    access: Access, path: Path, offset: int, header: bytes, x: DistArray, crc: RunningCrc, bar: Bar
) -> tuple[int, int]:
    """The same. Pieces that are deflated apart, and each flushed to a whole byte, join into one valid stream."""
    if not x.ndim:
        x = with_step_axis(x)
    whole = whole_box(x.shape)

    def encode(tile: Box, values: HostArray) -> bytes:
        data = values.reshape(-1).view(np.uint8).data
        crc.add(flat_offset(tile, whole) * x.itemsize, data)
        return _deflated(data)

    def put(offset: int, data: bytes) -> int:
        with FileIO(path, "r+") as file:
            write_at(file, offset, data)
        return offset + len(data)

    end = access.from_root(lambda: put(offset, _deflated(header)))
    if x.nbytes:
        end = write_encoded(access, path, end, x, tiling(whole, x._layout, x.itemsize, None), encode, bar)
    return access.from_root(partial(put, end, _LAST_BLOCK)), x.nbytes


def _deflated(data: bytes | memoryview) -> bytes:
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    return deflater.compress(data) + deflater.flush(zlib.Z_SYNC_FLUSH)
