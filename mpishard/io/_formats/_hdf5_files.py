"""Opening HDF5 files safely, and finding out whether this process is writing one. All local."""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NoReturn

import h5py  # type: ignore[import-untyped]

from mpishard.io._bytes import read_at, size_of, write_at
from mpishard.io._formats._descriptors import is_open_for_writing, lock, writes_through
from mpishard.io._formats._hdf5_predecessor import filters_of

# An append and a reader lock each other out. The append waits longer, as its failure may end a long run.
READER_WAITS_SECONDS = 3.0
APPEND_WAITS_SECONDS = 60.0
_HANDLES = h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_GROUP | h5py.h5f.OBJ_DATASET
_PAGE_BYTES = 16 << 10
_MOST_PENDING_BYTES = 8 << 20  # in memory


def opened(path: Path) -> Any:
    deadline = time.monotonic() + READER_WAITS_SECONDS
    while True:
        try:
            return h5py.File(path, "r")
        except OSError as error:
            if error.errno != errno.EAGAIN or time.monotonic() >= deadline:
                _explain(error)
        time.sleep(0.002)


def _explain(error: OSError) -> NoReturn:
    if error.errno == errno.EAGAIN or "already open for write" in str(error):
        raise OSError(error.errno or errno.EBUSY, "another program has it open for writing; close it there") from error
    if error.errno:
        raise error
    raise ValueError(f"it is truncated, damaged or not HDF5 ({error})") from error


def check_filters(dataset: Any) -> None:
    for code, *_ in filters_of(dataset):
        if not h5py.h5z.filter_avail(code):
            raise ValueError(f"{dataset.name!r} needs HDF5 filter {code}, which h5py lacks; import hdf5plugin first")


class Forbearing(FileIO):
    """Keeps a failed write for later. HDF5 cannot close a file after one, and may then crash the process."""

    error: OSError | None = None
    _is_reported = False

    def write(self, data: Any) -> int:
        view, position = memoryview(data).cast("B"), self.tell()
        try:
            self._put(position, view)
        except OSError as error:
            self.error = error
        self.seek(position + len(view))
        return len(view)

    def _put(self, position: int, view: memoryview) -> None:
        write_at(self, position, view)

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


class _Amended(Forbearing):
    """A file whose first `settled` bytes change only in `commit`. Until then their new pages wait in `pending`."""

    def __init__(self, path: Path, pending: IO[bytes]) -> None:
        super().__init__(path, "r+")
        self.settled, self._pending = 0, pending
        self._places: dict[int, int] = {}  # from a page's offset in the file to that in `pending`

    def _pages(self, position: int, length: int) -> Iterator[tuple[int, int, int]]:
        """The offset of each page that meets these bytes, and where they start and stop in the file."""
        stop = min(position + length, self.settled)
        for page in range(position - position % _PAGE_BYTES, stop, _PAGE_BYTES) if position < stop else ():
            yield page, max(page, position), min(page + _PAGE_BYTES, stop)

    def _put(self, position: int, view: memoryview) -> None:
        for page, start, stop in self._pages(position, len(view)):
            if page not in self._places:
                place = self._pending.seek(0, os.SEEK_END)
                self._pending.write(read_at(self, page, min(_PAGE_BYTES, self.settled - page)))
                self._places[page] = place
            self._pending.seek(self._places[page] + start - page)
            self._pending.write(view[start - position : stop - position])
        skipped = max(0, self.settled - position)
        write_at(self, position + skipped, view[skipped:])

    def readinto(self, buffer: Any) -> int:
        view, position = memoryview(buffer).cast("B"), self.tell()
        count = super().readinto(view)
        for page, start, stop in self._pages(position, count):
            if page in self._places:
                self._pending.seek(self._places[page] + start - page)
                view[start - position : stop - position] = self._pending.read(stop - start)
        return count

    def truncate(self, size: int | None = None) -> int:
        return super().truncate(max(size or 0, self.settled))

    def commit(self) -> None:
        """Call it once the container is closed."""
        self.check()
        if not os.path.samestat(os.fstat(self.fileno()), os.stat(self.name)):
            raise OSError(errno.EBUSY, "a save has replaced it meanwhile; make one save or append at a time")
        os.fsync(self.fileno())  # a network file system may report a full disk only now
        settled, self.settled = self.settled, size_of(self)
        for page, place in sorted(self._places.items()):
            self._pending.seek(place)
            write_at(self, page, self._pending.read(min(_PAGE_BYTES, settled - page)))
        os.fsync(self.fileno())


@contextmanager
def amending(path: Path) -> Iterator[tuple[Any, _Amended]]:
    """Like `editing`, for the user's own file: it stays as it was unless the block calls `commit`."""
    with SpooledTemporaryFile(_MOST_PENDING_BYTES, dir=str(path.parent)) as pending, _Amended(path, pending) as file:
        lock(file.fileno(), path, APPEND_WAITS_SECONDS, "another program keeps it open; close it there")
        file.settled = size_of(file)
        try:
            try:
                # Without a chunk cache, new rows do not make HDF5 write all of an uncompressed chunk again.
                container = h5py.File(file, "r+" if file.settled else "w", rdcc_nbytes=0)
            except OSError as error:
                _explain(error)
            with container:
                yield container, file
        finally:
            if size_of(file) > file.settled:
                file.truncate(file.settled)


def check_not_open(path: Path) -> None:
    """An append would wait in vain for the lock that this process holds."""
    check_not_being_written(path)
    if path.exists() and any(_reads(path, handle) for handle in h5py.h5f.get_obj_ids(types=_HANDLES)):
        raise OSError(errno.EBUSY, "this job has it open with h5py or xarray; close it first")


def _reads(path: Path, handle: Any) -> bool:
    file = h5py.h5i.get_file_id(handle)
    is_plain = file.get_access_plist().get_driver() == h5py.h5fd.SEC2
    return is_plain and os.path.samestat(os.fstat(file.get_vfd_handle()), path.stat())


def check_not_being_written(path: Path) -> None:
    """What goes through an open handle would land in the replaced file. HDF5's lock stops only other processes."""
    # No local names the handles, or the error's traceback would hold the file open.
    if path.exists() and any(_writes_to(path, handle) for handle in h5py.h5f.get_obj_ids(types=_HANDLES)):
        raise OSError(errno.EBUSY, "this job has it open for writing with h5py; close it first")


def _writes_to(path: Path, handle: Any) -> bool:
    file = h5py.h5i.get_file_id(handle)
    if not file.get_intent() & h5py.h5f.ACC_RDWR:
        return False
    if file.get_access_plist().get_driver() == h5py.h5fd.SEC2:
        return writes_through(file.get_vfd_handle(), path)
    # The other drivers, "mpio" among them, do not tell their descriptor, and the name may be relative to a folder
    # that the program has left.
    return is_open_for_writing(path)
