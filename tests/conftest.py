import math
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import mpishard as ms
from tests.support import driverless

SIMULATED = Path(__file__).parent / "support/simulated"


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        default="auto",
        choices=["auto", "cpu", "cuda", "simulated-aware", "simulated-staged", "driverless"],
        help="where shards live (auto: on real GPUs if every rank has one)",
    )
    parser.addoption(
        "--cupy-calls", type=Path, help="a folder in which the simulated device records its calls, for the real CuPy"
    )


def pytest_configure(config):
    kind, _, transport = config.getoption("--device").partition("-")
    if kind == "simulated":
        sys.path.insert(0, str(SIMULATED))
        os.environ["MPISHARD_CUDA_AWARE"] = str(int(transport == "aware"))
        if config.option.cupy_calls:
            from cupy import calls

            calls.start()
    if kind == "driverless":
        driverless.install()
    if kind != "auto":
        os.environ["MPISHARD_DEVICE"] = "cpu" if kind == "cpu" else "cuda"


def pytest_ignore_collect(collection_path, config):
    return (collection_path.name == "real_cupy" and config.getoption("--device") != "driverless") or None


def pytest_sessionfinish(session):
    if session.config.option.cupy_calls and session.config.option.device.startswith("simulated"):
        from cupy import calls

        calls.save(session.config.option.cupy_calls)
    # pytest-mpi skips every marked test, and exits 0, when --with-mpi is forgotten.
    ran = session.config.pluginmanager.get_plugin("terminalreporter").stats.get("passed")
    if (
        session.exitstatus == 0
        and not ran
        and not session.config.option.collectonly
        and not session.config.option.keyword
    ):
        session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED


@pytest.fixture
def rng():
    """The same numbers on every rank."""
    return np.random.default_rng(20240229)


@pytest.fixture
def grid(mesh):
    """All ranks as a 2-D mesh, as square as their number allows."""
    rows = max(length for length in range(1, math.isqrt(mesh.size) + 1) if mesh.size % length == 0)
    return ms.DeviceMesh((rows, -1), names=("dp", "tp"))


@pytest.fixture
def meshes(mesh, grid):
    """Meshes of one, two and three axes, one of them with its ranks out of order."""
    return [
        mesh,
        grid,
        ms.DeviceMesh(grid.shape[::-1], ranks=range(mesh.size)[::-1]),
        ms.DeviceMesh((-1, 1, grid.shape[0])),
    ]


@pytest.fixture
def simulated(request, mesh):
    """The simulated driver, with its counters at zero."""
    if not request.config.getoption("--device").startswith("simulated"):
        pytest.skip("needs the simulated device")
    from cupy import cuda

    cuda.counters.clear()
    return cuda


@pytest.fixture
def on_host(mesh):
    if mesh.device != "cpu":
        pytest.skip("concerns host memory")


@pytest.fixture
def small_messages(monkeypatch, mesh):
    """Lowers MPI's 2**31 limit to a few elements, and fails any call that exceeds it."""
    from mpishard._comm import transport

    limit = 40
    original = transport._as_bytes

    def checked(array):
        assert array.nbytes <= max(limit, array.itemsize * mesh.size)
        return original(array)

    monkeypatch.setattr(transport, "MESSAGE_LIMIT", limit)
    monkeypatch.setattr(transport, "_as_bytes", checked)
