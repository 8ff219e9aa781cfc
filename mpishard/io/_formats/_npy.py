"""NumPy's .npy files."""

import errno
import os
import re
import struct
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from io import BytesIO, FileIO
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

from numpy.lib import format as npy

from mpishard._device.interface import DType
from mpishard._layout.boxes import Shape
from mpishard.io._access import Access
from mpishard.io._bytes import check_holds, copy_bytes, fingerprint, open_regular, read_at, size_of, write_at
from mpishard.io._formats._appended_values import Stored, joining
from mpishard.io._formats._descriptors import lock
from mpishard.io._formats._flat import FlatArray
from mpishard.io._formats._single_file import save_file, write_file
from mpishard.io._progress import Bar
from mpishard.io._replace import has_content
from mpishard.io._stored import Saved, check_bare, check_fixed_size
from mpishard.io._versions import Growing

# Headers are parsed as Python literals, which is not safe at every size. NumPy's own default is too low for the
# records that version 2.0 exists for.
_MOST_HEADER_BYTES = 1 << 20
_SHAPE_LAST = re.compile(rb"'shape': (\([0-9, ]*\), \} *\n)\Z")
_LENGTH_FIELDS = {(1, 0): struct.Struct("<H"), (2, 0): struct.Struct("<I"), (3, 0): struct.Struct("<I")}


def locate(path: Path, name: str | None) -> list[Path | Growing]:
    with suppress(OSError, ValueError), closing(open_array(path, None)) as old:  # the load itself reports that
        return [Growing(path, partial(_has_only_grown, path, old))]
    return [path]


def _has_only_grown(path: Path, old: FlatArray) -> bool:
    with closing(open_array(path, None)) as new:
        is_alike = (new.offset, new.shape[1:], new.dtype) == (old.offset, old.shape[1:], old.dtype)
        is_longer = new.end >= old.end and size_of(new.file) > old.end and not new.is_transposed
        return is_alike and is_longer and fingerprint(new.file, old.offset, old.end) == old.fingerprint


def open_array(path: Path, name: str | None) -> FlatArray:
    _check_nameless(name)
    with ExitStack() as stack:
        file = stack.enter_context(open_regular(path))
        header, shape, is_fortran, dtype = header_of(partial(read_at, file))
        offset = len(header)
        check_fixed_size(dtype)
        array = FlatArray(file, offset, shape[::-1] if is_fortran else shape, dtype)
        check_holds(file, array.end)
        array.is_transposed, array.fingerprint = is_fortran, fingerprint(file, offset, array.end)
        stack.pop_all()
    return array


def save(access: Access, arrays: Sequence[Saved], bar: Bar) -> None:
    x = access.agreed(partial(_only, arrays)).array
    save_file(access, x, x.dtype, lambda file: write_header(header_for(x.shape, x.dtype), x.nbytes, file), bar)


def _only(arrays: Sequence[Saved]) -> Saved:
    if len(arrays) > 1:
        raise ValueError(f"a .npy file holds one array, not {len(arrays)}; save a dict as .npz, .zarr, .h5 or .nc")
    if (name := arrays[0].name) is not None:
        raise ValueError(f"a .npy file holds one array, which has no name; leave out name={name!r}, and pass no dict")
    check_bare(arrays, "a .npy file")
    return arrays[0]


def append(access: Access, arrays: Sequence[Saved], bar: Bar) -> None:
    """The rows go behind the old ones, where no reader looks until one small write to the header counts them."""
    path, one = access.path, access.agreed(partial(_only, arrays))
    if not access.from_root(partial(has_content, path)):
        return save(access, arrays, bar)
    with ExitStack() as stack:
        held: list[FileIO] = []  # on root

        def survey() -> tuple[Stored, int, int]:
            held.append(stack.enter_context(FileIO(path, "r+")))
            lock(held[0].fileno(), path, 0, "another job is appending to it; make one append at a time")
            with closing(open_array(path, None)) as old:
                _check_can_grow(old)
                return Stored(old.shape, old.dtype), old.offset, old.end

        stored, offset, end = access.from_root(survey)
        x = joining(access, one, stored).array
        shape = (stored.shape[0] + x.shape[0], *stored.shape[1:])
        change = access.from_root(lambda: _header_change(held[0], offset, shape))

        def copy_with_longer_header(file: FileIO) -> int:
            start = write_header(header_for(shape, stored.dtype), end - offset + x.nbytes, file)
            copy_bytes(held[0], offset, end - offset, file, start)
            return start + end - offset

        def make_room(file: FileIO) -> int:
            file.truncate(end + x.nbytes)  # which also drops what a killed append has left beyond
            return end

        if change is None:
            return save_file(access, x, stored.dtype, copy_with_longer_header, bar)
        with access.undoing(lambda: os.ftruncate(held[0].fileno(), end)):
            write_file(access, path, x, stored.dtype, make_room, bar)
        access.from_root(lambda: _count_rows(path, held[0], *change))
    return None


def _check_can_grow(old: FlatArray) -> None:
    if old.is_transposed and len(old.shape) > 1:
        raise ValueError("it is in Fortran order, so its rows do not lie at the end; load it and save it once first")
    if os.pread(old.file.fileno(), len(npy.MAGIC_PREFIX), old.end) == npy.MAGIC_PREFIX:
        raise ValueError("a second array follows its first, and would be overwritten; save the first to a new path")


def _header_change(file: FileIO, length: int, shape: Shape) -> tuple[int, bytes] | None:
    """Where to write what for the header to give `shape`. None if it has no room, as old NumPy left little."""
    header = read_at(file, 0, length)
    if (found := _SHAPE_LAST.search(header)) is None:
        return None
    text = f"{shape}, }}".encode().ljust(length - found.start(1) - 1) + b"\n"
    return (found.start(1), text) if found.start(1) + len(text) == length else None


def _count_rows(path: Path, held: FileIO, offset: int, text: bytes) -> None:
    with held, FileIO(path, "r+") as file:
        if not os.path.sameopenfile(file.fileno(), held.fileno()):
            raise OSError(errno.EBUSY, "a save has replaced it meanwhile; make one save or append at a time")
        write_at(file, offset, text)
        os.fsync(file.fileno())


def write_header(header: bytes, nbytes: int, file: FileIO) -> int:
    write_at(file, 0, header)
    file.truncate(len(header) + nbytes)
    return len(header)


def _check_nameless(name: str | None) -> None:
    if name is not None:
        raise ValueError(f"a .npy file holds one array, which has no name; leave out name={name!r}")


class Header(NamedTuple):
    data: bytes
    shape: Shape
    is_fortran: bool
    dtype: DType


def header_of(read: Callable[[int, int], bytes]) -> Header:
    """`read` takes an offset in the file, and a length."""
    if not (magic := read(0, npy.MAGIC_LEN)).startswith(npy.MAGIC_PREFIX):
        raise ValueError("it does not begin as a .npy file does, so it is damaged or of another format")
    version = npy.read_magic(BytesIO(magic))
    if version not in _LENGTH_FIELDS:
        raise ValueError(f"it has version {version} of the .npy format, and only 1.0, 2.0 and 3.0 are known")
    field = _LENGTH_FIELDS[version]
    (length,) = field.unpack(read(npy.MAGIC_LEN, field.size))
    if length > _MOST_HEADER_BYTES:
        raise ValueError(f"its header calls for {length} bytes; more than {_MOST_HEADER_BYTES} are not safe to parse")
    start = npy.MAGIC_LEN + field.size
    data = read(0, start + length)
    text = data[start:]
    try:
        if version == (3, 0):
            # NumPy has no public reader for this version. It is 2.0 in UTF-8, and escapes mean the same in a literal.
            text = text.decode().encode("ascii", "backslashreplace")
        as_version_2 = BytesIO(struct.pack("<I", len(text)) + text)
        shape, is_fortran, dtype = npy.read_array_header_2_0(as_version_2, max_header_size=len(text))
    except (LookupError, SyntaxError, TokenError, TypeError, ValueError) as error:
        raise ValueError(f"its header, {text.strip()[:80]!r}, is damaged; use another copy of the file") from error
    if dtype.shape or min(shape, default=0) < 0:
        raise ValueError(f"its header gives shape {shape} and dtype {dtype}, which no array has; it is damaged")
    return Header(data, tuple(map(int, shape)), is_fortran, dtype)


def description_of(dtype: DType) -> Any:
    """What stands for `dtype` in a header; None where that would be read back as something else."""
    with suppress(TypeError, ValueError):
        if not dtype.hasobject:
            description = npy.dtype_to_descr(npy.drop_metadata(dtype))
            if npy.descr_to_dtype(description) == dtype:
                return description
    return None


def can_hold(dtype: DType) -> bool:
    return description_of(dtype) is not None


def header_for(shape: Shape, dtype: DType) -> bytes:
    """The header in the oldest version that can hold it, as `np.save` chooses."""
    if not can_hold(dtype):
        raise ValueError(
            f"a .npy file cannot hold dtype {dtype}; convert it with astype, or for bfloat16 use .safetensors"
        )
    fields = {"descr": description_of(dtype), "fortran_order": False, "shape": shape}
    for write in (npy.write_array_header_1_0, npy.write_array_header_2_0):
        with suppress(ValueError):  # too long, or not Latin-1
            write(buffer := BytesIO(), fields)
            header = buffer.getvalue()
            break
    else:
        text = repr(fields).encode() + b" " * npy.GROWTH_AXIS_MAX_DIGITS
        text += b" " * (-(npy.MAGIC_LEN + 4 + len(text) + 1) % npy.ARRAY_ALIGN) + b"\n"
        header = npy.magic(3, 0) + struct.pack("<I", len(text)) + text
    if len(header) > _MOST_HEADER_BYTES:
        raise ValueError(f"its dtype needs a header of {len(header)} bytes, too long to load; use fewer fields")
    return header
