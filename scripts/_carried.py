"""Wheels carried to a machine that has no network, and used there from a temporary folder."""

import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from _environment import ROOT

MPI = ["mpich", "mpi4py"]  # together, as another mpi4py may be built for another library
# The small ones of what the tests import, with their own needs: a GPU machine's Python has the large ones.
PACKAGES = [
    *("pytest-mpi", "threadpoolctl", "tqdm", "safetensors", "ml_dtypes", "h5netcdf"),
    *("zarr", "numcodecs", "donfig", "google-crc32c", "msgspec", "PyYAML", "typing_extensions"),
]
_PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def download_wheels(folder: Path, python_version: str) -> int:
    """For x86-64 Linux with glibc 2.28 or later."""
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 29))]
    target = [f"--python-version={python_version}", "--only-binary=:all:", *(f"--platform={t}_x86_64" for t in tags)]
    status = subprocess.run([*_PIP, "download", "--no-deps", *target, "-d", folder, *MPI, *PACKAGES]).returncode
    if not status:
        size = sum(wheel.stat().st_size for wheel in folder.glob("*.whl"))
        print(f"{folder} has {size / 2**20:.0f} MiB of wheels for Python {python_version}; carry it with the checkout")
    return status


def _is_installed(package: str) -> bool:
    return any(metadata.distributions(name=package))


def _prepend(variable: str, *folders: Path) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))


def supply_missing(wheels: Path, folder: Path, brings_mpi: bool) -> None:
    """Make this checkout, and whatever this Python lacks, available to the processes started from now on."""
    has_launcher = shutil.which("mpiexec") or Path(sys.executable).with_name("mpiexec").exists()
    missing = [package for package in ["mpi4py", *PACKAGES] if not _is_installed(package)]
    if missing := sorted({*missing, *(MPI if brings_mpi or not has_launcher else [])}):
        print(f"taking {', '.join(missing)} from {wheels}", flush=True)
        # With --target, pip would drop MPICH's lib folder.
        options = ["--no-index", "--no-deps", "--ignore-installed", "--no-warn-script-location", "--no-compile"]
        command = [*_PIP, "install", *options, f"--find-links={wheels}", f"--prefix={folder}", *missing]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            version = f"{sys.version_info.major}.{sys.version_info.minor}"
            sys.exit(
                f"{done.stderr}Nothing was checked. On a machine with a network, run `scripts/gpu-check --prepare "
                f"{version}`, and bring the folder {wheels.name} here"
            )
        _prepend("PYTHONPATH", *folder.glob("**/python*/*-packages"))
        _prepend("PATH", *(path.parent for path in folder.glob("**/bin/mpiexec")))
        _prepend("LD_LIBRARY_PATH", *{path.parent for path in folder.glob("**/lib/libmpi.so*")})
    # What installing mpishard would do for pytest.
    (folder / "_mpishard_pytest").symlink_to(ROOT / "mpishard/testing/_loader")
    (record := folder / "mpishard-0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: mpishard\nVersion: 0\n")
    (record / "entry_points.txt").write_text("[pytest11]\nmpishard = _mpishard_pytest\n")
    _prepend("PYTHONPATH", ROOT, folder)
