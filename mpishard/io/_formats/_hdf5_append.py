"""Growing HDF5 datasets in place. Root alone opens the file, and its old bytes change only once the new are on disk."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from mpishard._layout.boxes import Box, Shape
from mpishard.io._access import Access
from mpishard.io._formats._appended_values import Stored, cut_at_chunk, growing_chunks, joining, shifted, units_among
from mpishard.io._formats._hdf5_chunks import Index, Model, check_dtype, may_round, store, uncompressed
from mpishard.io._formats._hdf5_files import Forbearing, amending, check_filters, check_not_open
from mpishard.io._formats._hdf5_names import (
    array_at,
    coordinate_length,
    describe,
    dims_of,
    name_to_save,
    take_over_placeholder,
)
from mpishard.io._formats._hdf5_predecessor import dtype_of, packing_attributes
from mpishard.io._formats._trials import survives
from mpishard.io._progress import Bar
from mpishard.io._replace import has_content, real_path, replacing_file
from mpishard.io._stored import HostArray, Saved, check_apart, check_fixed_size, check_lengths
from mpishard.io._transfer import write_through_root

_REMEDY = "load it and save it with append=True under a new name or path, or make it in h5py with maxshape=(None, ...)"


class _Room(NamedTuple):
    """The rows that root has added to a dataset."""

    start: int
    chunks: Shape
    model: Model | None
    may_round: bool


def append(access: Access, arrays: Sequence[Saved], bar: Bar) -> None:
    access.agreed(partial(check_not_open, access.path))
    if access.from_root(partial(has_content, access.path)):
        _append(access, access.path, arrays, bar)
    else:
        with replacing_file(access, real_path(access.path)) as scratch:
            _append(access, scratch, arrays, bar)


def _append(access: Access, path: Path, arrays: Sequence[Saved], bar: Bar) -> None:
    with ExitStack() as stack, access.undoing(stack.close):
        edited: list[Any] = []  # on root: the container, and the file under it

        def survey() -> list[tuple[str, Stored | None]]:
            check_apart(arrays)
            edited.extend(stack.enter_context(amending(path)))
            names = [name_to_save(edited[0], one.name) for one in arrays]
            return [(name, _stored(edited[0], name)) for name in names]

        def grow() -> list[_Room]:
            rooms = [_grown(edited[0], one) for one in joined]
            check_lengths([(one.name, one.dims, edited[0][one.name].shape) for one in joined])
            # Names that the file has already are not the caller's, so they are no reason to refuse.
            named = [one if given.dims else one._replace(dims=None) for one, given in zip(joined, arrays, strict=True)]
            describe(edited[0], named, is_growing=True)
            return rooms

        def finish() -> None:
            edited[0].close()
            edited[1].commit()
            stack.close()

        joined = []
        for one, (name, stored) in zip(arrays, access.from_root(survey), strict=True):
            one = one._replace(name=name)
            joined.append(one if stored is None else joining(access, one, stored))
        for one, room in zip(joined, access.from_root(grow), strict=True):
            _fill(access, edited, one, room, bar)
        access.from_root(finish)


def _stored(container: Any, name: str) -> Stored | None:
    if (dataset := array_at(container, name)) is None:
        return None
    if dataset.file != container:
        raise ValueError(f"{name!r} links to another file; append to that one")
    if dataset.shape and not dataset.chunks:
        raise ValueError(f"{name!r} is stored contiguously, so HDF5 cannot make it longer; {_REMEDY}")
    check_fixed_size(dtype_of(dataset))
    if dataset.dtype.shape:
        raise ValueError(f"the elements of {name!r} are themselves arrays; {_REMEDY}")
    check_filters(dataset)
    shape = dataset.shape or ()
    dims = dims_of(container, dataset) if shape else None
    length = coordinate_length(container, dataset)
    return Stored(shape, dataset.dtype, packing_attributes(dataset), dims, units_among(dataset.attrs), length)


def _grown(container: Any, one: Saved) -> _Room:
    name, x = str(one.name), one.array
    if (dataset := array_at(container, name)) is None:
        check_dtype(x.dtype)
        # HDF5 takes no chunk that is longer than a limited axis, and none of length 0.
        most, chunks = (None, *(length or None for length in x.shape[1:])), growing_chunks(x.shape, x.itemsize)
        create = partial(container.create_dataset, name, (0, *x.shape[1:]), x.dtype, maxshape=most, chunks=chunks)
        dataset = take_over_placeholder(container, name, create)
    start, limit = dataset.shape[0], dataset.maxshape[0]
    if limit is not None and start + x.shape[0] > limit:
        raise ValueError(f"{name!r} has {start} rows, and was made to hold at most {limit}; {_REMEDY}")
    dataset.resize(start + x.shape[0], axis=0)
    return _Room(start, dataset.chunks, Model.of(dataset, x.shape), may_round(dataset))


def _fill(access: Access, edited: list[Any], one: Saved, room: _Room, bar: Bar) -> None:
    x, model = one.array, room.model
    dtype = access.from_root(lambda: edited[0][one.name].dtype)

    def refuse() -> None:
        raise ValueError(f"the filters of {one.name!r} may not give these values back exactly; {_REMEDY}")

    def store_tile(start: int, box: Box, index: Index, data: HostArray) -> None:
        file: Forbearing = edited[1]
        store(edited[0][one.name], shifted(box, start), index, data)
        file.check()

    if room.may_round and not (model and survives(access, x, dtype, room.chunks, model.round_trip)):
        access.from_root(refuse)
    for start, rows in cut_at_chunk(x, room.start, room.chunks):
        encode = model.compressed if model and start % room.chunks[0] == 0 else uncompressed
        write_through_root(access, rows, dtype, room.chunks, encode, partial(store_tile, start), bar)
