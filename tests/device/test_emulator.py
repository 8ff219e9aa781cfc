"""The emulated GPU punishes what a real one would."""

import numpy as np
import pytest

pytestmark = pytest.mark.mpi


@pytest.fixture
def cupy(emulated):
    import cupy

    return cupy


def test_new_memory_is_garbage(cupy):
    assert np.isnan(cupy.empty(3).get()).all()


@pytest.mark.parametrize(("non_blocking", "waits", "seen"), [(True, False, 0), (True, True, 1), (False, False, 1)])
def test_each_stream_has_its_own_queue(cupy, non_blocking, waits, seen):
    x, other = cupy.zeros(1), cupy.cuda.Stream(non_blocking=non_blocking)
    cupy.cuda.get_current_stream().synchronize()
    with other:
        x += 1
    if waits:
        cupy.cuda.get_current_stream().wait_event(other.record())
    assert x.get() == seen
    other.synchronize()
    assert x.get() == 1


def test_a_download_to_pinned_memory_needs_a_wait(cupy):
    pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(8), float, 1)
    pinned[0] = 0
    cupy.ones(1).get(out=pinned, blocking=False)
    assert pinned == 0
    cupy.cuda.get_current_stream().synchronize()
    assert pinned == 1


def test_a_kernel_cannot_reach_the_other_device(cupy):
    x = cupy.ones(1)
    with cupy.cuda.Device(1 - x.device.id), pytest.raises(ValueError, match="device"):
        x + 1


def test_nvrtc_judges_our_kernels(cupy):
    only_for_a_cpu = cupy.ElementwiseKernel("T a", "T b", "b = a + emulated_thread", "mpishard_refused")
    with pytest.raises(cupy.cuda.compiler.CompileException, match="emulated_thread"):
        only_for_a_cpu(cupy.ones(1))
