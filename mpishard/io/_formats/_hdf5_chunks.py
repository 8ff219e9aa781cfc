"""Filling an HDF5 dataset that is not one run of bytes. The ranks compress the chunks, and root alone stores them."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any, NamedTuple, TypeAlias

import h5py  # type: ignore[import-untyped]
import numpy as np

from mpishard._device.interface import DType
from mpishard._layout.boxes import Box, Shape, box_shape
from mpishard.io._formats._hdf5_predecessor import LOSSLESS_FILTERS, filters_of
from mpishard.io._stored import HostArray
from mpishard.io._tiles import Tiling

# For each chunk of a tile its length, and the filters that it has skipped. None for a tile of plain values.
Index: TypeAlias = list[tuple[int, int]] | None


_BITSHUFFLE = 32008  # lossless too, but its parameters do not carry over to a new dataset


def check_dtype(dtype: DType) -> None:
    try:
        is_held = h5py.h5t.py_create(dtype, logical=True).dtype == dtype
    except (TypeError, ValueError):
        is_held = False
    if not is_held:
        raise ValueError(f"HDF5 cannot hold dtype {dtype}; convert it with astype, or use another format")


def may_round(dataset: Any) -> bool:
    return not {code for code, *_ in filters_of(dataset)} <= {*LOSSLESS_FILTERS, _BITSHUFFLE}


class Model(NamedTuple):
    """A file in memory with an empty dataset like the real one, by which any rank can run the same filters."""

    image: bytes

    @staticmethod
    def of(dataset: Any, shape: Shape) -> "Model | None":
        """None without filters, and for those that rewrite their parameters whenever a dataset is made."""
        if not filters_of(dataset):
            return None
        creation = dataset.id.get_create_plist()
        creation.set_alloc_time(h5py.h5d.ALLOC_TIME_INCR)
        with h5py.File(image := BytesIO(), "w") as file:
            h5py.h5d.create(file.id, b"model", dataset.id.get_type().copy(), dataset.id.get_space(), creation)
            file["model"].resize(shape)
            is_alike = filters_of(file["model"]) == filters_of(dataset)
        return Model(image.getvalue()) if is_alike else None

    @contextmanager
    def _holding(self, box: Box, values: HostArray) -> Iterator[Any]:
        # Without a chunk cache, values pass through the filters at once.
        with h5py.File(BytesIO(self.image), "r+", rdcc_nbytes=0) as file:
            dataset = file["model"]
            dataset[_slices(box)] = values
            yield dataset

    def round_trip(self, chunk: HostArray) -> HostArray:
        box = tuple((0, length) for length in chunk.shape)
        with self._holding(box, chunk) as dataset:
            return np.asarray(dataset[_slices(box)])

    def compressed(self, box: Box, values: HostArray) -> tuple[Index, HostArray]:
        with self._holding(box, values) as dataset:
            chunks = [dataset.id.read_direct_chunk(corner) for corner in _corners(box, dataset)]
        index = [(len(data), skipped) for skipped, data in chunks]
        return index, np.frombuffer(bytearray().join(data for _, data in chunks), np.uint8)


def uncompressed(box: Box, values: HostArray) -> tuple[Index, HostArray]:
    return None, values.reshape(-1).view(np.uint8)


def make_room(dataset: Any, shape: Shape) -> None:
    """Call it just before storing: HDF5 reuses freed space only until the file is closed."""
    if filters_of(dataset):
        # New chunks would not fit the old ones' places one by one, and the file would grow with every save.
        dataset.resize(0, axis=0)
    if dataset.shape != shape:
        dataset.resize(shape)


def store(dataset: Any, box: Box, index: Index, data: HostArray) -> None:
    if index is None:
        dataset[_slices(box)] = data.view(dataset.dtype).reshape(box_shape(box))
        return
    for corner, (length, skipped) in zip(_corners(box, dataset), index, strict=True):
        dataset.id.write_direct_chunk(corner, data[:length], skipped)
        data = data[length:]


def _slices(box: Box) -> tuple[slice, ...]:
    return tuple(slice(*span) for span in box)


def _corners(box: Box, dataset: Any) -> list[tuple[int, ...]]:
    chunks = Tiling(box, dataset.chunks)
    return [tuple(start for start, _ in chunks.tile(number)) for number in range(chunks.total)]
