"""`append=True`, judged by np.concatenate and each format's own library."""

import errno
import fcntl
import os
import warnings

import h5py
import numpy as np
import pytest
import zarr

import mpishard as ms
from mpishard import io
from mpishard.io import _loading
from mpishard.io._formats import _flat, _hdf5_append, _zarr_append
from tests.io import formats
from tests.io.formats import assert_loaded, assert_same, dataset_in, name_in
from tests.support.arrays import numbered, place, random_placements

pytestmark = pytest.mark.mpi

GROWING = [".npy", ".h5", ".zarr"]
OLD = numbered((3, 5, 6))


def append(path, whole, **options):
    io.save(path, ms.distribute(whole), name_in(path), append=True, **options)


def write(path, whole, attrs=(), **options):
    """By the format's own library, with a last chunk that is not full."""
    chunks = (2, *whole.shape[1:-1], 4)[: whole.ndim]
    if path.suffix == ".npy":
        np.save(path, whole)
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            options = {"chunks": chunks, "maxshape": (None, *whole.shape[1:])} | options
            file.create_dataset("a", data=whole, **options).attrs.update(attrs)
    else:
        with warnings.catch_warnings(action="ignore"):
            # Given `data=`, Zarr 3.1.0 loses chunks of a shard.
            options = {"shape": whole.shape, "dtype": whole.dtype, "chunks": chunks} | options
            zarr.create_array(path, name="a", attributes=dict(attrs), **options)[...] = whole


@pytest.mark.parametrize(
    ("extension", "options"),
    [
        (".npy", {}),
        (".h5", {}),
        (".h5", {"compression": "gzip"}),
        (".zarr", {"zarr_format": 2}),
        (".zarr", {"chunks": (1, 4, 6), "shards": (2, 4, 6)}),
    ],
)
def test_rows_and_steps_join_another_programs_array(extension, options, meshes, folder, on_root, rng, small_tiles):
    on_root(write, path := folder / f"x{extension}", whole := OLD, **options)
    for mesh, shape in zip(meshes[1:], [(4, 5, 6), (0, 5, 6), (5, 6)], strict=True):
        new = rng.integers(1, 99, shape).astype(np.float64)
        io.save(path, place(new, mesh, *random_placements(rng, shape, mesh.shape)), name_in(path), append=True)
        whole = np.concatenate([whole, new.reshape(-1, 5, 6)])
    assert_same(on_root(formats.read, path, "a"), whole)
    assert_loaded(io.load(path), whole)
    assert not list(folder.rglob(".mpishard-*"))


@pytest.mark.parametrize("extension", GROWING)
def test_a_missing_array_is_made_and_takes_values_that_it_holds_exactly(extension, folder, on_root):
    append(path := folder / f"x{extension}", np.float32([1, 2]))
    append(path, np.array(np.nan))
    append(path, np.arange(3))
    assert_same(on_root(formats.read, path, "a"), np.float32([1, 2, np.nan, 0, 1, 2]))


@pytest.mark.parametrize("extension", [".h5", ".zarr"])
def test_a_run_appends_steps_that_xarray_reads(extension, folder, on_root, refused):
    path, dims = folder / f"x{extension}", {"u": ("time", "y", "x")}
    io.save(path, {"y": np.arange(5.0)}, dims={"y": "y"}, append=True)
    for step, u in enumerate(OLD):
        io.save(path, {"u": ms.distribute(u), "time": step / 2}, dims=dims, attrs={"u": {"last": step}}, append=True)
    found = on_root(dataset_in, path)
    assert (found.u.dims, found.u.attrs["last"], found.time.values.tolist()) == (dims["u"], 2, [0, 0.5, 1])
    assert_same(found.u.values, OLD)
    u = ms.distribute(OLD[0])
    with refused(ValueError, "the dimension 'y' would have length 5 in 'u' and 10 in 'y'"):
        io.save(path, {"u": u, "y": np.arange(5.0)}, append=True)
    with refused(ValueError, r"has the dims \('time', 'y', 'x'\), not \('x', 'y'\)"):
        io.save(path, u, "u", dims=("x", "y"), append=True)


@pytest.mark.parametrize("extension", [".h5", ".zarr"])
def test_an_array_and_its_coordinate_may_take_turns_but_not_part(extension, folder, on_root, refused):
    path, u = folder / f"x{extension}", ms.distribute(OLD[0])
    io.save(path, {"u": u, "time": 0.0}, dims={"u": ("time", "y", "x")}, append=True)
    io.save(path, u, "u", append=True)
    with refused(ValueError, "'u' has 2 steps, but its coordinate 'time' only 1"):
        io.save(path, u, "u", append=True)
    for time in (1.0, 2.0):
        io.save(path, {"time": time}, append=True)
    io.save(path, u, "u", append=True)
    assert on_root(dataset_in, path).u.time.values.tolist() == [0, 1, 2]


@pytest.mark.parametrize("extension", [".h5", ".zarr"])
def test_values_are_packed_as_xarray_has_packed_the_earlier(extension, folder, on_root, refused):
    import xarray

    def make():
        dataset = xarray.Dataset({"a": ("time", [250.0, np.nan])})
        dataset.a.encoding = {"dtype": "int16", "scale_factor": 0.5, "add_offset": 200.0, "_FillValue": -999}
        if extension == ".zarr":
            dataset.to_zarr(path, zarr_format=2, consolidated=True)
        else:
            dataset.to_netcdf(path, engine="h5netcdf", unlimited_dims="time")

    path = folder / f"x{extension}"
    on_root(make)
    append(path, np.array([np.nan, 199.5]))
    append(path, np.int16([4]))
    assert_same(on_root(dataset_in, path).a.values, np.array([250, np.nan, np.nan, 199.5, 202]))
    assert extension != ".zarr" or zarr.open_consolidated(path, mode="r")["a"].shape == (5,)
    for value in (0.1, 1e9):
        with refused(ValueError, "packed as int16 .* cannot hold these float64 values"):
            append(path, np.array([value]))
    with refused(ValueError, "would change what its earlier steps mean"):
        append(path, np.array([200.0]), attrs={"scale_factor": 2})


@pytest.mark.parametrize("extension", [".h5", ".zarr", ".nc"])
def test_a_restart_cannot_move_the_earlier_times(extension, folder, refused):
    def step(year):
        io.save(folder / f"x{extension}", {"t": 0.0}, attrs={"t": {"units": f"days since {year}"}}, append=True)

    step(2000)
    step(2000)
    with refused(ValueError, "units=days since 2000, and days since 2001 would change"):
        step(2001)


@pytest.mark.parametrize("extension", GROWING)
def test_what_does_not_join_is_refused(extension, folder, on_root, refused):
    on_root(write, path := folder / f"x{extension}", numbered((3, 4), np.uint64))
    for new, match in [
        (np.ones((2, 3), np.uint64), r"has shape \(3, 4\), .* one step of shape \(4,\)"),
        (np.array([1, 2, 3, -4]), "uint64, which cannot hold these int64 values"),
        (np.array([1, 2, 3, 4.5]), "uint64, which cannot hold these float64 values"),
    ]:
        with refused(ValueError, match):
            append(path, new)


def two_arrays(path):
    with open(path, "wb") as file:
        np.save(file, OLD)
        np.save(file, OLD)


@pytest.mark.parametrize(
    ("extension", "make", "match"),
    [
        (".npy", lambda path: write(path, np.asfortranarray(OLD)), "Fortran order"),
        (".npy", two_arrays, "a second array follows"),
        (".npy", lambda path: (write(path, OLD), os.truncate(path, 200)), "truncated"),
        (".h5", lambda path: path.write_text("notes"), "not HDF5"),
        (".h5", lambda path: write(path, OLD, chunks=None, maxshape=None), "contiguously.*append=True under a new"),
        (".h5", lambda path: write(path, OLD, maxshape=(5, 5, 6)), "at most 5"),
        (".h5", lambda path: write(path, OLD, scaleoffset=1), "filters of 'a'"),
        (".safetensors", lambda path: None, "cannot grow"),
    ],
)
def test_what_cannot_grow_says_so(extension, make, match, folder, on_root, refused):
    on_root(make, path := folder / f"x{extension}")
    with refused(ValueError, match):
        append(path, OLD / 7)


def test_a_zarr_codec_must_not_round(folder, on_root, refused):
    import numcodecs

    on_root(write, path := folder / "x.zarr", OLD[:2], zarr_format=2, filters=[numcodecs.Quantize(1, "f8")])
    with refused(ValueError, "would change these values"):
        append(path, np.stack([OLD[0], OLD[1], OLD[2] / 7]))


def test_a_header_without_room_is_made_longer(folder, on_root):
    text = b"{'descr': '<f8', 'fortran_order': False, 'shape': (9,), }\n"
    old = np.lib.format.magic(1, 0) + bytes([len(text), 0]) + text + np.arange(9.0).tobytes()
    on_root((path := folder / "x.npy").write_bytes, old)
    append(path, np.arange(9.0, 12))
    assert_same(np.load(path), np.arange(12.0))


@pytest.mark.parametrize(
    ("extension", "owner", "name"),
    [(".npy", _flat.FlatArray, "write"), (".h5", _hdf5_append, "store"), (".zarr", _zarr_append._Extension, "write")],
)
def test_a_full_disk_leaves_every_byte(extension, owner, name, folder, on_root, refused, monkeypatch):
    on_root(write, path := folder / f"x{extension}", OLD[:2], **({"zarr_format": 2} if extension == ".zarr" else {}))
    function = getattr(owner, name)

    def failing(*args):
        function(*args)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(owner, name, failing)
    with refused(OSError, "free some space"):
        append(path, OLD)


@pytest.mark.parametrize("extension", GROWING)
def test_one_append_at_a_time(extension, mesh, folder, on_root, refused, impatient):
    on_root(write, path := folder / f"x{extension}", OLD)
    descriptor = os.open(path / "a" if extension == ".zarr" else path, os.O_RDONLY)
    on_root(fcntl.flock, descriptor, fcntl.LOCK_EX)
    with refused(OSError, "another (job is appending|program keeps it open)"):
        append(path, OLD)
    os.close(descriptor)


@pytest.mark.parametrize("extension", [".npy", ".zarr"])
def test_a_load_goes_on_through_an_append(extension, folder, on_root, monkeypatch):
    on_root(write, path := folder / f"x{extension}", OLD)
    read_array = _loading.read_array
    monkeypatch.setattr(_loading, "read_array", lambda *args: (append(path, -OLD), read_array(*args))[1])
    assert_loaded(io.load(path), OLD)


def test_each_rank_appends_through_its_own_real_path(mesh, folder, on_root, monkeypatch):
    """As on nodes that mount the folder in different places."""
    on_root(write, path := folder / "x.zarr", OLD)
    (mount := folder / f"mount {mesh.rank}").symlink_to(path)
    used, staged = [], _zarr_append.staged
    monkeypatch.setattr(_zarr_append, "real_path", lambda member: mount / member.name)
    monkeypatch.setattr(_zarr_append, "staged", lambda path, content: (used.append(path), staged(path, content))[1])
    io.save(path, ms.distribute(OLD, placements=ms.Owned(mesh.size - 1)), "a", append=True)
    assert all(path.is_relative_to(mount) for path in used)
    assert used or 0 < mesh.rank < mesh.size - 1
    assert_loaded(io.load(path), np.concatenate([OLD, OLD]))
