"""What makes a GPU wait, counted on the simulated device."""

import numpy as np
import pytest

import mpishard as ms
from mpishard._comm import transport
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
    "histogram": lambda x, y: np.histogram(x, 4),
}


@pytest.fixture
def counted(mesh, simulated, monkeypatch):
    """Runs an operation, and gives the device's counters, with the number of MPI calls on arrays."""
    x, y = (ms.distribute(numbered(SHAPE) * 1.0, mesh) for _ in range(2))
    prepare = transport._Buffers.__init__

    def counting(*args):
        simulated.counters["MPI calls"] += 1
        prepare(*args)

    def count(operation):
        simulated.counters.clear()
        operation(x, y)
        return simulated.counters.copy()

    monkeypatch.setattr(transport._Buffers, "__init__", counting)
    return count


@pytest.mark.parametrize("name", ALIGNED)
def test_aligned_work_neither_waits_nor_visits_the_host(counted, name):
    seen = counted(ALIGNED[name])
    assert seen.pop("launches") > 0
    assert not +seen


@pytest.mark.parametrize("name", COLLECTIVE)
def test_a_collective_waits_once_for_each_mpi_call_and_never_launches_by_row(counted, simulated, mesh, name):
    counted(COLLECTIVE[name])  # lets the pinned buffer grow
    seen = counted(COLLECTIVE[name])
    assert seen["synchronisations"] <= seen["MPI calls"]
    assert 0 < seen["launches"] < 20 + 16 * mesh.size
    if simulated.machine.mpi_is_aware:
        assert seen["uploaded"] == seen["downloaded"] == 0


@pytest.mark.parametrize("name", VALUE_DEPENDENT)
def test_only_scalars_and_counts_cross_to_the_host(counted, simulated, mesh, name):
    if not simulated.machine.mpi_is_aware:
        pytest.skip("needs a CUDA-aware MPI")
    seen = counted(VALUE_DEPENDENT[name])
    assert seen["uploaded"] + seen["downloaded"] <= SMALL_BYTES * (1 + mesh.size)


def test_index_arrays_are_checked_though_cupy_would_wrap_them(mesh, simulated):
    x = ms.distribute(np.arange(6), mesh)
    assert x.unshard()[np.array([7])].get() == 1
    for index in (np.array([0, 6]), ms.distribute([-7, 0], mesh)):
        with pytest.raises(IndexError, match="out of bounds"):
            x[index]
        with pytest.raises(IndexError, match="out of bounds"):
            x[index] = 0
