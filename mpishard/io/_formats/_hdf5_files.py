"""Opening HDF5 files safely, and finding out whether this process is writing one. All local."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Any

import h5py  # type: ignore[import-untyped]

from mpishard.io._formats._flat import size_of, write_at


def opened(path: Path) -> Any:
    try:
        return h5py.File(path, "r")
    except OSError as error:
        if error.errno == errno.EAGAIN or "already open for write" in str(error):
            raise OSError(
                error.errno or errno.EBUSY, "another program has it open for writing; close it there"
            ) from error
        if error.errno:
            raise
        raise ValueError(f"it is truncated, damaged or not HDF5 ({error})") from error


class Forbearing(FileIO):
    """Keeps a failed write for later. HDF5 cannot close a file after one, and may then crash the process."""

    error: OSError | None = None
    _is_reported = False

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

    def check(self) -> None:
        """Raises once: by the time that the file is closed, the ranks may have agreed on that error."""
        if self.error is not None and not self._is_reported:
            self._is_reported = True
            raise self.error


@contextmanager
def editing(path: Path) -> Iterator[tuple[Any, Forbearing]]:
    """The container in a scratch file, which may be empty, and the file under it."""
    with Forbearing(path, "r+") as file:
        try:
            with h5py.File(file, "r+" if size_of(file) else "w") as container:
                yield container, file
        finally:
            file.check()  # whatever else HDF5 has raised since is a consequence


def check_not_being_written(path: Path) -> None:
    """What goes through an open handle would land in the replaced file. HDF5's lock stops only other processes."""
    kinds = h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_GROUP | h5py.h5f.OBJ_DATASET
    # No local names the handles, or the error's traceback would hold the file open.
    if path.exists() and any(_writes_to(path, handle) for handle in h5py.h5f.get_obj_ids(types=kinds)):
        raise OSError(errno.EBUSY, "this job has it open for writing with h5py; close it first")


def _writes_to(path: Path, handle: Any) -> bool:
    file = h5py.h5i.get_file_id(handle)
    if not file.get_intent() & h5py.h5f.ACC_RDWR:
        return False
    if file.get_access_plist().get_driver() == h5py.h5fd.SEC2:
        return _writes_through(file.get_vfd_handle(), path)
    # The other drivers, "mpio" among them, do not tell their descriptor, and the name may be relative to a folder
    # that the program has left.
    return any(_writes_through(int(descriptor), path) for descriptor in os.listdir("/dev/fd"))


def _writes_through(descriptor: int, path: Path) -> bool:
    with suppress(OSError):  # such as the listing's own descriptor, which is closed by now
        is_writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
        return is_writable and os.path.samestat(os.fstat(descriptor), path.stat())
    return False
