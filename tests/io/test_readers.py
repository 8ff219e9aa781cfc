"""A load while another job saves gives one whole version, or says that a save is under way. It changes nothing."""

import errno
import os

import numpy as np
import pytest

import mpishard as ms
from mpishard import io
from mpishard.io import _loading, _versions
from mpishard.io._checkpoints import _checkpoint_loading
from tests.io import formats
from tests.io.formats import EXTENSIONS, assert_loaded, contents, name_in
from tests.support.arrays import numbered

pytestmark = pytest.mark.mpi

KINDS = [*EXTENSIONS, ".checkpoint"]


def version(number):
    """Both ends of the file are the same in every version."""
    return np.pad(np.full((6, 100), float(number)), ((6, 6), (0, 0)))


def load(path):
    return io.load_checkpoint(path)["a"] if path.suffix == ".checkpoint" else io.load(path, name_in(path))


@pytest.fixture
def alone():
    from mpi4py import MPI

    return ms.DeviceMesh(comm=MPI.COMM_SELF)


@pytest.fixture
def other_job(mesh, alone):
    """Saves from rank 0 alone, while the others wait."""

    def save(path, whole):
        mesh.comm.barrier()
        if mesh.rank == 0:
            x = ms.distribute(whole, alone)
            io.save_checkpoint(path, {"a": x}) if path.suffix == ".checkpoint" else io.save(path, x, name_in(path))
        mesh.comm.barrier()

    return save


def before_each(monkeypatch, owner, name, action):
    function = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: (action(), function(*args))[1])


@pytest.mark.parametrize("kind", KINDS)
def test_a_save_between_the_opening_on_root_and_on_the_others(kind, folder, other_job, monkeypatch):
    from mpishard.io._access import Access

    other_job(path := folder / f"x{kind}", version(1))
    reach, pending = Access.reach, [version(2)]

    def late(*args):
        if pending:
            other_job(path, pending.pop())
        return reach(*args)

    monkeypatch.setattr(Access, "reach", late)
    assert_loaded(load(path), version(2))


@pytest.mark.parametrize("kind", KINDS)
def test_a_save_after_every_rank_has_opened_it(kind, folder, other_job, monkeypatch):
    """An open file is read to its end. A Zarr array's chunks are opened one by one, so that load starts over."""
    other_job(path := folder / f"x{kind}", version(1))
    pending = [version(2)[:-1]]
    module = _checkpoint_loading if kind == ".checkpoint" else _loading
    before_each(monkeypatch, module, "read_array", lambda: pending and other_job(path, pending.pop()))
    assert_loaded(load(path), version(2)[:-1] if kind == ".zarr" else version(1))


def test_a_checkpoint_that_is_replaced_between_two_of_its_arrays(folder, monkeypatch):
    def state(step):
        return {"step": step, "a": ms.distribute(version(step)), "b": ms.distribute(-version(step))}

    io.save_checkpoint(folder, state(1))
    pending = [state(2)]
    before_each(
        monkeypatch, _checkpoint_loading, "read_array", lambda: pending and io.save_checkpoint(folder, pending.pop())
    )
    found = io.load_checkpoint(folder)
    assert found["step"] == 2
    assert_loaded(found["a"], version(2))
    assert_loaded(found["b"], -version(2))


def test_a_file_that_is_overwritten_in_place_is_read_again(folder, on_root, monkeypatch):
    on_root(np.save, path := folder / "x.npy", version(1))
    on_root(os.utime, path, (0, 0))
    read_array, pending = _loading.read_array, [version(2)]

    def overwritten(*args):
        x = read_array(*args)
        if pending:
            on_root(np.save, path, pending.pop())
        return x

    monkeypatch.setattr(_loading, "read_array", overwritten)
    assert_loaded(io.load(path), version(2))


@pytest.mark.parametrize("kind", [".npy", ".zarr", ".checkpoint"])
def test_saves_without_end_are_not_called_damage(kind, folder, other_job, monkeypatch):
    other_job(path := folder / f"x{kind}", version(1))
    monkeypatch.setattr(_versions, "ATTEMPTS", 2)
    module = _checkpoint_loading if kind == ".checkpoint" else _loading
    before_each(monkeypatch, module, "open_everywhere", lambda: other_job(path, version(2)))
    with pytest.raises(OSError, match="a save is under way") as caught:
        load(path)
    assert caught.value.errno == errno.EBUSY


@pytest.mark.parametrize("name", [None, "g/a"])
def test_a_load_between_the_two_renames_finds_the_old_array_and_leaves_the_save_alone(
    name, mesh, alone, folder, on_root, monkeypatch
):
    path, old, rename = folder / "x.zarr", numbered((7, 5)), os.rename
    io.save(path, ms.distribute(old), name)
    seen = []

    def then_load(source, target):
        rename(source, target)
        if not seen:
            before = contents(folder)
            seen.extend(io.load(path, asked, mesh=alone) for asked in (name, None))
            assert contents(folder) == before

    monkeypatch.setattr(os, "rename", then_load)
    io.save(path, ms.distribute(-old), name)
    assert len(seen) == (2 if mesh.rank == 0 else 0)
    for x in seen:
        assert_loaded(x, old)
    formats.assert_same(on_root(formats.read, path, name), -old)
