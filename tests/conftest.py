import importlib.util
import math
import os
import sys

import numpy as np
import pytest

import mpishard as ms
from tests.support import fusion
from tests.support.jobs import EMULATOR


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        default="auto",
        choices=["auto", "cpu", "cuda", "emulated-aware", "emulated-staged", "emulated-nccl"],
        help="where shards live (auto: on real GPUs if every rank has one)",
    )
    parser.addoption("--fuse", choices=fusion.WAYS, help="with fusion, for small arrays too")
    parser.addoption("--share", default="1/1", metavar="K/N", help="run the Kth of N equal runs of the selected tests")


def pytest_configure(config):
    kind, _, transport = config.getoption("--device").partition("-")
    if kind == "emulated":
        sys.path.insert(0, str(EMULATOR))
        os.environ["MPISHARD_CUDA_AWARE"] = str(int(transport == "aware"))
        os.environ["MPISHARD_NCCL"] = str(int(transport == "nccl"))
    if way := config.getoption("--fuse"):
        os.environ["MPISHARD_FUSE"] = "1"
        fusion.force(pytest.MonkeyPatch(), way)
    if config.option.verbose > 0:
        config.pluginmanager.register(_FailuresAtOnce(config))
    if kind != "auto":
        os.environ["MPISHARD_DEVICE"] = "cpu" if kind == "cpu" else "cuda"


def pytest_itemcollected(item):
    if "grid" in item.fixturenames:
        item.add_marker("grid")
    if item.nodeid.startswith("tests/io/"):
        item.add_marker("files")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    number, count = map(int, config.getoption("--share").split("/"))
    items[:] = items[len(items) * (number - 1) // count : len(items) * number // count]


def pytest_runtest_setup(item):
    if item.get_closest_marker("emulator") and not importlib.util.find_spec("cupy_backends"):
        pytest.skip("needs the CuPy that scripts/cupy-check installs")


class _FailuresAtOnce:
    """Under -v, so that a run that is cut short has shown them."""

    def __init__(self, config):
        self._config = config

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report):
        if report.failed:
            text = f"\nfailed: {report.nodeid}\n{report.longreprtext}"
            self._config.pluginmanager.get_plugin("terminalreporter").write_line(text)


def pytest_sessionfinish(session):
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
def emulated(mesh):
    """The emulated GPU's machine, with its counters at zero."""
    if "emulated_gpu" not in sys.modules or mesh.device == "cpu":
        pytest.skip("needs the emulated GPU")
    from emulated_gpu import machine

    machine.counters.clear()
    return machine


@pytest.fixture
def on_host(mesh):
    if mesh.device != "cpu":
        pytest.skip("concerns host memory")


@pytest.fixture
def small_messages(monkeypatch, mesh):
    """Lowers MPI's 2**31 limit to a few elements, and fails any call that exceeds it."""
    from mpishard._comm.transports import mpi

    limit = 40
    original = mpi.as_bytes

    def checked(array):
        assert array.nbytes <= max(limit, array.itemsize * mesh.size)
        return original(array)

    monkeypatch.setattr(mpi, "MESSAGE_LIMIT", limit)
    monkeypatch.setattr(mpi, "as_bytes", checked)


@pytest.fixture
def low_thresholds(monkeypatch):
    """Small arrays take the paths of large ones: recycled memory, packing in rounds, panels, slabs and strips."""
    for name in (
        "_device.pool.SMALLEST_BYTES",
        "_array.operators.SMALLEST_BYTES",
        "_array.operators._FEW_ELEMENTS",
        "_device.ufunc_loops.SMALLEST_BYTES",
        "_primitives.mapping._LARGE_BYTES",
        "_primitives.contraction.PANEL_BYTES",
        "_device.host.Host.strip_bytes",
        "_engine.combining._SMALLEST_SHARE_BYTES",
        "_comm.transports.mpi.LARGEST_DEVICE_SUM",
        "_device.block_transforms._SLAB_BYTES",
        "_device.host.Host.packing_bytes",
        "_device.host.Host.smallest_cut_bytes",
    ):
        monkeypatch.setattr(f"mpishard.{name}", 64)
