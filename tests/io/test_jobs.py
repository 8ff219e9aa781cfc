"""Restarts on other numbers of ranks, and jobs that are killed while they save."""

import os
import shutil

import numpy as np

from tests.io import formats
from tests.io.formats import EXTENSIONS, assert_same
from tests.support.arrays import numbered
from tests.support.jobs import launch, run_script

PROLOGUE = f"""
import os, signal, sys
import numpy as np
import mpishard as ms
from mpishard import io
mesh = ms.DeviceMesh()
extensions = {EXTENSIONS}
whole = np.arange(1.0, 61.0).reshape(6, 10)
"""
WHOLE = numbered((6, 10))


def succeed(folder, body, ranks):
    job = run_script(folder, PROLOGUE + body, ranks=ranks)
    assert job.status == 0, job.output


def test_saved_on_4_ranks_and_loaded_on_1_3_and_7(tmp_path):
    saving = """
for extension in extensions:
    io.save("x" + extension, ms.distribute(whole, ms.DeviceMesh((2, 2))))
line = ms.distribute(np.arange(6), sizes={0: (2, 2, 2, 0)})
io.save_checkpoint("run", {"line": line, "x": ms.distribute(whole, placements=ms.Shard(1)), "step": 7})
"""
    loading = """
state = io.load_checkpoint("run")
assert state["step"] == 7 and state["x"].placements == (ms.Shard(1),)
assert np.array_equal(state["line"].local, np.array_split(np.arange(6), mesh.size)[mesh.rank])
assert np.array_equal(state["x"].local, np.array_split(whole, mesh.size, 1)[mesh.rank])
for extension in extensions:
    assert np.array_equal(io.load("x" + extension).local, np.array_split(whole, mesh.size)[mesh.rank])
"""
    succeed(tmp_path, saving, 4)
    for ranks in (1, 3, 7):
        succeed(tmp_path, loading, ranks)


def killed(folder, body):
    """Run a script on 2 ranks, one of which is to call `die`."""
    dying = """
def die(*args):
    open("died", "w").close()
    os.kill(os.getpid(), signal.SIGKILL)
def after(calls, function):
    left = iter(range(calls))
    return lambda *args: die() if next(left, None) is None else function(*args)
x = ms.distribute(-whole)
from mpishard.io import _tiles
_tiles.LARGEST_TILE_BYTES = 80
"""
    job = run_script(folder, PROLOGUE + dying + body, ranks=2)
    assert job.status != 0
    assert (folder / "died").exists(), job.output
    (folder / "died").unlink()


def scratch_in(folder):
    return list(folder.rglob(".mpishard-*"))


def test_a_rank_killed_while_it_writes_loses_nothing(tmp_path):
    for extension in EXTENSIONS:
        path = tmp_path / f"x{extension}"
        formats.write(path, a=WHOLE, b=np.ones(3))
        call = "fsync" if extension == ".zarr" else "pwrite"
        saving = f"io.save({path.name!r}, x, {formats.name_in(path)!r})"
        killed(tmp_path, f"if mesh.rank == 1: os.{call} = after(1, os.{call})\n{saving}")
        assert_same(formats.read(path, "a"), WHOLE)
        assert extension == ".npy" or formats.read(path, "b").tolist() == [1, 1, 1]
    assert len(scratch_in(tmp_path)) == len(EXTENSIONS)
    again = """
for extension in extensions:
    name = None if extension == ".npy" else "a"
    assert np.array_equal(io.load("x" + extension, name).unshard(), whole)
    io.save("x" + extension, ms.distribute(whole), name)
"""
    succeed(tmp_path, again, 0)
    assert scratch_in(tmp_path) == []


def test_a_checkpoint_survives_kills_before_and_after_its_switch(tmp_path):
    attempt = """
state = io.load_checkpoint("run")
assert state["step"] == 1 and np.array_equal(state["x"].unshard(), whole)
if mesh.rank == {}: os.{call} = after({calls}, os.{call})
io.save_checkpoint("run", {{"x": x, "step": 2}})
"""
    succeed(tmp_path, 'io.save_checkpoint("run", {"x": ms.distribute(whole), "step": 1})', 0)
    for rank, call, calls in [(1, "pwrite", 1), (0, "replace", 0), (0, "rmdir", 1)]:
        killed(tmp_path, attempt.format(rank, call=call, calls=calls))
        assert len(list(tmp_path.glob("run/arrays-*"))) == 2
    finish = """
state = io.load_checkpoint("run")
assert state["step"] == 2 and np.array_equal(state["x"].unshard(), -whole)
io.save_checkpoint("run", state)
"""
    succeed(tmp_path, finish, 0)
    assert len(os.listdir(tmp_path / "run")) == 2


def test_an_interrupted_zarr_swap_is_undone_by_the_next_load_or_save(tmp_path):
    import zarr

    zarr.create_array(tmp_path / "root.zarr", data=WHOLE)
    formats.write(tmp_path / "group.zarr", **{"g/a": WHOLE})
    for arguments, gone in [('"root.zarr", x', "root.zarr"), ('"group.zarr", x, "g/a"', "group.zarr/g/a")]:
        killed(tmp_path, f"os.rename = after(1, os.rename)\nio.save({arguments})")
        assert not (tmp_path / gone).exists()
    for copy in ("named.zarr", "saved.zarr"):
        shutil.copytree(tmp_path / "group.zarr", tmp_path / copy)
    recovering = """
for arguments in [("root.zarr",), ("group.zarr",), ("named.zarr", "g/a")]:
    assert np.array_equal(io.load(*arguments).unshard(), whole)
io.save("saved.zarr", ms.distribute(2 * whole), "g/a")
"""
    succeed(tmp_path, recovering, 2)
    assert_same(formats.read(tmp_path / "root.zarr", None), WHOLE)
    assert_same(formats.read(tmp_path / "saved.zarr", "g/a"), 2 * WHOLE)
    assert scratch_in(tmp_path / "saved.zarr") == []


def test_importing_needs_neither_mpi_nor_the_optional_libraries():
    job = launch("-c", "import sys, mpishard.io; print(*sys.modules)", ranks=0)
    assert "mpishard.io" in job.output.split()
    assert not {"mpi4py.MPI", "h5py", "zarr", "safetensors", "ml_dtypes", "tqdm"} & {*job.output.split()}
