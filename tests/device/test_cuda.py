"""The CUDA path's traffic and ordering, as the emulated GPU sees them."""

import importlib.util

import numpy as np
import pytest

import mpishard as ms
from mpishard._comm.device_choice import choose_device
from mpishard._device import binding
from mpishard.testing import assert_array_equal
from tests.support.arrays import host, numbered, on_device

pytestmark = pytest.mark.mpi


@pytest.fixture
def aware(emulated):
    if not emulated.mpi_is_aware:
        pytest.skip("needs a CUDA-aware MPI")
    return emulated


@pytest.fixture
def staged(emulated):
    if emulated.mpi_is_aware:
        pytest.skip("needs an MPI that is not CUDA-aware")
    return emulated


def test_each_rank_takes_its_local_rank_modulo_the_gpus(mesh, emulated):
    devices = mesh.comm.allgather(mesh.device)
    assert sorted(devices) == sorted(f"cuda:{rank % 2}" for rank in range(mesh.size))
    assert [shard.device for shard in ms.distribute([1], mesh).metadata] == devices
    assert ms.DeviceMesh(device=mesh.device) == mesh
    with pytest.raises(ValueError, match="this rank's GPU is cuda:0, not cuda:7"):
        ms.DeviceMesh(device="cuda:7")


@pytest.mark.parametrize("axis", [0, 1])
def test_no_array_data_crosses_the_host(grid, aware, axis):
    whole = numbered((2, 12, 12))
    inputs = [on_device(grid, array) for array in whole]
    aware.counters.clear()
    x = ms.shard_and_stack(inputs, grid, axis, over="tp").redistribute([ms.Shard(2), ms.Partial()])
    results = [x.unshard(), x.redistribute([ms.Shard(0), ms.Shard(1)]).unshard()]
    assert (aware.counters["uploaded"], aware.counters["downloaded"]) == (0, 0)
    assert all(np.array_equal(host(result), whole) for result in results)


def test_host_inputs_go_straight_to_each_device(mesh, aware):
    x = ms.shard_and_stack(list(numbered((2, 12, 5))), mesh)
    assert (aware.counters["uploaded"], aware.counters["downloaded"]) == (x.local.nbytes * (mesh.rank == 0), 0)


@pytest.mark.mpi(min_size=2)
def test_without_the_synchronise_the_device_objects(mesh, aware, monkeypatch):
    x = ms.distribute(numbered((12,)), mesh)
    monkeypatch.setattr(type(mesh._device), "synchronize", lambda self: None)
    with pytest.raises(AssertionError, match="work pending"):
        x.unshard()


@pytest.mark.mpi(min_size=2)
def test_without_the_synchronise_staged_data_is_wrong(mesh, staged, monkeypatch):
    x = ms.distribute(numbered((12,)), mesh)
    mesh._device.synchronize()
    monkeypatch.setattr(type(mesh._device), "synchronize", lambda self: None)
    result = x.unshard()
    assert not np.array_equal(host(result), numbered((12,)))


@pytest.mark.mpi(min_size=2)
def test_an_unaware_mpi_objects_to_device_buffers(mesh, staged):
    x = ms.distribute(numbered((12,)), mesh)
    with ms.options(cuda_aware=True), pytest.raises(AssertionError, match="not CUDA-aware"):
        x.unshard()


@pytest.mark.mpi(min_size=2)
def test_staging_reuses_bounded_pinned_memory(mesh, staged, monkeypatch):
    monkeypatch.setattr("mpishard._comm.transports.staged.STAGING_LIMIT", 1 << 15)
    monkeypatch.setattr(mesh._device, "_idle_pinned", [])
    whole = numbered((300, 300))
    for _ in range(2):
        staged.counters.clear()
        x = ms.distribute(whole, mesh).redistribute(ms.Shard(1))
        assert np.array_equal(host(x.redistribute(ms.Partial()).unshard()), whole)
        assert np.array_equal(host(x.unshard()), whole)
        assert sum(pinned.memory.size for pinned in mesh._device._idle_pinned) <= 2 << 15
    assert not staged.counters["pinned"]


def test_the_users_stream_is_the_one_synchronised(mesh, emulated):
    x = ms.distribute(numbered((12,)), mesh)
    mesh._device.synchronize()
    with mesh._device.xp.cuda.Stream(non_blocking=True):
        x.local += 1
        assert np.array_equal(host(x.unshard()), numbered((12,)) + 1)


def test_moving_between_devices(mesh, emulated):
    x = ms.distribute(numbered((5, 2)), mesh)
    on_host = x.to_device("cpu")
    assert (type(on_host.local), on_host.layout, on_host.mesh) == (np.ndarray, x.layout, ms.DeviceMesh(device="cpu"))
    assert_array_equal(on_host.to_device("cuda"), x)
    assert_array_equal(on_host.redistribute(mesh=ms.DeviceMesh((1, -1))), numbered((5, 2)))
    assert type(on_host.unshard(device="cuda")) is type(x.local)
    assert_array_equal(ms.distribute(x.unshard(), on_host.mesh), numbered((5, 2)))
    with pytest.raises(ValueError, match="from_local does not copy"):
        ms.from_local(on_host.local, mesh)
    with pytest.raises(ValueError, match="array 0 has cpu and array 1 has cuda:0"):
        ms.shard_and_stack([np.ones(2), on_device(mesh, np.ones(2))], mesh)


def test_one_rank_without_a_gpu(mesh, emulated, monkeypatch):
    if mesh.rank == mesh.size - 1:
        monkeypatch.setattr(binding, "_bound", [])
        monkeypatch.setattr(emulated, "gpus", 0)
    with pytest.raises(RuntimeError, match=rf"on rank {mesh.size - 1} \(.*\) CuPy finds no GPU.*device='cpu'"):
        ms.DeviceMesh((1, 1, 1, 1, 1, -1), device="cuda")
    assert choose_device(ms.DeviceMesh((1, 1, 1, 1, 1, -1), device="cpu")._comms, None).name == "cpu"


def test_cuda_without_cupy(mesh):
    if importlib.util.find_spec("cupy"):
        pytest.skip("CuPy is installed")
    with pytest.raises(RuntimeError, match=r"CuPy cannot be imported.*cuda12"):
        ms.DeviceMesh(device="cuda")
