"""After a save, other programs read what they read before. xarray is the judge."""

import errno
import os
import warnings

import h5py
import numcodecs
import numpy as np
import pytest
import zarr

import mpishard as ms
from mpishard import io
from tests.io import formats
from tests.io.formats import EXTENSIONS, assert_loaded, assert_same, dataset_in
from tests.support.arrays import numbered, place, random_placements

pytestmark = pytest.mark.mpi

WHOLE = numbered((7, 5))
NAN = np.nan
# Stored numbers, and the attributes that give them their meaning.
PACKINGS = {
    "int16": (np.int16([100, -999, 250]), {"scale_factor": 0.5, "add_offset": 200.0, "_FillValue": np.int16(-999)}),
    "single": (np.int16([-32000, 7, 32000]), {"scale_factor": np.float32(0.01), "add_offset": np.float32(273.15)}),
    "int32": (np.int32([2**30 + 1, -1, 3]), {"scale_factor": np.float32(3), "add_offset": np.float32(1)}),
    "offset": (np.uint8([0, 255, 9]), {"add_offset": -40, "missing_value": np.uint8(255)}),
    "unsigned": (np.int8([-2, -1, 5]), {"_Unsigned": "true", "scale_factor": 2.0, "_FillValue": np.int8(-1)}),
    "filled ints": (np.int32([5, -1, 0]), {"_FillValue": np.int32(-1)}),
    "filled floats": (np.float32([1e20, 0, 2]), {"_FillValue": np.float32(1e20)}),
}
RARE = ("int32", "offset", "filled floats")


@pytest.fixture(params=["v2.zarr", "v3.zarr", "x.h5"])
def path(request, folder):
    return folder / request.param


@pytest.fixture
def written(path, on_root, on_host):
    """Has xarray write a dataset, and gives what it then reads."""

    def write(dataset, encoding):
        with warnings.catch_warnings(action="ignore"):
            if path.suffix == ".zarr":
                dataset.to_zarr(path, zarr_format=int(path.name[1]), encoding=encoding, consolidated=False)
            else:
                dataset.to_netcdf(path, engine="h5netcdf", encoding=encoding)
        return dataset_in(path)

    return lambda dataset, **encoding: on_root(write, dataset, encoding)


def packed_dataset(xarray, kind):
    numbers, attributes = PACKINGS[kind]
    return xarray.Dataset({"t": ("x", numbers, attributes | {"units": "K"})}, {"x": [10, 20, 30]})


def test_zeros_stay_zeros(path, written, on_root, xarray):
    before = written(xarray.Dataset({"t": ("x", [0.0, 1, 0, 2])}))
    io.save(path, x := io.load(path, "t"), "t")
    xarray.testing.assert_identical(on_root(dataset_in, path), before)
    if path.suffix == ".zarr":
        io.save(path, x[:3], "new")
        assert on_root(dataset_in, path)["new"].values.tolist() == [0, 1, 0]


def test_a_packed_array_warns_and_survives_as_it_is_stored(path, written, on_root, xarray):
    before = written(packed_dataset(xarray, "int16"))
    assert_same(before["t"].values, np.array([250, NAN, 325]))
    with pytest.warns(UserWarning, match="is packed.*decode=True") as caught:
        x = io.load(path, "t")
    assert caught[0].filename == __file__
    assert_loaded(x, np.int16([100, -999, 250]))
    assert_loaded(io.load(path, "t", decode=False), np.int16([100, -999, 250]))
    io.save(path, x, "t")
    xarray.testing.assert_identical(on_root(dataset_in, path), before)


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.slow] if kind in RARE else []) for kind in PACKINGS]
)
def test_decoded_values_are_xarrays_and_survive_a_save(kind, path, written, on_root, xarray):
    before = written(packed_dataset(xarray, kind))
    assert_loaded(x := io.load(path, "t", decode=True), before["t"].values)
    io.save(path, x, "t")
    xarray.testing.assert_identical(on_root(dataset_in, path), before)
    if not kind.startswith("filled"):
        assert_same(on_root(formats.read, path, "t"), PACKINGS[kind][0])


@pytest.mark.parametrize("values", [[250.25, NAN, 1], [0, -299.5, 1], [1e6, 0, 0], np.int32([1, -999, 70000])], ids=str)
def test_values_that_the_packing_would_change_are_stored_as_they_are(values, path, written, on_root, xarray):
    written(packed_dataset(xarray, "int16"))
    io.save(path, ms.distribute(values := np.array(values)), "t")
    after = on_root(dataset_in, path)["t"]
    assert_same(after.values, values)
    assert (after.attrs, after.dims) == ({"units": "K"}, ("x",))
    assert_loaded(io.load(path, "t"), values)


def test_packing_on_every_layout(folder, on_root, meshes, rng, small_tiles):
    path = folder / "x.zarr"
    packing = {"scale_factor": 0.25, "add_offset": 1.0}
    on_root(lambda: zarr.create_array(path, shape=(7, 5), chunks=(4, 3), dtype="i2", attributes=packing).shape)
    for number, mesh in enumerate(meshes):
        x = place(WHOLE + number, mesh, *random_placements(rng, WHOLE.shape, mesh.shape))
        io.save(path, x)
        assert_same(on_root(formats.read, path, None), (4 * (WHOLE + number - 1)).astype("i2"))
        assert_loaded(io.load(path, mesh=mesh, decode=True), WHOLE + number)


def test_packing_that_cannot_be_applied_or_told_apart_is_reported(folder, on_root):
    def write():
        with h5py.File(folder / "x.h5", "w") as file:
            for name, scale in {"words": "half", "floats": 2.0, "plain": 1.0}.items():
                file.create_dataset(name, data=WHOLE).attrs["scale_factor"] = scale

    on_root(write)
    with pytest.raises(ValueError, match="scale_factor is 'half', not a number; pass decode=False"):
        io.load(folder / "x.h5", "words", decode=True)
    with pytest.warns(UserWarning, match="would be scaled twice"):
        assert_loaded(io.load(folder / "x.h5", "floats", decode=True), 2 * WHOLE)
    assert_loaded(io.load(folder / "x.h5", "plain"), WHOLE)
    with pytest.warns(UserWarning, match="readers will scale them"):
        io.save(folder / "x.h5", ms.distribute(WHOLE), "floats")
    io.save(folder / "x.h5", ms.distribute(WHOLE.astype("f4")), "floats")
    assert_loaded(io.load(folder / "x.h5", "floats"), WHOLE.astype("f4"))


def test_large_attributes_remarks_and_complex_fill_values_stay(folder, on_root):
    def write():
        with h5py.File(folder / "x.h5", "w", libver="latest") as file:
            dataset = file.create_dataset("u", data=np.ones(3, "c16"), fillvalue=2j)
            dataset.attrs.update(big=np.arange(20000.0), missing_value="n/a")

    def read():
        with h5py.File(folder / "x.h5") as file:
            return file["u"].fillvalue, file["u"].attrs["big"][-1], file["u"].attrs["missing_value"]

    on_root(write)
    io.save(folder / "x.h5", ms.distribute(np.ones(5, "c8")), "u")
    assert on_root(read) == (2j, 19999, "n/a")


@pytest.mark.parametrize(("rows", "dtype"), [(7, "f8"), (7, "f4"), (9, "f8")])
def test_attributes_names_chunks_and_compression_stay(rows, dtype, path, written, on_root, xarray):
    attributes = {"units": "m/s", "long_name": 'é "quoted"\n', "levels": [1, 2], "tags": ["a", "bc"]}
    coordinates = {"y": ("y", np.arange(7.0), {"axis": "Y"}), "x": np.arange(5)}
    storage = {
        "v2.zarr": {"chunks": (3, 2), "compressors": [numcodecs.Zlib(7)]},
        "v3.zarr": {"chunks": (3, 2), "shards": (6, 2), "compressors": [zarr.codecs.GzipCodec(level=7)]},
        "x.h5": {"chunksizes": (3, 2), "zlib": True, "complevel": 7, "shuffle": True, "fletcher32": True},
    }[path.name] | {"_FillValue": -1.0}
    before = written(xarray.Dataset({"u": (("y", "x"), WHOLE, attributes)}, coordinates), u=storage)
    u, y = numbered((rows, 5), dtype), np.arange(rows, dtype=dtype)
    u[0, 0] = -1
    io.save(path, ms.distribute(u, placements=ms.Shard(1)), "u")
    io.save(path, ms.distribute(y), "y")
    after = on_root(dataset_in, path)
    variables = {"u": (("y", "x"), np.where(u == -1, NAN, u), attributes)}
    xarray.testing.assert_identical(after, xarray.Dataset(variables, coordinates | {"y": ("y", y, {"axis": "Y"})}))
    assert after["u"].dtype == dtype
    assert {key: after["u"].encoding[key] for key in storage} == {key: before["u"].encoding[key] for key in storage}


def test_an_array_with_other_axes_gets_names_and_chunks_of_its_own(path, written, on_root, xarray):
    storage = {"zlib": True} if path.suffix == ".h5" else {}
    written(xarray.Dataset({"u": ("x", np.ones(3), {"units": "K"})}), u=storage)
    for whole in (WHOLE, np.array(2.0), np.ones((0, 2))):
        io.save(path, ms.distribute(whole), "u")
        after = on_root(dataset_in, path, **({"phony_dims": "sort"} if path.suffix == ".h5" else {}))["u"]
        assert_same(after.values, whole)
        assert after.attrs == {"units": "K"}


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_filters_stay_unless_they_would_round(version, folder, on_root):
    try:
        if version == 3:
            zarr.registry.get_codec_class("numcodecs.quantize")
    except KeyError:
        pytest.skip("needs a Zarr that has numcodecs' filters for version 3, as 3.1.0 has not")
    path = folder / "x.zarr"
    quantize = {"digits": 1, "dtype": "<f8"}
    filters = [
        numcodecs.Quantize(**quantize) if version == 2 else {"name": "numcodecs.quantize", "configuration": quantize}
    ]

    def count_filters():
        with warnings.catch_warnings(action="ignore"):
            if not path.exists():
                zarr.create_array(path, data=WHOLE, chunks=(4, 4), filters=filters, zarr_format=version)
            return len(zarr.open_array(path).filters)

    on_root(count_filters)
    for whole, kept in [(-WHOLE, 1), (WHOLE[1:], 1), (WHOLE / 7, 0)]:
        io.save(path, ms.distribute(whole))
        assert_same(on_root(formats.read, path, None), whole)
        assert on_root(count_filters) == kept


def test_hdf5_filters_stay_unless_they_would_round(folder, on_root):
    path = folder / "x.h5"

    def digits():
        with h5py.File(path, "a") as file:
            return (file.get("a") or file.create_dataset("a", data=WHOLE, chunks=(4, 4), scaleoffset=1)).scaleoffset

    on_root(digits)
    for whole, kept in [(WHOLE + 1, 1), (WHOLE / 7, None)]:
        io.save(path, ms.distribute(whole))
        assert_same(on_root(formats.read, path, "a"), whole)
        assert on_root(digits) == kept


@pytest.mark.parametrize("options", [{"compression": "lzf"}, {"compression": "gzip", "fletcher32": True}, {}], ids=str)
def test_hdf5_chunks_from_every_layout(options, folder, on_root, meshes, rng, small_tiles):
    path = folder / "x.h5"

    def write():
        with h5py.File(path, "w") as file:
            file.create_dataset("a", (9, 7), ">f8", chunks=(2, 3), maxshape=(None, 7), fillvalue=-5, **options)

    def grown():
        with h5py.File(path, "r+") as file:
            file["a"].resize(len(file["a"]) + 1, axis=0)
            return file["a"][...].astype(float), file["a"].compression, file["a"].chunks

    on_root(write)
    for number, mesh in enumerate(meshes):
        # Random values do not compress, so LZF skips their chunks.
        whole = rng.random((5 + 2 * number, 7)) * (number % 2)
        io.save(path, place(whole, mesh, *random_placements(rng, whole.shape, mesh.shape)))
        values, *storage = on_root(grown)
        assert_same(values, np.vstack([whole, np.full(7, -5.0)]))
        assert storage == [options.get("compression"), (2, 3)]


@pytest.mark.parametrize(("libver", "chunks"), [("earliest", (20, 20)), ("latest", (20, 20)), ("latest", (60, 60))])
def test_saving_again_does_not_grow_a_compressed_hdf5_file(libver, chunks, folder, on_root, rng):
    path, sizes = folder / "x.h5", []

    def write():
        with h5py.File(path, "w", libver=libver) as file:
            file.create_dataset("a", (60, 60), "f8", chunks=chunks, compression="gzip")

    on_root(write)
    for digits in (1, 3, 6) * 3:
        io.save(path, ms.distribute(whole := rng.random((60, 60)).round(digits)))
        sizes.append(on_root(path.stat).st_size)
        assert_same(on_root(formats.read, path, "a"), whole)
    assert sizes[-1] < 1.1 * sizes[2]


def test_hdf5_references_links_and_odd_storage(folder, on_root, on_host):
    path, outside = folder / "x.h5", folder / "raw.bin"

    def write():
        with h5py.File(path, "w") as file:
            file.attrs["points to"] = file.create_dataset("unwritten", (7, 5), "f8").ref
            compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            compact.set_layout(h5py.h5d.COMPACT)
            file.create_dataset("compact", data=WHOLE, dcpl=compact)
            file.create_dataset("external", data=WHOLE, external=[(outside, 0, WHOLE.nbytes)])
            file["twin"] = file.create_dataset("original", data=WHOLE)
            file["twin"].attrs.update({"empty": h5py.Empty("f4"), "fixed": np.bytes_("abc"), "other": file.ref})
            file["soft"] = h5py.SoftLink("original")

    def check():
        with h5py.File(path) as file:
            assert_same(file[file.attrs["points to"]][...], -WHOLE)
            assert_same(file["original"][...], WHOLE)
            for name in ("compact", "external", "twin", "soft"):
                assert_same(file[name][...], -WHOLE)
            for attributes in (file["twin"].attrs, file["soft"].attrs):
                found = (attributes["empty"], attributes["fixed"], file[attributes["other"]].name)
                assert found == (h5py.Empty("f4"), b"abc", "/")
        assert outside.read_bytes() == WHOLE.tobytes()

    on_root(write)
    for name in ("unwritten", "compact", "external", "twin", "soft"):
        io.save(path, ms.distribute(-WHOLE), name)
    on_root(check)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_extended_attributes_stay(extension, folder, on_root):
    path = folder / f"x{extension}"
    io.save(path, ms.distribute(WHOLE))
    if not hasattr(os, "setxattr"):
        pytest.skip("needs Linux")
    try:
        on_root(os.setxattr, path, "user.project", b"climate")
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        pytest.skip("needs a file system with extended attributes")
    on_root(os.utime, path, (0, 0))
    io.save(path, ms.distribute(-WHOLE))
    assert os.getxattr(path, "user.project") == b"climate"
    assert path.stat().st_mtime > 0
