"""NetCDF files, with netCDF4 as the oracle."""

import errno
import os
import resource
import warnings

import numpy as np
import pytest

import mpishard as ms
from mpishard import io
from tests.io.formats import assert_loaded, assert_same, contents
from tests.support.arrays import numbered

pytestmark = pytest.mark.mpi

WHOLE = numbered((7, 5, 3)).astype("f4")
CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
# Stored numbers, and the attributes that give them their meaning.
PACKINGS = {
    "packed": (np.int16([100, -999, 250]), {"scale_factor": 0.5, "add_offset": 200.0, "_FillValue": np.int16(-999)}),
    "single": (np.int16([-32000, 7, 32000]), {"scale_factor": np.float32(0.01), "add_offset": np.float32(273.15)}),
    "unsigned": (np.int8([-2, -1, 5]), {"_Unsigned": "true", "scale_factor": 2.0, "_FillValue": np.int8(-1)}),
    "filled_ints": (np.int32([5, -1, 0]), {"_FillValue": np.int32(-1)}),
    "filled_floats": (np.float32([1e20, 0, 2]), {"_FillValue": np.float32(1e20)}),
    "unwritten": (np.float32([9.969209968386869e36, 0, 2]), {}),
    "unwritten_packed": (np.int16([-32767, 0, 2]), {"scale_factor": 0.5}),
    "missing": (np.int16([1, 2, 3]), {"missing_value": np.int16([1, 3])}),
    "range": (np.int16([-1, 5, 11]), {"valid_range": np.int16([0, 10]), "scale_factor": 0.5}),
    "minimum": (np.float64([-1, 0, 11]), {"valid_min": 0.0}),
    "range_of_values": (np.int16([-1, 5, 900]), {"valid_range": [185.16, 331.16], "add_offset": 200.0}),
    "unsigned_range": (np.int8([-2, -9, 5]), {"_Unsigned": "true", "valid_range": np.int8([0, -6])}),
    "remark": (np.float32([1, 2, 3]), {"missing_value": "n/a"}),
}


def opened(path, mode="r", **options):
    import netCDF4

    return netCDF4.Dataset(path, mode, **options)


def write_series(path, kind="NETCDF4", dtype="f4", **settings):
    with opened(path, "w", format=kind) as file:
        file.title = "kept"
        for name, length in {"time": None, "y": 5, "x": 3}.items():
            file.createDimension(name, length)
        file.createVariable("x", "i2", ("x",))[:] = [1, 2, 3]
        file.createVariable("time", "i2", ("time",))[:] = range(7)
        file.createVariable("t", dtype, ("time", "y", "x"), **settings)[:] = WHOLE
        file["t"].units = "K"


def write_packings(path):
    with opened(path, "w") as file:
        file.createDimension("x", 3)
        for name, (numbers, attributes) in PACKINGS.items():
            variable = file.createVariable(name, numbers.dtype, ("x",), fill_value=attributes.get("_FillValue"))
            variable[:] = numbers
            variable.setncatts({key: value for key, value in attributes.items() if key != "_FillValue"})


def read(path, name):
    with opened(path) as file, warnings.catch_warnings(action="ignore"):
        return file[name][...]


@pytest.mark.parametrize(
    ("kind", "settings"), [("NETCDF3_CLASSIC", {}), ("NETCDF4", {"compression": "zlib", "chunksizes": (2, 2, 3)})]
)
def test_each_rank_loads_its_part_of_a_record_variable(folder, on_root, small_tiles, monkeypatch, kind, settings):
    monkeypatch.setattr("mpishard.io._formats._netcdf._PIECE_BYTES", 30)
    on_root(write_series, folder / "a.nc", kind, **settings)
    for placements in (None, ms.Shard(2), ms.Replicate()):
        assert_loaded(io.load(folder / "a.nc", placements=placements), WHOLE)


def test_values_are_missing_and_scaled_as_in_netcdf4(folder, on_root):
    on_root(write_packings, path := folder / "a.nc")
    for name, (numbers, _) in PACKINGS.items():
        x, expected = io.load(path, name), read(path, name)
        assert_loaded(x, expected.astype(x.dtype).filled(np.nan))
        assert_loaded(io.load(path, name, decode=False), numbers)


def test_long_integers_are_not_rounded_to_make_room_for_nan(folder, refused):
    fill, path = -(2**63) + 2, folder / "a.nc"
    arrays = {"exact": np.array([2**60, fill]), "odd": np.array([3, 2**53 + 1]), "one": np.array(2**53 + 1)}
    io.save(path, arrays, attrs={name: {"_FillValue": fill} for name in arrays})
    assert_loaded(io.load(path, "exact"), np.array([2**60, np.nan]))
    for name in ("odd", "one"):
        with refused(ValueError, f"holds {2**53 + 1}.*decode=False"):
            io.load(path, name)
        assert_loaded(io.load(path, name, decode=False), arrays[name])


def test_groups_and_other_types_load(folder, on_root, on_host):
    record = np.dtype([("a", "i2"), ("b", "f8")], align=True)
    arrays = {"g/h/ints": np.int32([1, -2147483647]), "chars": np.array([b"a", b"b"]), "g/pairs": np.ones(2, record)}

    def write():
        with opened(folder / "a.nc", "w") as file:
            file.createDimension("x", 2)
            for name, array in arrays.items():
                kind = file.createCompoundType(record, "pair") if array.dtype.names else array.dtype
                file.createVariable(name, kind, ("x",))[:] = array
            file.createVariable("scalar", ">f8", endian="big")[...] = 2.5
            file.createVariable("words", str, ("x",))[0] = "one"

    on_root(write)
    for name, array in {**arrays, "/scalar": np.array(2.5)}.items():
        assert_loaded(io.load(folder / "a.nc", name), array)
    with pytest.raises(ValueError, match="varying length"):
        io.load(folder / "a.nc", "words")
    with pytest.raises(ValueError, match=r"no array named 'g'.*'g/h/ints'"):
        io.load(folder / "a.nc", "g")


@pytest.mark.parametrize("kind", [*CLASSIC, "NETCDF4"])
def test_a_truncated_file_is_an_error(folder, on_root, kind):
    on_root(write_series, path := folder / "a.nc", kind)
    assert_loaded(io.load(path, "x"), np.int16([1, 2, 3]))
    for length in (on_root(os.path.getsize, path) - 1, 60, 0):
        on_root(os.truncate, path, length)
        with pytest.raises(ValueError, match="truncated"):
            io.load(path, "t")


def test_a_path_that_looks_like_a_url_is_a_local_file(folder, on_root, monkeypatch):
    monkeypatch.chdir(folder)
    on_root(os.mkdir, "file:")
    on_root(write_series, folder / "file:" / "a.nc")
    assert_loaded(io.load("file://a.nc", "t"), WHOLE)


def described(path):
    """All that netCDF4 tells of a file, as text."""

    def of(group):
        variables = {
            name: (it.dtype, it.dimensions, it.__dict__, it.filters(), it.chunking(), it[...].tolist())
            for name, it in group.variables.items()
        }
        dims = {name: (len(dim), dim.isunlimited()) for name, dim in group.dimensions.items()}
        groups = {name: of(member) for name, member in group.groups.items()}
        return {"": repr((group.data_model, group.__dict__, dims, groups))} | {k: repr(v) for k, v in variables.items()}

    with opened(path) as file, warnings.catch_warnings(action="ignore"):
        return of(file)


def test_a_dict_is_saved_with_its_names_and_attributes(mesh, folder, small_tiles):
    path, x = folder / "a.nc", ms.distribute(WHOLE, mesh, ms.Shard(1), sizes={1: (0,) * (mesh.size - 1) + (5,)})
    arrays = {"t": x, "y": np.arange(5.0), "g/mean": x[0], "step": 3, "none": x[:0]}
    dims = {"t": ("time", "y", "x"), "y": ("y",), "g/mean": ("y", "x")}
    io.save(path, arrays, dims=dims, attrs={"t": {"units": "°C", "levels": [1, 2], "_FillValue": -1}})
    with opened(path) as file:
        assert {name: file[name].dimensions for name in dims} == dims
        assert not file["g"].dimensions
        assert (file["t"].units, list(file["t"].levels), file["t"]._FillValue) == ("°C", [1, 2], -1)
        for name, expected in {"t": WHOLE, "g/mean": WHOLE[0], "step": np.array(3), "none": WHOLE[:0]}.items():
            assert_same(file[name][...].data, expected)


def test_saving_what_was_loaded_changes_no_value(folder, on_root):
    on_root(write_packings, path := folder / "a.nc")
    before = {name: read(path, name) for name in PACKINGS}
    io.save(path, {name: io.load(path, name) for name in PACKINGS})
    for name, expected in before.items():
        assert np.ma.masked_invalid(read(path, name)).tolist() == expected.tolist()
    for name in ("packed", "single", "unsigned", "filled_ints", "filled_floats"):
        assert_loaded(io.load(path, name, decode=False), PACKINGS[name][0])


def test_values_that_the_packing_would_round_are_saved_without_it(mesh, folder, on_root):
    on_root(write_packings, path := folder / "a.nc")
    io.save(path, io.load(path, "packed") + 0.1, "packed")
    assert read(path, "packed").tolist() == [250.1, None, 325.1]


@pytest.mark.parametrize(
    ("kind", "settings"), [("NETCDF3_CLASSIC", {}), ("NETCDF4", {"compression": "zlib", "chunksizes": (2, 2, 3)})]
)
def test_a_redefined_variable_keeps_the_rest(mesh, folder, on_root, kind, settings):
    def write(path, dtype):
        write_series(path, kind, dtype, **settings)
        with opened(path, "r+") as file:
            file["t"].setncatts({"least_significant_digit": -1, "legend": b"\xb0C"})
            file["x"].least_significant_digit = -1
            if kind == "NETCDF4":
                file.createVariable("g/words", str, ("x",))[:] = np.array(["a", "é", ""], object)

    on_root(write, folder / "a.nc", "f4")
    on_root(write, folder / "expected.nc", "f8")
    io.save(folder / "a.nc", ms.distribute(WHOLE.astype("f8"), mesh), "t")
    assert described(folder / "a.nc") == described(folder / "expected.nc")


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_an_append_continues_the_records_in_place(mesh, folder, on_root, small_tiles, kind):
    on_root(write_series, path := folder / "a.nc", kind)
    x, inode = ms.distribute(WHOLE, mesh, ms.Shard(1)), path.stat().st_ino
    io.save(path, {"t": x[3], "time": 7}, append=True)
    io.save(path, {"t": x[:2], "time": np.int16([8, 9])}, append=True)
    assert_same(read(path, "t").data, np.concatenate([WHOLE, WHOLE[3:4], WHOLE[:2]]))
    assert read(path, "time").tolist() == list(range(10))
    assert path.stat().st_ino == inode


def test_an_append_makes_what_is_missing_and_unlimits_a_dimension(mesh, folder):
    path, x = folder / "a.nc", ms.distribute(WHOLE, mesh)
    io.save(path, x[:2], "fixed")
    for step in (2, 3):
        io.save(path, {"fixed": x[step], "new": x[step]}, dims={"new": ("time", "y", "x")}, append=True)
    assert_same(read(path, "fixed").data, WHOLE[:4])
    assert_same(read(path, "new").data, WHOLE[2:4])


def test_what_cannot_be_stored_changes_nothing(mesh, folder, on_root):
    on_root(write_series, path := folder / "a.nc", "NETCDF3_CLASSIC")
    x, before = ms.distribute(WHOLE, mesh), on_root(contents, folder)
    for words, arrays, options in [
        (r"\['time'\] have it too; append", {"t": x}, {"append": True}),
        (r"\['time'\] have it too; save", {"t": x[:2]}, {}),
        ("length 14 for 't' and 8", {"t": x, "time": np.int16(1)}, {"append": True}),
        ("does not join", {"t": x[:, :2]}, {"append": True}),
        ("cannot hold these float64", {"t": x.astype("f8") + 0.1}, {"append": True}),
        ("would change what its earlier steps", {"t": x}, {"append": True, "attrs": {"t": {"scale_factor": 2}}}),
        ("cannot hold dtype int64", {"u": x.astype("i8")}, {}),
        ("has no groups", {"g/u": x}, {}),
        ("NetCDF holds text", {"u": x}, {"attrs": {"u": {"a": None}}}),
        ("illegal characters", {" u": x}, {}),
    ]:
        with pytest.raises(ValueError, match=words):
            io.save(path, arrays, **options)
    with open(path, "r+b"), pytest.raises(OSError, match="open for writing"):
        io.save(path, x, "u")
    assert on_root(contents, folder) == before


def test_a_write_that_the_system_refuses_keeps_the_old_file(mesh, folder, on_root):
    on_root(write_series, path := folder / "a.nc")
    x, before = ms.distribute(np.ones(1 << 18), mesh), on_root(contents, folder)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match="raise the limit") as caught:
            io.save(path, x, "large")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert on_root(contents, folder) == before
