"""File systems that lose writes, planted. scripts/nfs-check tries a real one."""

import errno
import fcntl
import os

import numpy as np
import pytest

import mpishard as ms
from mpishard import io
from mpishard.io._formats import _single_file
from tests.io import formats
from tests.io.formats import assert_loaded, contents, name_in

pytestmark = pytest.mark.mpi

WHOLE = np.arange(1.0, 2001)
SHARED_FILES = [".npy", ".safetensors", ".h5", ""]


def save(path, x):
    io.save(path, x, name_in(path)) if path.suffix else io.save_checkpoint(path, {"a": x})


@pytest.mark.parametrize("extension", SHARED_FILES)
def test_shared_files_are_written_through_descriptors_that_cannot_read(extension, mesh, folder, monkeypatch):
    modes, write_array = [], _single_file.write_array

    def noting(access, x, sink, bar):
        modes.append(fcntl.fcntl(sink.file, fcntl.F_GETFL) & os.O_ACCMODE)
        write_array(access, x, sink, bar)

    monkeypatch.setattr(_single_file, "write_array", noting)
    save(folder / f"x{extension}", ms.distribute(WHOLE))
    assert modes == [os.O_WRONLY]


@pytest.mark.parametrize("lost", ["after the seam", "before the seam", "in the header"])
@pytest.mark.parametrize("extension", SHARED_FILES)
def test_a_stale_page_written_back_fails_the_save(extension, lost, mesh, folder, monkeypatch):
    path, x = folder / f"x{extension}", ms.distribute(np.arange(1.0, 5001 * mesh.size))
    save(path, ms.distribute(WHOLE))
    before, write_array = contents(folder), _single_file.write_array
    mesh.comm.barrier()

    def losing(access, x, sink, bar):
        write_array(access, x, sink, bar)
        if mesh.rank == mesh.size - 1:
            seam = sink.offset + x.local_slices[0].start * x.itemsize
            at = {"after the seam": seam + 800, "before the seam": seam - 8, "in the header": sink.offset - 8}[lost]
            os.pwrite(sink.file.fileno(), b"stale!!!", at)

    monkeypatch.setattr(_single_file, "write_array", losing)
    # As if each rank were a node.
    monkeypatch.setattr(_single_file, "cache_of", lambda file: mesh.rank)
    with pytest.raises(OSError, match=r"do not read back as written.*nothing was replaced") as caught:
        save(path, x)
    assert caught.value.errno == errno.EIO
    assert contents(folder) == before


def test_a_zarr_chunk_that_never_arrives_fails_the_save(mesh, folder, on_root, monkeypatch):
    from mpishard.io._formats import _zarr

    path, write_array = folder / "x.zarr", _zarr.write_array
    on_root(formats.write, path, a=WHOLE[:12])

    def losing(*args):
        write_array(*args)
        on_root(lambda: next(path.glob(".mpishard-*/new/c/2")).unlink())

    monkeypatch.setattr(_zarr, "write_array", losing)
    with pytest.raises(OSError, match="chunk c/2 was written, but rank 0 does not find it"):
        io.save(path, ms.distribute(-WHOLE[:12]))
    assert_loaded(io.load(path), WHOLE[:12])
