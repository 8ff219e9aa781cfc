"""Small arrays for libraries that need NumPy's, and arrays as text."""

import numpy as np
import pandas as pd
import pytest
import scipy.ndimage
import scipy.optimize
import xarray as xr
from matplotlib.figure import Figure

import mpishard as ms
from mpishard import _settings
from tests.support.arrays import numbered

pytestmark = pytest.mark.mpi


def test_a_small_array_converts_and_no_write_is_lost(meshes):
    whole = numbered((5, 3))
    for mesh in meshes:
        x = ms.distribute(whole, mesh)
        seen, own = np.asarray(x), np.array(x)
        assert np.array_equal(seen, whole)
        with pytest.raises(ValueError, match="read-only"):
            seen[0] = -1
        own[0] = -1
        assert np.array_equal(np.asarray(x, np.int8), whole)
        assert np.array_equal(np.array([x, x]), [whole, whole])
        with pytest.raises(ValueError, match="without a copy"):
            np.asarray(x, copy=False)


def test_a_replicated_array_lends_its_memory_unless_it_is_copied(mesh):
    x = ms.distribute([1, 2], mesh, ms.Replicate()).to_device("cpu")
    np.array(x)[0] = np.asarray(x, float)[0] = 7
    np.asarray(x)[1] = 9
    assert x.tolist() == [1, 9]


def test_other_libraries_take_small_arrays(mesh):
    t = ms.distribute(np.linspace(0, 1, 7), mesh)
    axes = Figure().subplots()
    assert axes.plot(t, 2 * t)[0].get_xydata()[-1].tolist() == [1, 2]
    assert axes.imshow(t[:, None] * t).get_array().max() == 1
    assert axes.hist(t, 2)[0].tolist() == [3, 4]
    assert axes.scatter(t, t, c=t).get_offsets().shape == (7, 2)
    axes.contourf(t, t, t[:, None] * t)
    axes.figure.draw_without_rendering()
    assert pd.DataFrame({"t": t, "twice": 2 * t}).twice.sum() == pytest.approx(7)
    assert pd.DataFrame(t[:, None] * t).shape == (7, 7)
    assert scipy.optimize.curve_fit(lambda t, a, b: a * t + b, t, 3 * t + 1)[0] == pytest.approx([3, 1])


def test_matplotlib_takes_columns_for_samples_and_gathers_them_once(mesh):
    table = ms.distribute(np.array([[0.0, 9], [1, 9], [2, 9]]), mesh)
    assert Figure().subplots().hist(table, 2)[0].tolist() == [[3, 0], [0, 3]]
    assert [line.get_ydata()[0] for line in Figure().subplots().boxplot(table)["medians"]] == [1, 9]
    long = ms.distribute(np.arange(100.0), mesh)
    with ms.trace() as seen:
        assert Figure().subplots().hist(long, 2)[0].tolist() == [50, 50]
    assert len(seen.calls) < 5


@pytest.mark.parametrize(
    ("call", "way"),
    [
        (np.asarray, r"np\.stack.*unshard.*gather.*\.local"),
        (lambda x: scipy.ndimage.gaussian_filter(x, 1), r"mpishard\.scipy\.ndimage\.gaussian_filter is distributed"),
        (lambda x: scipy.ndimage.rotate(x, 1), "SCIPY_ARRAY_API"),
        (pd.DataFrame, r"np\.savetxt"),
        (lambda x: Figure().subplots().imshow(x), r"x\[::10, ::10\]"),
    ],
)
def test_a_large_array_is_refused_with_the_distributed_way(mesh, call, way):
    with ms.options(gather_limit=119), pytest.raises(TypeError, match=f"120 bytes.*{way}"):
        call(ms.distribute(np.ones((5, 3)), mesh))


def test_on_one_rank_only_the_users_own_limit_refuses(mesh, monkeypatch):
    monkeypatch.setattr(_settings.settings(), "gather_limit", type(_settings.Settings().gather_limit)(8))
    x = ms.distribute(np.array([1.0, 3, 2]), mesh)
    if mesh.size == 1:
        assert np.asarray(x).tolist() == [1, 3, 2]
        assert np.polydiv(x, [1, 1])[0].tolist() == [1, 2]
    else:
        with pytest.raises(TypeError, match="gather_limit=8"):
            np.asarray(x)


def test_print_shows_this_ranks_values_and_sends_nothing(mesh):
    whole = numbered((1500 * mesh.size + 1, 2))
    x, owned = ms.distribute(whole, mesh), ms.distribute(np.arange(3), mesh, ms.Owned(0))
    with ms.trace() as seen:
        text, lone = str(x), str(owned)
    rows = x.local_slices[0]
    part = f"[{rows.start}:{rows.stop}, 0:2]" if mesh.size > 1 else "all of it"
    assert text == f"{x!r}\nrank {mesh.rank} holds {part}:\n{whole[rows]}"
    assert lone.endswith("none of it" if mesh.rank else "all of it:\n[0 1 2]")
    assert not seen.calls


def test_a_0d_array_shows_its_value_where_a_library_prints_it(mesh):
    mean = xr.DataArray(ms.distribute(np.arange(6.0), mesh)).mean()
    with ms.trace() as seen:
        assert "2.5" in str(mean)
        assert "value=0.1, " in repr(ms.distribute(np.float32(0.1), mesh, root=None))
    assert not seen.calls


def test_numpys_text_fetches_only_the_edges(grid, rng):
    whole = rng.normal(size=(300, 5, 40)).astype(np.float32)
    whole[3, 0, 3] = 1e30  # not shown, so it must not choose the format
    x = ms.distribute(whole, grid)
    with ms.options(gather_limit=0), ms.trace() as seen:
        assert np.array2string(x, precision=2, edgeitems=2) == np.array2string(whole, precision=2, edgeitems=2)
        assert np.array_str(x) == str(whole)
        assert np.array_repr(x).split() == repr(whole).split()
    assert seen.bytes_sent < whole.nbytes / 4


def test_xarray_indexes_as_it_does_numpys_arrays(mesh):
    whole = np.arange(20.0).reshape(5, 4)
    ours, theirs = (xr.DataArray(a, {"y": range(5)}, ("y", "x")) for a in (ms.distribute(whole, mesh), whole))
    points = {name: xr.DataArray([0, 3], dims="point") for name in ("y", "x")}
    with ms.options(gather_limit=64):
        for array in (ours, theirs):
            array[{"y": [0, 2], "x": [0, 2]}] = 100
        assert ours.isel(points).values.tolist() == [100, 15]
        assert ours.idxmax("y").values.tolist() == [0, 4, 0, 4]
    assert np.array_equal(ours.values, whole)
