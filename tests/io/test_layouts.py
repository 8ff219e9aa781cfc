"""Every format against its own library, on every kind of layout; and what that costs."""

import os
import tracemalloc

import numpy as np
import pytest

import mpishard as ms
from mpishard import io
from mpishard.io import _tiles
from tests.io import formats
from tests.io.formats import EXTENSIONS, assert_loaded, assert_same, name_in
from tests.support.arrays import assert_holds, numbered, place, random_placements, random_shape

pytestmark = pytest.mark.mpi

CASES = {".npy": 32, ".safetensors": 8, ".h5": 8, ".zarr": 4}


def random_cases(rng, meshes, count):
    shapes = [(7, 9), (6, 5, 3), (), (0, 3)]
    for index in range(count):
        mesh, shape = meshes[(index + 1) % len(meshes)], shapes[index] if index < 4 else random_shape(rng)
        yield mesh, numbered(shape), *random_placements(rng, shape, mesh.shape)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_the_library_reads_what_is_saved(extension, folder, on_root, meshes, rng, small_tiles):
    for index, (mesh, whole, placements, sizes) in enumerate(random_cases(rng, meshes, CASES[extension])):
        path = folder / f"{index}{extension}"
        io.save(path, place(whole, mesh, placements, sizes), name_in(path))
        assert_same(on_root(formats.read, path, "a"), whole)
    assert len(os.listdir(folder)) == CASES[extension]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_what_the_library_writes_is_loaded(extension, folder, on_root, meshes, rng, small_tiles):
    for index, (mesh, whole, placements, sizes) in enumerate(random_cases(rng, meshes, CASES[extension])):
        path = folder / f"{index}{extension}"
        on_root(formats.write, path, a=whole)
        layout = place(whole, mesh, placements, sizes).layout
        assert_holds(io.load(str(path), mesh=mesh, placements=layout), whole, placements, sizes)


def test_fortran_order_on_every_layout(folder, on_root, meshes, rng, small_tiles):
    for mesh, whole, placements, _ in random_cases(rng, meshes, 16):
        on_root(np.save, folder / "f.npy", np.array(whole, order="F"))
        x = io.load(folder / "f.npy", mesh=mesh, placements=placements)
        assert_holds(x, whole, placements, {})
        assert x.local.flags.c_contiguous


@pytest.mark.parametrize("axis", [0, 1])
def test_strided_shards_are_saved_by_value(axis, mesh, folder, small_tiles):
    whole = numbered((9, 22))
    wide = ms.distribute(np.repeat(whole.T, 2, axis=axis), placements=ms.Shard(1 - axis))
    local = wide.local[::2] if axis == 0 else wide.local[:, ::2]
    io.save(folder / "x.npy", ms.from_local(local.T, mesh, ms.Shard(axis)))
    assert_same(np.load(folder / "x.npy"), whole)


def test_views_are_saved_by_value(grid, folder, small_tiles):
    whole = numbered((9, 7))
    x = ms.distribute(whole, grid)
    keys = [np.s_[::-1], np.s_[::-2, ::-3], np.s_[7], np.s_[None, :, 5]]
    io.save_checkpoint(folder, {"views": [x[key].T for key in keys]})
    for key, restored in zip(keys, io.load_checkpoint(folder, mesh=grid)["views"], strict=True):
        assert restored.placements == x[key].T.placements
        assert_loaded(restored, whole[key].T)


def test_writers_that_share_zarr_chunks(folder, on_root, grid, small_tiles):
    import zarr

    whole, path = numbered((10, 10)), folder / "x.zarr"
    on_root(formats.write, path, a=np.zeros((10, 10)))
    io.save(path, ms.distribute(whole, grid), "a")
    array = zarr.open_array(path / "a")
    assert array.chunks == (4, 4)
    assert_same(array[...], whole)


@pytest.fixture
def counted(monkeypatch):
    """The sizes of this rank's reads and writes."""
    sizes = {"preadv": [], "pwrite": []}

    def spy(name, call):
        return lambda *args: sizes[name].append(call(*args)) or sizes[name][-1]

    for name in sizes:
        monkeypatch.setattr(os, name, spy(name, getattr(os, name)))
    return sizes


@pytest.mark.parametrize("placement", [ms.Shard(0), ms.Shard(1), ms.Replicate()], ids=repr)
def test_each_byte_is_written_once_and_in_long_runs(placement, mesh, folder, counted):
    x = ms.distribute(numbered((1536, 128)), placements=placement)
    with ms.trace() as seen:
        io.save(folder / "x.npy", x)
    assert mesh.comm.allreduce(sum(counted["pwrite"])) == (folder / "x.npy").stat().st_size
    assert sum(counted["pwrite"]) <= x.nbytes / mesh.size + _tiles.SMALLEST_TILE_BYTES
    assert len(counted["pwrite"]) <= 8
    assert seen.bytes_sent < 4096 + (x.local.nbytes if placement == ms.Shard(1) else 0)


@pytest.mark.parametrize("axis", [0, 1])
def test_each_rank_reads_only_a_share(axis, mesh, folder, on_root, counted):
    whole = numbered((1536, 128))
    on_root(np.save, folder / "x.npy", whole)
    assert_loaded(io.load(folder / "x.npy", placements=ms.Shard(axis)), whole)
    data = [size for size in counted["preadv"] if size > 4096]
    assert mesh.comm.allreduce(sum(data)) == whole.nbytes
    assert sum(data) <= whole.nbytes / mesh.size + _tiles.SMALLEST_TILE_BYTES


def test_short_reads_and_writes_are_continued(folder, monkeypatch):
    write, read = os.pwrite, os.preadv
    monkeypatch.setattr(os, "pwrite", lambda file, data, offset: write(file, data[:7], offset))
    monkeypatch.setattr(os, "preadv", lambda file, buffers, offset: read(file, [buffers[0][:999]], offset))
    whole = numbered((40, 20))
    io.save(folder / "x.npy", ms.distribute(whole))
    assert_same(np.load(folder / "x.npy"), whole)
    assert_loaded(io.load(folder / "x.npy"), whole)


@pytest.mark.parametrize("axis", [0, 1])
def test_extra_memory_stays_below_one_shard(axis, mesh, folder, on_host):
    x = ms.distribute(np.ones((512 * mesh.size, 512)), placements=ms.Shard(axis))
    tracemalloc.start()
    try:
        io.save(folder / "x.npy", x)
        saving = tracemalloc.get_traced_memory()[1]
        io.load(folder / "x.npy", placements=ms.Shard(axis))
        loading = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert saving < x.local.nbytes
    assert loading < 2 * x.local.nbytes


@pytest.mark.parametrize("axis", [0, 1])
def test_gpu_shards_are_staged_in_bounded_pieces(axis, emulated, folder, small_tiles, monkeypatch):
    whole, staged = numbered((16, 12)), []
    x = ms.distribute(whole, placements=ms.Shard(axis))
    download = type(x.local).get
    with monkeypatch.context() as patch:
        patch.setattr(type(x.local), "get", lambda self, **how: staged.append(self.nbytes) or download(self, **how))
        io.save(folder / "x.npy", x)
    assert 0 < max(staged) <= _tiles.LARGEST_TILE_BYTES
    assert_same(np.load(folder / "x.npy"), whole)


def test_progress_is_one_full_bar_on_rank_0(mesh, folder, capsys, small_tiles):
    x = ms.distribute(numbered((9, 8)), placements=ms.Shard(1))
    for call in (
        lambda **asked: io.save(folder / "x.npy", x, **asked),
        lambda **asked: io.load(folder / "x.npy", **asked),
        lambda **asked: io.save_checkpoint(folder / "run", {"x": x, "y": np.ones(3)}, **asked),
        lambda **asked: io.load_checkpoint(folder / "run", **asked),
    ):
        call()
        assert capsys.readouterr().err == ""
        call(progress=True)
        shown = capsys.readouterr().err
        assert (shown.count("\n"), "100%" in shown) == (1, True) if mesh.rank == 0 else shown == ""


def test_debug_mode_accepts_every_step(folder, grid, small_tiles):
    whole = numbered((9, 7))
    with ms.options(debug=True, mesh=grid):
        x = ms.distribute(whole)
        io.save(folder / "x.h5", x)
        assert_loaded(io.load(folder / "x.h5"), whole)
        io.save_checkpoint(folder / "run", {"x": x, "plain": whole, "step": 3})
        assert_loaded(io.load_checkpoint(folder / "run")["x"], whole)
