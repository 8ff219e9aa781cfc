"""What pytest loads in every project. It is installed as the top-level package `_mpishard_pytest`.

Under that name, loading it imports neither mpishard nor NumPy, so `"mpishard" in sys.modules` tells whether the
project itself does. In one that does not, nothing changes.
"""

from __future__ import annotations

import io
import logging
import os
import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from mpishard import DeviceMesh
    from mpishard.testing._plugin import Lockstep

_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")


@pytest.fixture
def mesh() -> DeviceMesh:
    """The default mesh: all ranks in a line."""
    from mpishard._comm.mesh import mesh_or_default

    return mesh_or_default(None)


def pytest_configure(config: pytest.Config) -> None:
    rank = next((int(os.environ[name]) for name in _RANK_VARIABLES if os.environ.get(name, "").isdigit()), None)
    if rank is not None or any(config.getoption(name, False) for name in ("--with-mpi", "--only-mpi")):
        config.pluginmanager.register(_Starter(config, rank), "mpishard-starter")


class _Starter:
    """Under a launcher, waits to see whether the project uses mpishard."""

    def __init__(self, config: pytest.Config, rank: int | None) -> None:
        self._config, self._rank = config, rank
        self._writer: Any = None
        self._real_output: Any = None
        self._lockstep: Lockstep | None = None
        self._has_started = self._is_within_test = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        # While a test runs, pytest points descriptor 2 at a file that an aborted job never shows.
        real_stderr = open(os.dup(2), "w", errors="backslashreplace", closefd=False)  # noqa: SIM115
        logging.getLogger("mpishard._monitor").addHandler(logging.StreamHandler(real_stderr))
        if self._config.pluginmanager.has_plugin("terminalreporter"):
            self._writer = self._config.get_terminal_writer()
            if self._rank:
                # Only collection shows whether this rank should be silent. Hold its output back until then.
                self._real_output, self._writer._file = self._writer._file, io.StringIO()

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            result = yield
            if "mpishard" in sys.modules or any(map(_takes_our_mesh, session.items)):
                self._start(session)
            return result
        finally:
            if self._real_output is not None:
                held, self._writer._file = self._writer._file, self._real_output
                self._writer._file.write(held.getvalue())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        self._is_within_test = True
        try:
            return (yield)
        finally:
            self._is_within_test = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if not self._has_started and not self._is_within_test and "mpishard._comm.monitor.watchdog" in sys.modules:
            from mpishard.testing._plugin import has_world_mesh

            if has_world_mesh():  # made by a test that imports mpishard itself
                self._start(item.session, report)
        if self._lockstep is not None:
            # Ranks may run different numbers of subtests, so they do not meet after those.
            (self._lockstep.note_subtest if self._is_within_test else self._lockstep.share)(item, report)
        return report

    def _start(self, session: pytest.Session, report: pytest.TestReport | None = None) -> None:
        from mpishard.testing._plugin import start

        self._has_started = True
        self._lockstep = start(session, report)
        if self._lockstep is not None and self._lockstep.rank and self._writer is not None:
            self._real_output, self._writer._file = None, io.StringIO()


def _takes_our_mesh(item: Any) -> bool:
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {}).get("mesh", ())
    return any(definition.func.__module__ == __name__ for definition in definitions[-1:])
