"""What makes a GPU wait, counted on the emulated GPU."""

import threading

import numpy as np
import pytest

import mpishard as ms
from mpishard.numpy.random import default_rng
from tests.support.arrays import numbered

pytestmark = pytest.mark.mpi
SHAPE = (240, 120)
SMALL_BYTES = 128  # scalars and counts, for each rank; a row has 960

ALIGNED = {
    "operators": lambda x, y: 2 * x + x * y - 1 < y,
    "ufunc with out and where": lambda x, y: np.hypot(x, y, out=y, where=x > 3),
    "functions": lambda x, y: np.where(np.isclose(x, y), np.clip(x, 0, 9), np.round(y)).astype(np.float32),
    "views and writes": lambda x, y: y.__setitem__(np.s_[1:, ::2], x[1:, 1::2].T.T),
    "a mask and a scalar": lambda x, y: y.__setitem__(x > 3, 0),
    "along an unsplit axis": lambda x, y: (x.sum(1), x.cumsum(1), np.sort(x), np.fft.rfft(x), x.argmax(1)),
    "creation": lambda x, y: (np.zeros_like(x), x.copy(), y.fill(1)),
}
COLLECTIVE = {
    "unshard": lambda x, y: (x.unshard(), x.T.unshard(), x.gather()),
    "redistribute": lambda x, y: x.redistribute(ms.Shard(1)).redistribute(ms.Partial()).redistribute(ms.Shard(0)),
    "shifted slices": lambda x, y: x[2:] + y[:-2],
    "roll, pad and concatenate": lambda x, y: (np.roll(x, 3, 0), np.pad(x, 2, "wrap"), np.concatenate([x, y])),
    "reshape": lambda x, y: x.reshape(120, 240).T.ravel(),
    "reductions": lambda x, y: (x.sum(0), x.max(0), x.std(0), x.argmin(0), x.cumsum(0)),
    "stencil": lambda x, y: ms.stencil(lambda a: a[2:, 2:] - a[:-2, :-2], x, halo=1, mode="wrap"),
    "ghost cells": lambda x, y: ms.Halo(x, 2, "reflect").exchange(),
    "transform": lambda x, y: np.fft.irfft2(np.fft.rfft2(x)),
    "products": lambda x, y: (x @ y.T, x.T @ y),
}
# These also wait for a scalar or a count that the host needs.
VALUE_DEPENDENT = {
    "scalars": lambda x, y: (x.sum(), x.max(), x[7, 3], np.linalg.norm(x)),
    "masks": lambda x, y: (x[x > 50], np.nonzero(x)),
    "index arrays": lambda x, y: x[(y[:, 0] % 240).astype(int)],
    "sort": lambda x, y: (np.sort(x, None), np.argsort(x, None), np.median(x)),
    "add.at": lambda x, y: np.add.at(x.astype("c8"), (y[:, 0] % 240).astype(int), 1.0),
    "histogram": lambda x, y: np.histogram(x, 4),
}


@pytest.fixture
def counted(mesh, emulated, monkeypatch):
    """Runs an operation, and gives the device's counters, with the number of MPI calls on arrays."""
    x, y = (ms.distribute(numbered(SHAPE) * 1.0, mesh) for _ in range(2))
    from mpishard._comm.transports import mpi, staged

    kind = mpi.GpuTransport if emulated.mpi_is_aware else staged.StagedTransport
    expose = kind._expose

    def counting(*args):
        emulated.counters["MPI calls"] += 1
        return expose(*args)

    def count(operation):
        emulated.counters.clear()
        operation(x, y)
        return emulated.counters.copy()

    monkeypatch.setattr(kind, "_expose", counting)
    return count


@pytest.mark.parametrize("name", ALIGNED)
def test_aligned_work_neither_waits_nor_visits_the_host(counted, name):
    seen = counted(ALIGNED[name])
    assert seen.keys() - {"transforms"} == {"launches"}


@pytest.mark.parametrize("name", COLLECTIVE)
def test_a_collective_waits_once_for_each_mpi_call_and_never_launches_by_row(counted, emulated, mesh, name):
    counted(COLLECTIVE[name])  # lets the pinned buffer grow
    seen = counted(COLLECTIVE[name])
    assert seen["synchronisations"] <= seen["MPI calls"]
    assert 0 < seen["launches"] < 20 + 16 * mesh.size
    if emulated.mpi_is_aware:
        assert seen["uploaded"] == seen["downloaded"] == 0


@pytest.mark.parametrize("name", VALUE_DEPENDENT)
def test_only_scalars_and_counts_cross_to_the_host(counted, emulated, mesh, name):
    if not emulated.mpi_is_aware:
        pytest.skip("needs a CUDA-aware MPI")
    seen = counted(VALUE_DEPENDENT[name])
    assert seen["uploaded"] + seen["downloaded"] <= SMALL_BYTES * (1 + mesh.size)


ON_ONE_RANK = {
    "operators": lambda x: 2.0 * x + x * x - 1.0,
    "shifted slices": lambda x: x[2:] + x[:-2],
    "mixed dtypes": lambda x: (x * 1j / x, x.astype(int) % x, x.clip(0, 9)),
    "sum": lambda x: float(x.sum()),
    "product": lambda x: x[0] @ x[1],
    "transform": lambda x: np.fft.irfftn(np.fft.rfftn(x, axes=(0, 1, 2)), axes=(0, 1, 2)),
    "sort": lambda x: np.sort(x.ravel()),
}


@pytest.mark.parametrize("name", ON_ONE_RANK)
def test_one_rank_does_no_more_than_plain_cupy(emulated, name):
    from mpi4py import MPI

    x, seen = ms.distribute(numbered((6, 8, 8)), ms.DeviceMesh(comm=MPI.COMM_SELF)), []
    for array in (x, x.local):
        emulated.counters.clear()
        ON_ONE_RANK[name](array)
        seen.append(emulated.counters.copy())
    assert seen[0] <= seen[1]


def test_a_transform_is_one_call_on_each_side_of_its_transpose(mesh, emulated):
    x = ms.distribute(numbered((12, 10, 8)), mesh)
    np.fft.irfftn(np.fft.rfftn(x))
    assert emulated.counters["transforms"] == (4 if mesh.size > 1 else 2)


def test_uniform_numbers_are_drawn_where_they_live(emulated):
    rng = default_rng(0)
    rng.random((1000, 7)), rng.random(1001, np.float32), rng.uniform(2, 5, 1000)
    assert emulated.counters.keys() == {"launches"}


def test_other_numbers_are_drawn_by_threads_while_earlier_ones_upload(mesh, emulated, monkeypatch):
    from mpishard._device import cuda

    seen, make = [], cuda._make_into

    def watched(*arguments):
        seen.append((threading.current_thread(), bool(emulated.default_streams[mesh._device.index].pending)))
        make(*arguments)

    monkeypatch.setattr(cuda, "_make_into", watched)
    monkeypatch.setattr(cuda, "_UPLOAD_BYTES", 512 << 10)
    size = 200_000 * mesh.size
    x = default_rng(0).standard_normal(size)
    assert emulated.counters["uploaded"] == x.local.nbytes
    assert threading.main_thread() not in dict(seen)
    assert all(is_uploading for _, is_uploading in seen[2:])
    assert np.array_equal(x.local.get(), default_rng(0).standard_normal(size, mesh=ms.DeviceMesh(device="cpu")).local)


def test_index_arrays_are_checked_though_cupy_would_wrap_them(mesh, emulated):
    x = ms.distribute(np.arange(6), mesh)
    assert x.unshard()[np.array([7])].get() == 1
    for index in (np.array([0, 6]), ms.distribute([-7, 0], mesh)):
        with pytest.raises(IndexError, match="out of bounds"):
            x[index]
        with pytest.raises(IndexError, match="out of bounds"):
            x[index] = 0
