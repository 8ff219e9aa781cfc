"""NCCL, as its stand-in on the emulated GPU sees it. `--device=emulated-nccl` runs any other test over it too."""

import importlib.util

import numpy as np
import pytest

import mpishard as ms
from mpishard.testing import assert_array_equal
from tests.device.test_stalls import COLLECTIVE, SHAPE
from tests.support.arrays import numbered

pytestmark = pytest.mark.mpi


@pytest.fixture
def nccl(mesh, emulated):
    if mesh.size != emulated.gpus:
        pytest.skip("needs a GPU for each of several ranks")
    with ms.options(nccl=True):
        yield emulated


@pytest.mark.parametrize("name", COLLECTIVE)
def test_the_host_never_waits_for_the_gpu_nor_sees_its_data(mesh, nccl, name):
    x, y = (ms.distribute(numbered(SHAPE) * 1.0, mesh) for _ in range(2))
    nccl.counters.clear()
    with ms.trace() as seen:
        COLLECTIVE[name](x, y)
    assert nccl.counters["NCCL calls"]
    assert nccl.counters["synchronisations"] == nccl.counters["uploaded"] == nccl.counters["downloaded"] == 0
    assert all(call.pattern.startswith("NCCL") for call in seen.calls if call.bytes_sent)


@pytest.mark.parametrize("dtype", ["?", "i2", "f2", "i8", "c8"])
def test_messages_follow_the_work_on_the_users_stream(mesh, nccl, dtype):
    whole = numbered((7, 5)).astype(dtype)
    with mesh._device.xp.cuda.Stream(non_blocking=True):
        x = ms.distribute(whole, mesh)
        x = (x + x).redistribute(ms.Shard(1))
        assert np.array_equal(x.unshard().get(), whole + whole)
        assert np.array_equal(x.sum(1, dtype).unshard(device="cpu"), (whole + whole).sum(1, dtype))


def test_closing_a_mesh_destroys_its_communicators(nccl):
    mesh = ms.DeviceMesh((1, 1, 1, -1, 1, 1, 1))
    assert_array_equal(ms.distribute(np.eye(3), mesh), np.eye(3))
    assert nccl.counters["NCCL communicators"] > 0
    mesh.close()
    assert nccl.counters["NCCL communicators"] == 0


def test_nccl_on_only_one_rank_is_a_mismatch(mesh, nccl):
    x = ms.distribute(np.arange(4.0), mesh)
    with ms.options(nccl=mesh.rank == 0), pytest.raises(ms.CollectiveMismatchError, match="with NCCL"):
        x.unshard()


def test_without_gpus(mesh, on_host):
    if importlib.util.find_spec("cupy"):
        pytest.skip("CuPy is installed")
    x = ms.distribute(np.arange(4.0), mesh)
    with ms.options(nccl=True), pytest.raises(RuntimeError, match=r"NCCL needs a GPU on every rank.*MPISHARD_NCCL"):
        x.sum()
    assert x.sum() == 6


def test_ranks_that_share_a_gpu(mesh, emulated):
    if mesh.size <= emulated.gpus:
        pytest.skip("needs more ranks than GPUs")
    with ms.options(nccl=True), pytest.raises(RuntimeError, match="a GPU for each rank, but ranks 0 and 2 share"):
        ms.distribute([1, 2])


def test_one_rank_without_the_library(mesh, emulated, monkeypatch):
    monkeypatch.setattr(mesh._device.nccl(), "available", mesh.rank != mesh.size - 1)
    with ms.options(nccl=False):
        fresh = ms.DeviceMesh((1, 1, 1, 1, -1, 1, 1))
    words = rf"cannot load NCCL on rank {mesh.size - 1} .* Install nvidia-nccl"
    with ms.options(nccl=True), pytest.raises(RuntimeError, match=words):
        ms.distribute([1, 2], fresh)
