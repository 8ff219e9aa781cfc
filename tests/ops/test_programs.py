"""Whole NumPy programs, unchanged, and published results."""

import gc
import tracemalloc
from functools import partial

import numpy as np
import pytest

import mpishard as ms
import mpishard.numpy
from examples import taylor_green
from mpishard._layout import layout
from tests.programs import (
    cavity_flow,
    conjugate_gradient,
    kmeans_pca,
    lu_by_slices,
    mlp_and_spiking_layer,
    n_body,
    stencils,
)
from tests.support.differential import assert_same

pytestmark = [pytest.mark.mpi, pytest.mark.wide]

# NAS Parallel Benchmarks 3.4, FT, class S.
NAS_CHECKSUMS = [
    554.6087004964 + 484.5363331978j,
    554.6385409189 + 486.5304269511j,
    554.6148406171 + 488.3910722336j,
    554.5423607415 + 490.1273169046j,
    554.4255039624 + 491.7475857993j,
    554.2683411902 + 493.2597244941j,
]


@pytest.fixture(params=["line", "grid"], autouse=True)
def each_mesh(request, mesh, grid):
    with ms.options(mesh=mesh if request.param == "line" else grid, gather_limit=0):
        yield


@pytest.mark.parametrize("program", [stencils, conjugate_gradient, kmeans_pca, mlp_and_spiking_layer])
def test_on_distributed_inputs(program):
    # Only the 5x5 and 6x6 dense solves of the k-means program may gather.
    with ms.options(gather_limit=400 if program is kmeans_pca else 0):
        assert_same(program.run(partial(ms.distribute, root=None)), program.run(np.array), program.__name__)


@pytest.mark.parametrize("program", [cavity_flow, n_body, lu_by_slices])
def test_with_one_import_changed(program):
    assert_same(program.run(mpishard.numpy), program.run(np), program.__name__)


def test_taylor_green_vortex():
    assert taylor_green.final_energy(16) == pytest.approx(0.124953117517, rel=0, abs=1e-11)


def test_nas_ft_class_s():
    numbers = np.empty(2 * 64**3, np.uint64)
    numbers[0], filled = 314159265 * 5**13 % 2**46, 1
    while filled < len(numbers):
        numbers[filled : 2 * filled] = numbers[:filled] * np.uint64(pow(5**13, filled, 2**46)) % np.uint64(2**46)
        filled *= 2
    spectrum = np.fft.fftn(ms.distribute((numbers / 2**46).view(complex).reshape(64, 64, 64), root=None))
    squared = sum(k**2 for k in np.meshgrid(*[np.fft.fftfreq(64, 1 / 64)] * 3, indexing="ij", sparse=True))
    j = np.arange(1, 1025)
    for time, published in enumerate(NAS_CHECKSUMS, 1):
        field = np.fft.ifftn(spectrum * np.exp(-4e-6 * np.pi**2 * squared * time))
        assert field[5 * j % 64, 3 * j % 64, j % 64].sum() == pytest.approx(published, rel=1e-12)


def test_a_long_time_loop_is_steady(mesh, on_host, request):
    if mesh.size > 2 or "grid" in request.node.name:
        pytest.skip("slow, and the same on any mesh")
    u = mpishard.numpy.ones((9, 4))
    first = u.layout

    def steps(u, count):
        for step in range(count):
            u[1:-1] = 0.5 * (u[2:] + u[:-2])
            u[step % 9, 0] = u.sum() % 1
            if step % 20 == 0:
                u = np.concatenate([u[-1:], np.pad(np.roll(u, 1, 0), ((0, 1), (0, 0)), "wrap")[2:]])
        return u

    def state():
        gc.collect()
        return len(layout._interned), len(gc.get_objects()) // 200

    u = steps(u, 100)
    before = state()
    u = steps(u, 9400)
    tracemalloc.start()
    u = steps(u, 500)
    gc.collect()
    growth = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert u.layout is first
    assert all(now <= then + slack for now, then, slack in zip(state(), before, (0, 1), strict=True))
    assert growth < 20_000
