import contextlib

import pytest

from tests.io.formats import contents


@pytest.fixture
def folder(mesh, tmp_path_factory):
    """One empty folder for all ranks, with a space and non-ASCII letters in its name."""
    made = None
    if mesh.rank == 0:
        made = tmp_path_factory.mktemp("io") / "données 数据"
        made.mkdir()
    return mesh.comm.bcast(made)


@pytest.fixture
def on_root(mesh):
    """Runs a function on rank 0 while the others wait, and gives all of them its result."""

    def run(function, *args, **kwargs):
        mesh.comm.barrier()
        return mesh._comms.from_root(lambda: function(*args, **kwargs), 0)

    return run


@pytest.fixture
def small_tiles(monkeypatch):
    """Makes small arrays take several tiles and rounds, and some of their runs count as long."""
    from mpishard.io import _tiles

    monkeypatch.setattr(_tiles, "LARGEST_TILE_BYTES", 200)
    monkeypatch.setattr(_tiles, "SHORTEST_READ_BYTES", 32)
    monkeypatch.setattr(_tiles, "SHORTEST_WRITE_BYTES", 32)


@pytest.fixture
def refused(mesh, folder):
    """Like `pytest.raises`, but the message must be the same on all ranks, and the folder unchanged."""

    @contextlib.contextmanager
    def expect(kind, match):
        before = contents(folder)
        mesh.comm.barrier()
        with pytest.raises(kind, match=match) as caught:
            yield
        after = contents(folder)
        assert len(set(mesh.comm.allgather((caught.type, str(caught.value))))) == 1
        assert after == before

    return expect


@pytest.fixture
def xarray():
    """Imported late, as it is slow and most launches select none of these tests."""
    import xarray

    return xarray


@pytest.fixture
def impatient(monkeypatch):
    """Nobody waits for HDF5's lock."""
    monkeypatch.setattr("mpishard.io._formats._hdf5_files.READER_WAITS_SECONDS", 0)
    monkeypatch.setattr("mpishard.io._formats._hdf5_files.APPEND_WAITS_SECONDS", 0)
