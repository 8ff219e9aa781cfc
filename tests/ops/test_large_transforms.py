"""The ways of large FFTs, forced on small arrays: slab by slab between the transposes, and by ducc0."""

import numpy as np
import pytest

import mpishard as ms
from mpishard._device import line_transforms
from mpishard.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.mpi


@pytest.fixture(autouse=True, params=["NumPy", "ducc0"])
def large(request, monkeypatch):
    library = pytest.importorskip("ducc0").fft if request.param == "ducc0" else None
    monkeypatch.setattr(line_transforms, "ducc", lambda: library)
    monkeypatch.setattr(line_transforms, "_SMALLEST_FOR_DUCC", 1)
    monkeypatch.setattr("mpishard._ops.fft.transforms._SMALLEST_BY_PLANES", 1)
    monkeypatch.setattr("mpishard._device.block_transforms._SLAB_BYTES", 700)
    monkeypatch.setattr("mpishard._device.block_transforms._SMALLEST_COPY_BYTES", 1)
    with ms.options(gather_limit=0):
        yield


@pytest.mark.wide
@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
def test_transforms_by_slabs_are_numpys(mesh, rng, name):
    transform, grid = getattr(np.fft, name), ms.DeviceMesh((-1, 2 - mesh.size % 2))
    for shape, dtype, norm, points in [
        ((13, 6, 7), "c16", None, None),
        ((9, 8), "c16", "ortho", None),
        ((2, 7, 4), "c16", "forward", None),
        ((7, 5, 6), "c8", None, None),
        ((6, 7, 5), ">c16", None, (8, 4, 9)),
    ]:
        whole = rng.standard_normal(shape) + 1j * rng.standard_normal(shape)
        whole = whole.astype(dtype).real.copy() if name == "rfftn" else whole.astype(dtype)
        whole = whole.astype(whole.dtype.newbyteorder("=")) if mesh.device != "cpu" else whole
        options = {"s": points, "axes": range(whole.ndim), "norm": norm}
        expected = transform(whole, **options)
        splits = [(mesh, [ms.Shard(axis)]) for axis in range(whole.ndim)] + [(grid, [ms.Shard(0), ms.Shard(1)])]
        for where, placements in splits:
            x = ms.distribute(whole, where, placements, root=None)
            found = transform(x, **options)
            assert found.dtype == expected.dtype
            assert_allclose(found, expected, atol=1000 * np.finfo(dtype).eps, rtol=0)
            assert_array_equal(x, whole)


def test_a_view_with_an_empty_shard_is_transformed(rng):
    whole = rng.standard_normal((24, 6, 10))
    x = ms.distribute(whole, root=None)
    for key in (np.s_[:17], np.s_[::-1, :, ::2]):
        assert_allclose(np.fft.irfftn(np.fft.rfftn(x[key])), np.fft.irfftn(np.fft.rfftn(whole[key])), atol=1e-13)
        assert_allclose(np.fft.rfftn(x[key]), np.fft.rfftn(whole[key]), atol=1e-12)


def test_a_round_trip_sends_each_element_once_each_way(mesh, rng):
    x = ms.distribute(rng.standard_normal((4 * mesh.size, 2 * mesh.size, 6)) + 0j, root=None)
    with ms.trace() as seen:
        np.fft.ifftn(np.fft.fftn(x))
    assert seen.bytes_sent == 2 * x.local.nbytes * (mesh.size - 1) // mesh.size
