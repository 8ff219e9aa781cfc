"""HDF5 files, through the serial library: any number of ranks may read a file, but only one may change it.

So root prepares the dataset in a copy of the file, and closes it. All ranks then write into the place of a contiguous
dataset; the chunks of any other go through root.
"""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

import h5py  # type: ignore[import-untyped]
import numpy as np

from mpishard._array.distarray import DistArray
from mpishard._device.interface import DType
from mpishard._layout.boxes import Box, Shape
from mpishard.io._access import Access
from mpishard.io._bytes import check_holds, copy_bytes, fingerprint, open_regular, size_of
from mpishard.io._formats._hdf5_append import append as append
from mpishard.io._formats._hdf5_chunks import Index, Model, check_dtype, make_room, may_round, store, uncompressed
from mpishard.io._formats._hdf5_files import check_filters, check_not_being_written, editing, opened
from mpishard.io._formats._hdf5_names import array_at, array_names, describe, name_to_save
from mpishard.io._formats._hdf5_predecessor import can_stay, dtype_of, make_dataset, packing_attributes
from mpishard.io._formats._packing import Packing, reusable_packing
from mpishard.io._formats._single_file import fill_gap
from mpishard.io._formats._trials import repacked, survives
from mpishard.io._progress import Bar
from mpishard.io._replace import has_content, real_path, replacing_file
from mpishard.io._stored import (
    HostArray,
    Saved,
    Source,
    check_apart,
    check_fixed_size,
    check_lengths,
    default_name,
    name_parts,
    name_to_load,
    unknown_name,
)
from mpishard.io._transfer import write_through_root


class _Dataset(Source):
    def __init__(self, container: Any, name: str) -> None:
        self._container, self._dataset, self.name = container, container[name], name
        dataset = self._dataset
        if dataset.shape is None:
            raise ValueError(f"{name!r} has a null dataspace, which has no shape and is not an array")
        check_fixed_size(dataset.dtype)
        # An element that is itself an array adds axes, as in h5py, and is read whole.
        within = dataset.dtype.shape
        self.shape, self.dtype = dataset.shape + within, dataset.dtype.base
        self.element_ndim, self.attributes = len(within), packing_attributes(dataset)
        if dataset.chunks or within:
            self.chunks = (dataset.chunks or (1,) * dataset.ndim) + within

    def read(self, box: Box, out: HostArray) -> None:
        where = tuple(slice(*span) for span in box[: self._dataset.ndim])
        try:
            if self._dataset.dtype.shape:
                out[...] = self._dataset[where]
            else:
                self._dataset.read_direct(out, where)
        except OSError:
            check_filters(self._dataset)  # only now, as a chunk may have skipped a filter
            raise

    def close(self) -> None:
        self._container.close()


def locate(path: Path, name: str | None) -> list[Path]:
    return [path]


def open_array(path: Path, name: str | None) -> Source:
    with open_regular(path) as file, ExitStack() as stack:
        container = stack.enter_context(opened(path))
        if name is None:
            name = name_to_load(None, array_names(container))
        elif "\0" in name or not name or array_at(container, name) is None:
            raise unknown_name(name, array_names(container))
        array = _Dataset(container, name)
        dataset = container[name]
        if dataset.file == container and dataset.id.get_storage_size() and (offset := dataset.id.get_offset()):
            check_holds(file, offset + dataset.size * dataset.id.get_type().get_size())
        array.fingerprint = fingerprint(file)
        stack.pop_all()
    return array


class _Storage(NamedTuple):
    """How the dataset that root has prepared is to be filled."""

    dtype: DType
    offset: int | None  # None unless it is one run of bytes
    chunks: Shape | None
    model: Model | None
    may_round: bool


def save(access: Access, arrays: Sequence[Saved], bar: Bar) -> None:
    access.agreed(partial(check_not_being_written, access.path))
    with replacing_file(access, real_path(access.path)) as scratch:
        found = zip(arrays, access.from_root(partial(_copy_old, access.path, scratch, arrays)), strict=True)
        arrays = [repacked(access, one._replace(name=name), packing) for one, (name, packing) in found]
        storages = access.from_root(partial(_prepare, scratch, arrays, may_stay=True))
        for number, (one, storage) in enumerate(zip(arrays, storages, strict=True)):
            if storage.may_round and not (
                storage.model and survives(access, one.array, storage.dtype, storage.chunks, storage.model.round_trip)
            ):
                (storages[number],) = access.from_root(partial(_prepare, scratch, [one], may_stay=False))
        _complete(access, scratch, arrays, storages, bar)
        for one, storage in zip(arrays, storages, strict=True):
            if storage.offset is not None:
                fill_gap(access, scratch, one.array, storage.dtype, storage.offset, bar)


def _copy_old(path: Path, scratch: Path, arrays: Sequence[Saved]) -> list[tuple[str, Packing | None]]:
    """Gives each dataset's name, and the packing that its array may have been unpacked from."""
    check_apart(arrays)
    check_lengths([(one.name, one.dims, one.array.shape) for one in arrays])
    for one in arrays:
        check_dtype(one.array.dtype)
    if not has_content(path):
        return [("/".join(name_parts(default_name(()) if name is None else name)), None) for name, *_ in arrays]
    # While it is open, HDF5's lock keeps other programs from changing it.
    with open_regular(path) as file, opened(path) as container, FileIO(scratch, "r+") as copy:
        names = [name_to_save(container, one.name) for one in arrays]
        copy_bytes(file, 0, size_of(file), copy, 0)
        return [(name, _packing(container.get(name), one.array)) for name, one in zip(names, arrays, strict=True)]


def _packing(old: Any, x: DistArray) -> Packing | None:
    return None if old is None else reusable_packing(dtype_of(old), packing_attributes(old), x.dtype)


def _prepare(scratch: Path, arrays: Sequence[Saved], may_stay: bool) -> list[_Storage]:
    with editing(scratch) as (container, _file):
        return [_prepared(container, str(one.name), one.array, may_stay) for one in arrays]


def _prepared(container: Any, name: str, x: DistArray, may_stay: bool) -> _Storage:
    if may_stay and can_stay(container, name, x.shape, x.dtype):
        dataset = container[name]
    else:
        dataset = make_dataset(container, name, x.shape, x.dtype)
    if not x.nbytes:
        make_room(dataset, x.shape)
        return _Storage(x.dtype, 0, None, None, may_round=False)
    if dataset.id.get_create_plist().get_layout() == h5py.h5d.CONTIGUOUS:
        if not dataset.id.get_storage_size():  # the first write sets the bytes aside
            dataset[(0,) * x.ndim] = np.zeros((), dataset.dtype)
        return _Storage(dataset.dtype, int(dataset.id.get_offset()), None, None, may_round=False)
    return _Storage(dataset.dtype, None, dataset.chunks, Model.of(dataset, x.shape), may_round(dataset))


def _complete(access: Access, scratch: Path, arrays: Sequence[Saved], storages: list[_Storage], bar: Bar) -> None:
    """All that goes through the library: chunks, dims and attributes."""
    with ExitStack() as stack:
        edited: list[Any] = []  # on root: the container, the file under it, and the datasets so far

        def start(one: Saved) -> None:
            edited.append(edited[0][one.name])
            make_room(edited[-1], one.array.shape)

        def store_tile(box: Box, index: Index, data: HostArray) -> None:
            store(edited[-1], box, index, data)
            edited[1].check()

        def finish() -> None:
            describe(edited[0], arrays, is_growing=False)
            stack.close()
            if any(storage.offset is None for storage in storages):  # else the ranks sync it with their runs
                with FileIO(scratch, "r+") as written:
                    os.fsync(written.fileno())

        access.from_root(lambda: edited.extend(stack.enter_context(editing(scratch))))
        for one, storage in zip(arrays, storages, strict=True):
            if storage.offset is None:
                access.from_root(partial(start, one))
                encode = storage.model.compressed if storage.model else uncompressed
                write_through_root(access, one.array, storage.dtype, storage.chunks, encode, store_tile, bar)
        access.from_root(finish)
