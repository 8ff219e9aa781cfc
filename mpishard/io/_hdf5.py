"""HDF5 files, through the serial library: any number of ranks may read a file, but only one may change it.

So root makes a contiguous dataset in a copy of the file, and closes it; then all ranks write into its place.
"""

import errno
import os
from contextlib import ExitStack
from functools import partial
from io import FileIO
from pathlib import Path
from typing import Any

import h5py  # type: ignore[import-untyped]

from mpishard._array.distarray import DistArray
from mpishard._layout.boxes import Box
from mpishard.io._access import Access
from mpishard.io._flat import check_holds, copy_bytes, fingerprint, open_regular, size_of, write_at
from mpishard.io._progress import Bar
from mpishard.io._single_file import save_file
from mpishard.io._stored import (
    HostArray,
    Source,
    check_fixed_size,
    default_name,
    name_parts,
    name_to_load,
    unknown_name,
)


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
            _check_filters(self._dataset)  # only now, as a chunk may have skipped a filter
            raise

    def close(self) -> None:
        self._container.close()


def _check_filters(dataset: Any) -> None:
    creation = dataset.id.get_create_plist()
    for code, *_ in map(creation.get_filter, range(creation.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            raise ValueError(f"{dataset.name!r} needs HDF5 filter {code}, which h5py lacks; import hdf5plugin first")


def locate(path: Path, name: str | None) -> list[Path]:
    return [path]


def open_array(path: Path, name: str | None) -> Source:
    with open_regular(path) as file, ExitStack() as stack:
        container = stack.enter_context(_opened(path))
        if name is None:
            name = name_to_load(None, _names(container))
        elif "\0" in name or not name or not isinstance(container.get(name), h5py.Dataset):
            raise unknown_name(name, _names(container))
        array = _Dataset(container, name)
        dataset = container[name]
        if dataset.file == container and dataset.id.get_storage_size() and (offset := dataset.id.get_offset()):
            check_holds(file, offset + dataset.size * dataset.id.get_type().get_size())
        array.fingerprint = fingerprint(file)
        stack.pop_all()
    return array


def save(access: Access, x: DistArray, name: str | None, bar: Bar) -> None:
    access.agreed(partial(_check_not_being_written, access.path))
    save_file(access, x, x.dtype, partial(_frame, access.path, x, name), bar)


def _check_not_being_written(path: Path) -> None:
    """What goes through an open handle would land in the replaced file. HDF5's lock stops only other processes."""
    kinds = h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_GROUP | h5py.h5f.OBJ_DATASET
    # No local names the handles, or the error's traceback would hold the file open.
    if path.exists() and any(_writes_to(path, handle) for handle in h5py.h5f.get_obj_ids(types=kinds)):
        raise OSError(errno.EBUSY, "this job has it open for writing with h5py; close it first")


def _writes_to(path: Path, handle: Any) -> bool:
    file = h5py.h5i.get_file_id(handle)
    has_descriptor = file.get_access_plist().get_driver() == h5py.h5fd.SEC2
    is_writable = file.get_intent() & h5py.h5f.ACC_RDWR
    return bool(has_descriptor and is_writable) and os.path.samestat(os.fstat(file.get_vfd_handle()), path.stat())


def _opened(path: Path) -> Any:
    try:
        return h5py.File(path, "r")
    except OSError as error:
        if error.errno:
            raise
        raise ValueError(f"it is truncated, damaged or not HDF5 ({error})") from error


def _names(container: Any) -> list[str]:
    names: list[str] = []
    container.visititems(lambda name, node: names.append(name) if isinstance(node, h5py.Dataset) else None)
    return names


def _name_to_save(container: Any, name: str | None) -> str:
    """The dataset's name, once it is known that replacing it harms nothing else."""
    *groups, last = name_parts(default_name(_names(container)) if name is None else name)
    name = "/".join([*groups, last])
    node = container
    for part in groups:
        if part not in node:
            return name
        node = node[part]
        if not isinstance(node, h5py.Group):
            raise ValueError(f"{node.name!r} is not a group, so it cannot hold {name!r}; choose another name")
        if node.file != container:
            raise ValueError(f"{part!r} links to {node.file.filename!r}; save into that file")
    if not isinstance(node.get(last), (h5py.Dataset, type(None))):
        raise ValueError(f"{name!r} is not an array, and replacing it would delete what it holds; choose another name")
    return name


class _Forbearing(FileIO):
    """Keeps a failed write for later. HDF5 cannot close a file after one, and may then crash the process."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        view, position = memoryview(data).cast("B"), self.tell()
        try:
            write_at(self, position, view)
        except OSError as error:
            self.error = error
        self.seek(position + len(view))
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = error
            return size or 0


def _check_dtype(x: DistArray) -> None:
    try:
        is_held = h5py.h5t.py_create(x.dtype, logical=True).dtype == x.dtype
    except (TypeError, ValueError):
        is_held = False
    if not is_held:
        raise ValueError(f"HDF5 cannot hold dtype {x.dtype}; convert it with astype, or use another format")


def _allocated(container: Any, x: DistArray) -> Any:
    """A nameless dataset with its bytes set aside and not filled. `create_dataset` cannot make a 0-d one so."""
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    creation.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    creation.set_obj_track_times(False)
    element, space = h5py.h5t.py_create(x.dtype, logical=True), h5py.h5s.create_simple(x.shape)
    return h5py.Dataset(h5py.h5d.create(container.id, None, element, space, creation))


def _frame(path: Path, x: DistArray, name: str | None, file: FileIO) -> int:
    """Copy the old file, and set aside the new dataset's bytes in the copy."""
    _check_dtype(x)
    is_new = not path.exists() or not path.stat().st_size
    if is_new:
        name = "/".join(name_parts(default_name(()) if name is None else name))
    else:
        # While it is open, HDF5's lock keeps other programs from changing it.
        with open_regular(path) as old, _opened(path) as container:
            name = _name_to_save(container, name)
            copy_bytes(old, 0, size_of(old), file, 0)
    with _Forbearing(file.name, "r+") as copy:
        try:
            with h5py.File(copy, "w" if is_new else "r+") as container:
                if name in container:
                    del container[name]
                container[name] = dataset = _allocated(container, x)
                offset = dataset.id.get_offset()
        finally:
            if copy.error is not None:
                raise copy.error
    return int(offset) if x.nbytes else 0
