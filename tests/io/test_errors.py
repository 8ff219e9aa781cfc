"""What goes wrong is raised on every rank, and leaves the files as they were."""

import contextlib
import errno
import json
import os
import pickle
import resource
import struct
import sys

import h5py
import ml_dtypes
import numcodecs
import numpy as np
import pytest
import zarr

import mpishard as ms
from mpishard import io
from tests.io import formats
from tests.io.formats import CONTAINERS, EXTENSIONS, assert_loaded, name_in
from tests.support.arrays import numbered

pytestmark = pytest.mark.mpi

WHOLE = numbered((7, 5))


@pytest.fixture
def several(mesh):
    if mesh.size == 1:
        pytest.skip("needs ranks that can differ")


@contextlib.contextmanager
def files_limited(applies, size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size if applies else before[0], before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(("failing", "axis"), [(0, 0), (-1, 0), (-1, 1)])
@pytest.mark.parametrize("extension", [*EXTENSIONS, ""])
def test_one_rank_cannot_write(extension, failing, axis, mesh, folder, on_root, refused, rng):
    path = folder / f"x{extension}"
    x = ms.distribute(rng.random((512, 512)), placements=ms.Shard(axis))
    if extension == ".h5" and failing:  # contiguous, as root alone writes chunks
        io.save(path, ms.distribute(WHOLE[:4, :4]), "a")
    elif extension:
        on_root(formats.write, path, a=WHOLE[:4, :4].copy(), b=np.ones(2))
    else:
        io.save_checkpoint(path, {"a": ms.distribute(WHOLE[:4, :4])})
    with refused(OSError, "File too large.*raise the limit"), files_limited(mesh.rank == failing % mesh.size, 50_000):
        io.save(path, x, name_in(path)) if extension else io.save_checkpoint(path, {"a": x})
    assert_loaded(io.load(path, name_in(path)) if extension else io.load_checkpoint(path)["a"], WHOLE[:4, :4])


@pytest.mark.parametrize("limit", [0, 100, 1500])
def test_hdf5_fails_cleanly_within_its_own_metadata(limit, mesh, folder, refused):
    x = ms.distribute(WHOLE)
    with refused(OSError, "File too large"), files_limited(True, limit):
        io.save(folder / "x.h5", x)


@pytest.mark.parametrize("extension", [".npy", ".zarr"])
def test_a_full_disk_that_only_fsync_reports(extension, mesh, folder, refused, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    io.save(folder / f"x{extension}", x := ms.distribute(WHOLE))
    if mesh.rank == (mesh.size - 1 if extension == ".npy" else 0):
        monkeypatch.setattr(os, "fsync", full)
    with refused(OSError, rf"Errno {errno.ENOSPC}\] cannot save .*x{extension}.*free some space"):
        io.save(folder / f"x{extension}", x)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_missing_files_and_folders(extension, folder, refused):
    with refused(FileNotFoundError, f"cannot load .*x{extension}"):
        io.load(folder / f"x{extension}")
    with refused(FileNotFoundError, "its folder does not exist"):
        io.save(folder / "nowhere" / f"x{extension}", ms.distribute(WHOLE))


@pytest.mark.parametrize("extension", [*EXTENSIONS, ""])
def test_a_folder_that_not_all_ranks_see(extension, several, mesh, folder, on_root, refused, monkeypatch):
    save, load = (io.save, io.load) if extension else (lambda p, x: io.save_checkpoint(p, {"x": x}), io.load_checkpoint)
    on_root(lambda: [(folder / name).mkdir() for name in ("here", "there")])
    save(folder / "here" / f"x{extension}", x := ms.distribute(WHOLE))
    monkeypatch.chdir(folder / ("there" if mesh.rank == mesh.size - 1 else "here"))
    for call in (lambda: save(f"x{extension}", x), lambda: load(f"x{extension}")):
        with refused(OSError, f"rank {mesh.size - 1} does not see the same files as rank 0"):
            call()


def test_ranks_that_see_different_files_or_ask_for_them(several, mesh, folder, refused, monkeypatch):
    from mpi4py import MPI

    (mine := folder / str(mesh.rank)).mkdir()
    np.save(mine / "x.npy", WHOLE + mesh.rank)
    np.save(mine / "same ends.npy", np.pad(WHOLE + mesh.rank, 20))
    io.save_checkpoint(mine, {"x": ms.distribute(WHOLE, ms.DeviceMesh(comm=MPI.COMM_SELF))})
    monkeypatch.chdir(mine)
    mesh.comm.barrier()
    for load, path in [(io.load, "x.npy"), (io.load, mine / "same ends.npy"), (io.load_checkpoint, ".")]:
        with refused(OSError, "rank 1 does not see the same files"):
            load(path)
    with refused(ValueError, "ranks 0 and 1 save different things"):
        io.save(folder / "x.h5", ms.distribute(WHOLE), f"part {mesh.rank}")


@pytest.mark.parametrize("extension", EXTENSIONS[:3])
def test_truncated_and_foreign_files(extension, folder, on_root, refused):
    path = folder / f"x{extension}"
    on_root(formats.write, path, a=WHOLE)
    whole = path.read_bytes()
    for damaged in (whole[:-1], whole[:20], b"", b"some text that is long enough"):
        on_root(path.write_bytes, damaged)
        with refused(ValueError, f"cannot load .*x{extension}"):
            io.load(path)
    if extension in CONTAINERS:
        with refused(ValueError, "truncated, damaged or not"):
            io.save(path, ms.distribute(WHOLE), "b")


def test_damaged_zarr(folder, on_root, refused):
    path = folder / "x.zarr"
    on_root(formats.write, path, a=WHOLE)
    on_root(os.truncate, path / "a/c/1/1", 5)
    with refused(ValueError, "a chunk is truncated or damaged"):
        io.load(path)
    on_root(os.truncate, path / "a/zarr.json", 5)
    with refused(ValueError, "a/zarr.json is truncated or damaged"):
        io.load(path, "a")


@pytest.mark.parametrize(
    ("options", "chunk", "kept"),
    [
        ({"zarr_format": 2, "compressors": {"id": "blosc"}}, "1.0", 40),
        ({"compressors": zarr.codecs.BloscCodec()}, "c/1/0", 40),
        ({"shards": (4, 10)}, "c/1/0", 0),
    ],
    ids=["Blosc in 2", "Blosc in 3", "shard"],
)
def test_short_chunks_that_zarr_itself_would_misread(options, chunk, kept, folder, on_root, refused):
    path = folder / "x.zarr"
    on_root(lambda: zarr.create_array(path, data=WHOLE, chunks=(4, 5), **options).shape)
    assert_loaded(io.load(path), WHOLE)
    on_root(os.truncate, path / chunk, kept)
    with refused(ValueError, "a chunk is truncated or damaged"):
        io.load(path)


def test_an_hdf5_filter_that_is_not_installed(folder, on_root, refused):
    """Bitshuffle. Once netCDF4 is imported, h5py may find the Blosc and Zstandard that come with it."""

    def write():
        with h5py.File(folder / "x.h5", "w") as file:
            dataset = file.create_dataset("a", (4,), "f8", compression=32008, allow_unknown_filter=True)
            dataset.id.write_direct_chunk((0,), bytes(20))

    on_root(write)
    with refused(ValueError, "needs HDF5 filter 32008.*hdf5plugin"):
        io.load(folder / "x.h5")


@pytest.mark.parametrize(
    ("version", "codec"),
    [(2, {"id": "jpeg"}), (3, {"name": "jpeg"}), (3, {"name": "numcodecs.pcodec", "configuration": {}})],
    ids=["2", "3", "3 through numcodecs"],
)
def test_a_zarr_codec_that_is_not_installed_is_not_damage(version, codec, folder, on_root, refused, monkeypatch):
    path = folder / "x.zarr"
    monkeypatch.delitem(numcodecs.registry.codec_registry, "pcodec", raising=False)

    def write():
        zarr.create_array(path, data=WHOLE, chunks=(4, 4), zarr_format=version, attributes={"units": "K"})
        file = path / (".zarray" if version == 2 else "zarr.json")
        changed = {"compressor": codec} if version == 2 else {"codecs": [codec]}
        file.write_text(json.dumps(json.loads(file.read_text()) | changed))

    on_root(write)
    with refused(ValueError, "needs the codec .*install the package"):
        io.load(path)
    io.save(path, ms.distribute(-WHOLE))
    assert_loaded(io.load(path), -WHOLE)
    assert (zarr.open_array(path).attrs["units"], zarr.open_array(path).chunks) == ("K", (4, 4))


@pytest.mark.parametrize("driver", ["mpio", "stdio", "core", "fileobj"])
def test_an_hdf5_file_that_is_open_through_any_driver_is_not_replaced(driver, mesh, folder, on_root, monkeypatch):
    if driver == "mpio" and not h5py.get_config().mpi:
        pytest.skip("needs an h5py that was built with MPI")
    path, x = folder / "x.h5", ms.distribute(WHOLE)
    on_root(formats.write, path, a=np.ones(2))
    monkeypatch.chdir(folder)
    with contextlib.ExitStack() as stack:
        if is_holder := driver == "mpio" or mesh.rank == mesh.size - 1:
            target = stack.enter_context(open("x.h5", "r+b")) if driver == "fileobj" else "x.h5"
            options = {"comm": mesh.comm} if driver == "mpio" else {}
            file = stack.enter_context(h5py.File(target, "r+", driver=driver, **options))
        monkeypatch.chdir("/")
        with pytest.raises(OSError, match="this job has it open for writing"):
            io.save(path, x, "b")
        io.save(folder / "other.h5", x)
        if is_holder:
            file["later"] = np.arange(3)
    assert on_root(formats.read, path, "later").tolist() == [0, 1, 2]


@pytest.mark.parametrize("holder", [0, -1])
def test_an_hdf5_file_that_the_job_is_writing_is_not_replaced(holder, mesh, folder, refused):
    path, x = folder / "x.h5", ms.distribute(WHOLE)
    # The file stays open for as long as its group does.
    group = h5py.File(path, "w").create_group("log") if mesh.rank == holder % mesh.size else None
    mesh.comm.barrier()
    with refused(OSError, "has it open for writing"):
        io.save(path, x, "a")
    for _ in range(2):
        io.save(folder / "other.h5", x)
    del group
    mesh.comm.barrier()
    with h5py.File(path):
        io.save(path, x, "a")
    assert_loaded(io.load(path), WHOLE)


def npy_with(header):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + bytes(64)


def safetensors_with(**entry):
    header = json.dumps({"a": entry}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(8)


@pytest.mark.parametrize(
    ("name", "content", "match"),
    [
        ("x.npy", npy_with(f"{{'descr': '<f8', 'fortran_order': False, 'shape': ({1 << 60},)}}"), "calls for"),
        ("x.npy", npy_with("{'descr': '<f8', 'fortran_order': False, 'shape': (-2, -2)}"), "which no array has"),
        ("x.npy", npy_with("{'descr': '<f8', 'shape': (2,"), "its header, .*descr.*, is damaged"),
        ("x.npy", npy_with("{'descr': (), 'fortran_order': False, 'shape': ()}"), "is damaged"),
        ("x.npy", b"1.0, 2.0, 3.0", "does not begin as a .npy file"),
        ("x.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff{}", "calls for"),
        ("x.npy", b"\x93NUMPY\x04\x00" + bytes(64), r"version \(4, 0\)"),
        ("x.safetensors", safetensors_with(dtype="U8", shape=[1 << 50], data_offsets=[0, 1 << 50]), "truncated"),
        ("x.safetensors", safetensors_with(dtype="U8", shape=[1 << 50], data_offsets=[0, 8]), "truncated"),
        ("x.safetensors", safetensors_with(dtype="F4", shape=[16], data_offsets=[0, 8]), "no NumPy form"),
        ("x.safetensors", struct.pack("<Q", 1 << 60) + b"{}", "truncated"),
        ("x.safetensors.index.json", b"[]", "no 'weight_map'"),
    ],
    ids=range(12),
)
def test_headers_are_checked_before_anything_is_allocated(name, content, match, folder, on_root, refused):
    on_root((folder / name).write_bytes, content)
    with refused(ValueError, match):
        io.load(folder / name)


def test_nothing_is_unpickled(folder, on_root, refused):
    def write():
        np.save(folder / "x.npy", np.array([{}, None]))
        with h5py.File(folder / "x.h5", "w") as file:
            file["words"] = ["of", "varying length"]
        (folder / "x.zarr").mkdir()
        metadata = {"zarr_format": 2, "shape": [2], "chunks": [2], "dtype": "<f8", "order": "C", "fill_value": 0}
        (folder / "x.zarr/.zarray").write_text(json.dumps(metadata | {"filters": None, "compressor": {"id": "pickle"}}))
        (folder / "x.zarr/0").write_bytes(pickle.dumps(np.ones(2)))

    on_root(write)
    for name in ("x.npy", "x.h5", "x.zarr"):
        with refused(ValueError, "nothing is ever unpickled"):
            io.load(folder / name)


@pytest.mark.parametrize(
    ("extension", "dtype"),
    [
        *[(extension, ml_dtypes.bfloat16) for extension in (".npy", ".h5", ".zarr")],
        (".npy", ml_dtypes.float8_e5m2),
        (".safetensors", "c16"),
        (".safetensors", "M8[s]"),
        (".h5", "U2"),
        (".h5", "M8[s]"),
        (".zarr", [("position", "f4", (2,))]),
    ],
)
def test_a_dtype_that_the_format_cannot_hold(extension, dtype, folder, refused, on_host):
    with refused(ValueError, "cannot hold dtype"):
        io.save(folder / f"x{extension}", ms.distribute(np.zeros(5, dtype)))


@pytest.mark.parametrize("extension", [".h5", ".zarr"])
def test_names_that_would_harm_something_else(extension, folder, on_root, refused):
    path, x = folder / f"x{extension}", ms.distribute(WHOLE)
    on_root(formats.write, path, **{"group/a": np.ones(2)})
    reasons = {"group": "is not an array", "group/a/b": "is not a group"}
    reasons |= dict.fromkeys(["../b", "group/..", "", "a//b", "group/a\0b"], "is not the name of an array")
    if extension == ".zarr":
        reasons |= dict.fromkeys(["zarr.json", "group\\a"], "a meaning of its own")
    for name, reason in reasons.items():
        with refused(ValueError, reason):
            io.save(path, x, name)


def test_what_is_not_of_the_format_is_not_replaced(folder, on_root, refused):
    def write():
        for name in ("x.zarr", "x.npy"):
            (folder / name).mkdir()
            (folder / name / "thesis.tex").write_text("only copy")
        os.mkfifo(folder / "pipe.npy")

    on_root(write)
    for name, kind, match in [
        ("x.zarr", ValueError, "not a Zarr store"),
        ("x.npy", IsADirectoryError, "it is a folder"),
        ("pipe.npy", OSError, "only a regular file"),
    ]:
        with refused(kind, match):
            io.save(folder / name, ms.distribute(WHOLE))
        with refused(kind, match):
            io.load(folder / name)


def test_a_write_protected_file_is_not_replaced(folder, refused, monkeypatch):
    io.save(folder / "x.npy", x := ms.distribute(WHOLE))
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # permissions would not stop a superuser
    with refused(PermissionError, "write-protected"):
        io.save(folder / "x.npy", x)


@pytest.mark.parametrize(
    ("extension", "package", "extra"),
    [(".h5", "h5py", "hdf5"), (".zarr", "zarr", "zarr"), (".safetensors", "ml_dtypes", "safetensors")],
)
def test_a_library_missing_on_one_rank(extension, package, extra, mesh, folder, refused, monkeypatch):
    if mesh.rank == mesh.size - 1:
        monkeypatch.setitem(sys.modules, package, None)
    with refused(ImportError, rf"pip install 'mpishard\[{extra}\]'"):
        io.load(folder / f"x{extension}")


def test_a_memory_map_for_writing_is_refused(folder, refused):
    import mpishard.numpy

    io.save(path := folder / "x.npy", ms.distribute(WHOLE))
    for mode in ("r+", "w+", "readwrite", "write"):
        with refused(ValueError, "writes to it never reach the file"):
            mpishard.numpy.load(path, mmap_mode=mode)
    with refused(ValueError, "writes to it never reach the file"):
        mpishard.numpy.load(path, "r+")
    for mode in (None, "r", "c"):
        assert_loaded(mpishard.numpy.load(path, mode), WHOLE)


def test_bad_arguments(folder, refused):
    io.save(folder / "x.npy", x := ms.distribute(WHOLE))
    for kind, match, call in [
        (ValueError, r"cannot tell the format.*\.npy, \.safetensors", lambda: io.save(folder / "x.csv", x)),
        (ValueError, "leave out name='a'", lambda: io.save(folder / "x.npy", x, "a")),
        (ValueError, "leave out name='a'", lambda: io.load(folder / "x.npy", "a")),
        (ValueError, "reserves the name", lambda: io.save(folder / "x.safetensors", x, "__metadata__")),
        (TypeError, "not ndarray", lambda: io.save(folder / "x.npy", WHOLE)),
        (TypeError, "pass a str or a Path", lambda: io.load(sys.stdin)),
        (TypeError, "decode must be True, False or None", lambda: io.load(folder / "x.npy", decode="cf")),
        (TypeError, "name must be a str", lambda: io.load(folder / "x.h5", 3)),
        (np.exceptions.AxisError, "out of bounds", lambda: io.load(folder / "x.npy", placements=ms.Shard(2))),
    ]:
        with refused(kind, match):
            call()


@pytest.mark.parametrize("extension", [".h5", ".zarr"])
def test_of_two_overlapping_saves_the_earlier_fails(extension, mesh, folder, monkeypatch):
    from mpishard.io._formats import _single_file, _zarr

    path, module = folder / f"x{extension}", _zarr if extension == ".zarr" else _single_file
    write_array = module.write_array

    def overtaken(*args):
        write_array(*args)
        monkeypatch.undo()
        io.save(path, ms.distribute(WHOLE))

    monkeypatch.setattr(module, "write_array", overtaken)
    with pytest.raises(OSError, match="a later save to the same place has taken over"):
        io.save(path, ms.distribute(-WHOLE))
    assert_loaded(io.load(path), WHOLE)
    assert os.listdir(folder) == [path.name]
