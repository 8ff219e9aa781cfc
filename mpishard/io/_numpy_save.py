"""NumPy's own ways to write a DistArray: `np.save`, `np.savez`, `np.savetxt` and `tofile`."""

import codecs
import locale
import os
import tempfile
from collections.abc import Callable
from functools import partial
from io import FileIO, StringIO
from typing import Any

import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._array.registry import NoDistributedForm, implements
from mpishard._device.arrays import is_array, to_host
from mpishard._engine.agreement import agreed
from mpishard._layout.boxes import Box, Shape, whole_box
from mpishard._primitives.arguments import mesh_of
from mpishard._primitives.once import map_nested
from mpishard.io._access import Access, access_to
from mpishard.io._formats._encoded_tiles import write_encoded
from mpishard.io._formats._npz import save_anew
from mpishard.io._formats._single_file import save_file
from mpishard.io._progress import Bar
from mpishard.io._replace import fill, real_path, replacing_file
from mpishard.io._saving import save
from mpishard.io._stored import HostArray, with_step_axis
from mpishard.io._text_parsing import compression_of
from mpishard.io._tiles import tiling

_TEXT_BYTES = 32  # of one number, roughly


@implements(np.save)
def numpy_save(file: Any, arr: DistArray, allow_pickle: bool = True) -> None:
    if not isinstance(file, (str, os.PathLike)):
        raise TypeError("every rank writes its own part, so np.save of a DistArray needs a path, not an open file")
    path = os.fspath(file)
    save(path if path.endswith(".npy") else f"{path}.npy", arr)


def _savez(is_compressed: bool, /, file: Any, *args: Any, allow_pickle: bool = True, **values: Any) -> None:
    if hasattr(file, "write"):
        raise NoDistributedForm("for an open file (pass a path)")
    for number, value in enumerate(args):
        if f"arr_{number}" in values:
            raise ValueError(f"Cannot use un-named variables and keyword arr_{number}")
        values[f"arr_{number}"] = value
    plain = {name: value for name, value in values.items() if not isinstance(value, DistArray)}
    map_nested(plain, _check_plain)
    mesh = mesh_of(*values.values())
    path = agreed(mesh, lambda: os.fsdecode(file))
    access = access_to(mesh, "save", path if path.endswith(".npz") else f"{path}.npz")
    values |= {name: to_host(value) for name, value in plain.items() if is_array(value)}
    save_anew(access, values, is_compressed, allow_pickle)


def _check_plain(value: object) -> object:
    if isinstance(value, DistArray):
        raise NoDistributedForm("for DistArrays within a list or a dict (stack them, or name each)")
    return value


implements(np.savez)(partial(_savez, False))
implements(np.savez_compressed)(partial(_savez, True))


@implements(np.savetxt)
def savetxt(
    fname: Any,
    X: DistArray,
    fmt: Any = "%.18e",
    delimiter: str = " ",
    newline: str = "\n",
    header: str = "",
    footer: str = "",
    comments: str = "# ",
    encoding: str | None = None,
) -> None:
    if not isinstance(fname, (str, os.PathLike)):
        raise NoDistributedForm("for an open file (pass a path)")
    access = access_to(X._mesh, "write", fname)
    path = access.path
    if access.from_root(lambda: str(path.parent) in ("/dev", "/dev/fd") or path.is_fifo() or path.is_char_device()):
        raise NoDistributedForm("for a pipe or a device")
    compression = compression_of(path)

    def encoded(is_first: bool, is_last: bool, rows: HostArray) -> bytes:
        np.savetxt(text := StringIO(), rows, fmt, delimiter, newline, header * is_first, footer * is_last, comments)
        encoder = codecs.getincrementalencoder(encoding or locale.getpreferredencoding(False))()
        if not is_first:
            encoder.encode("")  # past the byte order mark
        data = encoder.encode(text.getvalue()) if text.tell() else b""
        # Compressed streams may follow one another in a file.
        return bytes(compression.compress(data)) if compression else data

    def encode(tile: Box, rows: HostArray) -> bytes:
        return encoded(tile[0][0] == 0, tile[0][1] == len(X), rows)

    # Without rows, this is also for NumPy's own checks.
    bare = encoded(True, True, np.empty(X.shape if not X.size else (0, *X.shape[1:])[: X.ndim], X.dtype))
    _write_text(access, X, (1, *X.shape[1:]), encode, bare)


def _write_text(
    access: Access, x: DistArray, unbroken: Shape | None, encode: Callable[[Box, HostArray], bytes], if_empty: bytes
) -> None:
    """Replace the file with the text of the tiles, each of which is made of pieces of shape `unbroken`."""
    with replacing_file(access, real_path(access.path)) as scratch:
        if x.size:
            tiles = tiling(whole_box(x.shape), x._layout, max(x.itemsize, _TEXT_BYTES), unbroken)
            write_encoded(access, scratch, 0, x, tiles, encode, Bar())
        else:
            access.from_root(partial(fill, scratch, if_empty))


@implements(np.ndarray.tofile)
def tofile(x: DistArray, file: Any, sep: str, format: str) -> None:
    access = access_to(x._mesh, "write", file)

    def frame(fresh: FileIO) -> int:
        fresh.truncate(x.nbytes)
        return 0

    def encode(tile: Box, values: HostArray) -> bytes:
        with tempfile.TemporaryFile() as text:  # NumPy formats only into a real file
            values.tofile(text, sep, format)
            text.seek(0)
            is_first = not any(start for start, _ in tile)
            return (b"" if is_first else sep.encode()) + text.read()

    if sep != "":
        _write_text(access, x if x.ndim else with_step_axis(x), None, encode, b"")
    else:
        save_file(access, x, x.dtype, frame, Bar())
