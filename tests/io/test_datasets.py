"""Datasets, with xarray on plain arrays as the oracle."""

import os
import warnings

import numpy as np
import pytest

import mpishard as ms
from mpishard import io
from tests.io.formats import contents
from tests.support.arrays import numbered

pytestmark = pytest.mark.mpi

PACKED = {"dtype": "int16", "scale_factor": 0.5, "add_offset": 200.0, "_FillValue": -999}


@pytest.fixture
def whole(xarray):
    t = 200 + numbered((7, 5, 2)) / 2
    t[2] = t[0, 1, 1] = np.nan
    times = np.datetime64("2000-01-01", "ns") + np.arange(7) * np.timedelta64(6, "h")
    return xarray.Dataset(
        {
            "t": (("time", "y", "x"), t, {"units": "K"}, PACKED),
            "wet": (("time", "y"), t[..., 0] > 210),
            "height": (("y", "x"), np.ones((5, 2), "f4")),
        },
        {"time": times, "y": np.arange(5.0), "station": ("x", ["Oslo", "Köln"])},
        {"title": "kept"},
    )


def spread(dataset, mesh):
    data = {name: ms.distribute(it.values, mesh, ms.Shard(1)) for name, it in dataset.data_vars.items()}
    return dataset.copy(data=data)


def plain(xarray, path, **options):
    with warnings.catch_warnings(action="ignore"):
        return xarray.load_dataset(path, **options)


def write(dataset, path, **options):
    with warnings.catch_warnings(action="ignore"):
        (dataset.to_zarr if path.suffix == ".zarr" else dataset.to_netcdf)(path, **options)


@pytest.mark.parametrize(
    ("name", "options"), [("a.nc", {}), pytest.param("a.zarr", {"zarr_format": 2}, marks=pytest.mark.slow)]
)
def test_a_dataset_comes_and_goes_as_in_xarray(xarray, whole, folder, on_root, name, options):
    whole.time.encoding["units"] = "hours since 2000-01-01"
    on_root(write, whole, path := folder / name, **options)
    expected, stored = (on_root(plain, xarray, path, decode_cf=decodes) for decodes in (True, False))
    dataset = io.load_dataset(path, split="time")
    split = {name: it.data.placements for name, it in dataset.variables.items() if isinstance(it.data, ms.DistArray)}
    assert split == {"t": (ms.Shard(0),), "wet": (ms.Shard(0),)}
    xarray.testing.assert_identical(dataset.as_numpy(), expected)
    io.save_dataset(path, dataset)
    xarray.testing.assert_identical(on_root(plain, xarray, path, decode_cf=False), stored)


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_steps_are_appended_in_the_stored_encoding(xarray, whole, mesh, folder, on_root, name):
    dataset, path = spread(whole, mesh), folder / name
    io.save_dataset(path, dataset.isel(time=[0]), append="time")
    io.save_dataset(path, dataset.isel(time=slice(1, None)).drop_encoding().transpose("y", ...), append="time")
    found = on_root(plain, xarray, path)
    xarray.testing.assert_identical(found, whole)
    assert found.t.encoding["dtype"] == np.int16


def test_steps_that_are_encoded_already_are_appended_as_they_are(xarray, mesh, folder, on_root):
    def step(day, units="days since 2000-01-01"):
        counts = ms.distribute(np.full((1, 2), 100 + day, "i2"), mesh)
        return xarray.Dataset(
            {"t": (("time", "x"), counts, {"scale_factor": 0.5})}, {"time": ("time", [day], {"units": units})}
        )

    for day in range(2):
        io.save_dataset(path := folder / "a.nc", step(day), append="time")
    with pytest.raises(ValueError, match="but is stored with 'days since"):
        io.save_dataset(path, step(2, "hours since 2000-01-01"), append="time")
    found = on_root(plain, xarray, path, decode_times=False)
    assert (found.time.values.tolist(), found.t.values.tolist()) == ([0, 1], [[50, 50], [50.5, 50.5]])


def test_integers_take_no_fraction_and_no_nan_unasked(xarray, mesh, folder, refused):
    def step(time, value):
        return xarray.Dataset({"u": (("time", "x"), ms.distribute(np.full((1, 2), value), mesh))}, {"time": [time]})

    io.save_dataset(path := folder / "a.nc", step(0, 0), append="time")
    for time, value in [(0.5, 1), (1, 0.5), (1, np.nan)]:
        with refused(ValueError, "cannot hold these float64 values exactly"):
            io.save_dataset(path, step(time, value), append="time")
    io.save_dataset(path, step(1.0, 2.0), append="time")
    assert io.load_dataset(path).u.values.tolist() == [[0, 0], [2, 2]]
    (gap := step(0, np.nan)).u.encoding = {"dtype": "int16", "scale_factor": 0.5}
    with refused(ValueError, "holds NaN"), warnings.catch_warnings(action="ignore"):
        io.save_dataset(path, gap)


def test_steps_join_floats_that_are_packed_and_have_two_fill_values(xarray, mesh, folder, on_root):
    encoding = {"scale_factor": 0.5, "missing_value": -9.0}
    step = xarray.Dataset({"u": (("time", "x"), [[1, np.nan]], {}, encoding)})
    on_root(write, step, path := folder / "a.nc", unlimited_dims="time")
    with warnings.catch_warnings(action="error", category=UserWarning):
        io.save_dataset(path, spread(step, mesh), append="time")
    np.testing.assert_array_equal(on_root(plain, xarray, path).u, [[1, np.nan]] * 2)


def test_a_models_own_name_and_months_are_taken(xarray, mesh, folder):
    months = {"units": "months since 1960-01-01"}
    step = xarray.Dataset({"onset": (("time", "x"), [[2.0, 3]], months)}, {"time": ("time", [0.5], months)})
    for _ in range(2):
        io.save_dataset(path := folder / "out_d01_2000", spread(step, mesh), append="time")
    with warnings.catch_warnings(action="always", record=True) as seen:
        found = io.load_dataset(path)
    assert mesh.rank or "times stay numbers" in str(seen[-1].message)
    xarray.testing.assert_identical(found.as_numpy(), xarray.concat([step, step], "time"))


def test_a_zarr_store_is_known_by_its_metadata(xarray, mesh, folder, on_root):
    step = xarray.Dataset({"u": (("time", "x"), [[2.0, 3]])})
    on_root(write, step, folder / "a.zarr")
    on_root((folder / "a.zarr").rename, path := folder / "output")
    io.save_dataset(path, spread(step, mesh), append="time")
    assert io.load_dataset(path).u.values.tolist() == io.load(path, "u").tolist() == [[2, 3]] * 2


def test_strings_are_not_appended(xarray, folder, refused):
    io.save_dataset(path := folder / "a.nc", step := xarray.Dataset({"label": ("time", ["a"])}), append="time")
    with refused(ValueError, "'label' holds strings"):
        io.save_dataset(path, step, append="time")


def test_no_time_wraps_around_and_no_value_becomes_the_fill(xarray, mesh, folder, refused):
    def step(year, value):
        u = ms.distribute(np.array([[value, np.nan]]), mesh)
        time = ("time", [np.datetime64(f"{year}-01-01", "s")], {}, {"dtype": "int32"})
        return xarray.Dataset({"u": (("time", "x"), u, {}, PACKED)}, {"time": time})

    io.save_dataset(path := folder / "a.nc", step(2038, 1.0), append="time")
    for target in (path, folder / "new.nc"):
        for words, changed in {"holds 2039-01-01": step(2039, 1.0), "fill value -999": step(2038, -299.5)}.items():
            with refused(ValueError, words):
                io.save_dataset(target, changed, append="time")


def test_what_cannot_be_stored_changes_nothing(xarray, whole, mesh, folder, on_root):
    dataset, path = spread(whole, mesh), folder / "a.nc"
    io.save_dataset(path, dataset, append="time")
    before = on_root(contents, folder)
    for words, changed in {
        "encoding as int16 cannot": dataset.assign(t=dataset.t * 1000),
        "cannot hold these times": dataset.assign_coords(time=whole.time + np.timedelta64(1, "ms")),
        "'y' has other values": dataset.isel(y=slice(None, None, -1)),
        "stored with 'K'": dataset.assign(t=dataset.t.assign_attrs(units="degC")),
        "would take for a value": dataset.assign(t=dataset.t.assign_attrs(_FillValue=-1.0)),
        "would fall behind": dataset.drop_vars("wet"),
        "no variable 'more'": dataset.assign(more=dataset.t),
        "expand_dims": dataset.isel(time=0),
    }.items():
        with pytest.raises(ValueError, match=words):
            io.save_dataset(path, changed, append="time")
    with pytest.raises(ValueError, match="no dimension 'z'"):
        io.load_dataset(path, split="z")
    assert on_root(contents, folder) == before
    io.save(path, dataset.t.data, "g/t")
    with pytest.raises(ValueError, match="would delete its groups"):
        io.save_dataset(path, dataset)
    on_root(lambda: os.truncate(path, path.stat().st_size - 1))
    with pytest.raises(ValueError, match="truncated"):
        io.load_dataset(path)


@pytest.mark.slow
def test_xarray_computes_on_what_is_loaded(xarray, whole, folder, on_root):
    on_root(write, whole, folder / "a.nc")
    t = io.load_dataset(folder / "a.nc").t
    for compute in (
        lambda t: t.rolling(time=3, center=True, min_periods=1).mean(),
        lambda t: t.dropna("time"),
        lambda t: t.groupby("time.day") - t.groupby("time.day").mean(),
    ):
        with ms.options(gather_limit=t.nbytes // 2):
            found = compute(t)
        assert isinstance(found.data, ms.DistArray)
        xarray.testing.assert_allclose(found.as_numpy(), compute(whole.t))
    np.testing.assert_array_equal(t.interp(y=[0.5, 2.25]).values, whole.t.interp(y=[0.5, 2.25]).values)


def test_a_file_with_strings_loads_while_xarray_has_it_open(xarray, whole, folder):
    io.save_dataset(folder / "a.nc", whole.assign(kind=("x", ["land", "sea"])))
    with xarray.open_dataset(folder / "a.nc"):
        assert list(io.load_dataset(folder / "a.nc").kind.values) == ["land", "sea"]
