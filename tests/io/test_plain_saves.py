"""NumPy's writers in `mpishard.numpy`, given only plain arrays."""

import os
from io import StringIO

import numpy as np
import pytest

import mpishard as ms
import mpishard.numpy as dnp
from tests.io.formats import assert_same
from tests.support.arrays import numbered

pytestmark = pytest.mark.mpi

WHOLE = numbered((40, 3))


def member(path):
    with np.load(path) as archive:
        return archive["arr_0"]


@pytest.mark.parametrize(
    ("save", "given", "written", "load"),
    [
        (dnp.save, "a", "a.npy", np.load),
        (dnp.savez, "a", "a.npz", member),
        (dnp.savez_compressed, "a.npz", "a.npz", member),
        (dnp.savetxt, "a.gz", "a.gz", np.loadtxt),
    ],
)
def test_every_rank_or_one_saves_and_reads_at_once(save, given, written, load, mesh, folder, on_root):
    for _ in range(30):
        save(folder / given, WHOLE)
        assert_same(load(folder / written), WHOLE)
    on_root(save, folder / given, -WHOLE)
    assert_same(load(folder / written), -WHOLE)
    save(folder / given, x := ms.distribute(WHOLE))
    assert_same(load(folder / written), WHOLE)
    mesh.comm.barrier()
    save(folder / given, (x[0], x[1]))
    assert_same(load(folder / written), WHOLE[:2])
    mesh.comm.barrier()
    assert os.listdir(folder) == [written]


def test_links_permissions_open_files_and_errors_are_as_in_numpy(tmp_path):
    dnp.save(file=(real := tmp_path / "real.npy"), arr=[0])
    real.chmod(0o640)
    dnp.save(real, [1])
    with pytest.raises(ValueError, match="allow_pickle=False"):
        dnp.save(real, [{}], allow_pickle=False)
    assert (np.load(real).tolist(), real.stat().st_mode & 0o777, os.listdir(tmp_path)) == ([1], 0o640, ["real.npy"])
    for number, link in enumerate([os.symlink, os.link], 2):
        link(real, path := tmp_path / f"{number}.npy")
        dnp.save(path, [number])
        assert np.load(real).tolist() == [number]
    dnp.savetxt(text := StringIO(), [1], "%d")
    assert text.getvalue() == "1\n"
    with pytest.raises(FileNotFoundError, match=r"missing/a\.npz"):
        dnp.savez(tmp_path / "missing/a", [1])
