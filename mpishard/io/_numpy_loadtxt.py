"""`loadtxt`, giving DistArrays."""

import warnings
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from mpishard._array.distarray import DistArray, wrap
from mpishard._array.provenance import with_new_origin
from mpishard._array.whole import distribute
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.interface import Array, DType
from mpishard._engine.agreement import agreed
from mpishard._engine.moves import move_from_boxes
from mpishard._engine.relayout import allocate, zeroed_but_first
from mpishard._layout.boxes import Shape, whole_box
from mpishard._layout.layout import Layout, with_splits
from mpishard._layout.requests import Placements, layout_for
from mpishard._user_frames import stack_level_of_user
from mpishard.io._access import PathLike, access_to
from mpishard.io._numpy_fromfile import open_raw
from mpishard.io._stored import check_fixed_size
from mpishard.io._text_parsing import Table, quiet_about_empty_lines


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
    access = access_to(mesh, "load", fname)
    access.alike(lambda: (options, skiprows, max_rows, unpack, ndmin))
    options["converters"] = converters
    with ExitStack() as stack, quiet_about_empty_lines():
        np.loadtxt([], skiprows=skiprows, max_rows=max_rows, ndmin=ndmin, **options)  # for NumPy's own checks
        access.agreed(partial(check_fixed_size, options["dtype"]))
        table = Table(mesh, open_raw(access, stack, np.dtype(np.uint8)).file, access.path, skiprows, max_rows, options)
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
