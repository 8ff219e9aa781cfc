"""`fromfile`, giving a DistArray."""

import operator
from contextlib import ExitStack

import numpy as np
from numpy.typing import DTypeLike

from mpishard._array.distarray import DistArray
from mpishard._comm.mesh import DeviceMesh
from mpishard._device.interface import DType
from mpishard._engine.agreement import agreed
from mpishard._layout.requests import Placements, layout_for
from mpishard.io._access import Access, PathLike, access_to
from mpishard.io._bytes import fingerprint, open_regular, size_of
from mpishard.io._formats._flat import FlatArray
from mpishard.io._progress import Bar
from mpishard.io._stored import check_fixed_size
from mpishard.io._transfer import open_everywhere, read_array


def open_raw(access: Access, stack: ExitStack, dtype: DType, count: int = -1, offset: int = 0) -> FlatArray:
    """The file's elements, open on every rank."""

    def open_(name: str | None) -> FlatArray:
        check_fixed_size(dtype)
        if not dtype.itemsize:
            raise ValueError(f"dtype {dtype} has no size; give it one, as in 'S8'")
        file = stack.enter_context(open_regular(access.path))
        if not 0 <= offset <= size_of(file):
            raise ValueError(f"offset={offset} is outside the file, which has {size_of(file)} bytes")
        there = (size_of(file) - offset) // dtype.itemsize
        raw = FlatArray(file, offset, (there if count < 0 else min(count, there), *dtype.shape), dtype.base)
        raw.fingerprint = fingerprint(file)
        return raw

    return open_everywhere(access, stack, open_, None)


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
    access = access_to(mesh, "load", file)
    access.alike(lambda: (dtype, count, offset))
    with ExitStack() as stack:
        source = open_raw(access, stack, dtype, count, offset)
        return read_array(
            access, source, agreed(mesh, lambda: layout_for(source.shape, mesh._shape, placements)), Bar()
        )
