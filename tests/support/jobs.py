"""Real MPI jobs, started from a test that does not itself run under mpiexec."""

import os
import select
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
EMULATOR = ROOT / "tests/support/emulator"
# A line for a script, after which a failing exit leaves the other ranks only a second to end by themselves.
SHORT_GRACE = "from mpishard._comm.monitor import watchdog; watchdog._AFTER_FAILING_EXIT_SECONDS = 1"


class Job(NamedTuple):
    status: int
    output: str  # both streams
    seconds: float


def launch(*arguments, ranks=3, env=None, cwd=None, seconds=90, signal_after_first_line=None):
    """Python with these arguments, under mpiexec unless `ranks` is 0. A job that hangs fails the test."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    mpiexec = os.environ.get("TEST_MPIEXEC") or shutil.which("mpiexec", path=path)
    command = [mpiexec, "-n", str(ranks)] * bool(ranks) + [sys.executable, *map(str, arguments)]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("MPISHARD_", "PYTEST_"))}
    environment = inherited | {"MPISHARD_DEVICE": "cpu", "PY_COLORS": "0"} | (env or {})
    start = time.monotonic()
    with subprocess.Popen(
        command,
        env=environment,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        if signal_after_first_line and select.select([job.stdout], [], [], seconds)[0]:
            job.send_signal(signal_after_first_line)
        try:
            output, _ = job.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            job.terminate()
            pytest.fail(f"the job hung:\n{job.communicate(timeout=20)[0]}")
    return Job(job.returncode, output, time.monotonic() - start)


def run_script(folder, source, **options):
    (folder / "script.py").write_text(textwrap.dedent(source).lstrip("\n"))
    return launch("script.py", cwd=folder, **options)


def slow(*values):
    """A parametrized case that takes seconds, and is much like another. CI runs these too."""
    return pytest.param(*values, marks=pytest.mark.slow)


def line_of(folder, text, name="script.py"):
    """Where `text` stands in the script, as messages name it."""
    (number,) = [n for n, line in enumerate((folder / name).read_text().splitlines(), 1) if text in line]
    return f"{name}:{number}"
