"""What pytest loads in every project. It is installed as the top-level package `_mpishard_pytest`.

Under that name, loading it imports neither mpishard nor NumPy, so `"mpishard" in sys.modules` tells whether the
project itself does. In one that does not, nothing changes.
"""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from mpishard import DeviceMesh

_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")
_REAL_OUTPUT = pytest.StashKey[Any]()


@pytest.fixture
def mesh() -> DeviceMesh:
    """The default mesh: all ranks in a line."""
    from mpishard._comm.mesh import mesh_or_default

    return mesh_or_default(None)


def _launcher_rank() -> int | None:
    return next((int(os.environ[name]) for name in _RANK_VARIABLES if os.environ.get(name, "").isdigit()), None)


def _writer(config: pytest.Config) -> Any:
    return config.get_terminal_writer() if config.pluginmanager.has_plugin("terminalreporter") else None


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    # Only collection shows whether this rank should be silent. Hold its output back until then.
    if _launcher_rank() and (writer := _writer(session.config)):
        session.config.stash[_REAL_OUTPUT], writer._file = writer._file, io.StringIO()


@pytest.hookimpl(wrapper=True)
def pytest_collection(session: pytest.Session) -> Generator[None, object, object]:
    config = session.config
    silent = False
    try:
        result = yield
        if _runs_on_mpi(session) and _uses_mpishard(session):
            from mpishard.testing._plugin import start

            silent = start(session)
        return result
    finally:
        if writer := _writer(config):
            if silent:
                writer._file = io.StringIO()
            elif _REAL_OUTPUT in config.stash:
                held, writer._file = writer._file, config.stash[_REAL_OUTPUT]
                writer._file.write(held.getvalue())


def _runs_on_mpi(session: pytest.Session) -> bool:
    asked = any(session.config.getoption(name, False) for name in ("--with-mpi", "--only-mpi"))
    return asked or _launcher_rank() is not None


def _uses_mpishard(session: pytest.Session) -> bool:
    def takes_our_mesh(item: Any) -> bool:
        definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {}).get("mesh", ())
        return any(definition.func.__module__ == __name__ for definition in definitions[-1:])

    return "mpishard" in sys.modules or any(map(takes_our_mesh, session.items))
