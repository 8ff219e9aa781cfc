"""NumPy's own ways to read, giving DistArrays: `loadtxt`, `fromfile`, and `load` of a .npz file."""

import errno
import operator
import os
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import DTypeLike

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.provenance import with_new_origin
from mpishard._array.whole import distribute
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.interface import Array, DType
from mpishard._engine.agreement import agreed, from_each
from mpishard._engine.moves import move_from_boxes
from mpishard._engine.relayout import allocate, zeroed_but_first
from mpishard._layout.boxes import Shape, whole_box
from mpishard._layout.layout import Layout, with_splits
from mpishard._layout.requests import Placements, layout_for
from mpishard._user_frames import stack_level_of_user
from mpishard.io._access import Access, PathLike, as_path
from mpishard.io._bytes import fingerprint, open_regular, size_of
from mpishard.io._formats import _zip
from mpishard.io._formats._flat import FlatArray
from mpishard.io._formats._npy import header_of
from mpishard.io._loading import load
from mpishard.io._node_caches import refresh
from mpishard.io._progress import Bar
from mpishard.io._stored import check_fixed_size
from mpishard.io._text_parsing import Table, quiet_about_empty_lines
from mpishard.io._transfer import open_everywhere, read_array


def _begin(mesh: DeviceMesh, file: PathLike, *options: object) -> Access:
    """The `options` must be equal on all ranks."""
    access = Access(mesh, "load", agreed(mesh, lambda: as_path(file)))
    requests = from_each(mesh, lambda: options)
    if others := [rank for rank, asked in enumerate(requests) if asked != requests[0]]:
        raise ValueError(
            f"ranks 0 and {others[0]} load different things ({requests[0]} and {requests[others[0]]}); "
            "pass the same arguments on every rank"
        )
    refresh(access.path)
    return access


def _raw(access: Access, stack: ExitStack, dtype: DType, count: int = -1, offset: int = 0) -> FlatArray:
    """The file's elements, open on every rank."""
    opened = []

    def open_(name: str | None) -> FlatArray:
        check_fixed_size(dtype)
        if not dtype.itemsize:
            raise ValueError(f"dtype {dtype} has no size; give it one, as in 'S8'")
        file = stack.enter_context(open_regular(access.path))
        if not 0 <= offset <= size_of(file):
            raise ValueError(f"offset={offset} is outside the file, which has {size_of(file)} bytes")
        there = (size_of(file) - offset) // dtype.itemsize
        opened.append(FlatArray(file, offset, (there if count < 0 else min(count, there), *dtype.shape), dtype.base))
        opened[0].fingerprint = fingerprint(file)
        return opened[0]

    open_everywhere(access, stack, open_, None)
    return opened[0]


def fromfile(
    mesh: DeviceMesh,
    placements: Placements,
    file: PathLike,
    dtype: DTypeLike | None = float,
    count: int = -1,
    sep: str = "",
    offset: int = 0,
    *,
    like: object = None,
) -> DistArray:
    if sep:
        raise NotImplementedError(
            f"fromfile is distributed only for raw binary, not with sep={sep!r}; read lines of text with loadtxt, or "
            "leave out mesh= and placements= for a plain array"
        )
    dtype, count, offset = np.dtype(dtype), operator.index(count), operator.index(offset)
    access = _begin(mesh, file, dtype, count, offset)
    with ExitStack() as stack:
        source = _raw(access, stack, dtype, count, offset)
        return read_array(
            access, source, agreed(mesh, lambda: layout_for(source.shape, mesh._shape, placements)), Bar()
        )


def loadtxt(
    mesh: DeviceMesh,
    placements: Placements,
    fname: PathLike,
    dtype: DTypeLike | None = float,
    comments: Any = "#",
    delimiter: str | None = None,
    converters: Any = None,
    skiprows: int = 0,
    usecols: Any = None,
    unpack: bool = False,
    ndmin: Literal[0, 1, 2] = 0,
    encoding: str | None = None,
    max_rows: int | None = None,
    *,
    quotechar: str | None = None,
    like: object = None,
) -> DistArray | list[DistArray]:
    options: dict[str, Any] = {
        "dtype": np.dtype(dtype),
        "comments": comments,
        "delimiter": delimiter,
        "usecols": list(usecols) if np.iterable(usecols) else usecols,
        "encoding": encoding,
        "quotechar": quotechar,
    }
    access = _begin(mesh, fname, options, skiprows, max_rows, unpack, ndmin)
    options["converters"] = converters
    with ExitStack() as stack, quiet_about_empty_lines():
        np.loadtxt([], skiprows=skiprows, max_rows=max_rows, ndmin=ndmin, **options)  # for NumPy's own checks
        access.agreed(partial(check_fixed_size, options["dtype"]))
        table = Table(mesh, _raw(access, stack, np.dtype(np.uint8)).file, access.path, skiprows, max_rows, options)
        # Every rank has read the first row, and NumPy knows best what shape so little has.
        little = table.by_numpy(list(table.first_lines), unpack=unpack, ndmin=ndmin) if table.length < 2 else None
    if little is None:
        return _spread(mesh, placements, table, unpack, ndmin)
    if not table.length:
        warnings.warn(f'loadtxt: input contained no data: "{access.path}"', stacklevel=stack_level_of_user())
    own = partial(distribute, mesh=mesh, placements=placements, root=None)
    return list(map(own, little)) if isinstance(little, list) else own(little)


def _spread(
    mesh: DeviceMesh, placements: Placements, table: Table, unpack: bool, ndmin: int
) -> DistArray | list[DistArray]:
    """Move the rows from where they were parsed to where they are wanted."""
    row_shape = table.row_shape
    if 1 + len(row_shape) > ndmin:
        row_shape = tuple(length for length in row_shape if length != 1)
    if ndmin == 2 and not row_shape:
        row_shape = (1,)
    fields = table.dtype.names if unpack else None
    is_transposed = unpack and fields is None

    def made(dtype: DType) -> tuple[DistArray, Array, Layout]:
        """A new array, and the block and layout by which it takes rows."""
        shape: Shape = (table.length, *row_shape, *dtype.shape)
        layout = layout_for(shape[::-1] if is_transposed else shape, mesh._shape, placements)
        local = allocate(mesh, layout, mesh._device.storable(dtype.base))
        x, takers = wrap(local, layout, mesh), zeroed_but_first(mesh, local, layout)
        return (x, local.T, with_splits(takers, takers._splits[::-1])) if is_transposed else (x, local, takers)

    targets = agreed(mesh, lambda: {name: made(table.dtype[name] if name else table.dtype) for name in fields or [""]})
    # Each shard gets its rows at an even pace, and so grows as the blocks go.
    stride = -(-len(table.rounds) // mesh.size)
    for turn in sorted(range(len(table.rounds)), key=lambda turn: turn % stride):
        blocks = [table.blocks.pop(turn)] if turn in table.blocks else []
        for name, (_, local, layout) in targets.items():
            rest = layout._shape[1:]
            boxes = [(rank, (rows, *whole_box(rest))) for rank, rows in table.rounds[turn].items()]
            own = [np.ascontiguousarray(b[name] if name else b, local.dtype).reshape(len(b), *rest) for b in blocks]
            move_from_boxes(mesh, own, boxes, local, layout)
    results = [with_new_origin(x) for x, _, _ in targets.values()]
    return results if fields else results[0]


class Archive(NpzFile):
    """A .npz file whose arrays are DistArrays, so that taking one is collective. 0-d and pickled ones stay plain."""

    def __init__(self, path: Path, mesh: DeviceMesh, placements: Placements, **options: Any) -> None:
        self._access, self._path = _begin(mesh, path), path.absolute()
        self._load: Callable[[str], DistArray] = partial(
            load, self._path, mesh=mesh, placements=placements, format="npz"
        )

        def open_() -> os.stat_result:
            with ExitStack() as stack:
                file = stack.enter_context(open_regular(path))
                _zip.members_of(file)  # for its account of any damage
                NpzFile.__init__(self, file, own_fid=True, **options)
                stack.pop_all()
            return os.fstat(file.fileno())

        self._opened = self._access.agreed(open_)

    def __getitem__(self, key: str) -> Any:
        if not self._access.agreed(partial(self._is_distributed, key)):
            return super().__getitem__(key)
        x = self._load(key)
        self._access.agreed(self._check_not_replaced)
        return x

    def _check_not_replaced(self) -> None:
        """DistArrays are read by the path, and the other members from the file that was opened."""
        if not os.path.samestat(self._opened, self._path.stat()):
            raise OSError(errno.ESTALE, "a save has replaced it since it was opened; open it again")

    def _is_distributed(self, key: str) -> bool:
        filename = f"{key}.npy" if key in self.files else key
        if self.zip is None or not filename.endswith(".npy") or filename not in self.zip.namelist():
            return False
        with self.zip.open(filename) as stream:

            def read(offset: int, length: int) -> bytes:
                stream.seek(offset)
                return stream.read(length)

            header = header_of(read)
        return bool(header.shape) and not header.dtype.hasobject
