"""safetensors files, and models split over several of them.

The library checks every header that is read or written. The elements do not pass through it, as it writes only
whole files from one process, and reads neither into a given buffer nor float8 as NumPy.
"""

import json
import math
import struct
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from io import FileIO
from pathlib import Path, PurePosixPath
from typing import Any

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

from mpishard._device.interface import DType
from mpishard.io._access import Access
from mpishard.io._bytes import copy_bytes, fingerprint, open_regular, read_at, size_of, write_at
from mpishard.io._formats._flat import FlatArray
from mpishard.io._formats._single_file import fill_gap
from mpishard.io._node_caches import refresh
from mpishard.io._progress import Bar
from mpishard.io._replace import real_path, replacing_file
from mpishard.io._stored import Saved, check_bare, default_name, name_to_load

_METADATA = "__metadata__"
_LENGTH = struct.Struct("<Q")
_DTYPE_NAMES = {
    "BOOL": "bool",
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "C64": "complex64",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
_CODES = {name: code for code, name in _DTYPE_NAMES.items()}


def locate(path: Path, name: str | None) -> list[Path]:
    return [path, _look_up(path, name)[0]] if _is_index(path) else [path]


def open_array(path: Path, name: str | None) -> FlatArray:
    if _is_index(path):
        path, name = _look_up(path, name)
        refresh(path)
    with ExitStack() as stack:
        file = stack.enter_context(open_regular(path))
        start, tensors, _ = _read_header(file)
        name = name_to_load(name, tensors)
        entry = tensors[name]
        if entry["dtype"] not in _DTYPE_NAMES:
            raise ValueError(f"{name!r} has dtype {entry['dtype']}, which has no NumPy form; store it in whole bytes")
        dtype_name = _DTYPE_NAMES[entry["dtype"]]
        dtype = _little_endian(np.dtype(getattr(ml_dtypes, dtype_name, dtype_name)))
        array = FlatArray(file, start + entry["data_offsets"][0], tuple(entry["shape"]), dtype)
        array.name, array.fingerprint = name, fingerprint(file)
        stack.pop_all()
    return array


def save(access: Access, arrays: Sequence[Saved], bar: Bar) -> None:
    with replacing_file(access, real_path(access.path)) as scratch:
        for one, offset in zip(arrays, access.from_root(partial(_frame, access.path, arrays, scratch)), strict=True):
            fill_gap(access, scratch, one.array, _little_endian(one.array.dtype), offset, bar)


def append(access: Access, arrays: Sequence[Saved], bar: Bar) -> None:
    raise ValueError(
        f"cannot append to {str(access.path)!r}: a safetensors file cannot grow; use .npy, .zarr, .h5 or .nc"
    )


def _little_endian(dtype: DType) -> DType:
    return dtype.newbyteorder("<") if dtype.str.startswith(">") else dtype


def _is_index(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def _look_up(index: Path, name: str | None) -> tuple[Path, str]:
    with open_regular(index) as file:
        content = json.load(file)
    files = content.get("weight_map") if isinstance(content, dict) else None
    if not isinstance(files, dict):
        raise ValueError("it has no 'weight_map', so it is not the index of a model; pass one of the model's files")
    name = name_to_load(name, files)
    part = PurePosixPath(files[name])
    if part.is_absolute() or ".." in part.parts:
        raise ValueError(f"it places {name!r} in {files[name]!r}, outside its folder; load that file if you trust it")
    return index.parent / part, name


def _read_header(file: FileIO) -> tuple[int, dict[str, Any], dict[str, str] | None]:
    """Where the elements start, each tensor's entry, and the free-form metadata."""
    try:
        with safe_open(file.name, "numpy"):
            pass
    except SafetensorError as error:
        raise ValueError(f"{Path(file.name).name} is truncated, damaged or not safetensors ({error})") from error
    (length,) = _LENGTH.unpack(read_at(file, 0, _LENGTH.size))
    tensors = json.loads(read_at(file, _LENGTH.size, length))
    return _LENGTH.size + length, tensors, tensors.pop(_METADATA, None)


def _frame(path: Path, arrays: Sequence[Saved], scratch: Path) -> list[int]:
    """Write the header and the old file's other tensors. Gives the offset of each array's gap."""
    if _is_index(path):
        raise ValueError("an index and its files cannot be replaced in one step; save into one of the model's files")
    check_bare(arrays, "safetensors")
    for name, x, *_ in arrays:
        if x.dtype.name not in _CODES:
            raise ValueError(f"safetensors cannot hold dtype {x.dtype}; convert it with astype, or use .npy")
        if name == _METADATA:
            raise ValueError(f"safetensors reserves the name {_METADATA!r}; choose another")
    with FileIO(scratch, "r+") as file, ExitStack() as stack:
        old = stack.enter_context(open_regular(path)) if path.exists() else None
        old_start, tensors, metadata = _read_header(old) if old and size_of(old) else (0, {}, None)
        new = {default_name(tensors) if name is None else name: x for name, x, *_ in arrays}
        for name, x in new.items():
            tensors[name] = {"dtype": _CODES[x.dtype.name], "shape": x.shape, "data_offsets": (0, x.nbytes)}
        placed = _placed(tensors)
        header = placed if metadata is None else {_METADATA: metadata, **placed}
        text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        start = _LENGTH.size + len(text)
        write_at(file, 0, _LENGTH.pack(len(text)) + text)
        file.truncate(start + sum(map(_nbytes, placed.values())))
        _read_header(file)
        for other, entry in placed.items():
            if old and other not in new:
                source = old_start + tensors[other]["data_offsets"][0]
                copy_bytes(old, source, _nbytes(entry), file, start + entry["data_offsets"][0])
    return [start + int(placed[name]["data_offsets"][0]) for name in new]


def _nbytes(entry: dict[str, Any]) -> int:
    return int(entry["data_offsets"][1] - entry["data_offsets"][0])


def _placed(tensors: dict[str, Any]) -> dict[str, Any]:
    """The entries with new offsets. The format allows no gaps, so only putting wide elements first aligns them all."""
    placed, end = {}, 0
    for name in sorted(tensors, key=lambda name: -_nbytes(tensors[name]) // max(1, math.prod(tensors[name]["shape"]))):
        start, end = end, end + _nbytes(tensors[name])
        placed[name] = tensors[name] | {"data_offsets": (start, end)}
    return placed
